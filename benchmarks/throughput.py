"""Times exact-ops on large tensors beside torch eager, torch.compile and the .double() detour.

Speeds are shares of the device's memory bandwidth: that of a copy on a GPU, and that of a
contiguous torch.add on the CPU. Every contestant writes to the same `out`.
"""

from __future__ import annotations

import argparse
from typing import Any, Callable

import torch
from torch import Tensor

import exact_ops
from cases import CORE, WIDER, Case, Maker
from timing import default_device, print_header, print_row, race

_PEERS = ("torch", "torch.compile", ".double()")


def _contestants(
    case: Case, operands: tuple[Any, ...], out: Tensor
) -> dict[str, Callable[[], object]]:
    ours = getattr(exact_ops, case.op)
    theirs = (
        (lambda a, b, c, **options: torch.addcmul(c, a, b, **options))
        if case.op == "fma"
        else getattr(torch, case.op)
    )

    def detour() -> None:
        wide = (x.double() if isinstance(x, Tensor) else x for x in operands)
        out.copy_(theirs(*wide, **case.options))

    torch.compiler.reset()
    compiled = torch.compile(lambda out, *xs: out.copy_(theirs(*xs, **case.options)), dynamic=False)
    return {
        "exact-ops": lambda: ours(*operands, **case.options, out=out),
        "torch": lambda: theirs(*operands, **case.options, out=out),
        "torch.compile": lambda: compiled(out, *operands),
        ".double()": detour,
    }


def _yardstick(
    side: int, dtype: torch.dtype, device: torch.device
) -> tuple[Callable[[], object], int]:
    a, b, out = (Maker(side, dtype, device)() for _ in range(3))
    if device.type == "cpu":
        return lambda: torch.add(a, b, out=out), 3 * a.nbytes
    return lambda: out.copy_(a), 2 * a.nbytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default=default_device())
    parser.add_argument("--side", type=int, help="default: 4096 on the CPU, 12288 on a GPU")
    parser.add_argument("--all", action="store_true", help="add the other layouts, ops and types")
    parser.add_argument("--only", default="", help="only the cases whose name has this text")
    parser.add_argument(
        "--peers", nargs="*", choices=_PEERS[1:], default=_PEERS[1:], help="besides torch"
    )
    arguments = parser.parse_args()
    device = arguments.device
    side = arguments.side or (4096 if device.type == "cpu" else 12288)
    names = ["exact-ops", "torch", *arguments.peers]

    print(f"{exact_ops.backends().get(device.type)}, torch {torch.__version__}, {side}² elements\n")
    print_header("case", "dtype", "GB/s", *names, "times torch")
    yardstick, yardstick_bytes = _yardstick(side, torch.float32, device)
    for case in CORE + WIDER if arguments.all else CORE:
        for dtype in case.dtypes if arguments.only in case.name else ():
            torch.manual_seed(0)
            operands = case.operands(Maker(side, dtype, device))
            out = getattr(exact_ops, case.op)(*operands, **case.options)
            contestants = _contestants(case, operands, out)
            seconds = race(
                {"memory": yardstick} | {name: contestants[name] for name in names}, device
            )
            moved = out.nbytes + sum(x.nbytes for x in operands if isinstance(x, Tensor))
            at_memory_speed = seconds["memory"] * moved / yardstick_bytes
            print_row(
                case.name,
                str(dtype).removeprefix("torch."),
                round(moved / seconds["exact-ops"] / 1e9),
                *(at_memory_speed / seconds[name] for name in names),
                seconds["torch"] / seconds["exact-ops"],
            )


if __name__ == "__main__":
    main()
