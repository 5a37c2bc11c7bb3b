"""Times a step of `distributed.accumulate` beside plain accumulation, both in reproducible().

The model is Llama 8B's layers on a GPU, and SmolLM2's on the CPU. The second table is the kernel
alone, over a copy that moves as many bytes.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

import exact_ops
from exact_ops.distributed import accumulate
from llama import SMOLLM2_135M, Shape
from timing import default_device, peak_memory, print_header, print_row, race, race_long_steps

LLAMA_8B_LAYERS = Shape(4096, 4, 32, 8, 14336, 32_000, batch=1, length=4096)


def step(model: Any, batches: list[Tensor], is_exact: bool) -> None:
    share: Iterable[Tensor] = accumulate(model, batches) if is_exact else batches
    for tokens in share:
        model(tokens, labels=tokens, use_cache=False).loss.backward()
    model.zero_grad()


def time_steps(shape: Shape, counts: list[int], device: torch.device) -> None:
    print(shape)
    print_header("dtype", "fast", "micro-batches", "plain, s", "ratio", "more bytes a parameter")
    for dtype, fast in (torch.float32, False), (torch.bfloat16, False), (torch.bfloat16, True):
        model, block = shape.model(dtype, device), partial(exact_ops.reproducible, fast=fast)
        for count in counts:
            batches, peaks = [shape.tokens(device)] * count, []
            steps = {
                name: partial(step, model, batches, name == "ours") for name in ("ours", "plain")
            }
            for own in steps.values():
                with block(), peak_memory(device) as peak:
                    own()
                peaks.append(peak.bytes / model.num_parameters())
            times = race_long_steps({name: (block, own) for name, own in steps.items()}, device)
            ratio = times["ours"] / times["plain"]
            print_row(dtype, fast, count, times["plain"], ratio, peaks[0] - peaks[1])


def time_kernel(device: torch.device) -> None:
    print_header("pass", "ps an element", "over a copy")
    length, add = 1 << (24 if device.type == "cpu" else 27), torch.ops.exact._binned_sum_into
    terms = torch.randn(4, length, device=device).bfloat16()
    sums, total = terms.new_zeros(3, length, dtype=torch.int32), torch.empty_like(terms[:1])
    for name, parts, out in [
        ("add a bfloat16 gradient", [sums, terms[:1]], sums),
        ("round the sums", [sums], total),
        ("add and round 4 gradients", [terms], total),
    ]:
        source = terms.new_ones(sum(x.nbytes for x in (*parts, out)) // 4)
        copy = partial(torch.empty_like(source).copy_, source)
        times = race({"ours": partial(add, parts, 8, out), "copy": copy}, device)
        print_row(name, times["ours"] / length * 1e12, times["ours"] / times["copy"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", type=torch.device, default=default_device())
    parser.add_argument("--micro-batches", type=int, nargs="+", default=[4])
    arguments = parser.parse_args()
    on_cpu = replace(SMOLLM2_135M, layers=2, vocabulary=4096, batch=16)
    shape = on_cpu if arguments.device.type == "cpu" else LLAMA_8B_LAYERS
    time_steps(shape, arguments.micro_batches, arguments.device)
    time_kernel(arguments.device)


if __name__ == "__main__":
    main()
