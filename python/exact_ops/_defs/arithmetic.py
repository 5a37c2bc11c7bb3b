"""Division in all its kinds, the roots and fma: the real result, rounded once."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor

from .._core import promotion
from .._core.op import Example, Op
from .._core.operators import call_any
from .._core.plain import call_plain
from .._core.pointwise import pointwise_family
from .._core.promotion import Operand
from .._oracle import hard_cases, sweeps
from .._oracle.referee import by_referee

__all__ = ["div", "floor_divide", "fma", "fmod", "reciprocal", "remainder", "rsqrt", "sqrt"]

ARITHMETIC = pointwise_family("arithmetic")

_BYTES = (torch.uint8, torch.int8)
_EVERY_FLOAT32 = ARITHMETIC.sweeps(sweeps.bit_patterns(torch.float32))
_16_BIT_PAIRS = ARITHMETIC.sweeps(*map(sweeps.bit_patterns, (torch.float16, torch.bfloat16)))
_BYTE_PAIRS = ARITHMETIC.sweeps(
    *(sweeps.byte_pairs(dtype, least_divisor) for dtype in _BYTES for least_divisor in (0, 1))
)
_QUOTIENTS = ARITHMETIC.sweeps(*sweeps.drawn(hard_cases.quotients, torch.float32, torch.float64))
_SQUARES = ARITHMETIC.sweeps(*sweeps.drawn(hard_cases.roots, torch.float64))
_SUMS = ARITHMETIC.sweeps(*sweeps.drawn(hard_cases.sums, *sweeps.FLOATS))
_INTEGER_QUOTIENTS = ARITHMETIC.sweeps(
    *sweeps.drawn(hard_cases.quotients, torch.int32, torch.int64)
)

_define_rounded = partial(
    Op,
    ARITHMETIC,
    result_dtype=promotion.keep_integers,
    divides_integers=True,
    hard_cases=hard_cases.quotients,
    sweeps=(*_16_BIT_PAIRS, *_BYTE_PAIRS[1::2], *_QUOTIENTS),
)
_define_root = partial(
    Op,
    ARITHMETIC,
    result_dtype=promotion.to_float,
    hard_cases=hard_cases.roots,
    sweeps=(*_EVERY_FLOAT32, *_SQUARES),
)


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
    ARITHMETIC,
    div,
    promotion.to_float,
    choose=_division,
    partials=(
        lambda x, g, b: x.div(g, b),
        lambda x, g, a, b: x.mul(g, x.div(x.div(a, b), b), -1),
    ),
    torch_names=("div", "divide", "true_divide"),
    python_operators=("div", "truediv"),
    reference=by_referee("div", typed_like=torch.div),
    hard_cases=hard_cases.quotients,
    sweeps=(*_16_BIT_PAIRS, *_BYTE_PAIRS[::2], *_QUOTIENTS, *_INTEGER_QUOTIENTS),
    examples=(
        Example(),
        Example("div(a, 0.1)", (None, 0.1)),
        Example("div(3, b)", (3, None), in_torch=lambda a, b: a / b),
    ),
)


def floor_divide(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The floor of the real quotient input / other."""
    return call_plain(FLOOR_DIVIDE, (input, other), out, call_any)


FLOOR_DIVIDE = _define_rounded(
    floor_divide,
    partials=(lambda x, g: torch.zeros_like(g),) * 2,
    torch_names=("floor_divide",),
    python_operators=("floordiv",),
    reference=by_referee("floor_divide", typed_like=torch.floor_divide),
)

TRUNC_DIVIDE = _define_rounded(
    div,
    name="trunc_divide",
    keywords={"rounding_mode": "trunc"},
    partials=FLOOR_DIVIDE.partials,
    torch_names=(),
    reference=by_referee("trunc_divide", typed_like=torch.floor_divide),
    examples=(Example("div, trunc"),),
)


def remainder(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input - other * floor(input / other), rounded once; it has the sign of `other`."""
    return call_plain(REMAINDER, (input, other), out, call_any)


REMAINDER = _define_rounded(
    remainder,
    partials=(lambda x, g: g, lambda x, g, a, b: x.mul(g, x.run(FLOOR_DIVIDE, a, b), -1)),
    torch_names=("remainder",),
    python_operators=("mod",),
    reference=by_referee("remainder", typed_like=torch.floor_divide),
)


def fmod(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input - other * trunc(input / other); it has the sign of `input`."""
    return call_plain(FMOD, (input, other), out, call_any)


FMOD = _define_rounded(
    fmod,
    partials=(lambda x, g: g, lambda x, g, a, b: x.mul(g, x.run(TRUNC_DIVIDE, a, b), -1)),
    torch_names=("fmod",),
    reference=by_referee("fmod", typed_like=torch.floor_divide),
)


def reciprocal(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """1 / input, rounded once."""
    return call_plain(RECIPROCAL, (input,), out, call_any)


RECIPROCAL = _define_root(
    reciprocal,
    partials=(lambda x, g, result: x.mul(g, x.mul(result, result), -1),),
    torch_names=("reciprocal",),
    power=-1,
    autocast="float32",
    reference=by_referee("reciprocal", typed_like=torch.reciprocal),
    hard_cases=hard_cases.reciprocals,
)


def sqrt(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The square root, rounded once."""
    return call_plain(SQRT, (input,), out, call_any)


SQRT = _define_root(
    sqrt,
    partials=(lambda x, g, result: x.div(g, x.mul(result, 2)),),
    torch_names=("sqrt",),
    power=0.5,
    reference=by_referee("sqrt", typed_like=torch.sqrt),
    domain=torch.abs,
)


def rsqrt(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """1 / sqrt(input), rounded once."""
    return call_plain(RSQRT, (input,), out, call_any)


RSQRT = _define_root(
    rsqrt,
    partials=(lambda x, g, result: x.mul(g, x.mul(x.mul(result, result), result), -0.5),),
    torch_names=("rsqrt",),
    power=-0.5,
    autocast="float32",
    reference=by_referee("rsqrt", typed_like=torch.rsqrt),
    domain=torch.abs,
)


def fma(a: Operand, b: Operand, c: Operand, *, out: Tensor | None = None) -> Tensor:
    """a * b + c, rounded once."""
    return call_plain(FMA, (a, b, c), out, call_any)


FMA = Op(
    ARITHMETIC,
    fma,
    promotion.fma,
    partials=(lambda x, g, b: x.mul(g, b), lambda x, g, a: x.mul(g, a), lambda x, g: g),
    torch_names=(),
    reference=by_referee(
        "fma", typed_like=lambda a, b, c: torch.as_tensor(a * b + c, device="cpu")
    ),
    hard_cases=hard_cases.sums,
    sweeps=_SUMS,
    examples=(Example(in_torch=lambda a, b, c: a * b + c),),
)
