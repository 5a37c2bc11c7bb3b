"""Evaluates an op's derivatives, for both modes of autograd.

A formula is `lambda x, g, ...`, in the steps of `x`, an `Arithmetic`. So derivatives too have the
same bits on every device. The further parameters name what it needs, and only that is saved: the
native operator's arguments (the operands are `a` to `d`), the `result`, the operands' `likes`, or
which of them are `wanted`.

Each of a pointwise op's `partials` is a partial derivative times the gradient or tangent `g`. Any
other op has `Derivatives`: from the result's gradient to those of all the operands, and from the
list of their tangents to the result's.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, reduce
from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor

from .._core.call import apply
from .._core.lines import dimension_bits
from .._core.numbers import holds
from .._core.op import Op
from .._core.promotion import Operand
from .._core.torch_private import functorch_is_active, in_forward_mode
from .._defs.arithmetic import DIV, FMA
from .._defs.formulas import ADDCMUL
from .._defs.sums import SUM


class Like(NamedTuple):
    """What is known of an operand that is not saved."""

    shape: torch.Size
    dtype: torch.dtype


class Arithmetic:
    """Exact ops whose results have the dtype of the op that is being differentiated."""

    def __init__(self, dtype: torch.dtype, dual: bool) -> None:
        self.dtype, self.dual = dtype, dual

    @property
    def wide(self) -> Arithmetic:
        """For steps that are rounded to float32."""
        return self.to(torch.float32)

    def to(self, dtype: torch.dtype) -> Arithmetic:
        return Arithmetic(dtype, self.dual)

    def may_fuse(self, g: Tensor) -> bool:
        """Whether a backward kernel will do. It has no rules for autograd, vmap or DTensor."""
        is_watched = torch.is_grad_enabled() or functorch_is_active() or in_forward_mode()
        return not (is_watched or hasattr(g, "__tensor_flatten__"))

    def along(self, op: Op, tensors: Sequence[Tensor], *settings: Any) -> Tensor:
        return apply(op, tensors, *settings, self.dtype, dual=self.dual)

    def expand(self, a: Tensor, shape: torch.Size) -> Tensor:
        if not torch.is_grad_enabled():
            return a.expand(shape)
        # The gradient of torch's expand is torch's sum.
        return self.to(a.dtype).mul(a, a.new_ones(()).expand(shape))

    def sum_to(self, g: Tensor, like: Like) -> Tensor:
        """A gradient, summed over the dimensions that its operand was broadcast along."""
        added = g.dim() - len(like.shape)
        pairs = enumerate(zip(like.shape, g.shape[added:]), added)
        widened = [d for d, (own, size) in pairs if holds(own == 1) and not holds(size == 1)]
        if not (added or widened):
            return g
        dims = dimension_bits([*range(added), *widened])
        total = self.to(like.dtype).along(SUM, [g], dims, bool(widened))
        return total.view(like.shape) if added and widened else total

    def run(self, op: Op, *operands: Operand) -> Tensor:
        # What is worked out from numbers alone stays in the compute type, as they do: see rule 4.
        tensors = [x for x in operands if isinstance(x, Tensor)]
        stored = self.dtype is torch.float64 or any(
            x.dim() or x.dtype is self.dtype for x in tensors
        )
        return apply(op, operands, self.dtype if stored else torch.float32, dual=self.dual)

    def div(self, a: Operand, b: Operand) -> Tensor:
        return self.run(DIV, a, b)

    def mul(self, a: Operand, b: Operand, scale: Operand = 1) -> Tensor:
        return self.run(ADDCMUL, -0.0, a, b, scale)  # adding -0 changes nothing

    def fma(self, a: Operand, b: Operand, c: Operand) -> Tensor:
        return self.run(FMA, a, b, c)

    def add(self, a: Operand, b: Operand) -> Tensor:
        return self.run(ADDCMUL, a, b, 1, 1)

    def sub(self, a: Operand, b: Operand) -> Tensor:
        return self.run(ADDCMUL, a, b, -1, 1)


@cache
def needs(formula: Callable[..., Any]) -> tuple[str, ...]:
    code = formula.__code__
    return code.co_varnames[2 : code.co_argcount]


def _evaluate(formula: Callable[..., Any], x: Arithmetic, g: Any, known: Mapping[str, Any]) -> Any:
    return formula(x, g, *[known[name] for name in needs(formula)])


def backward_formulas(op: Op, wanted: Sequence[bool]) -> Iterable[Callable[..., Any]]:
    if op.derivatives:
        return [op.derivatives.gradients]
    return [formula for formula, used in zip(op.partials, wanted) if used]


def gradients(op: Op, x: Arithmetic, g: Tensor, known: Mapping[str, Any]) -> list[Tensor | None]:
    if op.derivatives:
        found = _evaluate(op.derivatives.gradients, x, g, known)
        return [own if used else None for own, used in zip(found, known["wanted"])]
    return [
        x.sum_to(_evaluate(formula, x, g, known), like) if used else None
        for formula, like, used in zip(op.partials, known["likes"], known["wanted"])
    ]


def tangent(op: Op, x: Arithmetic, tangents: Sequence[Any], known: Mapping[str, Any]) -> Tensor:
    if op.derivatives:
        return _evaluate(op.derivatives.tangent, x, tangents, known)
    parts = [_evaluate(f, x, t, known) for f, t in zip(op.partials, tangents) if t is not None]
    # Starting from -0 gives the sum the result's shape and device, and memory of its own.
    return reduce(x.add, parts, torch.full_like(known["result"], -0.0))
