"""Evaluates an op's `partials`, for both modes of autograd.

A formula is `lambda x, g, ...`: its partial derivative times the gradient or tangent `g`, in the
steps of `x`, an `Arithmetic`. So derivatives too have the same bits on every device. The further
parameters name what it needs, of the operands `a` to `d` and the `result`, and only that is saved.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Callable

import torch
from torch import Tensor

from .._core.call import apply
from .._core.op import Op
from .._core.promotion import Operand
from .._defs.arithmetic import DIV, FMA
from .._defs.formulas import ADDCMUL


class Arithmetic:
    """Exact ops whose results have the dtype of the op that is being differentiated."""

    def __init__(self, dtype: torch.dtype, dual: bool) -> None:
        self.dtype, self.dual = dtype, dual

    @property
    def wide(self) -> Arithmetic:
        """For steps that are rounded to float32."""
        return Arithmetic(torch.float32, self.dual)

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
def needs(formula: Callable[..., Tensor]) -> tuple[str, ...]:
    code = formula.__code__
    return code.co_varnames[2 : code.co_argcount]


def terms(
    op: Op, arithmetic: Arithmetic, factors: Iterable[Tensor | None], known: Mapping[str, Tensor]
) -> list[Tensor | None]:
    """Each operand's partial derivative times its factor, if it has one."""
    return [
        None
        if factor is None
        else formula(arithmetic, factor, *(known[name] for name in needs(formula)))
        for formula, factor in zip(op.partials, factors)
    ]
