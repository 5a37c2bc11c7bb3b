"""Times bfloat16 attention in both arithmetics, over torch's default kernel.

Prefill is causal. Decoding on a GPU is timed in CUDA graphs, as a server runs it.
"""

from __future__ import annotations

import argparse
import itertools
from collections import defaultdict
from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor
from torch.nn import functional

import exact_ops
from timing import default_device, peak_memory, print_header, print_row, race

MODULES = {"torch": functional, "fast": exact_ops.fast, "default": exact_ops}
HEADS, KEY_HEADS, PAGE = 32, 8, 16


def normal(device: torch.device, *shape: int) -> Tensor:
    return torch.randn(*shape, device=device, dtype=torch.bfloat16)


def report(
    label: tuple[Any, ...], calls: dict[str, Callable[[], object]], device: torch.device
) -> None:
    times = race(calls, device)
    print_row(
        *label, times["torch"] * 1e3, *(times[name] / times["torch"] for name in list(calls)[1:])
    )


def both_ways(function: Callable[..., Tensor], operands: list[Tensor]) -> None:
    result = function(*operands)
    torch.autograd.grad(result, operands, result)


def prefill(device: torch.device, given: argparse.Namespace) -> None:
    """32,768 tokens of 16 heads in all on a GPU, and a sixteenth of that on the CPU."""
    print_header("head", "tokens", "pass", "torch, ms", *given.contestants)
    for size in given.sizes:
        for length in given.lengths or (
            (512, 2048) if device.type == "cpu" else (2048, 8192, 32768)
        ):
            shape = (
                (max(2048 // length, 1), 4)
                if device.type == "cpu"
                else (max(32768 // length, 1), 16)
            )
            operands = [normal(device, *shape, length, size).requires_grad_() for _ in range(3)]
            functions = {
                name: partial(MODULES[name].scaled_dot_product_attention, is_causal=True)
                for name in ("torch", *given.contestants)
            }
            with torch.no_grad():
                calls = {name: partial(own, *operands) for name, own in functions.items()}
                report((size, length, "forward"), calls, device)
            calls = {name: partial(both_ways, own, operands) for name, own in functions.items()}
            report((size, length, "both"), calls, device)


def replayed(calls: list[Callable[[], object]], device: torch.device) -> Callable[[], object]:
    def run() -> None:
        for call in calls:
            call()

    if device.type != "cuda":
        return run
    run()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        run()
    return graph.replay


def decode_step(device: torch.device, names: list[str], size: int, rows: int, length: int) -> None:
    """Each layer has its own keys and values, so that they come from memory."""
    q, integers = normal(device, rows, HEADS, 1, size), {"dtype": torch.int32, "device": device}
    pages = {
        "query_starts": torch.arange(rows + 1, **integers),
        "key_lengths": torch.full((rows,), length, **integers),
        "page_table": torch.randperm(rows * length // PAGE, **integers).view(rows, -1),
    }
    calls = defaultdict(list)
    for _ in range(layers := max(2**16 // (rows * length), 2)):
        k, v = (normal(device, rows, KEY_HEADS, length, size) for _ in range(2))
        caches = [x.view(-1, PAGE, KEY_HEADS, size) for x in (k, v)]
        for name in "torch", *names:
            ops = MODULES[name]
            calls[name].append(partial(ops.scaled_dot_product_attention, q, k, v, enable_gqa=True))
            if name != "torch":
                calls[f"{name}, paged"].append(
                    partial(ops.paged_attention, q[:, :, 0], *caches, **pages)
                )
    report(
        (size, rows, length, layers),
        {name: replayed(own, device) for name, own in calls.items()},
        device,
    )


def decode(device: torch.device, given: argparse.Namespace) -> None:
    """torch reads a dense cache."""
    names = [f"{name}{kind}" for name in given.contestants for kind in ("", ", paged")]
    print_header("head", "rows", "keys", "layers", "torch, ms", *names)
    rows, lengths = (
        ((1, 8), (2048, 8192)) if device.type == "cpu" else ((1, 64), (2048, 8192, 32768))
    )
    for case in itertools.product(given.sizes, rows, given.lengths or lengths):
        decode_step(device, given.contestants, *case)


def masks(device: torch.device, given: argparse.Namespace) -> None:
    """Forward and backward. Here the peer is our own time with `is_causal`."""
    print_header("mask", "its share of the causal scores", *given.contestants)
    length = 2048 if device.type == "cpu" else 8192
    operands = [
        normal(device, 1, 4 if device.type == "cpu" else 16, length, 128).requires_grad_()
        for _ in range(3)
    ]
    key = torch.arange(length, device=device)
    causal = key <= key[:, None]
    for label, mask in {
        "causal": causal,
        "half is padding": causal & (key >= length // 2),
        "eight documents": causal & (key * 8 // length == key[:, None] * 8 // length),
        "a window of an eighth": causal & (key > key[:, None] - length // 8),
    }.items():
        ratios = []
        for name in given.contestants:
            attend = MODULES[name].scaled_dot_product_attention
            functions = {
                "mask": partial(attend, attn_mask=mask),
                "flag": partial(attend, is_causal=True),
            }
            times = race(
                {key: partial(both_ways, own, operands) for key, own in functions.items()}, device
            )
            ratios.append(times["mask"] / times["flag"])
        print_row(label, float(mask.sum() / causal.sum()), *ratios)


def memory(device: torch.device, given: argparse.Namespace) -> None:
    """The peak of forward and backward, over the bytes of the queries, for two heads of 128."""
    print_header("tokens", "torch", *given.contestants)
    for length in given.lengths or (8192, 32768, 131072):
        operands, peaks = [normal(device, 1, 2, length, 128).requires_grad_() for _ in range(3)], []
        for name in "torch", *given.contestants:
            with peak_memory(device) as peak:
                both_ways(
                    partial(MODULES[name].scaled_dot_product_attention, is_causal=True), operands
                )
            peaks.append(peak.bytes / operands[0].nbytes)
        print_row(length, *peaks)


SUITES = {suite.__name__: suite for suite in (prefill, decode, masks, memory)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", type=torch.device, default=default_device())
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=["prefill", "decode"])
    parser.add_argument(
        "--contestants", nargs="+", choices=["fast", "default"], default=["fast", "default"]
    )
    parser.add_argument("--sizes", type=int, nargs="+", default=[64, 128])
    parser.add_argument("--lengths", type=int, nargs="+")
    parser.add_argument("--kernel", help="forces one of the fast kernels on CUDA, such as mma")
    arguments = parser.parse_args()
    if arguments.kernel:
        torch.ops.exact._cuda_fast_kernel(arguments.kernel)
    for name in arguments.suites:
        SUITES[name](arguments.device, arguments)


if __name__ == "__main__":
    main()
