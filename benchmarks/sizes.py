"""Times exact-ops beside torch eager, with out=, from 2^10 to 2^28 elements."""

from __future__ import annotations

import argparse
import statistics
from typing import Callable

import torch

import exact_ops
from cases import CORE, WIDER, Case, Maker
from throughput import contestants
from timing import default_device, print_header, print_row, race

_CALLS_A_GRAPH = 20


def _captured(function: Callable[[], object]) -> Callable[[], object]:
    function()
    graph = torch.cuda.CUDAGraph()
    # torch.cuda.graph would first collect garbage, which takes longer than the race.
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        for _ in range(_CALLS_A_GRAPH):
            function()
        graph.capture_end()
    return graph.replay


def _times_torch(case: Case, make: Maker, graphs: bool) -> float:
    operands = case.operands(make)
    out = getattr(exact_ops, case.op)(*operands, **case.options)
    pair = contestants(case, operands, out, peers=())
    if graphs:
        pair = {name: _captured(function) for name, function in pair.items()}
    seconds = race(pair, make.device)
    return seconds["torch"] / seconds["exact-ops"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default=default_device())
    parser.add_argument("--powers", type=int, nargs="+", default=range(10, 29, 2), help="even ones")
    parser.add_argument("--graphs", action="store_true", help="replay CUDA graphs: no host time")
    arguments = parser.parse_args()
    print("Times torch's speed\n")
    print_header("case", "dtype", *(f"2^{power}" for power in arguments.powers))
    rows = []
    for case in CORE + WIDER:
        for dtype in case.dtypes[:2]:
            makers = (Maker(2 ** (p // 2), dtype, arguments.device) for p in arguments.powers)
            rows.append([_times_torch(case, make, arguments.graphs) for make in makers])
            print_row(case.name, str(dtype).removeprefix("torch."), *rows[-1])
    for name, summary in (("slowest", min), ("median", statistics.median), ("fastest", max)):
        print_row(name, "", *map(summary, zip(*rows)))
    print_row("cases under 0.95", "", *(sum(x < 0.95 for x in column) for column in zip(*rows)))


if __name__ == "__main__":
    main()
