"""Times exact-ops beside torch eager, with out=, from 2^10 to 2^28 elements."""

from __future__ import annotations

import argparse

import torch

import exact_ops
from cases import CORE, WIDER, Maker
from throughput import contestants
from timing import default_device, print_header, print_row, race


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default=default_device())
    parser.add_argument("--powers", type=int, nargs="+", default=range(10, 29, 2), help="even ones")
    arguments = parser.parse_args()
    print("Times torch's speed\n")
    print_header("case", "dtype", *(f"2^{power}" for power in arguments.powers))
    for case in CORE + WIDER:
        for dtype in case.dtypes[:2]:
            ratios = []
            for power in arguments.powers:
                operands = case.operands(Maker(2 ** (power // 2), dtype, arguments.device))
                out = getattr(exact_ops, case.op)(*operands, **case.options)
                pair = list(contestants(case, operands, out).items())[:2]
                ours, theirs = race(dict(pair), arguments.device).values()
                ratios.append(theirs / ours)
            print_row(case.name, str(dtype).removeprefix("torch."), *ratios)


if __name__ == "__main__":
    main()
