"""Times a transformer's training step under record(), as a ratio to the same step unrecorded."""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Callable

import torch
from torch import nn

import exact_ops
from timing import default_device, print_header, print_row

# Width, sequences and their length. Python's time for each op dominates in the first.
_ON_CPU = [(32, 2, 16), (128, 4, 64), (384, 4, 128)]
_ON_GPU = [(32, 2, 16), (768, 8, 512), (2048, 8, 1024)]
_ROUNDS, _STEPS = 3, 3


def _training_step(
    width: int, batch: int, length: int, device: Any, dtype: Any
) -> Callable[[], None]:
    layer = nn.TransformerEncoderLayer(width, max(width // 64, 1), 4 * width, batch_first=True)
    model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).to(device, dtype)
    optimizer = torch.optim.AdamW(model.parameters())
    x = torch.randn(batch, length, width, device=device, dtype=dtype)

    def step() -> None:
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    return step


def _seconds(step: Callable[[], None], device: torch.device, recording: Any) -> float:
    """By the clock, and with the trace's last lines, since the host does most of the recording."""
    wait = torch.get_device_module(device).synchronize
    wait(device)
    start = time.perf_counter()
    with recording:
        for _ in range(_STEPS):
            step()
    wait(device)
    return (time.perf_counter() - start) / _STEPS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default=default_device())
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    options = parser.parse_args()
    device, dtype = options.device, getattr(torch, options.dtype)
    print_header("width", "tokens", "ops", "step, ms", "recorded, ms", "ratio")
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.jsonl")
        for width, batch, length in _ON_CPU if device.type == "cpu" else _ON_GPU:
            step = _training_step(width, batch, length, device, dtype)
            for name, block in (("torch's", nullcontext), ("reproducible", exact_ops.reproducible)):
                with block():
                    rounds = [
                        [
                            _seconds(step, device, x)
                            for x in (nullcontext(), exact_ops.record(trace))
                        ]
                        for _ in range(1 + _ROUNDS)
                    ]
                alone, recorded = map(statistics.median, zip(*rounds[1:]))
                print_row(
                    width, batch * length, name, alone * 1e3, recorded * 1e3, recorded / alone
                )


if __name__ == "__main__":
    main()
