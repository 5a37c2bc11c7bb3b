"""exp, log, pow, their kin and the activations: the real result, rounded once.

A derivative's steps are rounded to float32 (`x.wide`), and only the last to the result's dtype.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor
from torch.overrides import is_tensor_like

from .._core import promotion
from .._core.numbers import require
from .._core.op import Op
from .._core.operators import call_any
from .._core.plain import call_plain, may_meet_autograd
from .._core.pointwise import POINTWISE
from .._core.promotion import FLOATS, Operand
from .._core.unrecorded import unrecorded
from .formulas import LERP

__all__ = [
    "cos",
    "erf",
    "exp",
    "exp2",
    "expm1",
    "gelu",
    "log",
    "log1p",
    "log2",
    "log10",
    "pow",
    "sigmoid",
    "silu",
    "sin",
    "tanh",
]


_define = partial(Op, POINTWISE, floats=FLOATS - {torch.float64})

# The constants of the derivatives, which become float32.
_LN_2, _LOG2_E, _LOG10_E = 0.6931471805599453, 1.4426950408889634, 0.4342944819032518
_TWO_BY_ROOT_PI = 2 / math.sqrt(math.pi)
_GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = _GELU_LINEAR * 0.044715


def _unary(function: Any, derivative: Callable[..., Tensor], **fields: Any) -> Op:
    return _define(
        function, partials=(derivative,), **{"result_dtype": promotion.to_float, **fields}
    )


def exp(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """e^input, rounded once."""
    return call_plain(EXP, (input,), out, call_any)


EXP = _unary(exp, lambda x, g, result: x.mul(g, result))


def exp2(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """2^input, rounded once."""
    return call_plain(EXP2, (input,), out, call_any)


EXP2 = _unary(exp2, lambda x, g, result: x.mul(g, result, _LN_2))


def expm1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """e^input - 1, rounded once."""
    return call_plain(EXPM1, (input,), out, call_any)


EXPM1 = _unary(expm1, lambda x, g, a: x.mul(g, x.wide.run(EXP, a)))


def log(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The natural logarithm, rounded once."""
    return call_plain(LOG, (input,), out, call_any)


LOG = _unary(log, lambda x, g, a: x.div(g, a))


