"""The ops in ONNX's operators, such that a runtime that follows IEEE 754 gives our bits.

ONNX has no fma, so float64 stands in: a product of two float32 is exact there. An op that would
need more than float64 is refused.
"""

from __future__ import annotations

import math
from typing import Any, Callable

import torch
from onnxscript import evaluator, ir, opset19

from .._core.numbers import NEGATIVE_ZERO
from .._core.op import OPS, Op
from .._defs import arithmetic, formulas, functions
from .._defs.quantization import QUANTIZE

Value = Any  # a tensor in the graph that is being built
Type = ir.DataType
onnx: Any = opset19  # its annotations are for scripts, not for traced graphs

_SINGLE, _DOUBLE = Type.FLOAT, Type.DOUBLE
_16_BITS = (Type.FLOAT16, Type.BFLOAT16)
_FLOATS = (*_16_BITS, _SINGLE, _DOUBLE)


def _cast(x: Value, to: Type) -> Value:
    return onnx.Cast(x, to=to)


def _like(x: Value, number: float) -> Value:
    return onnx.CastLike(onnx.Constant(value=ir.tensor(number, dtype=_DOUBLE)), x)


def _times(x: Value, number: float) -> Value:
    return onnx.Mul(x, _like(x, number))


def _is(x: Value, number: float) -> Value:
    return onnx.Equal(x, _like(x, number))


def _is_negative(x: Value) -> Value:
    return onnx.Less(x, _like(x, 0))


def _unit_sign(x: Value) -> Value:
    """1 with the sign of x, even of a zero.

    Signs are applied by multiplying with this, as runtimes turn a -0 into +0 in Where.
    """
    negative = onnx.Or(_is_negative(x), _is_negative(onnx.Reciprocal(x)))
    return onnx.Where(negative, _like(x, -1), _like(x, 1))


def _split(x: Value, bits: int) -> tuple[Value, Value]:
    """A float64's leading bits, and the rest (Veltkamp)."""
    product = _times(x, 2.0 ** (53 - bits) + 1)
    high = onnx.Sub(product, onnx.Sub(product, x))
    return high, onnx.Sub(x, high)


def _quotient_error(a: Value, b: Value, quotient: Value) -> Value:
    """Has the sign of a / b - quotient, if that is small, and b has 26 bits at most."""
    high, low = _split(quotient, 26)
    return onnx.Mul(onnx.Sub(onnx.Sub(a, onnx.Mul(high, b)), onnx.Mul(low, b)), _unit_sign(b))


def _rounded(x: Value, error: Callable[[Value, Value], Value], to: Type) -> Value:
    """Correctly rounds a real number, of which x is a float64 approximation.

    x is rounded to `short`, which has just enough bits to hold any midpoint of `to`. That is then
    nudged toward the real number: error(short, x - short) has the sign of the real number minus
    `short`. So no cast can wrongly land on a midpoint, even one that goes through float32.
    """
    bits = 25 if to == _SINGLE else 12
    short, rest = _split(x, bits)
    side = onnx.Sign(onnx.Mul(error(short, rest), _unit_sign(x)))
    moved = onnx.Mul(short, onnx.Add(_like(x, 1), _times(side, 2.0 ** -(bits + 2))))
    magnitude = onnx.Where(onnx.IsNaN(short), onnx.Abs(x), onnx.Abs(moved))
    return _cast(onnx.Mul(magnitude, _unit_sign(x)), to)


def _fma(a: Value, b: Value, c: Value, to: Type = _SINGLE) -> Value:
    product, c = onnx.Mul(_cast(a, _DOUBLE), _cast(b, _DOUBLE)), _cast(c, _DOUBLE)
    total = onnx.Add(product, c)
    c_part = onnx.Sub(total, product)
    error = onnx.Add(onnx.Sub(product, onnx.Sub(total, c_part)), onnx.Sub(c, c_part))
    return _rounded(total, lambda short, rest: onnx.Add(rest, error), to)


