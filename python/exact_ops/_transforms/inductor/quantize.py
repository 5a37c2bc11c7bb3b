"""quantize in exact float32 steps. csrc/math/quantize has the reasons why they are right."""

from __future__ import annotations

import math

import torch

from ..._core.torch_private import inductor_ops as ops
from .arithmetic import Arithmetic, Value

# A larger zero point could bring into range a quotient that is too large for float32 to round to
# the right integer.
LARGEST_ZERO_POINT = 2**17


def _to_multiple(x: Arithmetic, a: Value, spacing: float) -> Value:
    shifter = x.constant(1.5 * 2**23 * spacing)
    return x.sub(x.add(a, shifter), shifter)


def _clamp(x: Arithmetic, a: Value, least: float, most: float) -> Value:
    low, high = x.constant(least), x.constant(most)
    return ops.where(ops.le(a, low), low, ops.where(ops.gt(a, high), high, a))


def quantize(
    least: float,
    most: float,
    dtype: torch.dtype,
    x: Arithmetic,
    a: Value,
    scale: Value,
    zero_point: Value,
) -> Value:
    """The quantised value as a float, which any cast to `dtype` converts exactly."""
    quotient, zero = x.sticky_quotient(a, scale), x.constant(0)
    is_nan = ops.ne(quotient, quotient)
    if not dtype.is_floating_point:
        whole = _to_multiple(x, ops.where(is_nan, zero, quotient), 1)
        return _clamp(x, x.add(whole, zero_point), least, most)
    info, quotient = torch.finfo(dtype), _clamp(x, quotient, least, most)
    normal = x.leading_bits(quotient, 1 - round(math.log2(info.eps)))
    subnormal = _to_multiple(x, quotient, info.tiny * info.eps)
    subnormal = ops.where(ops.eq(subnormal, zero), x.mul(quotient, zero), subnormal)
    rounded = ops.where(ops.lt(x.abs(quotient), x.constant(info.tiny)), subnormal, normal)
    return ops.where(is_nan, x.constant(math.nan), rounded)