def log2(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logarithm to base 2, rounded once."""
    return call_plain(LOG2, (input,), out, call_any)


LOG2 = _unary(log2, lambda x, g, a: x.mul(x.wide.div(g, a), _LOG2_E))


def log10(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logarithm to base 10, rounded once."""
    return call_plain(LOG10, (input,), out, call_any)


LOG10 = _unary(log10, lambda x, g, a: x.mul(x.wide.div(g, a), _LOG10_E))


def log1p(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """log(1 + input), rounded once."""
    return call_plain(LOG1P, (input,), out, call_any)


LOG1P = _unary(log1p, lambda x, g, a: x.div(g, x.wide.add(a, 1)))


def sin(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The sine, rounded once."""
    return call_plain(SIN, (input,), out, call_any)


SIN = _unary(sin, lambda x, g, a: x.mul(g, x.wide.run(COS, a)))


def cos(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The cosine, rounded once."""
    return call_plain(COS, (input,), out, call_any)


COS: Op = _unary(cos, lambda x, g, a: x.mul(g, x.wide.run(SIN, a), -1))


def tanh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic tangent, rounded once."""
    return call_plain(TANH, (input,), out, call_any)


TANH = _unary(tanh, lambda x, g, result: x.mul(g, x.wide.fma(result, -result, 1)))


def erf(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The error function, rounded once."""
    return call_plain(ERF, (input,), out, call_any)


ERF = _unary(erf, lambda x, g, a: x.mul(g, x.wide.run(EXP, x.wide.mul(a, a, -1)), _TWO_BY_ROOT_PI))


def sigmoid(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """1 / (1 + e^-input), rounded once."""
    return call_plain(SIGMOID, (input,), out, call_any)


SIGMOID = _unary(sigmoid, lambda x, g, result: x.mul(g, x.wide.fma(result, -result, result)))


def silu(input: Tensor, inplace: bool = False, *, out: Tensor | None = None) -> Tensor:
    """input / (1 + e^-input), rounded once."""
    if not inplace:
        return call_plain(SILU, (input,), out, call_any)
    if out is not None:
        raise SILU.error("out cannot go with inplace=True")
    if is_tensor_like(input) and may_meet_autograd(input):
        return input.copy_(silu(input.clone()))  # the derivative needs the operand
    return silu(input, out=input)


def _silu_derivative(x: Any, g: Tensor, a: Tensor) -> Tensor:
    s = x.wide.run(SIGMOID, a)
    # lerp(s, 0, s) is s - s² rounded once too, as 1 - s is exact from 0.5 up. It saves the pass
    # that negates, but has other derivatives.
    slope = x.wide.fma(s, -s, s) if x.is_watched() else x.wide.run(LERP, s, 0.0, s)
    return x.mul(g, x.wide.fma(slope, a, s))


SILU = _unary(silu, _silu_derivative, result_dtype=promotion.float_only)


def gelu(input: Tensor, *, approximate: str = "none", out: Tensor | None = None) -> Tensor:
    """input times the normal distribution function of it, rounded once.

    With approximate="tanh", the real value of that approximation, rounded once.
    """
    return call_plain(_gelu(approximate), (input,), out, call_any)


def _gelu(approximate: str) -> Op:
    if approximate == "none":
        return GELU
    if approximate == "tanh":
        return GELU_TANH
    raise GELU.error(f"approximate must be 'none' or 'tanh', not {approximate!r}")


def _gelu_derivative(x: Any, g: Tensor, a: Tensor) -> Tensor:
    w = x.wide
    distribution = w.fma(w.run(ERF, w.mul(a, math.sqrt(0.5))), 0.5, 0.5)
    bell = w.run(EXP, w.mul(a, a, -0.5))
    return x.mul(g, w.fma(w.mul(a, bell), 1 / math.sqrt(2 * math.pi), distribution))


def _gelu_tanh_derivative(x: Any, g: Tensor, a: Tensor) -> Tensor:
    w = x.wide
    square = w.mul(a, a)
    s = w.run(SIGMOID, w.mul(a, w.fma(square, _GELU_CUBIC, _GELU_LINEAR)))
    slope = w.fma(square, 3 * _GELU_CUBIC, _GELU_LINEAR)
    return x.mul(g, w.fma(w.mul(w.fma(s, -s, s), a), slope, s))


GELU = _unary(gelu, _gelu_derivative, result_dtype=promotion.float_only, choose=_gelu)

GELU_TANH = _unary(
    gelu,
    _gelu_tanh_derivative,
    result_dtype=promotion.float_only,
    name="gelu_tanh",
    keywords={"approximate": "tanh"},
)


def pow(input: Operand, exponent: Operand, *, out: Tensor | None = None) -> Tensor:
    """input^exponent, rounded once. An integer exponent is exact, and a power of integers wraps."""
    return call_plain(POW, (input, exponent), out, call_any)


def _check_integer_power(op: Op, operands: Sequence[Operand], dtype: torch.dtype) -> None:
    if isinstance(exponent := operands[1], (int, torch.SymInt)):
        require(op, exponent >= 0, "an integer cannot be raised to a negative Python int")
        if isinstance(exponent, int):
            require(op, exponent < 2**63, "the exponent of an integer must be below 2**63")


def _as_pow_saw(x: Any, operand: Tensor) -> Tensor:
    return x.wide.mul(operand, 1) if operand.dtype is torch.float64 else operand


def _odd_where_rounded(x: Any, power: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """From 2^24, b is even and so is b - 1 in float32, though the real b - 1 is odd."""
    with unrecorded():
        is_rounded = ((b > 2**24) | (b <= -(2**24))) & b.isfinite()
        # Not torch's negation: Triton subtracts from 0, which loses the sign of a zero.
        return x.wide.mul(power, 1 - 2 * (is_rounded & a.signbit()).float())


def _pow_by_base(x: Any, g: Tensor, a: Tensor, b: Tensor) -> Tensor:
    b = _as_pow_saw(x, b)
    # An exponent of 0 stays, or a base of 0 would give 0 times infinity.
    if b.is_floating_point():
        power = _odd_where_rounded(x, x.wide.run(POW, a, x.wide.sub(b, b != 0)), a, b)
    else:
        lower = (b.long() - (b != 0).long()).to(b.dtype if b.dtype.itemsize == 8 else torch.int64)
        power = x.wide.run(POW, a, lower)
    return x.mul(g, x.wide.mul(b, power))


def _pow_by_exponent(x: Any, g: Tensor, a: Tensor, b: Tensor, result: Tensor) -> Tensor:
    # As in torch, a power of 0 has the slope 0 unless the exponent is negative.
    base = x.wide.add(a, (_as_pow_saw(x, a) == 0) & (b >= 0))
    return x.mul(g, x.wide.mul(result, x.wide.run(LOG, base)))


POW = _define(
    pow,
    promotion.keep_integers,
    partials=(_pow_by_base, _pow_by_exponent),
    check_integers=_check_integer_power,
)
