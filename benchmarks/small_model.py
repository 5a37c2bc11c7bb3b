"""Times a training step of a small MLP with Adam, which is all overhead, beside plain torch's.

The last column is plain torch again, once a block has been entered and left.
"""

from __future__ import annotations

import argparse
import timeit
from contextlib import nullcontext
from typing import Callable

import torch
from torch import nn

import exact_ops
from timing import default_device, print_header, print_row, synchronize

SIZES = ((16, 32, 16), (64, 128, 32))  # inputs, hidden width, batch
_STEPS, _ROUNDS = 20, 30


def training_step(inputs: int, width: int, batch: int, device: torch.device) -> Callable[[], None]:
    layers = nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    model = nn.Sequential(*layers, nn.Linear(width, 10)).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    x, labels = torch.randn(batch, inputs, device=device), torch.arange(batch, device=device) % 10

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()

    return step


def seconds(step: Callable[[], None], device: torch.device) -> float:
    def steps() -> None:
        for _ in range(_STEPS):
            step()
        synchronize(device)

    return timeit.timeit(steps, number=1) / _STEPS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", type=torch.device, default=default_device())
    device = parser.parse_args().device
    plain = [training_step(*size, device) for size in SIZES]
    before = [min(seconds(step, device) for _ in range(_ROUNDS)) for step in plain]
    print_header("width", "torch, µs", "in the block", "torch after a block")
    for size, theirs, first in zip(SIZES, plain, before):
        ours, rounds = training_step(*size, device), []
        for _ in range(_ROUNDS):
            rounds.append([])
            for block, step in ((nullcontext, theirs), (exact_ops.reproducible, ours)):
                with block():
                    rounds[-1].append(seconds(step, device))
        after, inside = map(min, zip(*rounds))
        print_row(size[1], round(first * 1e6), inside / after, after / first)


if __name__ == "__main__":
    main()
