"""Times compiled graphs with exact ops beside the same graphs with torch's inexact ones."""

from __future__ import annotations

import argparse
from functools import partial
from typing import Any

import torch
from torch import Tensor

import exact_ops
from cases import Maker
from timing import default_device, print_header, print_row, race


def quantise(ops: Any, x: Tensor, scale: Tensor) -> Tensor:
    return ops.div(x * 1.7, scale).round().clamp(-127, 127).to(torch.int8)


def rms_norm(ops: Any, x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return (wide * ops.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * weight


def swiglu(ops: Any, x: Tensor, y: Tensor) -> Tensor:
    return ops.div(x, 1 + torch.exp(-x)) * y


GRAPHS = (
    ("quantise per row", quantise, lambda make: (make(), make(make.side, 1).abs() / 30)),
    ("quantise, half zeros", quantise, lambda make: (make().relu(), make(make.side, 1).abs() / 30)),
    ("RMSNorm", rms_norm, lambda make: (make(), make(make.side))),
    ("SwiGLU", swiglu, lambda make: (make(), make())),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default=default_device())
    device = parser.parse_args().device
    side = 4096 if device.type == "cpu" else 12288
    print(f"{exact_ops.backends().get(device.type)}, torch {torch.__version__}, {side}² elements\n")
    print_header("graph", "dtype", "exact, ms", "inexact, ms", "ratio")
    for name, graph, make_operands in GRAPHS:
        for dtype in (torch.float32, torch.bfloat16):
            torch.compiler.reset()
            operands = make_operands(Maker(side, dtype, device))
            compiled = torch.compile(graph, fullgraph=True, dynamic=False)
            calls = {ops.__name__: partial(compiled, ops, *operands) for ops in (exact_ops, torch)}
            exact, inexact = race(calls, device).values()
            milliseconds = (f"{1000 * seconds:.3f}" for seconds in (exact, inexact))
            print_row(name, str(dtype).removeprefix("torch."), *milliseconds, exact / inexact)


if __name__ == "__main__":
    main()
