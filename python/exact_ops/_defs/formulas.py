"""Ops of several steps, each rounded once: the bits of torch's CUDA kernels, on every device."""

from __future__ import annotations

from torch import Tensor

from .._core import promotion
from .._core.op import Op
from .._core.operators import call_any
from .._core.plain import call_plain
from .._core.pointwise import POINTWISE
from .._core.promotion import Operand

__all__ = ["addcdiv", "addcmul", "lerp"]


def lerp(input: Tensor, end: Tensor, weight: Operand, *, out: Tensor | None = None) -> Tensor:
    """fma(weight, d, input) if |weight| < 0.5, else fma(-d, 1 - weight, end); d = end - input."""
    return call_plain(LERP, (input, end, weight), out, call_any)


LERP = Op(
    POINTWISE,
    lerp,
    promotion.lerp,
    partials=(
        lambda x, g, c: x.mul(g, x.sub(1, c)),
        lambda x, g, c: x.mul(g, c),
        lambda x, g, a, b: x.mul(g, x.sub(b, a)),
    ),
)


def addcdiv(
    input: Tensor,
    tensor1: Tensor,
    tensor2: Tensor,
    *,
    value: Operand = 1,
    out: Tensor | None = None,
) -> Tensor:
    """fma(value, tensor1 / tensor2, input)."""
    return call_plain(ADDCDIV, (input, tensor1, tensor2, value), out, call_any)


ADDCDIV = Op(
    POINTWISE,
    addcdiv,
    promotion.addcdiv,
    partials=(
        lambda x, g: g,
        lambda x, g, c, d: x.mul(g, x.div(d, c)),
        lambda x, g, b, c, d: x.mul(g, x.mul(x.div(x.div(b, c), c), d), -1),
        lambda x, g, b, c: x.mul(g, x.div(b, c)),
    ),
)


def addcmul(
    input: Tensor,
    tensor1: Tensor,
    tensor2: Tensor,
    *,
    value: Operand = 1,
    out: Tensor | None = None,
) -> Tensor:
    """fma(value, tensor1 * tensor2, input), or fma(tensor1, tensor2, input) if value is 1."""
    return call_plain(ADDCMUL, (input, tensor1, tensor2, value), out, call_any)


ADDCMUL = Op(
    POINTWISE,
    addcmul,
    promotion.addcmul,
    partials=(
        lambda x, g: g,
        lambda x, g, c, d: x.mul(g, c, d),
        lambda x, g, b, d: x.mul(g, b, d),
        lambda x, g, b, c: x.mul(g, x.mul(b, c)),
    ),
)