def _floor(a: Value, b: Value) -> Value:
    """floor(a / b) for float32 values held in float64. An infinite `a` gives the quotient."""
    n = onnx.Floor(onnx.Div(a, b))
    excess = onnx.Where(_is(n, 0), onnx.Mul(a, _unit_sign(b)), _quotient_error(a, b, n))
    return onnx.Sub(n, onnx.CastLike(_is_negative(excess), n))


def _floor_divide(a: Value, b: Value) -> Value:
    a, b = _cast(a, _DOUBLE), _cast(b, _DOUBLE)
    undefined = onnx.And(onnx.IsInf(a), onnx.Not(_is(b, 0)))
    factor = onnx.Where(undefined, _like(a, math.nan), _like(a, 1))
    return _cast(onnx.Mul(_floor(a, b), factor), _SINGLE)


def _trunc_divide(a: Value, b: Value) -> Value:
    magnitude = _floor(*(_cast(onnx.Abs(x), _DOUBLE) for x in (a, b)))
    return onnx.Mul(_cast(magnitude, _SINGLE), onnx.Mul(_unit_sign(a), _unit_sign(b)))


def _remainder(a: Value, b: Value) -> Value:
    rest = onnx.Mul(onnx.Mod(a, b, fmod=1), _unit_sign(b))
    step = onnx.Where(_is_negative(rest), onnx.Abs(b), _like(b, 0))
    return onnx.Mul(onnx.Abs(onnx.Add(rest, step)), _unit_sign(b))


def _select(condition: Value, first: Value, second: Value) -> Value:
    magnitude = onnx.Where(condition, onnx.Abs(first), onnx.Abs(second))
    return onnx.Mul(magnitude, onnx.Where(condition, _unit_sign(first), _unit_sign(second)))


def _lerp(start: Value, end: Value, weight: Value) -> Value:
    near_start = onnx.Less(onnx.Abs(weight), _like(weight, 0.5))
    factor = _select(near_start, weight, onnx.Neg(onnx.Sub(_like(weight, 1), weight)))
    return _fma(factor, onnx.Sub(end, start), _select(near_start, start, end))


def _addcmul(a: Value, b: Value, c: Value, value: Value) -> Value:
    is_one = _is(value, 1)
    return _fma(_select(is_one, b, value), _select(is_one, c, onnx.Mul(b, c)), a)


_IN_ANY_FLOAT: dict[Op, Callable[..., Value]] = {
    arithmetic.DIV: lambda a, b: onnx.Div(a, b),
    arithmetic.RECIPROCAL: lambda a: onnx.Reciprocal(a),
    arithmetic.SQRT: lambda a: onnx.Sqrt(a),
    arithmetic.FMOD: lambda a, b: onnx.Mod(a, b, fmod=1),
    arithmetic.REMAINDER: _remainder,
}
_IN_FLOAT32: dict[Op, Callable[..., Value]] = {
    arithmetic.FLOOR_DIVIDE: _floor_divide,
    arithmetic.TRUNC_DIVIDE: _trunc_divide,
    # No result is so near a midpoint that float64's errors reach it.
    arithmetic.RSQRT: lambda a: _cast(onnx.Reciprocal(onnx.Sqrt(_cast(a, _DOUBLE))), _SINGLE),
    arithmetic.FMA: _fma,
    formulas.LERP: _lerp,
    formulas.ADDCDIV: lambda a, b, c, value: _fma(value, onnx.Div(b, c), a),
    formulas.ADDCMUL: _addcmul,
}


def _integer_ratio(a: Value, b: Value, to: Type) -> Value:
    quotient = onnx.Div(a, b)
    if to == _DOUBLE:
        return quotient
    high, low = _split(b, 26)

    def error(short: Value, rest: Value) -> Value:
        residual = onnx.Sub(onnx.Sub(a, onnx.Mul(short, high)), onnx.Mul(short, low))
        return onnx.Mul(residual, _unit_sign(b))

    return _rounded(quotient, error, to)


