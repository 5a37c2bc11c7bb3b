"""The reference, the hard cases and the sweeps of quantize."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .hard_cases import inverse_of_odd, scaled
from .referee import as_cpu_tensor, converted, evaluate
from .samples import FORMATS, Sampler
from .sweeps import DRAWS_PER_CHUNK, FULL_DRAWS, QUICK_STRIDE, OperandSet, every_16_bit_value

_INTEGERS = (torch.int8, torch.uint8, torch.int16, torch.int32)
# Bits of precision, and the exponents of the least normal and the largest number.
_FLOAT8 = {torch.float8_e4m3fn: (4, -6, 8), torch.float8_e5m2: (3, -14, 15)}
_SCALES_PER_CHUNK = 8


def _limits(dtype: torch.dtype) -> Any:
    if dtype not in (*_INTEGERS, *_FLOAT8):
        raise ValueError(f"quantize has no codes of {dtype}")
    return torch.finfo(dtype) if dtype in _FLOAT8 else torch.iinfo(dtype)


def reference(
    x: Tensor, scale: Any, zero_point: Any, *, dtype: torch.dtype, min: Any = None, max: Any = None
) -> Tensor:
    limits = _limits(dtype)
    bounds = (limits.min if min is None else min, limits.max if max is None else max)
    for bound in bounds:
        if (
            not limits.min <= bound <= limits.max
            or as_cpu_tensor(bound + 0.0).to(dtype).item() != bound
        ):
            raise ValueError(f"quantize's bound {bound} is no finite value of {dtype}")
    if bounds[0] > bounds[1]:
        raise ValueError("quantize's min must not exceed its max")
    if dtype in _FLOAT8 and (isinstance(zero_point, Tensor) or zero_point):
        raise ValueError(f"quantize takes no zero_point for {dtype}")
    tensors = [as_cpu_tensor(y) for y in (x, scale, zero_point, *(y + 0.0 for y in bounds))]
    if not isinstance(scale, Tensor):
        tensors[1] = converted(tensors[1], torch.float32)
    if [y.is_floating_point() for y in tensors[:3]] != [True, True, False]:
        raise TypeError("quantize takes a float x and scale, and an integer zero_point")
    return evaluate("quantize", tensors, dtype)


def _boundaries(draw: Sampler, codes: torch.dtype) -> tuple[Tensor, Tensor]:
    """An odd m and an e, with m 2^e halfway between two codes, or just past the last."""
    if codes in _FLOAT8:
        precision, least, most = _FLOAT8[codes]
        binade = draw.between(least - 1, most)
        leading_one = (binade >= least) * 2**precision
        m = leading_one + draw.between(0, 2**precision - 1) | 1
        return m, binade.clamp(min=least) - precision
    width = _limits(codes).bits
    m = draw.between(0, 2 ** (width + 1)) >> draw.one_of(*(draw.between(0, n) for n in (0, width)))
    return m | 1, torch.full_like(m, -1)


def beside_boundaries(
    draw: Sampler, dtype: torch.dtype, codes: torch.dtype = torch.int8
) -> tuple[Tensor, Tensor]:
    """x and scale whose quotient is on a boundary between codes, or as near it as can be."""
    precision, exponent_bits, _ = FORMATS[dtype]
    limit = 2 ** (exponent_bits - 1)
    m, e = _boundaries(draw, codes)
    # Choose the scale so that the low bits of m * scale, which x cannot hold, are nearly zero.
    low = (1 << m.double().frexp().exponent.long().clamp(max=precision - 1)) - 1
    significand = draw.between(2 ** (precision - 1), 2**precision - 1)
    significand = significand & ~low | draw.between(-2, 2) * inverse_of_odd(m) & low
    exponent = draw.one_of(draw.between(-limit - 4, limit), draw.between(-8, 2)) - precision
    x_sign, scale_sign = (draw.between(0, 1) * 2 - 1 for _ in range(2))
    x = scaled(m.double() * significand.double() * x_sign, exponent + e, dtype)
    scale = scaled(significand.double() * scale_sign, exponent, dtype)
    return draw.one_of(x, draw.nudged(x)), scale


def _every_input(
    dtype: torch.dtype, codes: torch.dtype, in_pairs: bool, full: bool, chunk: int
) -> tuple[Any, ...]:
    """A row of all 16-bit inputs for each scale: of their own dtype, or float32."""
    x = every_16_bit_value(dtype).repeat(_SCALES_PER_CHUNK, 1)
    draw = Sampler(_SCALES_PER_CHUNK, seed=chunk)
    if in_pairs:
        patterns = torch.arange(_SCALES_PER_CHUNK) + chunk * _SCALES_PER_CHUNK
        return x, (patterns * (1 if full else QUICK_STRIDE)).short().view(dtype)[:, None], 0
    ordinary = draw.floats(torch.float32, draw.between(-14, 2))
    scale = draw.one_of(ordinary, ordinary, draw.structured(torch.float32))[:, None]
    return x, scale, 0 if codes in _FLOAT8 else draw.between(-128, 255).int()[:, None]


def _drawn(dtype: torch.dtype, codes: torch.dtype, full: bool, chunk: int) -> tuple[Any, ...]:
    """Three quarters beside boundaries. Odd chunks have zero points, some to cancel a huge x."""
    draw = Sampler(DRAWS_PER_CHUNK // 4, seed=chunk)
    parts = [beside_boundaries(draw, dtype, codes) for _ in range(3)]
    parts.append((draw.structured(dtype), draw.structured(dtype)))
    x, scale = (torch.cat(column) for column in zip(*parts))
    if codes in _FLOAT8 or chunk % 2 == 0:
        return x, scale, 0
    draw = Sampler(DRAWS_PER_CHUNK, seed=chunk)
    cancels = (torch.arange(DRAWS_PER_CHUNK) // 1024) % 4 == 3
    x = torch.where(cancels, scaled(x.double(), draw.between(0, 56), dtype), x)
    quotient = (x.double() / scale.double()).nan_to_num(0).clamp(-(2.0**63), 2.0**63 - 2048)
    return x, scale, draw.between(-128, 255) - (quotient * cancels).long()


def operand_sets() -> Iterator[OperandSet]:
    def operand_set(dtype: torch.dtype, codes: torch.dtype, kind: str, *rest: Any) -> OperandSet:
        names = [str(y).removeprefix("torch.").removeprefix("float8_") for y in (dtype, codes)]
        quick, full, operands = rest
        return OperandSet(dtype, quick, full, operands, {"dtype": codes}, "/".join(names) + kind)

    for dtype in (torch.float16, torch.bfloat16):
        for codes in (torch.int8, torch.float8_e4m3fn):
            pairs = partial(_every_input, dtype, codes, True)
            yield operand_set(dtype, codes, "/pairs", 2, 2**16 // _SCALES_PER_CHUNK, pairs)
        for codes in (*_INTEGERS, *_FLOAT8):
            rows = partial(_every_input, dtype, codes, False)
            yield operand_set(dtype, codes, "", 1, 2048 // _SCALES_PER_CHUNK, rows)
    for dtype in (torch.float32, torch.float64):
        for codes in (*_INTEGERS, *_FLOAT8):
            chunks = -(-FULL_DRAWS // DRAWS_PER_CHUNK) // (1 if dtype is torch.float32 else 8)
            yield operand_set(dtype, codes, "", 2, chunks, partial(_drawn, dtype, codes))
