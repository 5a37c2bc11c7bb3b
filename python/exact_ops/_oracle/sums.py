"""The references for the sums, in Python's integers.

A finite float is an integer multiple of its dtype's least subnormal. Infinities and NaNs are added
separately, as Python floats, and determine any sum that they are in.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from .referee import as_cpu_tensor, converted
from .samples import FORMATS


def _least_exponent(dtype: torch.dtype) -> int:
    precision, exponent_bits, _ = FORMATS[dtype]
    return 3 - precision - 2 ** (exponent_bits - 1)


def significands_and_shifts(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Splits x so that a finite element is (significand << shift) times the least subnormal.

    An infinity or a NaN has the significand 0, and is in the third tensor, which is 0 elsewhere.
    """
    precision, exponent_bits, integer = FORMATS[x.dtype]
    bits = x.contiguous().view(integer).long()
    field, fraction = bits >> precision - 1 & 2**exponent_bits - 1, bits & 2 ** (precision - 1) - 1
    is_finite = field < 2**exponent_bits - 1
    size = (fraction | (field > 0).long() << precision - 1) * is_finite
    return torch.where(bits < 0, -size, size), (field - 1).clamp(min=0), x.masked_fill(is_finite, 0)


def _terms(rows: Tensor) -> Iterable[tuple[list[int], list[float]]]:
    """For each row of a matrix, its finite terms as integers, and its infinities and NaNs."""
    for significands, shifts, other in zip(*(x.tolist() for x in significands_and_shifts(rows))):
        yield [*map(int.__lshift__, significands, shifts)], other


