"""The hard cases and the sweeps of the functions. No step here may differ between machines."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import hard_cases, sweeps
from .closest_operands import CLOSEST
from .hard_cases import scaled
from .samples import FORMATS, Sampler, cast
from .sweeps import DRAWS_PER_CHUNK, OperandSet, every_16_bit_value

_16_BITS = (torch.float16, torch.bfloat16)
# Exponents that have kernels of their own, common ones, and integers that float32 cannot hold.
_EXPONENTS = (2, 3, 0.5, -1, -0.5, 1.5, 4, 0.3, -7, 2**24 + 1, -(2**62) - 1)


def _listed(name: str) -> Tensor:
    return torch.tensor([int(word, 16) for word in CLOSEST[name].split()]).int().view(torch.float32)


def closest(name: str, draw: Sampler, dtype: torch.dtype) -> tuple[Tensor]:
    """The float32 operands whose results are nearest to a midpoint; random bits in other dtypes."""
    if dtype is not torch.float32:
        return (draw.patterns(dtype),)
    listed = _listed(name)
    return (listed[draw.between(0, len(listed) - 1)],)


def _exact_powers(draw: Sampler, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """b^(2^k) to the power n / 2^k, where b^n about fills the significand and the bit after it."""
    precision = FORMATS[dtype][0]
    k = draw.between(0, 3)
    n = draw.between(2, 15) >> draw.between(0, 2) | 1 + (k == 0) * draw.between(-1, 0)
    n = n.clamp(min=1)
    width = torch.minimum(precision // n + 1, precision >> k).clamp(min=1)
    base = (draw.between(0, 2**precision - 1) >> precision - width | 1) ** (1 << k)
    exponent = draw.one_of(draw.between(-4, 4), (-150 + draw.between(-2, 30)) // n) << k
    return scaled(base.double(), exponent, dtype), cast(n.double() / (1 << k), dtype)


def _powers_in_range(draw: Sampler, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Bases of any size and beside 1, with results from underflow to overflow."""
    precision, exponent_bits, _ = FORMATS[dtype]
    limit = 2 ** (exponent_bits - 1)
    exponents = draw.one_of(draw.between(-limit - 4, limit), draw.between(-4, 4))
    steps = draw.between(-(2**precision) // 4, 2**precision // 4) >> draw.between(0, precision)
    near_one = cast(1 + steps.double() / 2**precision, dtype)
    x = draw.one_of(draw.floats(dtype, exponents).abs(), near_one)
    fraction, binade = x.double().frexp()
    rough_log2 = torch.where(
        (x - 1).abs() < 0.3, (x.double() - 1) * 1.44, binade + 2 * fraction - 2
    )
    ends = draw.one_of(draw.between(-1, 1) * limit, draw.between(-limit - precision, limit))
    y = (ends + draw.between(-(2**30), 2**30).double() / 2**29) / rough_log2
    y = cast(y.nan_to_num(0), dtype)
    is_negative = draw.between(0, 3) == 0
    return torch.where(is_negative, -x, x).nan_to_num(1), torch.where(is_negative, y.round(), y)


def powers(draw: Sampler, dtype: torch.dtype, rare: int = 0) -> tuple[Tensor, Tensor]:
    """Exact results, ties, and results nearly on a midpoint. Only one case in 2^rare is such."""
    if not dtype.is_floating_point:
        small = draw.between(0, 70).to(dtype)
        return draw.structured(dtype), draw.one_of(small, small, draw.structured(dtype))
    (radicand,), (divisor,) = hard_cases.roots(draw, dtype), hard_cases.reciprocals(draw, dtype)
    kinds: list[tuple[Tensor, ...]] = [
        _exact_powers(draw, dtype),
        (radicand, (draw.between(0, 1) - 0.5).to(dtype)),
        (divisor, torch.full_like(divisor, -1)),
    ]
    if dtype is torch.float32:
        listed = _listed("pow").view(-1, 2)
        kinds.append(listed[draw.between(0, len(listed) - 1)].unbind(1))
    which = draw.between(0, len(kinds) * 2**rare - 1).clamp(max=len(kinds))[None]
    x, y = (
        torch.stack(own).gather(0, which)[0] for own in zip(*kinds, _powers_in_range(draw, dtype))
    )
    return x, y


def of_one_operand() -> Iterator[OperandSet]:
    def closest_of_all(full: bool, chunk: int) -> list[Tensor]:
        return [torch.cat([_listed(name) for name in CLOSEST if name != "pow"])]

    yield sweeps.bit_patterns(torch.float32)
    yield OperandSet(torch.float32, 1, 1, closest_of_all, label="float32/closest")
    for dtype in _16_BITS:
        yield OperandSet(dtype, 1, 1, lambda full, chunk, d=dtype: [every_16_bit_value(d)])  # type: ignore[misc]


def _by_numbers(dtype: torch.dtype, full: bool, chunk: int) -> list[Any]:
    draw = Sampler(2**16, seed=chunk)
    bases = every_16_bit_value(dtype) if dtype in _16_BITS else draw.patterns(dtype)
    return [bases, _EXPONENTS[chunk]]


def _by_integers(full: bool, chunk: int) -> list[Tensor]:
    draw = Sampler(DRAWS_PER_CHUNK, seed=chunk)
    x, y = _powers_in_range(draw, torch.float32)
    whole = y.double().clamp(-(2.0**40), 2.0**40).long() + draw.between(-3, 3)
    return [x, draw.one_of(whole, whole, draw.structured(torch.int64))]


def of_powers() -> Iterator[OperandSet]:
    every = sweeps.bit_patterns(torch.float32)

    def cubes(full: bool, chunk: int) -> list[Any]:
        return [*every.operands(full, chunk), 3]

    def integers(dtype: torch.dtype, full: bool, chunk: int) -> tuple[Tensor, Tensor]:
        return powers(Sampler(DRAWS_PER_CHUNK, seed=chunk), dtype)

    yield from map(sweeps.bit_patterns, _16_BITS)
    # mpmath takes a thousand times as long as the rest, so the close calls are few.
    yield from sweeps.drawn(partial(powers, rare=6), torch.float32)
    yield OperandSet(torch.float32, 1, every.full_chunks, cubes, label="float32/cube")
    for dtype in (*_16_BITS, torch.float32):
        label, count = f"{str(dtype).removeprefix('torch.')}/numbers", len(_EXPONENTS)
        yield OperandSet(dtype, count, count, partial(_by_numbers, dtype), label=label)
    yield OperandSet(torch.float32, 1, 64, _by_integers, label="float32/int64")
    yield from (sweeps.byte_pairs(dtype, 0) for dtype in (torch.uint8, torch.int8))
    yield OperandSet(torch.int64, 1, 4, partial(integers, torch.int64))
