"""The references for the fast products, in integer arithmetic. They follow docs/fast.md."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from .referee import as_cpu_tensor, converted, evaluate
from .sums import rounded, significands_and_shifts

_SEGMENT = 128
_LEAST = -133  # the exponent of bfloat16's least subnormal
_NONE = -1000  # stands in for the exponent of a zero
_PRODUCTS_AT_ONCE = 1 << 22


def nearest(x: Tensor, shift: Tensor) -> Tensor:
    """x / 2^shift, with ties to even. Each x is below 2^30."""
    step = 1 << shift.clamp(0, 32)
    low = x.div(step, rounding_mode="floor")
    return (low + (2 * (x - low * step) + low % 2 > step)) << (-shift).clamp(min=0)


def rounded_segments(
    x: Tensor, segment: int = _SEGMENT, least: int = _NONE - 100
) -> tuple[Tensor, Tensor]:
    """Steps 1 and 2: the terms in units of their segments' quanta, and the quanta's exponents."""
    count = max(-(-x.shape[-1] // segment), 1)
    x = pad(x, (0, count * segment - x.shape[-1])).unflatten(-1, (count, segment))
    significands, shifts, _ = significands_and_shifts(x)
    sizes, exponents = significands.abs(), shifts + _LEAST
    logs = exponents + sum((sizes >> bit > 0).long() for bit in range(1, 8))
    u = logs.masked_fill(sizes == 0, _NONE).amax(-1, True) - 7
    finer = (exponents - u).clamp(max=7)  # which changes only a zero's
    step = 1 << (-finer).clamp(0, 32)
    ceilings = ((sizes << finer.clamp(min=0)) + step - 1) // step
    squares = (ceilings * ceilings).sum(-1, True)
    quanta = u - sum((squares * 4**k < 2**24).long() for k in range(1, 13))
    quanta = quanta.clamp(min=least)
    return nearest(significands, (quanta - exponents).clamp(min=-12)), quanta[..., 0]


def _totals(a: Tensor, b: Tensor) -> Tensor:
    """Up to the rounding to float32, for batches of matrices whose rows are the lines."""
    (rows, of_rows), (columns, of_columns) = map(rounded_segments, (a, b))
    grids = of_rows.amax(-1)[..., :, None] + of_columns.amax(-1)[..., None, :] + 2
    sums, at_once = torch.zeros_like(grids), max(_PRODUCTS_AT_ONCE // max(grids.numel(), 1), 1)
    by_segment = (x.transpose(-2, -3).split(at_once, -3) for x in (rows, columns))
    quanta = (x.mT.split(at_once, -2) for x in (of_rows, of_columns))
    for x, y, of_x, of_y in zip(*by_segment, *quanta):
        shifts = grids[..., None, :, :] - of_x[..., :, None] - of_y[..., None, :]
        sums += nearest(x @ y.mT, shifts).sum(-3)

    is_finite = a.isfinite().all(-1)[..., :, None] & b.isfinite().all(-1)[..., None, :]
    values = (
        (total and total << grid + 2 * 149, 0 if finite else math.nan)
        for total, grid, finite in zip(*(x.flatten().tolist() for x in (sums, grids, is_finite)))
    )
    return rounded(values, 2**149, torch.float32, torch.float32).view(sums.shape)


def as_bfloat16(x: Any) -> Tensor:
    if (x := as_cpu_tensor(x)).dtype is not torch.bfloat16:
        raise TypeError(f"there is no reference for fast products in {x.dtype}")
    return x


def matmul(input: Any, other: Any, out_dtype: Any = None, bias: Any = None) -> Tensor:
    a, b = as_bfloat16(input), as_bfloat16(other)
    totals = _totals(torch.atleast_2d(a), b.mT if b.dim() > 1 else b[None])
    totals = totals.squeeze([d for d, x in ((-2, a), (-1, b)) if x.dim() == 1])
    if bias is not None:
        totals = evaluate("fma", [totals, as_cpu_tensor(1.0), as_cpu_tensor(bias)], torch.float32)
    return converted(totals, out_dtype or torch.bfloat16)


def linear(input: Any, weight: Any, bias: Any, out_dtype: Any = None) -> Tensor:
    return matmul(input, as_bfloat16(weight).t(), out_dtype, bias)


def grouped_mm(mat_a: Any, mat_b: Any, offs: Any, out_dtype: Any = None) -> Tensor:
    a, b, ends = as_bfloat16(mat_a), as_bfloat16(mat_b), offs.tolist()
    shape = [*[len(ends)] * (b.dim() == 2), len(a), b.shape[-1]]
    result = torch.zeros(shape, dtype=out_dtype or a.dtype, device="cpu")
    for k, own in enumerate(map(slice, [0, *ends], ends)):
        if b.dim() == 2:
            result[k] = matmul(a[:, own], b[own], out_dtype)
        else:
            result[own] = matmul(a[own], b[k], out_dtype)
    return result