def rounded(
    values: Iterable[tuple[int, float]], divisor: int, unit: torch.dtype, dtype: torch.dtype
) -> Tensor:
    """Rounds each value / divisor to `dtype`.

    A value is a pair: an integer that counts least subnormals of `unit`, and a float that is 0 or
    else an infinity or a NaN, which then takes the integer's place.
    """
    precision, exponent_bits, integer = FORMATS[dtype]
    sign = 1 << precision + exponent_bits - 1
    infinity = 2**exponent_bits - 1 << precision - 1
    scale = _least_exponent(unit) - _least_exponent(dtype)
    factor, divisor = 2 ** max(scale, 0), divisor << max(-scale, 0)

    def pattern(value: int, other: float) -> int:
        if math.isnan(other) or not divisor:
            return sign - 1
        if other:
            return infinity - sign * (other < 0)
        size = abs(value) * factor
        dropped = max((size // divisor).bit_length() - precision, 0)
        step = divisor << dropped
        steps, rest = divmod(size, step)
        steps += 2 * rest + steps % 2 > step
        return min((dropped << precision - 1) + steps, infinity) - sign * (value < 0)

    patterns = [pattern(*value) for value in values]
    return torch.tensor(patterns, dtype=integer, device="cpu").view(dtype)


def _wrapped(values: Iterable[int], dtype: torch.dtype) -> Tensor:
    signed = [(value + 2**63) % 2**64 - 2**63 for value in values]
    return torch.tensor(signed, dtype=torch.int64, device="cpu").to(dtype)


def cast(input: Any, dtype: torch.dtype | None) -> Tensor:
    """What `dtype=` does first. Integers are summed as int64 by default."""
    x = as_cpu_tensor(input)
    dtype = dtype or (x.dtype if x.is_floating_point() else torch.int64)
    if x.is_floating_point() and not (dtype.is_floating_point or dtype is torch.bool):
        limits, values = torch.iinfo(dtype), x.flatten().tolist()
        whole = [int(min(max(y, limits.min), limits.max)) if y == y else 0 for y in values]
        return torch.tensor(whole, dtype=dtype, device="cpu").view(x.shape)
    return converted(x, dtype) if dtype.is_floating_point and dtype is not x.dtype else x.to(dtype)


def _as_rows(x: Tensor, dims: Sequence[int]) -> Tensor:
    """A matrix with a row for each line along `dims`."""
    kept = [d for d in range(x.dim()) if d not in dims]
    sizes = (math.prod(x.shape[d] for d in own) for own in (kept, dims))
    return x.permute([*kept, *dims]).reshape(*sizes)


def _contiguous_copy(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x.clone(memory_format=torch.contiguous_format).view(shape)


def _reduce(
    x: Tensor, dim: Any, keepdim: bool, is_mean: bool, straight_to: torch.dtype | None
) -> Tensor:
    shape = x.sum(dim, keepdim).shape
    given = [dim] if isinstance(dim, int) else dim or range(x.dim())
    rows = _as_rows(x, [d % x.dim() for d in given] if x.dim() else [])
    if not x.is_floating_point():
        return _wrapped(map(sum, rows.tolist()), x.dtype).view(shape)
    totals = ((sum(finite), sum(others)) for finite, others in _terms(rows))
    divisor = rows.shape[1] if is_mean else 1
    return rounded(totals, divisor, x.dtype, straight_to or x.dtype).view(shape)


def total(
    input: Tensor,
    dim: Any = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
    straight_to: torch.dtype | None = None,
) -> Tensor:
    return _reduce(cast(input, dtype), dim, keepdim, False, straight_to)


def mean(
    input: Tensor,
    dim: Any = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
    straight_to: torch.dtype | None = None,
) -> Tensor:
    if not (x := cast(input, dtype)).is_floating_point():
        raise TypeError(f"there is no mean in {x.dtype}")
    return _reduce(x, dim, keepdim, True, straight_to)


def prefix_sums(
    input: Tensor,
    dim: int,
    dtype: torch.dtype | None = None,
    straight_to: torch.dtype | None = None,
) -> Tensor:
    x = cast(input, dtype)
    last = torch.atleast_1d(x).movedim(dim, -1)
    rows = _as_rows(last, [last.dim() - 1])
    if x.is_floating_point():
        values = (pair for row in _terms(rows) for pair in zip(*map(accumulate, row)))  # type: ignore[arg-type]
        result = rounded(values, 1, x.dtype, straight_to or x.dtype)
    else:
        result = _wrapped((value for row in rows.tolist() for value in accumulate(row)), x.dtype)
    return _contiguous_copy(result.view(last.shape).movedim(-1, dim), x.shape)


def _added_floats(rows: Tensor, alpha: Any, straight_to: torch.dtype | None) -> Tensor:
    """Each row's first element plus alpha times the sum of its others."""
    # In float64, where subnormals of float32 are safe from the floating-point mode.
    compute = torch.float64 if rows.dtype is torch.float64 else torch.float32
    held = converted(converted(as_cpu_tensor(alpha), compute), torch.float64)
    (([numerator], [non_finite]),) = _terms(held.view(1, 1))
    common = math.gcd(numerator, 2**1074)
    numerator, divisor = numerator // common, 2**1074 // common

    def value(finite: list[int], others: list[float]) -> tuple[int, float]:
        added, other = sum(finite[1:]), sum(others[1:])
        if other or non_finite:
            signs = [(n > 0) - (n < 0) for n in (numerator, added)]
            other = (non_finite or signs[0]) * (other or signs[1])
        return finite[0] * divisor + numerator * added, others[0] + other

    values = (value(*row) for row in _terms(rows))
    return rounded(values, divisor, rows.dtype, straight_to or rows.dtype)


def index_add(
    input: Tensor,
    index: Tensor,
    source: Tensor,
    dim: int,
    alpha: Any = 1,
    straight_to: torch.dtype | None = None,
) -> Tensor:
    x, added = (torch.atleast_1d(as_cpu_tensor(y)).movedim(dim, 0) for y in (input, source))
    senders: dict[int, list[int]] = {}
    for position, row in enumerate(as_cpu_tensor(index).flatten().tolist()):
        if not 0 <= row < len(x):
            raise ValueError(f"index_add: index {row} is out of range")
        senders.setdefault(row, []).append(position)
    result = converted(x, x.dtype, straight_to) if straight_to else x.clone()
    for row, positions in senders.items():
        rows = _as_rows(torch.cat([x[row : row + 1], added[positions]]), [0])
        if x.is_floating_point():
            new = _added_floats(rows, alpha, straight_to)
        else:
            new = _wrapped((own + int(alpha) * sum(rest) for own, *rest in rows.tolist()), x.dtype)
        result[row] = new.view(x.shape[1:])
    return _contiguous_copy(result.movedim(0, dim), input.shape)
