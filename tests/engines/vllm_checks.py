"""Runs vLLM, checks it against training passes, and prints a digest for each case.

    vllm_checks.py FOLDER MODEL:DTYPE:FORMAT...

With several ranks, PORTS has a free port for each case.
"""

import gc
import os
import sys
from unittest.mock import patch

import pytest
import torch
import transformers
from engine_support import prompts, training_logits
from vllm import LLM, SamplingParams
from vllm.v1.core.sched.scheduler import Scheduler

import exact_ops

PROMPTS = [{"prompt_token_ids": own} for own in prompts()]
SAMPLING = [
    {"temperature": 0.7},
    {"temperature": 0},
    {"top_k": 5, "top_p": 0.8},
    {"min_p": 0.1, "logit_bias": {5: 1.5}},
    {"repetition_penalty": 1.3, "frequency_penalty": 0.4, "presence_penalty": 0.2},
    {"prompt_logprobs": 1},
]
SETTINGS = [
    SamplingParams(seed=k, max_tokens=26, ignore_eos=True, logprobs=3, **own)
    for k, own in enumerate(SAMPLING)
]


def start(path, ranks=1, **options):
    gc.collect()  # an earlier engine takes the process groups with it
    defaults = {
        "load_format": "exact_ops",
        "dtype": "float32",
        "tensor_parallel_size": ranks,
        "distributed_executor_backend": "external_launcher" if ranks > 1 else "uni",
        **{"max_model_len": 128, "max_num_seqs": 6, "max_num_batched_tokens": 24},
        **{"block_size": 16, "num_gpu_blocks_override": 14},
    }
    return LLM(path, **defaults | options)


def logprobs_in(places):
    return [{token: own.logprob for token, own in place.items()} for place in places]


def drawn(result):
    return [*result.outputs[0].token_ids], logprobs_in(result.outputs[0].logprobs)


def check_against_training(model, result, fast):
    tokens, found = drawn(result)
    logits = training_logits(model, result.prompt_token_ids + tokens[:-1], fast)
    with exact_ops.reproducible():
        expected = logits.log_softmax(-1).tolist()
    found = logprobs_in((result.prompt_logprobs or [])[1:]) + found
    assert found == [{k: row[k] for k in own} for own, row in zip(found, expected[-len(found) :])]


def check(folder, ranks, case):
    name, dtype, load_format = case.split(":")
    path, fast = f"{folder}/{name}", load_format == "exact_ops_fast"
    engine = start(path, ranks, dtype=dtype, load_format=load_format)
    preempt = Scheduler._preempt_request
    with patch.object(Scheduler, "_preempt_request", autospec=True, side_effect=preempt) as spy:
        together = engine.generate(PROMPTS, SETTINGS, use_tqdm=False)
    assert spy.called
    with exact_ops.reproducible():
        model = transformers.AutoModelForCausalLM.from_pretrained(path, dtype=dtype).train()
    for result in together:
        check_against_training(model, result, fast)
    if ranks == 1:
        alone = [engine.generate(*own, use_tqdm=False)[0] for own in zip(PROMPTS, SETTINGS)]
        assert [*map(drawn, alone)] == [*map(drawn, together)]
        assert any(result.num_cached_tokens for result in alone)
        # A draw depends on its position, and not on where generation began.
        tokens = drawn(together[0])[0]
        longer = {"prompt_token_ids": PROMPTS[0]["prompt_token_ids"] + tokens[:9]}
        assert drawn(engine.generate(longer, SETTINGS[0], use_tqdm=False)[0])[0][:17] == tokens[9:]

    with torch.no_grad():
        for parameter in model.parameters():
            parameter.mul_(0.5)
    runner = engine.llm_engine.model_executor.driver_worker.model_runner
    runner.reload_weights(weights_iterator=model.named_parameters())
    engine.reset_prefix_cache()
    check_against_training(model, engine.generate(PROMPTS[4], SETTINGS[0], use_tqdm=False)[0], fast)
    tokens = torch.tensor([drawn(result)[0] for result in together])
    sys.stdout.write(f"digest {case} {exact_ops.digest(tokens)}\n")


def check_refusals(folder):
    path = f"{folder}/llama"
    for cause, options in {
        "enable_lora": {"enable_lora": True},
        "kv_cache_dtype": {"kv_cache_dtype": "fp8"},
        "a compilation mode": {"compilation_config": 1},
        "hf_overrides": {"hf_overrides": {"rms_norm_eps": 1.0}},
        "enable_prompt_embeds": {"enable_prompt_embeds": True},
    }.items():
        with pytest.raises(exact_ops.NotReproducibleError, match=cause):
            start(path, **options)
    with (
        patch("exact_ops.integrations._vllm.options.version", return_value="0.34.0"),
        pytest.raises(exact_ops.NotReproducibleError, match=r"vLLM 0\.34\.0"),
    ):
        start(path)

    mlp = transformers.models.llama.modeling_llama.LlamaMLP
    for cause, forward in {
        "more than its attention's cache": lambda self, x: x.cumsum(1),
        "bessel_j0": lambda self, x: torch.special.bessel_j0(x),
    }.items():
        refusal = pytest.raises(exact_ops.NotReproducibleError, match=cause)
        with patch.object(mlp, "forward", forward), refusal:
            start(path)


def check_unseeded_requests(folder):
    settings = SamplingParams(max_tokens=8, n=2, logprobs=0)

    def generate(most):
        engine = start(f"{folder}/llama", max_num_seqs=most)
        results = engine.generate([PROMPTS[4]] * 2, settings, use_tqdm=False)
        return [tuple(own.token_ids) for result in results for own in result.outputs]

    in_turn = generate(1)
    assert generate(4) == in_turn
    assert len({*in_turn}) == 4


if __name__ == "__main__":
    (folder, *cases), ranks = sys.argv[1:], int(os.environ["WORLD_SIZE"])
    for k, case in enumerate(cases):
        if ranks > 1:
            os.environ["MASTER_PORT"] = os.environ["PORTS"].split()[k]
        check(folder, ranks, case)
    if ranks == 1:
        check_unseeded_requests(folder)
        check_refusals(folder)
