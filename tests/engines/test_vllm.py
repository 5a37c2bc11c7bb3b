"""The real vLLM and TRL, on the CPU. `.ci/engines` installs them."""

import json
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from urllib.error import URLError
from urllib.request import ProxyHandler, Request, build_opener

import pytest
import torch
from engine_support import (
    HERE,
    MODELS,
    engine_environment,
    prompts,
    run_script,
    saved_model,
    training_logits,
)

import exact_ops

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not find_spec("vllm"), reason="needs vLLM; .ci/engines installs it"),
]

SPLIT_CASES = [
    "llama:bfloat16:exact_ops_fast",
    "gemma2:bfloat16:exact_ops",
    "qwen3_moe:bfloat16:exact_ops_fast",
    "phi3:float32:exact_ops",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name in MODELS:
        saved_model(folder, name)
    return folder


def test_offline_results_are_a_training_pass_on_one_rank_and_on_three(folder):
    ports = " ".join(str(free_port()) for _ in SPLIT_CASES)

    def digests(ranks, rank, *more):
        variables = {"WORLD_SIZE": str(ranks), "RANK": str(rank), "LOCAL_RANK": str(rank)}
        arguments = HERE / "vllm_checks.py", folder, *SPLIT_CASES, *more
        return {
            *re.findall(r"digest (\S+) (\w+)", run_script(*arguments, **variables, PORTS=ports))
        }

    with ThreadPoolExecutor(3) as pool:
        split = set().union(*pool.map(partial(digests, 3), range(3)))
    assert len(split) == len(SPLIT_CASES)
    assert split < digests(1, 0, "gpt2:float16:exact_ops")


def test_grpo_has_a_ratio_of_one(folder):
    if not find_spec("trl"):
        pytest.skip("needs TRL; .ci/engines installs it")
    run_script(HERE / "grpo_checks.py", folder)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def server(folder, tmp_path):
    """Posts to a server of the mixture of experts."""
    port, log = free_port(), tmp_path / "server.log"
    options = "--load-format exact_ops --dtype bfloat16 --max-model-len 128 --host 127.0.0.1"
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", folder / "qwen3_moe"]
    opener = build_opener(ProxyHandler({}))

    def post(path, body=None):
        headers, data = {"Content-Type": "application/json"}, body and json.dumps(body).encode()
        with opener.open(Request(f"http://127.0.0.1:{port}{path}", data, headers)) as response:
            return json.load(response)

    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, *options.split(), f"--port={port}"],
            env=engine_environment() | {"VLLM_ENABLE_V1_MULTIPROCESSING": "1"},
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + 600
        while True:
            assert process.poll() is None, log.read_text()[-6000:]
            try:
                post("/v1/models")
                break
            except URLError:
                assert time.monotonic() < deadline, log.read_text()[-6000:]
                time.sleep(0.5)
        yield post
    finally:
        process.terminate()
        process.wait()


def test_the_server_gives_each_request_what_it_would_get_alone(folder, server):
    import transformers

    def complete(prompt):
        body = {"prompt": prompt, "max_tokens": 12, "seed": 3, "logprobs": 0, "ignore_eos": True}
        (choice,) = server("/v1/completions", body | {"return_token_ids": True})["choices"]
        return choice["token_ids"], choice["logprobs"]["token_logprobs"]

    with ThreadPoolExecutor(6) as pool:
        together = [*pool.map(complete, prompts())]
    assert together == [*map(complete, prompts())]
    with exact_ops.reproducible():
        load = transformers.AutoModelForCausalLM.from_pretrained
        model = load(folder / "qwen3_moe", dtype=torch.bfloat16)
        for prompt, (tokens, logprobs) in zip(prompts(), together):
            logits = training_logits(model, prompt + tokens[:-1], False)[-12:]
            assert logprobs == logits.log_softmax(-1)[range(12), tokens].tolist()
