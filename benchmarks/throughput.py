"""Times exact-ops on large tensors beside torch eager, torch.compile and the .double() detour.

Speeds are shares of the device's memory bandwidth: that of a copy on a GPU, and that of a
contiguous torch.add on the CPU. Every contestant writes to the same `out`.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any, Callable

import torch
from torch import Tensor

import exact_ops
from cases import CORE, MASKED, WIDER, WORST, Case, Maker
from timing import default_device, print_header, print_row, race, yardstick

SUITES = {"core": CORE, "wider": WIDER, "masked": MASKED, "worst": WORST}
OPTIONAL_PEERS = ("torch.compile", ".double()")
_JUDGED_ELEMENTS = 1 << 18


def contestants(
    case: Case, operands: Sequence[Any], out: Tensor, peers: Sequence[str]
) -> dict[str, Callable[[], object]]:
    ours = getattr(exact_ops, case.op)
    theirs = (
        (lambda a, b, c, **options: torch.addcmul(c, a, b, **options))
        if case.op == "fma"
        else getattr(torch, case.op, None) or getattr(torch.ops.aten, case.op)
    )

    def detour() -> None:
        wide = (x.double() if isinstance(x, Tensor) else x for x in operands)
        out.copy_(theirs(*wide, **case.options))

    functions = {
        "exact-ops": lambda: ours(*operands, **case.options, out=out),
        "torch": lambda: theirs(*operands, **case.options, out=out),
    }
    if "torch.compile" in peers:
        compiled = torch.compile(
            lambda out, *xs: out.copy_(theirs(*xs, **case.options)), dynamic=False
        )
        functions["torch.compile"] = lambda: compiled(out, *operands)
    if ".double()" in peers:
        functions[".double()"] = detour
    return functions


def _share_wrong(case: Case, operands: Sequence[Any], out: Tensor) -> float:
    """The referee's verdict on the start of `out`."""
    start = slice(_JUDGED_ELEMENTS // out[0].numel() + 1)
    sample = [x.expand(out.shape)[start] if torch.is_tensor(x) and x.dim() else x for x in operands]
    return exact_ops.testing.judge(out[start], case.op, *sample, **case.options).share


def measure(case: Case, make: Maker, peers: Sequence[str], memory: Any) -> dict[str, Any]:
    torch.manual_seed(0)
    torch.compiler.reset()
    operands = case.operands(make)
    out = getattr(exact_ops, case.op)(*operands, **case.options)
    functions = contestants(case, operands, out, peers)
    move, bytes_a_move = memory
    seconds = race({"memory": move} | functions, make.device)
    moved = out.nbytes + sum(x.nbytes for x in operands if isinstance(x, Tensor))
    row = {"case": case.name, "dtype": str(make.dtype).removeprefix("torch."), "bytes": moved}
    for name, function in functions.items():
        function()
        row[name] = {
            "seconds": seconds[name],
            "of_bandwidth": seconds["memory"] * moved / bytes_a_move / seconds[name],
            "wrong": _share_wrong(case, operands, out),
        }
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=["core"])
    parser.add_argument("--device", type=torch.device, default=default_device())
    parser.add_argument("--side", type=int, help="default: 4096 on the CPU, 12288 on a GPU")
    parser.add_argument("--only", default="", help="only the cases whose name has this text")
    parser.add_argument("--peers", nargs="*", choices=OPTIONAL_PEERS, default=OPTIONAL_PEERS)
    arguments = parser.parse_args()
    device = arguments.device
    side = arguments.side or (4096 if device.type == "cpu" else 12288)
    names = ["exact-ops", "torch", *arguments.peers]

    title = f"{exact_ops.backends().get(device.type)}, torch {torch.__version__}, {side}² elements"
    print(title, end="\n\n")
    print_header("case", "dtype", "GB/s", *names, "times as fast as torch")
    memory = yardstick(side, device)
    for case in (
        case for suite in arguments.suites for case in SUITES[suite] if arguments.only in case.name
    ):
        for dtype in case.dtypes:
            row = measure(case, Maker(side, dtype, device), arguments.peers, memory)
            ours = row["exact-ops"]["seconds"]
            shares = (row[name]["of_bandwidth"] for name in names)
            print_row(
                case.name,
                row["dtype"],
                f"{row['bytes'] / ours / 1e9:.1f}",
                *shares,
                row["torch"]["seconds"] / ours,
            )


if __name__ == "__main__":
    main()
