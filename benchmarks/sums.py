"""Times the sums, softmax and the norms beside torch's. Times are multiples of torch's.

With --data, they are multiples of the op's own time on normal random data instead.
"""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Callable

import torch
from torch import Tensor

import exact_ops
from timing import default_device, print_header, print_row, race


@dataclass
class Case:
    op: str
    layout: str
    shape: tuple[int, ...]
    dim: int | None
    # For index_add: makes the index from the number of source rows, and gives input's rows too.
    indices: Callable[[int], tuple[Tensor, int]] | None = None

    def arguments(self, x: Tensor) -> list[Any]:
        if self.indices:
            index, rows = self.indices(len(x))
            return [x.new_zeros(rows, *x.shape[1:]), 0, index.to(x.device), x]
        if self.op.endswith("norm"):
            weights = (torch.randn_like(x[0]) for _ in range(1 + (self.op == "layer_norm")))
            return [x, x.shape[1:], *weights]
        return [x, self.dim]


def _words(count: int) -> tuple[Tensor, int]:
    """Zipf's law over a vocabulary, as in text."""
    return torch.multinomial(1 / torch.arange(1.0, count + 1), count, replacement=True), count


def cases(count: int) -> Iterator[Case]:
    def rows(length: int) -> tuple[int, int]:
        return count // length, length

    for op in ("sum", "mean", "cumsum", "softmax", "log_softmax", "rms_norm", "layer_norm"):
        for length in (4096,) if op == "mean" else (128, 1024, 4096, 16384):
            yield Case(op, f"rows of {length}", rows(length), 1)
        if "norm" not in op:
            yield Case(op, "rows of 128,256", rows(128_256), 1)
            yield Case(op, "4096 columns", rows(4096), 0)
        if op in ("sum", "cumsum", "softmax"):
            yield Case(op, "middle, 256 of 1024", (count >> 18, 256, 1024), 1)
        if "sum" in op or op == "mean":
            yield Case(op, "whole", (count,), 0)
    for layout, indices in {
        "words": _words,
        "no repeats": lambda count: (torch.randperm(count), count),
        "16 rows": lambda count: (torch.randint(16, (count,)), 16),
        "one row": lambda count: (torch.zeros(count, dtype=torch.long), 1),
    }.items():
        yield Case("index_add", layout, rows(1024), 0, indices)


def _cancelling(x: Tensor, dim: int) -> Tensor:
    """Exponents from the whole range, in pairs that cancel, so that no estimate settles a sum."""
    half = x.narrow(dim, 0, x.shape[dim] // 2)
    half = half * torch.exp2(torch.randint_like(half, -100, 50))
    return torch.cat([half, -half], dim)


DATA: dict[str, Callable[[Tensor, int], Tensor]] = {
    "integers": lambda x, dim: (x * 8).round(),
    "zeros": lambda x, dim: x * 0,
    "mask": lambda x, dim: (x > 0).to(x.dtype),
    "100 binades": lambda x, dim: torch.softmax(x.float() * 10, dim).to(x.dtype),
    "gradients": lambda x, dim: x * torch.exp(3 * torch.randn_like(x) - 12),
    "half -inf": lambda x, dim: x.masked_fill(x < 0, -math.inf),
    "worst": _cancelling,
}


def _forward(module: Any, case: Case, arguments: list[Any]) -> Callable[[], Tensor]:
    function = getattr(module, case.op)
    return lambda: function(*arguments)


def _backward(module: Any, case: Case, arguments: list[Any]) -> Callable[[], object]:
    is_float = [isinstance(x, Tensor) and x.is_floating_point() for x in arguments]
    arguments = [x.detach().requires_grad_() if own else x for x, own in zip(arguments, is_float)]
    leaves = [x for x, own in zip(arguments, is_float) if own]
    result = _forward(module, case, arguments)()
    g = torch.randn_like(result)
    # The gradient of a sum is a view until it is stored.
    return lambda: [
        x.contiguous() for x in torch.autograd.grad(result, leaves, g, retain_graph=True)
    ]


def beside_torch(case: Case, x: Tensor) -> list[Any]:
    arguments, cells = case.arguments(x), []
    for direction in (_forward, _backward):
        both = {
            module.__name__: direction(module, case, arguments) for module in (exact_ops, torch)
        }
        seconds = race(both, x.device)
        cells += [seconds["exact_ops"] / seconds["torch"], seconds["exact_ops"] * 1000]
    return cells


def on_other_data(case: Case, x: Tensor) -> list[Any]:
    usual = _forward(exact_ops, case, case.arguments(x))
    cells = []
    for make in DATA.values():
        other = _forward(exact_ops, case, case.arguments(make(x, case.dim or 0)))
        seconds = race({"usual": usual, "other": other}, x.device)
        cells.append(seconds["other"] / seconds["usual"])
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default=default_device())
    parser.add_argument("--elements", type=int, help="default: 2^24 on the CPU, 2^27 on a GPU")
    parser.add_argument("--only", default="", help="a pattern to find in 'op layout dtype'")
    parser.add_argument("--data", action="store_true")
    arguments = parser.parse_args()
    device = arguments.device
    count = arguments.elements or 1 << (24 if device.type == "cpu" else 27)
    print(f"{exact_ops.backends()[device.type]}, torch {torch.__version__}, {count:,} elements\n")
    columns = list(DATA) if arguments.data else ["forward", "ms", "backward", "ms"]
    print_header("op", "layout", "dtype", *columns)
    values = torch.randn(count, device=device)
    for case in cases(count):
        for name in ("float32", "bfloat16"):
            if re.search(arguments.only, f"{case.op} {case.layout} {name}"):
                x = values[: math.prod(case.shape)].view(case.shape).to(getattr(torch, name))
                cells = (on_other_data if arguments.data else beside_torch)(case, x)
                print_row(case.op, case.layout, name, *cells)


if __name__ == "__main__":
    main()
