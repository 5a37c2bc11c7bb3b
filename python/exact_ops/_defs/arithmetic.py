"""Division in all its kinds, the roots and fma: the real result, rounded once."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor

from .._core import promotion
from .._core.op import Op
from .._core.operators import call_any
from .._core.plain import call_plain
from .._core.pointwise import POINTWISE
from .._core.promotion import Operand

__all__ = ["div", "floor_divide", "fma", "fmod", "reciprocal", "remainder", "rsqrt", "sqrt"]


_define_rounded = partial(
    Op, POINTWISE, result_dtype=promotion.keep_integers, divides_integers=True
)
_define_root = partial(Op, POINTWISE, result_dtype=promotion.to_float)


def div(
    input: Operand, other: Operand, *, rounding_mode: str | None = None, out: Tensor | None = None
) -> Tensor:
    """input / other, rounded once.

    With rounding_mode "floor" or "trunc", the floor or the integer part of the real quotient.
    """
    op = DIV if rounding_mode is None else _division(rounding_mode)
    return call_plain(op, (input, other), out, call_any)


def _division(rounding_mode: str | None) -> Op:
    if rounding_mode is None:
        return DIV
    if rounding_mode == "floor":
        return FLOOR_DIVIDE
    if rounding_mode == "trunc":
        return TRUNC_DIVIDE
    raise DIV.error(f"rounding_mode must be None, 'trunc' or 'floor', not {rounding_mode!r}")


DIV = Op(
    POINTWISE,
    div,
    promotion.to_float,
    choose=_division,
    partials=(lambda x, g, b: x.div(g, b), lambda x, g, a, b: x.mul(g, x.div(x.div(a, b), b), -1)),
)


def floor_divide(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The floor of the real quotient input / other."""
    return call_plain(FLOOR_DIVIDE, (input, other), out, call_any)


FLOOR_DIVIDE = _define_rounded(floor_divide, partials=(lambda x, g: torch.zeros_like(g),) * 2)

TRUNC_DIVIDE = _define_rounded(
    div, name="trunc_divide", keywords={"rounding_mode": "trunc"}, partials=FLOOR_DIVIDE.partials
)


def remainder(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input - other * floor(input / other), rounded once; it has the sign of `other`."""
    return call_plain(REMAINDER, (input, other), out, call_any)


REMAINDER = _define_rounded(
    remainder, partials=(lambda x, g: g, lambda x, g, a, b: x.mul(g, x.run(FLOOR_DIVIDE, a, b), -1))
)


def fmod(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input - other * trunc(input / other); it has the sign of `input`."""
    return call_plain(FMOD, (input, other), out, call_any)


FMOD = _define_rounded(
    fmod, partials=(lambda x, g: g, lambda x, g, a, b: x.mul(g, x.run(TRUNC_DIVIDE, a, b), -1))
)


def reciprocal(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """1 / input, rounded once."""
    return call_plain(RECIPROCAL, (input,), out, call_any)


RECIPROCAL = _define_root(
    reciprocal, partials=(lambda x, g, result: x.mul(g, x.mul(result, result), -1),)
)


def sqrt(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The square root, rounded once."""
    return call_plain(SQRT, (input,), out, call_any)


SQRT = _define_root(sqrt, partials=(lambda x, g, result: x.div(g, x.mul(result, 2)),))


def rsqrt(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """1 / sqrt(input), rounded once."""
    return call_plain(RSQRT, (input,), out, call_any)


RSQRT = _define_root(
    rsqrt, partials=(lambda x, g, result: x.mul(g, x.mul(x.mul(result, result), result), -0.5),)
)


def fma(a: Operand, b: Operand, c: Operand, *, out: Tensor | None = None) -> Tensor:
    """a * b + c, rounded once."""
    return call_plain(FMA, (a, b, c), out, call_any)


FMA = Op(
    POINTWISE,
    fma,
    promotion.fma,
    partials=(lambda x, g, b: x.mul(g, b), lambda x, g, a: x.mul(g, a), lambda x, g: g),
)
