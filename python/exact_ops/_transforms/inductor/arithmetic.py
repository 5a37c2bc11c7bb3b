"""The exact operations that lowerings are built from. cpp.py and ptx.py supply the rest."""

from __future__ import annotations

import math
import struct
from abc import ABC, abstractmethod
from typing import Any

import torch

from ..._core.torch_private import inductor_ops as ops

Value = Any  # a value in the kernel that Inductor is generating


class Arithmetic(ABC):
    """IEEE operations in float32 or float64, which no pass of Inductor's rewrites."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.width = 8 * dtype.itemsize
        self.precision = 24 if self.width == 32 else 53
        self.integer = torch.int32 if self.width == 32 else torch.int64

    @abstractmethod
    def fma(self, a: Value, b: Value, c: Value) -> Value: ...

    @abstractmethod
    def div(self, a: Value, b: Value) -> Value: ...

    @abstractmethod
    def sqrt(self, a: Value) -> Value: ...

    @abstractmethod
    def rsqrt(self, a: Value) -> Value: ...

    @abstractmethod
    def floor(self, a: Value) -> Value: ...

    @abstractmethod
    def fma_to_odd(self, a: Value, b: Value, c: Value) -> Value:
        """Rounded to odd in float32, so that rounding it to 16 bits is one rounding."""

    @abstractmethod
    def round_to_16_bits(self, a: Value, dtype: torch.dtype) -> Value:
        """`a` as stored in `dtype`, in float32. Inductor would drop a cast there and back."""

    @abstractmethod
    def truncating_div(self, a: Value, b: Value) -> Value:
        """Of two values of the integer type; `b` is neither 0 nor -1."""

    def div_of_bfloat16(self, a: Value, b: Value) -> Value:
        """For two bfloat16 values: any float32 that rounds to bfloat16 as their quotient does."""
        return self.div(a, b)

    def sticky_quotient(self, a: Value, b: Value) -> Value:
        """As csrc/math/quantize/sticky_quotient.h, for float32.

        The rounded quotient and the real one lie on the same side of every 19-bit number, unless
        the rounded one is such a number. Then it is moved toward the real one.
        """
        one = self.constant(1)
        # Keeps the residual from underflow.
        factor = ops.where(
            ops.lt(self.abs(b), self.constant(2.0**-60)), self.constant(2.0**64), one
        )
        a, b = self.mul(a, factor), self.mul(b, factor)
        quotient = self.div(a, b)
        excess = self.fma(self.neg(self.abs(quotient)), self.abs(b), self.abs(a))
        step = ops.where(ops.gt(excess, self.constant(0)), self.constant(1 + 2.0**-22), one)
        step = ops.where(self.is_negative(excess), self.constant(1 - 2.0**-22), step)
        is_short = ops.eq(self.leading_bits(quotient, 19), quotient)
        return ops.where(is_short, self.mul(quotient, step), quotient)

    def leading_bits(self, a: Value, count: int) -> Value:
        """Veltkamp's splitting, which rounds ties to even here. It overflows for a large `a`."""
        product = self.mul(a, self.constant(2.0 ** (self.precision - count) + 1))
        return self.add(self.sub(a, product), product)

    # Inductor folds its own + and * on constants and indices in higher precision, and a compiler
    # may contract them. Both leave an fma alone.
    def mul(self, a: Value, b: Value) -> Value:
        return self.fma(a, b, self.constant(-0.0))

    def add(self, a: Value, b: Value) -> Value:
        return self.fma(b, self.constant(1), a)

    def sub(self, a: Value, b: Value) -> Value:
        return self.fma(b, self.constant(-1), a)

    def neg(self, a: Value) -> Value:
        return self.mul(a, self.constant(-1))

    def abs(self, a: Value) -> Value:
        return ops.abs(a)

    def bits(self, a: Value) -> Value:
        return ops.to_dtype_bitcast(a, self.integer, self.dtype)

    def from_bits(self, bits: Value) -> Value:
        return ops.to_dtype_bitcast(bits, self.dtype, self.integer)

    def whole(self, number: int) -> Value:
        return ops.constant(number, self.integer)

    def constant(self, number: float) -> Value:
        """A representable number, by its bits: Triton reads the literal -0.0 as 0."""
        packed = struct.pack("<f" if self.width == 32 else "<d", number)
        return self.from_bits(self.whole(int.from_bytes(packed, "little", signed=True)))

    def flip_sign(self, a: Value, by: Value) -> Value:
        sign = ops.bitwise_and(self.bits(by), self.bits(self.constant(-0.0)))
        return self.from_bits(ops.bitwise_xor(self.bits(a), sign))

    def half_gap(self, a: Value) -> Value:
        """Half the distance from a large `a` to one of its neighbours."""
        power = self.from_bits(ops.bitwise_and(self.bits(a), self.bits(self.constant(math.inf))))
        return self.mul(power, self.constant(2.0**-self.precision))

    def is_negative(self, a: Value) -> Value:
        return ops.lt(a, self.constant(0))
