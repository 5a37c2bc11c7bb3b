"""Trains with TRL's GRPO, and compares each token's two log-probabilities.

grpo_checks.py FOLDER
"""

import gc
import sys
from unittest.mock import patch

import datasets
import pytest
import torch
import transformers
import trl
from engine_support import prompts, tiny_model

import exact_ops
from exact_ops.integrations import reproducible_grpo

FOLDER, TEMPERATURE = sys.argv[1], 0.7
DATA = datasets.Dataset.from_dict(
    {"prompt": [" ".join(f"{k:03}" for k in own) for own in prompts()]}
)


def reward(completion_ids, **_):
    return [float(sum(own) % 7) for own in completion_ids]


def trainer_of(kind, name, dtype="float32", **options):
    gc.collect()  # an earlier engine takes the process groups with it
    defaults = {
        **{"max_steps": 2, "learning_rate": 1e-2, "temperature": TEMPERATURE, "bf16": False},
        **{"per_device_train_batch_size": 3, "gradient_accumulation_steps": 2},
        **{"num_generations": 2, "max_completion_length": 8, "vllm_max_model_length": 96},
        **{"use_cpu": True, "report_to": [], "save_strategy": "no", "logging_steps": 1},
    }
    config = trl.GRPOConfig(f"{FOLDER}/run", **defaults | options)
    model = transformers.AutoModelForCausalLM.from_pretrained(f"{FOLDER}/{name}", dtype=dtype)
    return kind(model, reward, config, DATA)


def check_with_vllm(name, fast=False, **options):
    trainer = trainer_of(
        reproducible_grpo(trl.GRPOTrainer, fast=fast), name, use_vllm=True, **options
    )
    trainer.train()
    for step in trainer.state.log_history[:2]:
        assert step["grad_norm"] > 0
        assert step["sampling/sampling_logp_difference/max"] == 0
        assert [step[f"sampling/importance_sampling_ratio/{x}"] for x in ("min", "max")] == [1, 1]


def largest_gap_with_generate(kind, **options):
    """Between the log-probabilities from which `generate` drew, and those of the update."""
    trainer, drawn, gaps = trainer_of(kind, "llama", **options), {}, []
    generate, score = trainer.model.generate, trainer._get_per_token_logps_and_entropies

    def generate_and_note(**inputs):
        inputs["generation_config"].update(output_scores=True, return_dict_in_generate=True)
        result = generate(**inputs)
        assert not inputs["attention_mask"].all()
        tokens = result.sequences[:, -len(result.scores) :]
        logps = torch.stack(result.scores, 1).log_softmax(-1).gather(2, tokens[..., None])[..., 0]
        drawn.update(zip((tuple(row[:2].tolist()) for row in tokens), logps))
        return result.sequences

    def score_and_compare(model, tokens, mask, count, **options):
        result = score(model, tokens, mask, count, **options)
        for row, is_real, own in zip(tokens[:, -count:], mask[:, -count:], result[0].detach()):
            gaps.append(((own - drawn[tuple(row[:2].tolist())][:count]) * is_real).abs().max())
        return result

    trainer.model.generate = generate_and_note
    trainer._get_per_token_logps_and_entropies = score_and_compare
    trainer.train()
    return max(gaps).item()


def check_refusals():
    ours = reproducible_grpo(trl.GRPOTrainer)
    for cause, options in {
        "top_k": {"top_k": 9},
        "server": {"vllm_mode": "server"},
    }.items():
        with pytest.raises(ValueError, match=f"reproducible_grpo: does not cover .*{cause}"):
            trainer_of(ours, "llama", use_vllm=True, **options)
    model = tiny_model("llama", attention_dropout=0.1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(f"{FOLDER}/llama")
    with pytest.raises(ValueError, match="attention_dropout"):
        ours(model, reward, trl.GRPOConfig(f"{FOLDER}/run", use_cpu=True), DATA, None, tokenizer)
    with pytest.raises(TypeError, match=r"takes the class trl\.GRPOTrainer"):
        reproducible_grpo(transformers.Trainer)
    with (
        patch("exact_ops.integrations._grpo.version", return_value="2.0.0"),
        pytest.raises(ImportError, match=r"not 2\.0\.0"),
    ):
        reproducible_grpo(trl.GRPOTrainer)


with exact_ops.reproducible():
    assert largest_gap_with_generate(trl.GRPOTrainer) > 0
assert largest_gap_with_generate(reproducible_grpo(trl.GRPOTrainer)) == 0
assert largest_gap_with_generate(reproducible_grpo(trl.GRPOTrainer, fast=True), bf16=True) == 0
check_refusals()
check_with_vllm("llama", bf16=True)
check_with_vllm("qwen3_moe", fast=True, dtype="bfloat16", bf16=True, beta=0.1)