def _integer_division(op: Op, a: Value, b: Value) -> Value:
    # The divisors 0 and -1 can trap.
    unsafe = onnx.Or(_is(b, 0), _is(b, -1))
    divisor = onnx.Where(unsafe, _like(b, 1), b)
    quotient = onnx.Div(a, divisor)
    rest = onnx.Sub(a, onnx.Mul(quotient, divisor))
    quotient = onnx.Where(unsafe, onnx.Mul(a, b), quotient)
    rounded_up = onnx.And(onnx.Not(_is(rest, 0)), onnx.Xor(_is_negative(rest), _is_negative(b)))
    if op is arithmetic.FLOOR_DIVIDE:
        return onnx.Sub(quotient, onnx.CastLike(rounded_up, b))
    if op is arithmetic.REMAINDER:
        return onnx.Add(rest, onnx.Mul(onnx.CastLike(rounded_up, b), b))
    return rest if op is arithmetic.FMOD else quotient


def _plus(x: Value, number: float) -> Value:
    return onnx.Add(x, _like(x, number))


def _log1p(x: Value) -> Value:
    """Below 2^-26, x itself is accurate enough. Above it, so is log(1 + x) in float64."""
    is_small = onnx.Less(onnx.Abs(x), _like(x, 2.0**-26))
    return _select(is_small, x, onnx.Log(_plus(x, 1)))


def _erf(x: Value) -> Value:
    return _cast(onnx.Erf(_cast(x, _SINGLE)), _DOUBLE)  # onnxruntime has Erf only in float32


def _over_one_plus_exp(a: Value, minus: Value) -> Value:
    return onnx.Div(a, _plus(onnx.Exp(minus), 1))


def _gelu_tanh(x: Value) -> Value:
    inner = onnx.Mul(x, _plus(_times(onnx.Mul(x, x), 0.044715), 1))
    return _over_one_plus_exp(x, _times(inner, -2 * math.sqrt(2 / math.pi)))


def _clamped_below(x: Value) -> Value:
    return onnx.Clip(x, _like(x, -1000), _like(x, math.inf))


# No standard operator promises to round correctly. In float64 they come within an ulp.
_FUNCTIONS: dict[Op, Callable[..., Value]] = {
    functions.EXP: onnx.Exp,
    functions.EXP2: lambda x: onnx.Pow(_like(x, 2), x),
    functions.EXPM1: lambda x: onnx.Mul(onnx.Tanh(_times(x, 0.5)), _plus(onnx.Exp(x), 1)),
    functions.LOG: onnx.Log,
    functions.LOG2: lambda x: _times(onnx.Log(x), 1 / math.log(2)),
    functions.LOG10: lambda x: _times(onnx.Log(x), 1 / math.log(10)),
    functions.LOG1P: _log1p,
    functions.SIN: onnx.Sin,
    functions.COS: onnx.Cos,
    functions.TANH: onnx.Tanh,
    functions.ERF: _erf,
    functions.SIGMOID: lambda x: _over_one_plus_exp(_like(x, 1), onnx.Neg(x)),
    functions.SILU: lambda x: _over_one_plus_exp(_clamped_below(x), onnx.Neg(x)),
    functions.GELU: lambda x: onnx.Mul(
        _times(_clamped_below(x), 0.5), _plus(_erf(_times(x, math.sqrt(0.5))), 1)
    ),
    functions.GELU_TANH: lambda x: _gelu_tanh(_clamped_below(x)),
    functions.POW: onnx.Pow,
}


