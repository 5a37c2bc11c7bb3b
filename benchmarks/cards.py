"""Estimates our time over torch's on cards that are not at hand. Needs a Hopper GPU, and ncu.

Nsight Compute counts each kernel's float64, int8, bfloat16 and memory work, and its instructions,
on the path that the other card would take. A kernel's time is then the longest that any of those
needs at the card's peak rate. That leaves out latency, for torch as for us. For cards with little
float64, build with CUDAFLAGS=-DEXACT_SCARCE_FLOAT64, which gives softmax their code.
"""

from __future__ import annotations

import argparse
import csv
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, Callable, NamedTuple

import torch
from torch.nn import functional

import exact_ops
from timing import print_header, print_row


class Card(NamedTuple):
    """Dense peaks from data sheets, in 10^12 operations or bytes a second."""

    float32: float
    float64: float
    float64_matrices: float
    int8: float
    bfloat16: float
    memory: float
    kernels: str


CARDS = {
    "T4": Card(8.1, 0.25, 0.25, 0, 8.1, 0.32, "no matrix units"),
    "A100": Card(19.5, 9.7, 19.5, 624, 312, 2.0, "Ampere's"),
    "RTX 4090": Card(82.6, 1.3, 1.3, 661, 165, 1.0, "Ampere's"),
    "H100": Card(67, 34, 67, 1979, 989, 3.35, "Hopper's"),
    "B200": Card(75, 37, 37, 4500, 2250, 8.0, "Ampere's"),
    "B300": Card(75, 1.3, 1.3, 150, 2250, 8.0, "Ampere's"),
    "Arc B580": Card(13.7, 0.9, 0.9, 0, 110, 0.456, "no int8"),
}
# The correctly rounded product's path, and the fast one's kernel.
KERNELS = {
    "Hopper's": ("automatic", "automatic"),
    "Ampere's": ("portable_int8", "mma"),
    "no int8": ("tiles", "mma"),
    "no matrix units": ("tiles", "portable"),
}
METRICS = {
    "instructions": "smsp__inst_executed.sum",
    "float64": "sm__inst_executed_pipe_fp64.sum",
    "special": "sm__inst_executed_pipe_xu.sum",
    "float64_matrices": "sm__ops_path_tensor_src_fp64.sum",
    "int8": "sm__ops_path_tensor_src_int8.sum",
    "bfloat16": "sm__ops_path_tensor_src_bf16_dst_fp32.sum",
    "memory": "dram__bytes.sum",
}
# The op, the dtype, the operands' shapes, and whether its kernel depends on the card.
CASES = {
    "float32 product": ("linear", torch.float32, [(4096, 4096)] * 2, True),
    "bfloat16 product": ("linear", torch.bfloat16, [(4096, 4096)] * 2, True),
    "one row by a weight": ("linear", torch.bfloat16, [(1, 4096), (14336, 4096)], False),
    "attention": ("scaled_dot_product_attention", torch.bfloat16, [(1, 8, 4096, 128)] * 3, True),
    "softmax": ("softmax", torch.bfloat16, [(16384, 4096)], False),
    "float32 softmax": ("softmax", torch.float32, [(16384, 4096)], False),
    "rms_norm": ("rms_norm", torch.bfloat16, [(16384, 4096)], False),
    "silu": ("silu", torch.bfloat16, [(16384, 4096)], False),
}
_OPTIONS: dict[str, dict[str, Any]] = {
    "softmax": {"dim": -1},
    "rms_norm": {"normalized_shape": [4096]},
}

Run = tuple[str, str, str]  # a case, an arithmetic, and a key of KERNELS


def runs() -> Iterator[tuple[Run, Callable[..., object]]]:
    for case, (op, dtype, _, varies) in CASES.items():
        yield (case, "torch", "Hopper's"), getattr(functional, op)
        for name, module in (("default", exact_ops), ("fast", exact_ops.fast)):
            if hasattr(module, op) and (name == "default" or dtype is torch.bfloat16):
                yield from (
                    ((case, name, own), getattr(module, op))
                    for own in (KERNELS if varies else ["Hopper's"])
                )


def run_for_profiler() -> None:
    for (case, _, kernels), function in runs():
        op, dtype, shapes, _ = CASES[case]
        call = partial(
            function,
            *(torch.randn(own, dtype=dtype, device="cuda") for own in shapes),
            **_OPTIONS.get(op, {}),
        )
        torch.ops.exact._cuda_product_path(KERNELS[kernels][0])
        torch.ops.exact._cuda_fast_kernel(KERNELS[kernels][1])
        call()
        with torch.cuda.profiler.profile():
            torch.cuda._sleep(1)  # marks the start of a run
            call()


def counts_in(report: Path) -> dict[Run, list[dict[str, float]]]:
    """For each kernel of each run."""
    rows = csv.DictReader(line for line in report.read_text().splitlines() if line.startswith('"'))
    next(rows)  # the units
    counts, names = defaultdict(list), (run for run, _ in runs())
    for row in rows:
        if "spin_kernel" in row["Kernel Name"]:
            run = next(names)
        else:
            counts[run].append(
                {name: float(row[own].replace(",", "")) for name, own in METRICS.items()}
            )
    return counts


def picoseconds(kernel: dict[str, float], card: Card) -> float:
    # A warp's instruction is 64 operations. Where float64 is scarce, conversions need its unit.
    is_scarce = card.float64 < card.float32 / 8
    float64 = 64 * (kernel["float64"] + is_scarce * min(kernel["special"], kernel["float64"]))
    return max(
        float64 / card.float64 + kernel["float64_matrices"] / card.float64_matrices,
        kernel["int8"] and kernel["int8"] / card.int8,
        kernel["bfloat16"] / card.bfloat16,
        kernel["memory"] / card.memory,
        64 * kernel["instructions"] / card.float32,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "report", type=Path, help="ncu's counts, which are made if it does not exist"
    )
    parser.add_argument("--profiled", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.profiled:
        return run_for_profiler()
    if not given.report.exists():
        ncu = [
            "ncu",
            "--clock-control",
            "none",
            "--profile-from-start",
            "off",
            "--csv",
            "--page",
            "raw",
            "--print-units",
            "base",
        ]
        ncu += ["--metrics", ",".join(METRICS.values()), "--log-file", str(given.report)]
        subprocess.run([*ncu, sys.executable, __file__, given.report, "--profiled"], check=True)
    counts = counts_in(given.report)

    def time(case: str, arithmetic: str, card: Card) -> float:
        kernels = (
            counts.get((case, arithmetic, card.kernels)) or counts[case, arithmetic, "Hopper's"]
        )
        if not card.int8 and any(own["int8"] for own in kernels):
            kernels = counts[case, arithmetic, "no matrix units"]
        return sum(picoseconds(own, card) for own in kernels)

    print_header("case", "arithmetic", *CARDS)
    for case, arithmetic in dict.fromkeys(run[:2] for run in counts if run[1] != "torch"):
        print_row(
            case,
            arithmetic,
            *(time(case, arithmetic, own) / time(case, "torch", own) for own in CARDS.values()),
        )


if __name__ == "__main__":
    main()
