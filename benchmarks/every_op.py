"""Every covered op at a usual size and at ten times that, beside torch. It lists the worst.

Each op takes one of torch's OpInfo samples in float32, with one of its sizes enlarged, and runs
forward and backward. An op whose time or memory grows faster than torch's has a fault. Needs
expecttest.
"""

from __future__ import annotations

import argparse
import math
import re
import time
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

import exact_ops
from timing import default_device, peak_memory, print_header, print_row, synchronize

_MOST_SAMPLES, _MOST_SECONDS = 8, 0.3  # for torch's call at the usual size
_LEAST_BYTES = 1 << 20  # below which a ratio of memory says nothing


class Row(NamedTuple):
    op: str
    shape: list[int]
    time: float
    time_at_ten: float
    memory_at_ten: float


def enlarged(op: Any, sample: Any, size: int, elements: int) -> tuple[Callable[[], object], Any]:
    """With each dimension of this size repeated, until the largest tensor has so many elements."""
    given = sample.input, sample.args, sample.kwargs
    tensors = [x for x in tree_leaves(given) if isinstance(x, Tensor) and size in x.shape]
    times = min(
        math.ceil((elements / (x.numel() or 1)) ** (1 / x.shape.count(size))) for x in tensors
    )

    def grown(x: Tensor) -> Tensor:
        y = x.detach().repeat([times if n == size else 1 for n in x.shape])
        y = y * (1 - torch.rand_like(y) / 64) if y.is_floating_point() else y  # or all would tie
        return y.requires_grad_(x.requires_grad)

    first, args, kwargs = given = tree_map_only(Tensor, grown, given)
    inputs = [x for x in tree_leaves(given) if isinstance(x, Tensor) and x.requires_grad]

    def step() -> None:
        results = tree_leaves(op.op(first, *args, **kwargs))
        if tracked := [y for y in results if isinstance(y, Tensor) and y.requires_grad]:
            torch.autograd.grad(tracked, inputs, [y.detach() for y in tracked], allow_unused=True)

    return step, [*tree_leaves(first)[0].shape]


def seconds(step: Callable[[], object], device: torch.device, calls: int = 3) -> float:
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        step()
        synchronize(device)
        times.append(time.perf_counter() - start)
    return min(times)


def ways_to_enlarge(op: Any, device: torch.device) -> Iterator[tuple[Any, int]]:
    samples = op.sample_inputs(device, torch.float32, requires_grad=op.supports_autograd)
    shaped = [(x, tree_leaves(x.input)[0]) for x in samples if tree_leaves(x.input)]
    shaped = [own for own in shaped if isinstance(own[1], Tensor) and own[1].numel() > 1]
    for sample, first in sorted(shaped, key=lambda own: -own[1].numel())[:_MOST_SAMPLES]:
        yield from ((sample, size) for size in dict.fromkeys(first.shape) if size > 1)


def measured(op: Any, name: str, elements: int, device: torch.device) -> Row | None:
    for sample, size in ways_to_enlarge(op, device):
        try:  # A size that must stay fails here, and so does one that makes the result huge.
            if (
                seconds(enlarged(op, sample, size, elements // 64)[0], device, 2)
                > _MOST_SECONDS / 64
            ):
                continue
            usual, shape = enlarged(op, sample, size, elements)
            if seconds(usual, device, 1) > _MOST_SECONDS:
                continue
            larger = enlarged(op, sample, size, 10 * elements)[0]
            found = []
            for block in (nullcontext, exact_ops.reproducible):
                with block():
                    times = [seconds(usual, device), seconds(larger, device, 2)]
                    with peak_memory(device) as peak:
                        larger()
                found.append([*times, max(peak.bytes, _LEAST_BYTES)])
        except exact_ops.NotReproducibleError:
            return None
        except (RuntimeError, ValueError, IndexError, AssertionError, TypeError):
            continue
        return Row(name, shape, *(ours / theirs for theirs, ours in zip(*found)))
    return None


def main() -> None:
    from torch.testing._internal.common_methods_invocations import op_db

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default=default_device())
    parser.add_argument("--only", default="", help="a regular expression for the ops")
    parser.add_argument("--elements", type=int, help="default: 2^16 on the CPU, 2^21 on a GPU")
    parser.add_argument("--worst", type=int, default=20, help="how many to list")
    given = parser.parse_args()
    elements = given.elements or (2**16 if given.device.type == "cpu" else 2**21)
    warnings.simplefilter("ignore")
    ops = {
        op.full_name: op for op in op_db if torch.float32 in op.supported_dtypes(given.device.type)
    }
    found = {
        name: measured(op, name, elements, given.device)
        for name, op in ops.items()
        if re.search(given.only, name)
    }
    rows = [row for row in found.values() if row]
    middle = sorted(row.time_at_ten for row in rows)[len(rows) // 2]
    print(f"{len(rows)} ops. At ten times the size, the median takes {middle:.2f} of torch's time.")
    orders: dict[str, Callable[[Row], float]] = {
        "time": lambda row: row.time_at_ten,
        "growth of time": lambda row: row.time_at_ten / max(row.time, 1),
        "memory": lambda row: row.memory_at_ten,
    }
    for title, key in orders.items():
        print(f"\nThe worst by {title}, over torch's:\n")
        print_header("op", "usual shape", "time", "at ten times the size", "memory there")
        for row in sorted(rows, key=key, reverse=True)[: given.worst]:
            print_row(*row)
    print(
        "\nRefused, or with no size to enlarge:", *(name for name, row in found.items() if not row)
    )


if __name__ == "__main__":
    main()
