"""Judges torch and exact-ops against the referee, on each device, with the same operands."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .. import __version__
from .._auditing.report import percent
from .._core.backends import backends, cuda_notice, has_float64
from .._core.op import OPS, Op
from .._oracle.checks import CHECKS, Example
from .._oracle.line_cases import ROW
from .._oracle.samples import Sampler
from .._oracle.sweeps import FLOATS
from .._transforms import fusion
from . import _training
from ._judge import bind, expected, find, verdict_on

_COUNT = 1 << 16
_DTYPES = (*FLOATS, torch.int64)


def _draw(dtype: torch.dtype, seed: int) -> torch.Tensor:
    sampler = Sampler(_COUNT, seed)
    values = sampler.structured(dtype)
    if dtype.is_floating_point:
        return torch.where(torch.arange(_COUNT) % 16 == 0, values, sampler.normal(dtype))
    return values.masked_fill((values == 0) | (values == -1), 7)  # these can trap in torch


def _judge_both(
    op: Op, example: Example, tensors: list[torch.Tensor], devices: Sequence[str]
) -> Iterator[dict[str, Any]]:
    """For each device. The reference takes most of the time, so all share one."""
    given = example.operands or [None] * len(op.positional)
    args: Sequence[Any] = (
        example.arranged(*map(CHECKS[op.name].domain, tensors))
        if example.arranged
        else [
            CHECKS[op.name].domain(tensor) if x is None else x for x, tensor in zip(given, tensors)
        ]
    )
    options, public = op.keywords | example.options, find(op.public_name)
    reference, operands = expected(public.name, *args, **options), bind(public, args, options)[1]
    functions = {"torch": example.in_torch or getattr(torch, public.name), "exact_ops": op.function}
    for device in devices:
        moved = [x.to(device) if isinstance(x, torch.Tensor) else x for x in args]
        row: dict[str, Any] = {
            "device": device,
            "op": example.label or op.name,
            "dtype": _dtype_name(tensors[0].dtype),
        }
        for who, function in functions.items():
            result = function(*moved, **options)
            verdict = verdict_on(result, reference, public, operands, strict_nan=who != "torch")
            first = str(verdict.first) if verdict.first else None
            row[who] = {"wrong": verdict.wrong, "share": verdict.share, "first": first}
        yield row


def _rows(devices: list[str]) -> list[dict[str, Any]]:
    samples = {dtype: [_draw(dtype, seed) for seed in range(3)] for dtype in _DTYPES}
    rows: list[dict[str, Any]] = []
    for op in OPS.values():
        for example in CHECKS[op.name].examples:
            for dtype in filter(op.takes, _DTYPES):
                able = [x for x in devices if dtype is not torch.float64 or has_float64(x)]
                rows += _judge_both(op, example, samples[dtype], able)
    return sorted(rows, key=lambda row: devices.index(row["device"]))


def _dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def run() -> dict[str, Any]:
    found = backends()
    with fusion.probing(found):
        trained = {x: _training.training_digest(x) for x in found if has_float64(x)}
        results = _rows([*found])
    return {
        "torch": str(torch.__version__),
        "version": __version__,
        "backends": found,
        "cuda_notice": cuda_notice(),
        "fusion": {device: fusion.state(device) for device in found},
        "samples": _COUNT,
        "results": results,
        "training": {"expected": _training.EXPECTED, "digests": trained},
        "ok": not any(row["exact_ops"]["wrong"] for row in results)
        and set(trained.values()) == {_training.EXPECTED},
    }


def render(report: dict[str, Any]) -> str:
    in_use = ", ".join(f"{device} ({detail})" for device, detail in report["backends"].items())
    lines = [
        f"exact-ops {report['version']}, torch {report['torch']}; back ends: {in_use}",
        *filter(None, [report["cuda_notice"]]),
        *(f"Fusion under torch.compile, {x}: {state}" for x, state in report["fusion"].items()),
        f"Share of wrong results, torch / exact-ops, in {report['samples']} cases each.",
        "Floats are normal random, with an edge case in every 16; integers are of all sizes.",
        f"Sums, softmax, the norms and the products take them in rows of {ROW}, and attention in",
        "heads of 32, without the huge ones.",
    ]
    cells = {
        (row["device"], row["op"], row["dtype"]): (
            f"{percent(row['torch']['share'])} / {percent(row['exact_ops']['share'])}"
        )
        for row in report["results"]
    }
    names = [_dtype_name(dtype) for dtype in _DTYPES]
    for device in report["backends"]:
        lines += ["", f"{device:<15}" + "".join(f"{name:>13}" for name in names)]
        for label in dict.fromkeys(row["op"] for row in report["results"]):
            row = (cells.get((device, label, name), "-") for name in names)
            lines.append(f"{label:<15}" + "".join(f"{cell:>13}" for cell in row))
    wanted, trained = report["training"]["expected"], report["training"]["digests"]
    listed = ", ".join(f"{device} {own}" for device, own in trained.items())
    lines += [
        "",
        f"Digest of a transformer trained in reproducible(): {listed}; expected {wanted}",
    ]
    wrong = [f"WRONG: the training digest, {x}" for x, own in trained.items() if own != wanted]
    wrong += [
        f"WRONG: {row['op']}, {row['dtype']}, {row['device']}, {row['exact_ops']['first']}"
        for row in report["results"]
        if row["exact_ops"]["wrong"]
    ]
    return "\n".join(lines + (wrong or ["Every exact-ops result is right."]))
