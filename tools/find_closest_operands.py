"""Finds the float32 operands whose results are nearest to a midpoint, and prints them as a module.

It tries every operand of each function, and 2^36 random pairs for pow. That calls for a GPU.
The list is part of a released digest, so only new functions may be added to it.
"""

from __future__ import annotations

import argparse
import textwrap
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from exact_ops._oracle.functions import FORMULAS, mpmath_context

KEPT = 48
CHUNK = 2**26


def operands_of(name: str, device: str) -> Iterator[list[Tensor]]:
    if name != "pow":
        for start in range(0, 2**32, CHUNK):
            yield [torch.arange(start, start + CHUNK, device=device).int().view(torch.float32)]
        return
    torch.manual_seed(0)
    for _ in range(2**36 // CHUNK):
        x, t = (torch.randn(CHUNK, device=device) * scale for scale in (6, 40))
        yield [x.exp2(), t / x]


def candidates(name: str, operands: list[Tensor]) -> list[tuple[float, ...]]:
    values = FORMULAS[name][0](*(x.double() for x in operands))
    near = (values * (1 - 2.0**-48)).float().abs() < (values * (1 + 2.0**-48)).float().abs()
    near &= values.abs() > 2.0**-126
    return list(zip(*(x[near].tolist() for x in operands)))


def distance(name: str, case: tuple[float, ...]) -> Any:
    """From the nearest midpoint, in ulps."""
    m = mpmath_context()
    significand, _ = m.frexp(abs(FORMULAS[name][1](m, *map(m.mpf, case))))
    return abs(m.frac(significand * 2**24) - 0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    device = parser.parse_args().device
    print('"""Written by tools/find_closest_operands.py: bit patterns, in pairs for pow."""')
    print("\nCLOSEST = {")
    for name in FORMULAS:
        cases = [case for x in operands_of(name, device) for case in candidates(name, x)]
        kept = sorted(cases, key=lambda case: (distance(name, case), case))[:KEPT]
        patterns = torch.tensor(kept).view(torch.int32).flatten().tolist()
        lines = textwrap.wrap(" ".join(f"{x % 2**32:08x}" for x in patterns), 90)
        print(f'    "{name}": """', *(f"        {line}" for line in lines), '    """,', sep="\n")
    print("}")


if __name__ == "__main__":
    main()
