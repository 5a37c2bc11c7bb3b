"""Times the fast bfloat16 products, rounding included.

On a GPU, a time is a multiple of torch's in bfloat16. On the CPU it is a multiple of our correctly
rounded product's. Shapes are rows, terms and columns.
"""

from __future__ import annotations

import argparse
from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor
from torch.nn import functional

import exact_ops
from exact_ops import fast
from timing import default_device, print_header, print_row, race

WEIGHT = (14_336, 4096)


def _normal(*shape: int, device: torch.device) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device=device)


def _row(
    label: str, ours: Callable[[], Any], peer: Callable[[], Any], device: torch.device
) -> None:
    seconds = race({"ours": ours, "peer": peer}, device)
    print_row(label, seconds["ours"] / seconds["peer"], seconds["ours"] * 1e6)


def _product(label: str, a: Tensor, b: Tensor) -> None:
    peer = exact_ops.matmul if a.is_cpu else torch.matmul
    label = f"{label}, {len(a)} x {len(b)} x {b.shape[1]}"
    _row(label, partial(fast.matmul, a, b), partial(peer, a, b), a.device)


def large(device: torch.device) -> None:
    side, tokens, (width, terms) = (
        (1536, 1024, (3072, 1024)) if device.type == "cpu" else (4096, 8192, WEIGHT)
    )
    x, g = _normal(tokens, terms, device=device), _normal(tokens, width, device=device)
    weight = _normal(width, terms, device=device)
    _product("linear", x, weight.T)
    _product("its input's gradient", g, weight)
    _product("its weight's gradient", g.T, x)
    a, b = (_normal(side, side, device=device) for _ in range(2))
    _product("linear", a, b.T)
    _product("matmul", a, b)


def rows(device: torch.device) -> None:
    weight = _normal(*WEIGHT, device=device)
    counts = (1, 8, 16, 32, 48, 64, 128, 192, 256, 384, 512, 1024, 2048)
    for count in counts[:7] if device.type == "cpu" else counts:
        _product("linear", _normal(count, WEIGHT[1], device=device), weight.T)
    for count in (1, 16, 64, 256):
        _product("linear", _normal(count, WEIGHT[0], device=device), weight.view(WEIGHT[::-1]).T)
        _product("matmul", _normal(count, WEIGHT[0], device=device), weight)


def experts(device: torch.device) -> None:
    """The first layer of Qwen3-30B-A3B's 128 experts, of which each token takes 8."""
    weights = _normal(128, 1536, 2048, device=device)
    for tokens in (1, 64, 1024, 8192):
        chosen = torch.rand(tokens, 128, device=device).topk(8).indices.flatten()
        ends = torch.bincount(chosen, minlength=128).cumsum(0).int()
        x, g = (_normal(8 * tokens, width, device=device) for width in (2048, 1536))
        cases = {
            "forward": (x, weights.mT),
            "input's gradient": (g, weights),
            "weights' gradient": (g.T, x),
        }
        for name, operands in [*cases.items()][: 3 if tokens == 8192 else 1]:
            peer = partial(functional.grouped_mm, *operands, offs=ends)
            _row(
                f"{tokens} tokens, {name}", partial(fast.grouped_mm, *operands, ends), peer, device
            )


def data(device: torch.device) -> None:
    """Here the peer is our own time on normal data."""
    side = 1024 if device.type == "cpu" else 4096
    a, b = (_normal(side, side, device=device) for _ in range(2))
    chance = torch.rand(side, side, device=device)
    for name, x in {
        "outliers": torch.where(chance < 0.005, 300 * a, a),
        "98% zeros": a * (chance < 0.02),
        "half of the rows zero": a * (chance[:, :1] < 0.5),
        "wide range": (a * 2 ** (-60 * chance)).bfloat16(),
        "rows near 2^-80": a * 2.0**-80,
        "NaN": a.masked_fill(chance < 0.01, torch.nan),
    }.items():
        _row(name, partial(fast.linear, x, b), partial(fast.linear, a, b), device)


SUITES = {suite.__name__: suite for suite in (large, rows, experts, data)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default=default_device())
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=["large", "rows", "data"])
    parser.add_argument("--kernel", help="force it where it can serve, as in tests/fast")
    options = parser.parse_args()
    if options.kernel:
        getattr(torch.ops.exact, f"_{options.device.type}_fast_kernel")(options.kernel)
    print_header("case", "time", "µs")
    for name in options.suites:
        SUITES[name](options.device)


if __name__ == "__main__":
    main()
