"""The ops in exact steps, without branches. csrc/math has the reasons why each is right."""

from __future__ import annotations

import math
from typing import Callable

from ..._core.op import Op
from ..._core.torch_private import inductor_ops as ops
from ..._defs.arithmetic import (
    DIV,
    FLOOR_DIVIDE,
    FMA,
    FMOD,
    RECIPROCAL,
    REMAINDER,
    RSQRT,
    SQRT,
    TRUNC_DIVIDE,
)
from ..._defs.formulas import ADDCDIV, ADDCMUL, LERP
from .arithmetic import Arithmetic, Value
from .ptx import PtxArithmetic


def _lerp(x: Arithmetic, start: Value, end: Value, weight: Value) -> Value:
    near_start = ops.lt(x.abs(weight), x.constant(0.5))
    factor = ops.where(near_start, weight, x.neg(x.sub(x.constant(1), weight)))
    return x.fma(factor, x.sub(end, start), ops.where(near_start, start, end))


def _addcmul(x: Arithmetic, a: Value, b: Value, c: Value, value: Value) -> Value:
    is_one = ops.eq(value, x.constant(1))
    return x.fma(ops.where(is_one, b, value), ops.where(is_one, c, x.mul(b, c)), a)


def _floor(x: Arithmetic, a: Value, b: Value) -> Value:
    """The floor of a / b, except that an infinite `a` gives the quotient."""
    quotient = x.div(a, b)
    n = x.floor(quotient)
    residual = x.flip_sign(ops.where(ops.eq(n, x.constant(0)), a, x.fma(x.neg(n), b, a)), b)
    small = ops.where(x.is_negative(residual), x.sub(n, x.constant(1)), n)
    # Beyond 2^p. At a power of two either gap will do, as the even quotient is the result.
    half_gap = x.half_gap(quotient)
    at_midpoint = ops.lt(x.fma(half_gap, x.abs(b), residual), x.abs(b))
    large = ops.where(at_midpoint, x.sub(quotient, half_gap), quotient)
    return ops.where(ops.gt(x.abs(quotient), x.constant(2.0**x.precision)), large, small)


def _floor_divide(x: Arithmetic, a: Value, b: Value) -> Value:
    undefined = ops.logical_and(ops.eq(x.abs(a), x.constant(math.inf)), ops.ne(b, x.constant(0)))
    return ops.where(undefined, x.constant(math.nan), _floor(x, a, b))


def _trunc_divide(x: Arithmetic, a: Value, b: Value) -> Value:
    return x.flip_sign(x.flip_sign(_floor(x, x.abs(a), x.abs(b)), a), b)


def _fmod(x: PtxArithmetic, a: Value, b: Value) -> Value:
    return x.flip_sign(x.fmod_of_magnitudes(x.abs(a), x.abs(b)), a)


def _remainder(x: PtxArithmetic, a: Value, b: Value) -> Value:
    rest = x.flip_sign(_fmod(x, a, b), b)
    return x.flip_sign(x.abs(ops.where(x.is_negative(rest), x.add(rest, x.abs(b)), rest)), b)


# An op that is not here compiles to a call of its native operator.
OF_FLOATS: dict[Op, Callable[..., Value]] = {
    DIV: lambda x, a, b: x.div(a, b),
    FLOOR_DIVIDE: _floor_divide,
    TRUNC_DIVIDE: _trunc_divide,
    REMAINDER: _remainder,
    FMOD: _fmod,
    RECIPROCAL: lambda x, a: x.div(x.constant(1), a),
    SQRT: lambda x, a: x.sqrt(a),
    RSQRT: lambda x, a: x.rsqrt(a),
    FMA: lambda x, a, b, c: x.fma(a, b, c),
    LERP: _lerp,
    ADDCDIV: lambda x, a, b, c, value: x.fma(value, x.div(b, c), a),
    ADDCMUL: _addcmul,
}


def of_integers(op: Op, x: Arithmetic, a: Value, b: Value) -> Value:
    zero, one = x.whole(0), x.whole(1)
    unsafe = ops.logical_or(ops.eq(b, zero), ops.eq(b, x.whole(-1)))
    divisor = ops.where(unsafe, one, b)
    quotient = x.truncating_div(a, divisor)
    rest = ops.sub(a, ops.mul(quotient, divisor))
    quotient = ops.where(unsafe, ops.mul(a, b), quotient)
    if op in (TRUNC_DIVIDE, FMOD):
        return rest if op is FMOD else quotient
    assert op in (FLOOR_DIVIDE, REMAINDER), op.label
    rounded_up = ops.logical_and(ops.ne(rest, zero), ops.lt(ops.bitwise_xor(rest, b), zero))
    if op is REMAINDER:
        return ops.add(rest, ops.where(rounded_up, b, zero))
    return ops.sub(quotient, ops.where(rounded_up, one, zero))
