"""The references for matmul and linear, in integer arithmetic.

A finite factor is an integer multiple of float32's least subnormal. That integer is cut into 16-bit
digits. torch sums their products in int64 without overflow, and Python's integers combine the sums.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from .referee import as_cpu_tensor, converted
from .sums import rounded, significands_and_shifts

_DIGIT_BITS, _MOST_TERMS = 16, 1 << 26
_UNIT_BITS = 149


def _digits(x: Tensor) -> dict[int, Tensor]:
    """Maps each digit's position to its signed values. Positions that are all zero are left out."""
    significands, shifts, _ = significands_and_shifts(x)
    shifted, lowest = significands.abs() << shifts % _DIGIT_BITS, shifts // _DIGIT_BITS
    digits: dict[int, Tensor] = {}
    for start in lowest[shifted != 0].unique().tolist():
        for i in range(3):
            own = (shifted >> i * _DIGIT_BITS) % 2**_DIGIT_BITS * (lowest == start)
            digits[start + i] = digits.get(start + i, 0) + own * significands.sign()
    return digits


def _non_finite_sums(a: Tensor, b: Tensor, present: Tensor) -> Tensor:
    """What the infinite and NaN terms of each result add up to."""

    def any_term(of_a: Tensor, of_b: Tensor) -> Tensor:
        return (of_a & present).long() @ of_b.long() > 0

    def infinite(sign: int) -> Tensor:
        pairs = [(a * own, b * own * sign) for own in (1, -1)]
        found = [any_term(x == math.inf, y > 0) | any_term(x > 0, y == math.inf) for x, y in pairs]
        return torch.where(found[0] | found[1], sign * math.inf, 0)

    a, b = converted(a, torch.float64), converted(b, torch.float64)
    is_nan = any_term(a.isnan(), torch.ones_like(b, dtype=torch.bool)) | any_term(
        present, b.isnan()
    )
    is_nan |= any_term(a.isinf(), b == 0) | any_term(a == 0, b.isinf())
    return (infinite(1) + infinite(-1)).masked_fill(is_nan, math.nan)


def _as_float32(x: Any) -> Tensor:
    if (x := as_cpu_tensor(x)).dtype not in (torch.float16, torch.bfloat16, torch.float32):
        raise TypeError(f"there is no reference for products in {x.dtype}")
    return converted(x, torch.float32)


def product(a: Any, b: Any, dtype: torch.dtype, bias: Any = None, present: Any = True) -> Tensor:
    """a @ b + bias. Terms take part only where `present`, which broadcasts to a, is true."""
    a, b = _as_float32(a), _as_float32(b)
    if a.shape[-1] > _MOST_TERMS:
        raise ValueError(f"the reference takes up to {_MOST_TERMS} terms")
    present = torch.as_tensor(present, device="cpu").expand(a.shape)
    places: dict[int, Tensor] = {0: torch.zeros_like(a.long()) @ torch.zeros_like(b.long())}
    shape, of_b = places[0].shape, _digits(b)
    for i, x in _digits(a.masked_fill(~present, 0)).items():
        for j, y in of_b.items():
            places[i + j] = places.get(i + j, 0) + x @ y
    is_finite = a.isfinite().all() and b.isfinite().all()
    others = torch.zeros(shape, device="cpu") if is_finite else _non_finite_sums(a, b, present)

    addend = _as_float32(torch.zeros((), dtype=dtype) if bias is None else bias).expand(shape)
    significands, shifts, non_finite = (x.flatten() for x in significands_and_shifts(addend))
    totals = [*map(int.__lshift__, significands.tolist(), (shifts + _UNIT_BITS).tolist())]
    for place, sums in places.items():
        shift = place * _DIGIT_BITS
        totals = [total + (own << shift) for total, own in zip(totals, sums.flatten().tolist())]
    values = zip(totals, (others.flatten() + non_finite).tolist())
    return rounded(values, 2**_UNIT_BITS, torch.float32, dtype).view(shape)


def matmul(
    input: Tensor, other: Tensor, out_dtype: Any = None, straight_to: torch.dtype | None = None
) -> Tensor:
    return product(input, other, straight_to or out_dtype or input.dtype)


def linear(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    out_dtype: Any = None,
    straight_to: torch.dtype | None = None,
) -> Tensor:
    return product(input, weight.t(), straight_to or out_dtype or input.dtype, bias)
