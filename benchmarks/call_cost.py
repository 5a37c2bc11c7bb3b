"""Times one call on tensors of 16 elements beside torch.div, and the import."""

from __future__ import annotations

import argparse
import subprocess
import sys
import timeit

import torch

import exact_ops
from timing import print_header, print_row

CALLS = {
    "two tensors": "div(a, b)",
    "by a number": "div(a, 0.1)",
    "out=": "div(a, b, out=out)",
    "needs a gradient": "div(leaf, b)",
}
SPELLINGS = ("torch", "exact_ops", "torch.ops.exact")


def import_seconds() -> float:
    script = "import time, torch; t = time.time(); import exact_ops; print(time.time() - t)"
    return min(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    a, b, out, leaf = (torch.randn(16, device=parser.parse_args().device) for _ in range(4))
    names = {"torch": torch, "exact_ops": exact_ops, "a": a, "b": b, "out": out, "leaf": leaf}
    leaf.requires_grad_()
    print_header("call", "torch, µs", *(f"{spelling}, times that" for spelling in SPELLINGS[1:]))
    for name, call in CALLS.items():
        timers = [timeit.Timer(f"{spelling}.{call}", globals=names) for spelling in SPELLINGS]
        rounds = [[timer.timeit(100) for timer in timers] for _ in range(200)]
        theirs, *ours = map(min, zip(*rounds))
        print_row(name, theirs * 10_000, *(seconds / theirs for seconds in ours))
    print(f"\nimport exact_ops, after torch: {import_seconds():.3f} s")


if __name__ == "__main__":
    main()