def _function(op: Op, operands: list[Value], to: Type) -> Value:
    if to not in _FLOATS:
        return _refuse(op, " for integers")
    is_exact = [position == 1 and x.dtype not in _FLOATS for position, x in enumerate(operands)]
    values = (x if exact else _cast(x, _SINGLE) for x, exact in zip(operands, is_exact))
    return _cast(_cast(_FUNCTIONS[op](*(_cast(x, _DOUBLE) for x in values)), _SINGLE), to)


def _refuse(op: Op, cause: str) -> Value:
    raise op.error(f"ONNX cannot express it{cause}", NotImplementedError)


def _pointwise(op: Op, operands: list[Value], to: Type) -> Value:
    if op.divides_integers and to not in _FLOATS:
        return _cast(
            _integer_division(op, *(_cast(_cast(x, to), Type.INT64) for x in operands)), to
        )
    if op in (arithmetic.DIV, arithmetic.RECIPROCAL) and all(
        x.dtype not in _FLOATS for x in operands
    ):
        *dividend, divisor = (_cast(x, _DOUBLE) for x in operands)
        return _integer_ratio(dividend[0] if dividend else _like(divisor, 1), divisor, to)
    compute = _DOUBLE if to == _DOUBLE else _SINGLE
    formula = _IN_ANY_FLOAT.get(op) or (compute == _SINGLE and _IN_FLOAT32.get(op))
    if not formula:
        return _refuse(op, " in float64" if op in _IN_FLOAT32 else "")
    converted = [_cast(x, compute) for x in operands]
    return formula(*converted, to=to) if op is arithmetic.FMA else _cast(formula(*converted), to)


def _quantize(a: Value, b: Value, c: Value, min: float, max: float, dtype: int) -> Value:
    if _DOUBLE in (a.dtype, b.dtype):
        return _refuse(QUANTIZE, " for a float64 x or scale")
    x, scale, to = _cast(a, _DOUBLE), _cast(b, _DOUBLE), Type(dtype)
    quotient, bounds = onnx.Div(x, scale), (_like(x, min), _like(x, max))
    if to in (Type.FLOAT8E4M3FN, Type.FLOAT8E5M2):
        below, above = onnx.LessOrEqual(quotient, bounds[0]), onnx.Greater(quotient, bounds[1])
        clamped = _select(below, bounds[0], _select(above, bounds[1], quotient))
        # A float64 quotient of float32 values is a midpoint only if the real one is.
        return _rounded(clamped, lambda short, rest: rest, to)
    whole = onnx.Round(quotient)
    fraction = onnx.Sub(quotient, whole)
    is_past_tie = onnx.Equal(_times(fraction, 2), onnx.Sign(_quotient_error(x, scale, quotient)))
    whole = onnx.Add(whole, onnx.Where(is_past_tie, _times(fraction, 2), _like(x, 0)))
    whole = onnx.Where(onnx.IsNaN(quotient), _like(x, 0), whole)
    return _cast(onnx.Clip(onnx.Add(whole, _cast(c, _DOUBLE)), *bounds), to)


def _translation(op: Op) -> Callable[..., Value]:
    def translate(*arguments: Any) -> Value:
        # The exporter would write operators of opset 19 into a model that cannot load them.
        if evaluator.default().opset.version < onnx.version:  # type: ignore[attr-defined]
            raise op.error(f"ONNX export needs opset_version {onnx.version} or later")
        if op is QUANTIZE:
            return _quantize(*arguments)
        if not op.shapes.is_pointwise:
            return _refuse(op, ", as its sums have no fixed rounding")
        translated = _function if op in _FUNCTIONS else _pointwise
        return translated(op, list(arguments[:-1]), Type(arguments[-1]))

    return translate


def _negative_zero(device: torch.device) -> Value:
    return onnx.Constant(value=ir.tensor(-0.0, dtype=_SINGLE))


def table() -> dict[Callable[..., Any], Callable[..., Any]]:
    return {NEGATIVE_ZERO: _negative_zero} | {op.forms[0]: _translation(op) for op in OPS.values()}
