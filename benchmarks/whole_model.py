"""Times forward and backward of a transformer in reproducible(), as multiples of eager torch's."""

from __future__ import annotations

import argparse
import statistics
import time
from contextlib import nullcontext
from typing import Any

import torch
from torch import nn

import exact_ops
from timing import default_device, print_header, print_row

# Width, sequences and their length. Python's time for each op dominates in the first.
_ON_CPU = [(32, 2, 16), (512, 2, 256)]
_ON_GPU = [(32, 2, 16), (2048, 4, 1024)]


def _seconds(model: Any, x: torch.Tensor, block: Any) -> float:
    times = []
    with block():
        for _ in range(7):
            start = time.perf_counter()
            model(x).sum().backward()
            torch.get_device_module(x.device).synchronize(x.device)
            times.append(time.perf_counter() - start)
    return statistics.median(times[2:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default=default_device())
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    options = parser.parse_args()
    like = {"device": options.device, "dtype": getattr(torch, options.dtype)}
    print_header("width", "tokens", "torch, ms", "reproducible()", "compiled")
    for width, batch, length in _ON_CPU if options.device.type == "cpu" else _ON_GPU:
        heads = max(width // 128, 1)
        model = nn.TransformerEncoderLayer(width, heads, 4 * width, 0.0, "gelu", **like)
        x = torch.randn(length, batch, width, **like)
        compiled = torch.compile(model, backend="exact_ops", fullgraph=True, dynamic=False)
        plain = _seconds(model, x, nullcontext)
        ours = (_seconds(own, x, exact_ops.reproducible) / plain for own in (model, compiled))
        print_row(width, batch * length, plain * 1e3, *ours)


if __name__ == "__main__":
    main()
