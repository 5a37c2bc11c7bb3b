"""Times bfloat16 attention in both arithmetics, over torch's default kernel.

Prefill is causal. Decoding on a GPU is timed in CUDA graphs, as a server runs it.
"""

from __future__ import annotations

import argparse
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


def report(label: tuple[Any, ...], calls: dict[str, Callable[[], object]], device: torch.device) -> None:
    times = race(calls, device)
    print_row(*label, times["torch"] * 1e3, *(times[name] / times["torch"] for name in list(calls)[1:]))


def both_ways(function: Callable[..., Tensor], operands: list[Tensor]) -> None:
    result = function(*operands)
    torch.autograd.grad(result, operands, result)


def prefill(device: torch.device, given: argparse.Namespace) -> None:
    """32,768 tokens of 16 heads in all on a GPU, and a sixteenth of that on the CPU."""
    print_header("head", "tokens", "pass", "torch, ms", *given.contestants)
    for size in given.sizes:
        for length in given.lengths or ((512, 2048) if device.type == "cpu" else (2048, 8192, 32768)):
            shape = (max(2048 // length, 1), 4) if device.type == "cpu" else (max(32768 // length, 1), 16)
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


def replayed(call: Callable[[], object], device: torch.device) -> Callable[[], object]:
    """Ten calls, so that the launch of the graph does not count."""
    if device.type != "cuda":
        return call
    call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(10):
            call()
    return graph.replay


def decode(device: torch.device, given: argparse.Namespace) -> None:
    """torch reads a dense cache."""
    names = [f"{name}{kind}" for name in given.contestants for kind in ("", ", paged")]
    print_header("head", "rows", "keys", "torch, ms", *names)
    for size in given.sizes:
        for rows in (1, 8) if device.type == "cpu" else (1, 64):
            for length in given.lengths or (2048, 8192, 32768)[: 2 if device.type == "cpu" else 3]:
                q = normal(device, rows, HEADS, 1, size)
                k, v = (normal(device, rows, KEY_HEADS, length, size) for _ in range(2))
                integers = {"dtype": torch.int32, "device": device}
                pages = {
                    "query_starts": torch.arange(rows + 1, **integers),
                    "key_lengths": torch.full((rows,), length, **integers),
                    "page_table": torch.randperm(rows * length // PAGE, **integers).view(rows, -1),
                }
                caches = [x.view(-1, PAGE, KEY_HEADS, size) for x in (k, v)]
                calls = {}
                for name in "torch", *given.contestants:
                    ops = MODULES[name]
                    calls[name] = partial(ops.scaled_dot_product_attention, q, k, v, enable_gqa=True)
                    if name != "torch":
                        calls[f"{name}, paged"] = partial(ops.paged_attention, q[:, :, 0], *caches, **pages)
                report((size, rows, length), {name: replayed(own, device) for name, own in calls.items()}, device)


def masks(device: torch.device, given: argparse.Namespace) -> None:
    """Forward and backward. Here the peer is our own time with `is_causal`."""
    print_header("mask", "its share of the causal scores", *given.contestants)
    length = 2048 if device.type == "cpu" else 8192
    operands = [normal(device, 1, 4 if device.type == "cpu" else 16, length, 128).requires_grad_() for _ in range(3)]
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
            functions = {"mask": partial(attend, attn_mask=mask), "flag": partial(attend, is_causal=True)}
            times = race({key: partial(both_ways, own, operands) for key, own in functions.items()}, device)
            ratios.append(times["mask"] / times["flag"])
        print_row(label, float(mask.sum() / causal.sum()), *ratios)


def memory(device: torch.device, given: argparse.Namespace) -> None:
    """The peak of forward and backward, over the bytes of the queries, for two heads of 128."""
    print_header("tokens", "torch", *given.contestants)
    for length in given.lengths or (8192, 32768, 131072):
        operands, peaks = [normal(device, 1, 2, length, 128).requires_grad_() for _ in range(3)], []
        for name in "torch", *given.contestants:
            with peak_memory(device) as peak:
                both_ways(partial(MODULES[name].scaled_dot_product_attention, is_causal=True), operands)
            peaks.append(peak.bytes / operands[0].nbytes)
        print_row(length, *peaks)


SUITES = {suite.__name__: suite for suite in (prefill, decode, masks, memory)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", type=torch.device, default=default_device())
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=["prefill", "decode"])
    parser.add_argument("--contestants", nargs="+", choices=["fast", "default"], default=["fast", "default"])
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
