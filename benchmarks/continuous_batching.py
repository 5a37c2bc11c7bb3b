"""transformers' continuous batching in reproducible(), over plain torch's time."""

from __future__ import annotations

import argparse
import random
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from transformers import ContinuousBatchingConfig, GenerationConfig

import exact_ops
from llama import LLAMA_3_2_1B, SMOLLM2_135M
from timing import default_device, print_header, print_row

BLOCKS: dict[str, Any] = {
    "torch": nullcontext,
    "fast": partial(exact_ops.reproducible, fast=True),
    "default": exact_ops.reproducible,
}


def seconds_of(model: Any, prompts: list[list[int]], new: int, name: str) -> list[float]:
    """From the first request to the last token: in a run that captures any graphs, and a second."""
    sampling = GenerationConfig(max_new_tokens=new, do_sample=True, top_k=0, eos_token_id=-1)
    sizes = {"num_blocks": 4 * len(prompts), "max_batch_tokens": 2048}
    batching = ContinuousBatchingConfig(**sizes, allow_block_sharing=False)
    model.set_attn_implementation("paged|sdpa")
    seconds = []
    with BLOCKS[name]():
        for _ in range(2):
            results = model.generate_batch(
                prompts,
                sampling,
                batching,
                progress_bar=False,
                persistent_manager=True,
                warmup=False,
            )
            start = min(own.created_time for own in results.values())
            seconds.append(max(own.lifespan[1] for own in results.values()) - start)
            assert sum(len(own.generated_tokens) for own in results.values()) == new * len(prompts)
    model.destroy_cached_continuous_batching_manager()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default=default_device())
    parser.add_argument("--requests", type=int, default=64)
    parser.add_argument("--new-tokens", type=int, default=32)
    given = parser.parse_args()
    shape = SMOLLM2_135M if given.device.type == "cpu" else LLAMA_3_2_1B
    model, draws = shape.model(torch.bfloat16, given.device), random.Random(0)
    lengths = [draws.randint(64, 448) for _ in range(given.requests)]
    prompts = [draws.choices(range(shape.vocabulary), k=length) for length in lengths]
    print_header("", "first run, s", "second run, s", "new tokens a second", "over torch's time")
    times = {}
    for name in BLOCKS:
        first, times[name] = seconds_of(model, prompts, given.new_tokens, name)
        rate = round(given.requests * given.new_tokens / times[name])
        print_row(name, first, times[name], rate, times[name] / times["torch"])


if __name__ == "__main__":
    main()
