"""transformers' continuous batching in reproducible(), over plain torch's time."""

from __future__ import annotations

import argparse
import random
import time
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from transformers import ContinuousBatchingConfig, GenerationConfig

import exact_ops
from llama import LLAMA_3_2_1B, SMOLLM2_135M
from timing import default_device, print_header, print_row

# Each has a block, and its options for the batching.
CONTESTANTS: dict[str, tuple[Any, dict[str, bool]]] = {
    "torch": (nullcontext, {}),
    "torch with CUDA graphs": (nullcontext, {"use_cuda_graph": True}),
    "fast": (partial(exact_ops.reproducible, fast=True), {}),
    "default": (exact_ops.reproducible, {}),
}


def seconds_of(model: Any, prompts: list[list[int]], new: int, name: str) -> list[float]:
    """Of a first run, which captures any graphs, and of a second."""
    block, options = CONTESTANTS[name]
    sampling = GenerationConfig(max_new_tokens=new, do_sample=True, top_k=0, eos_token_id=-1)
    sizes = {"num_blocks": 4 * len(prompts), "max_batch_tokens": 2048}
    batching = ContinuousBatchingConfig(**sizes, **options, allow_block_sharing=False)
    model.set_attn_implementation("paged|sdpa")
    seconds = []
    with block():
        for _ in range(2):
            start = time.perf_counter()
            results = model.generate_batch(
                prompts,
                sampling,
                batching,
                progress_bar=False,
                persistent_manager=True,
                warmup=False,
            )
            seconds.append(time.perf_counter() - start)
            assert sum(len(own.generated_tokens) for own in results.values()) == new * len(prompts)
    model.destroy_cached_continuous_batching_manager()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default=default_device())
    parser.add_argument("--requests", type=int, default=64)
    parser.add_argument("--new-tokens", type=int, default=128)
    given = parser.parse_args()
    shape = SMOLLM2_135M if given.device.type == "cpu" else LLAMA_3_2_1B
    model, draws = shape.model(torch.bfloat16, given.device), random.Random(0)
    lengths = [draws.randint(64, 448) for _ in range(given.requests)]
    prompts = [draws.choices(range(shape.vocabulary), k=length) for length in lengths]
    names = [name for name in CONTESTANTS if given.device.type == "cuda" or "CUDA" not in name]
    print_header("", "first run, s", "second run, s", "new tokens a second", "over torch's time")
    times = {}
    for name in names:
        first, times[name] = seconds_of(model, prompts, given.new_tokens, name)
        rate = round(given.requests * given.new_tokens / times[name])
        print_row(name, first, times[name], rate, times[name] / times["torch"])


if __name__ == "__main__":
    main()
