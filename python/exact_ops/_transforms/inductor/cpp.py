"""Exact steps in Inductor's C++ back end, on x86-64 and without unsafe-math options."""

from __future__ import annotations

import math

import torch

from ..._core.torch_private import inductor_ops as ops
from .arithmetic import Arithmetic, Value


class CppArithmetic(Arithmetic):
    def fma(self, a: Value, b: Value, c: Value) -> Value:
        return ops.fma(a, b, c)

    def div(self, a: Value, b: Value) -> Value:
        return ops.truediv(a, b)

    def sqrt(self, a: Value) -> Value:
        return ops.sqrt(a)

    def floor(self, a: Value) -> Value:
        return ops.floor(a)

    def truncating_div(self, a: Value, b: Value) -> Value:
        return ops.truncdiv(a, b)

    def rsqrt(self, a: Value) -> Value:
        # For float32 only. No result is so near a midpoint that the float64 errors reach it: the
        # tests try every significand.
        root = ops.sqrt(ops.to_dtype(a, torch.float64))
        return ops.to_dtype(ops.truediv(_DOUBLE.constant(1), root), torch.float32)

    def fma_to_odd(self, a: Value, b: Value, c: Value) -> Value:
        nearest = self.fma(a, b, c)
        # In float64 the product is exact, and so is the larger term minus the result.
        a, b, c, fused = (ops.to_dtype(x, torch.float64) for x in (a, b, c, nearest))
        product = _DOUBLE.mul(a, b)
        product_leads = ops.ge(ops.abs(product), ops.abs(c))
        larger, smaller = ops.where(product_leads, product, c), ops.where(product_leads, c, product)
        error = _DOUBLE.add(_DOUBLE.sub(larger, fused), smaller)
        # The error may be as small as 2^-298, and only its sign is wanted.
        error = ops.to_dtype(_DOUBLE.mul(error, _DOUBLE.constant(2.0**200)), torch.float32)
        one, zero = self.whole(1), self.whole(0)
        rounded_outward = self.is_negative(self.flip_sign(error, nearest))
        truncated = ops.sub(self.bits(nearest), ops.where(rounded_outward, one, zero))
        sticky = ops.where(ops.gt(ops.abs(error), self.constant(0)), one, zero)
        return self.from_bits(ops.bitwise_or(truncated, sticky))

    # The next three avoid bit casts, which Inductor does element by element.
    def flip_sign(self, a: Value, by: Value) -> Value:
        return self.mul(a, ops.copysign(self.constant(1), by))

    def half_gap(self, a: Value) -> Value:
        predecessor = self.mul(ops.abs(a), self.constant(1 - 2.0**-self.precision))
        return self.mul(self.sub(ops.abs(a), predecessor), self.constant(0.5))

    def round_to_16_bits(self, a: Value, dtype: torch.dtype) -> Value:
        info, size, one = torch.finfo(dtype), ops.abs(a), self.constant(1)
        # Scaled, so that it cannot overflow.
        large = ops.gt(size, one)
        scaled = self.mul(a, ops.where(large, self.constant(2.0**-20), one))
        normal = self.leading_bits(scaled, 11 if dtype is torch.float16 else 8)
        normal = self.mul(normal, ops.where(large, self.constant(2.0**20), one))
        if dtype is torch.float16:  # overflows where float16 does
            normal = self.mul(self.mul(normal, self.constant(2.0**112)), self.constant(2.0**-112))
        # One ulp of the shifter is the spacing of the subnormals.
        shifter = self.constant(1.5 * 2**23 * info.eps * info.tiny)
        subnormal = self.sub(self.add(a, shifter), shifter)
        zero = self.constant(0)
        subnormal = ops.where(ops.eq(subnormal, zero), self.mul(a, zero), subnormal)
        finite = ops.where(ops.lt(size, self.constant(info.tiny)), subnormal, normal)
        return ops.where(ops.eq(size, self.constant(math.inf)), a, finite)


_DOUBLE = CppArithmetic(torch.float64)
