"""Exact steps in Inductor's C++ back end, on x86-64 and without unsafe-math options."""

from __future__ import annotations

import math

import torch
from torch._inductor.virtualized import ops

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

    def round_to_16_bits(self, a: Value, dtype: torch.dtype) -> Value:
        if dtype is torch.bfloat16:
            bits = self.bits(a)
            odd = ops.bitwise_and(ops.bitwise_right_shift(bits, self.whole(16)), self.whole(1))
            carried = ops.add(ops.add(bits, self.whole(0x7FFF)), odd)
            rounded = self.from_bits(ops.bitwise_and(carried, self.whole(-0x10000)))
            return ops.where(ops.eq(a, a), rounded, a)
        # Adding a number whose ulp is float16's at `a` does the rounding, and the scaling overflows
        # where float16 does.
        power = ops.bitwise_and(self.bits(a), self.bits(self.constant(math.inf)))
        power = ops.minimum(ops.maximum(power, self.whole(113 << 23)), self.whole(143 << 23))
        shifter = self.from_bits(ops.add(power, self.whole(13 << 23)))
        rounded = self.sub(self.add(ops.abs(a), shifter), shifter)
        rounded = self.mul(self.mul(rounded, self.constant(2.0**112)), self.constant(2.0**-112))
        return self.flip_sign(rounded, a)


_DOUBLE = CppArithmetic(torch.float64)
