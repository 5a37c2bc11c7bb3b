"""Times a step of AdamW on GPT-2's parameter shapes, beside torch's foreach and fused variants.

Speeds are shares of the bandwidth of a copy, for the seven reads and writes that a step needs.
"""

from __future__ import annotations

import argparse
from functools import partial
from typing import Callable

import torch
from torch import Tensor

import exact_ops
from exact_ops import optim
from timing import default_device, print_header, print_row, race

_OPTIMIZERS = {
    "exact-ops": optim.AdamW,
    "foreach": partial(torch.optim.AdamW, foreach=True),
    "fused": partial(torch.optim.AdamW, fused=True),
}


def _gpt2_shapes(width: int) -> list[tuple[int, ...]]:
    norm = [(width,)] * 2
    linears = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    block = norm * 2 + linears + [shape[1:] for shape in linears]
    return [(50257, width), (1024, width), *block * 12, *norm]


def _parameters(
    shapes: list[tuple[int, ...]], dtype: torch.dtype, device: torch.device
) -> list[Tensor]:
    params = [torch.empty(shape, dtype=dtype, device=device).uniform_(-1, 1) for shape in shapes]
    for param in params:
        param.grad = torch.empty_like(param).uniform_(-1, 1)
    return params


def _steps(params: list[Tensor]) -> dict[str, Callable[[], object]]:
    # float16 cannot hold the default eps.
    eps = 1e-4 if params[0].dtype is torch.float16 else 1e-8
    return {name: make(params, eps=eps).step for name, make in _OPTIMIZERS.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default=default_device())
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--width", type=int, default=768, help="of the model; GPT-2 small has 768")
    parser.add_argument("--zeros", action="store_true", help="add gradients that are half zeros")
    arguments = parser.parse_args()
    device, shapes = arguments.device, _gpt2_shapes(arguments.width)

    print(f"{exact_ops.backends()[device.type]}, torch {torch.__version__}\n")
    print_header("gradients", "dtype", "ms", *_OPTIMIZERS, "times foreach", "times fused")
    source, copy = (torch.ones(1 << 27, device=device) for _ in range(2))
    for dtype in arguments.dtypes:
        for case in ["random", "half zeros"] if arguments.zeros else ["random"]:
            params = _parameters(shapes, getattr(torch, dtype), device)
            for param in params if case == "half zeros" else ():
                param.grad.relu_()
            seconds = race({"copy": lambda: copy.copy_(source)} | _steps(params), device)
            at_copy_speed = seconds["copy"] * 7 * sum(p.nbytes for p in params) / (2 * copy.nbytes)
            print_row(
                case,
                dtype,
                seconds["exact-ops"] * 1e3,
                *(at_copy_speed / seconds[name] for name in _OPTIMIZERS),
                *(seconds[name] / seconds["exact-ops"] for name in ("foreach", "fused")),
            )

    seconds = race(_steps(_parameters([(8,)] * len(shapes), torch.float32, device)), device)
    overheads = ", ".join(f"{name} {time * 1e6:.0f} µs" for name, time in seconds.items())
    print(f"\nA step of as many tiny parameters: {overheads}")


if __name__ == "__main__":
    main()
