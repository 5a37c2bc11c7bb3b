"""Times quantize beside torch's eager divide, round, clamp and cast. Each allocates its result.

The share of bandwidth counts x, the scales and the codes, and is taken with `out=`.
"""

from __future__ import annotations

import argparse
import itertools
from typing import Any, Callable

import torch
from torch import Tensor

import exact_ops
from cases import Maker
from timing import default_device, print_header, print_row, race, yardstick

# For a side: the shapes of x and of the scale, and the dtype of a zero point if there is one.
LAYOUTS: dict[str, Callable[[int], tuple[Any, ...]]] = {
    "per tensor": lambda n: ((n, n), (), None),
    "per row": lambda n: ((n, n), (n, 1), None),
    "per column": lambda n: ((n, n), (n,), None),
    "per group of 128": lambda n: ((n, n // 128, 128), (n, n // 128, 1), None),
    "per group of 32": lambda n: ((n, n // 32, 32), (n, n // 32, 1), None),
    "per block of 128²": lambda n: ((n // 128, 128) * 2, (n // 128, 1) * 2, None),
    "per group of 128, zero points": lambda n: ((n, n // 128, 128), (n, n // 128, 1), torch.int32),
    "per column, zero points": lambda n: ((n, n), (n,), torch.int32),
    "per row, odd length": lambda n: ((n, n + 1), (n, 1), None),
}
PAIRS = list(itertools.product((torch.bfloat16, torch.float32), (torch.int8, torch.float8_e4m3fn)))
OTHER_PAIRS = [
    (torch.float16, torch.int8),
    (torch.float32, torch.int16),
    (torch.float32, torch.int32),
    (torch.float64, torch.int8),
]


def in_torch(x: Tensor, scale: Tensor, dtype: torch.dtype, zero_point: Any) -> Tensor:
    if dtype.is_floating_point:
        return (x / scale).clamp(-448, 448).to(dtype)
    whole, limits = (x / scale).round(), torch.iinfo(dtype)
    whole = whole + zero_point if torch.is_tensor(zero_point) else whole
    return whole.clamp(limits.min, limits.max).to(dtype)


def measure(layout: str, make: Maker, codes: torch.dtype, memory: Any) -> tuple[float, ...]:
    shape, scale_shape, zero_dtype = LAYOUTS[layout](make.side)
    x, scale = make(*shape), make(1, *scale_shape)[0].abs() / 50
    zero_point = (scale * 100).to(zero_dtype) if zero_dtype else 0
    wide_scale, out = scale.float(), torch.empty(shape, dtype=codes, device=make.device)
    move, bytes_a_move = memory
    seconds = race(
        {
            "memory": move,
            "out": lambda: exact_ops.quantize(x, scale, codes, zero_point=zero_point, out=out),
            "wide": lambda: exact_ops.quantize(
                x, wide_scale, codes, zero_point=zero_point, out=out
            ),
            "ours": lambda: exact_ops.quantize(x, scale, codes, zero_point=zero_point),
            "torch": lambda: in_torch(x, scale, codes, zero_point),
        },
        make.device,
    )
    moved = sum(y.nbytes for y in (x, out, zero_point) if torch.is_tensor(y))
    rate = bytes_a_move / seconds["memory"]
    return (
        (moved + scale.nbytes) / seconds["out"] / rate,
        (moved + wide_scale.nbytes) / seconds["wide"] / rate,
        seconds["torch"] / seconds["ours"],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default=default_device())
    parser.add_argument("--side", type=int, help="default: 4096 on the CPU, 12288 on a GPU")
    arguments = parser.parse_args()
    device = arguments.device
    side = arguments.side or (4096 if device.type == "cpu" else 12288)
    print(f"{exact_ops.backends()[device.type]}, torch {torch.__version__}, {side}² elements\n")
    print_header("scale", "x", "codes", "of bandwidth", "with a float32 scale", "times torch")
    memory = yardstick(side, device)
    rows = [*itertools.product(LAYOUTS, PAIRS), *(("per row", pair) for pair in OTHER_PAIRS)]
    for layout, (dtype, codes) in rows:
        if not (codes.is_floating_point and "zero points" in layout):
            names = (str(y).removeprefix("torch.") for y in (dtype, codes))
            print_row(layout, *names, *measure(layout, Maker(side, dtype, device), codes, memory))


if __name__ == "__main__":
    main()
