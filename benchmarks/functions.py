"""Times the functions beside torch's and the .double() detour. Times are multiples of torch's.

The worst input is a tensor of nothing but operands that need the accurate path. Its time is a
multiple of the function's own usual one.
"""

from __future__ import annotations

import argparse
import math
from typing import Any

import torch
from torch import Tensor

import exact_ops
from cases import FLOATS, Case, Maker
from exact_ops._core.op import OPS, Op
from exact_ops._oracle.checks import CHECKS, FAMILIES
from exact_ops._oracle.samples import Sampler
from exact_ops.testing import hard_cases
from throughput import contestants, measure
from timing import default_device, print_header, print_row, race, yardstick


def ordinary(op: Op, make: Maker) -> tuple[Tensor, ...]:
    return CHECKS[op.name].domain(make()), *(make() for _ in range(op.arity - 1))


def hardest(op: Op, dtype: torch.dtype) -> list[Tensor]:
    """Operands whose float32 results lie nearest to a midpoint of the dtype."""
    if dtype is torch.float32:
        return list(CHECKS[op.name].hard_cases(Sampler(4096), dtype))
    operands = hard_cases(op.public_name, dtype)
    spacing = round(torch.finfo(dtype).eps * 2**23)
    results = op.function(*(x.float() for x in operands), **op.keywords)
    distance = (results.view(torch.int32) % spacing - spacing // 2).abs()
    return [x[distance.argmin()][None] for x in operands]


def row_of(op: Op, make: Maker, memory: Any) -> list[Any]:
    case = Case(op.name, op.public_name, lambda make: ordinary(op, make), op.keywords)
    usual = measure(case, make, [".double()"], memory)
    ours, theirs, detour = (usual[name] for name in ("exact-ops", "torch", ".double()"))

    x, *rest = case.operands(make)
    out = torch.empty_like(x)
    masked = contestants(case, [x.masked_fill_(make() < 0, -math.inf), *rest], out, [])
    worst = [
        y.to(make.device).repeat(-(-x.numel() // len(y)))[: x.numel()].view_as(x)
        for y in hardest(op, make.dtype)
    ]
    seconds = race(masked | {"worst": contestants(case, worst, out, [])["exact-ops"]}, make.device)
    return [
        ours["of_bandwidth"],
        ours["seconds"] / theirs["seconds"],
        seconds["exact-ops"] / seconds["torch"],
        detour["seconds"] / theirs["seconds"],
        " / ".join(f"{100 * who['wrong']:.2g}%" for who in (ours, theirs, detour)),
        seconds["worst"] / ours["seconds"],
    ]


def main() -> None:
    names = FAMILIES["functions"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default=default_device())
    parser.add_argument("--side", type=int, help="default: 4096 on the CPU, 12288 on a GPU")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--float16", action="store_true", help="besides float32 and bfloat16")
    arguments = parser.parse_args()
    device = arguments.device
    side = arguments.side or (4096 if device.type == "cpu" else 12288)
    print(f"{exact_ops.backends()[device.type]}, torch {torch.__version__}, {side}² elements\n")
    print_header(
        *("function", "dtype", "of bandwidth", "time", "half -inf", ".double()"),
        *("wrong: ours / torch / .double()", "worst input"),
    )
    memory = yardstick(side, device)
    for name in arguments.only:
        for dtype in FLOATS[: 2 + arguments.float16]:
            cells = row_of(OPS[name], Maker(side, dtype, device), memory)
            print_row(name, str(dtype).removeprefix("torch."), *cells)


if __name__ == "__main__":
    main()
