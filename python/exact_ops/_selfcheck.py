"""Judges torch and exact-ops against the referee, on each device, with the same operands."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Callable

import torch

from . import _functions, testing
from ._backends import backends, has_float64
from ._report import percent
from ._samples import Sampler

_COUNT = 1 << 16
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_DTYPES = (*_FLOATS, torch.int64)


@dataclass(frozen=True)
class _Check:
    label: str
    op: str
    operands: tuple[float | None, ...]  # None stands for a tensor
    options: dict[str, Any] = field(default_factory=dict)
    dtypes: tuple[torch.dtype, ...] = _DTYPES
    in_torch: Callable[..., Any] | None = None  # if not the function of the same name


_CHECKS = (
    _Check("div", "div", (None, None)),
    _Check("div(a, 0.1)", "div", (None, 0.1)),
    _Check("div(3, b)", "div", (3, None), in_torch=lambda a, b: a / b),
    _Check("div, trunc", "div", (None, None), {"rounding_mode": "trunc"}),
    _Check("floor_divide", "floor_divide", (None, None)),
    _Check("remainder", "remainder", (None, None)),
    _Check("fmod", "fmod", (None, None)),
    _Check("reciprocal", "reciprocal", (None,)),
    _Check("sqrt", "sqrt", (None,)),
    _Check("rsqrt", "rsqrt", (None,)),
    _Check("fma", "fma", (None,) * 3, dtypes=_FLOATS, in_torch=lambda a, b, c: a * b + c),
    _Check("lerp", "lerp", (None,) * 3, dtypes=_FLOATS),
    _Check("addcdiv", "addcdiv", (None,) * 3, {"value": 0.1}, _FLOATS),
    _Check("addcmul", "addcmul", (None,) * 3, {"value": 0.1}, _FLOATS),
)


def _draw(dtype: torch.dtype, seed: int) -> torch.Tensor:
    sampler = Sampler(_COUNT, seed)
    values = sampler.structured(dtype)
    if dtype.is_floating_point:
        return torch.where(torch.arange(_COUNT) % 16 == 0, values, sampler.normal(dtype))
    return values.masked_fill((values == 0) | (values == -1), 7)  # these can trap in torch


def _rows(devices: list[str]) -> Iterator[dict[str, Any]]:
    samples = {dtype: [_draw(dtype, seed) for seed in range(3)] for dtype in _DTYPES}
    for device in devices:
        for check in _CHECKS:
            for dtype in check.dtypes:
                if dtype is torch.float64 and not has_float64(device):
                    continue
                operands: list[Any] = [
                    (tensor.abs() if "sqrt" in check.op else tensor).to(device) if x is None else x
                    for x, tensor in zip(check.operands, samples[dtype])
                ]
                row: dict[str, Any] = {"device": device, "op": check.label, "dtype": _short(dtype)}
                for who, function in (
                    ("torch", check.in_torch or getattr(torch, check.op)),
                    ("exact_ops", getattr(_functions, check.op)),
                ):
                    result = function(*operands, **check.options)
                    verdict = testing.judge(
                        result, check.op, *operands, strict_nan=who != "torch", **check.options
                    )
                    first = str(verdict.first) if verdict.first else None
                    row[who] = {"wrong": verdict.wrong, "share": verdict.share, "first": first}
                yield row


def _short(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def run() -> dict[str, Any]:
    found = backends()
    results = list(_rows(list(found)))
    return {
        "torch": str(torch.__version__),
        "backends": found,
        "samples": _COUNT,
        "results": results,
        "ok": not any(row["exact_ops"]["wrong"] for row in results),
    }


def render(report: dict[str, Any]) -> str:
    in_use = ", ".join(f"{device} ({detail})" for device, detail in report["backends"].items())
    lines = [
        f"torch {report['torch']}; back ends: {in_use}",
        f"Share of wrong results, torch / exact-ops, in {report['samples']} cases each.",
        "Floats are normal random, with an edge case in every 16; integers are of all sizes.",
    ]
    cells = {
        (row["device"], row["op"], row["dtype"]): (
            f"{percent(row['torch']['share'])} / {percent(row['exact_ops']['share'])}"
        )
        for row in report["results"]
    }
    names = [_short(dtype) for dtype in _DTYPES]
    for device in report["backends"]:
        lines += ["", f"{device:<14}" + "".join(f"{name:>13}" for name in names)]
        for check in _CHECKS:
            row = (cells.get((device, check.label, name), "-") for name in names)
            lines.append(f"{check.label:<14}" + "".join(f"{cell:>13}" for cell in row))
    lines.append("")
    lines += [
        f"WRONG: {row['op']}, {row['dtype']}, {row['device']}, {row['exact_ops']['first']}"
        for row in report["results"]
        if row["exact_ops"]["wrong"]
    ] or ["Every exact-ops result is right."]
    return "\n".join(lines)
