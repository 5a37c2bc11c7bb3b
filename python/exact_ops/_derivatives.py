"""Each op's partial derivatives, times a gradient or tangent `g`. Both modes use these.

They are made of exact ops alone, so they too give the same bits on every device. A formula names
what it needs, of the operands `a` to `d` and the `result`, and only that is saved for backward.
"""

from __future__ import annotations

from functools import cache
from typing import Callable

import torch
from torch import Tensor

from . import _table
from ._call import apply
from ._promotion import Operand
from ._table import Op


class Arithmetic:
    """Exact ops whose results have the dtype of the op that is being differentiated."""

    def __init__(self, dtype: torch.dtype, dual: bool) -> None:
        self.dtype, self.dual = dtype, dual

    def run(self, op: Op, *operands: Operand) -> Tensor:
        # What is worked out from numbers alone stays in the compute type, as they do: see rule 4.
        tensors = [x for x in operands if isinstance(x, Tensor)]
        stored = self.dtype is torch.float64 or any(
            x.dim() or x.dtype is self.dtype for x in tensors
        )
        return apply(op, operands, self.dtype if stored else torch.float32, self.dual)

    def div(self, a: Operand, b: Operand) -> Tensor:
        return self.run(_table.DIV, a, b)

    def mul(self, a: Operand, b: Operand, scale: Operand = 1) -> Tensor:
        return self.run(_table.ADDCMUL, -0.0, a, b, scale)  # adding -0 changes nothing

    def add(self, a: Operand, b: Operand) -> Tensor:
        return self.run(_table.ADDCMUL, a, b, 1, 1)

    def sub(self, a: Operand, b: Operand) -> Tensor:
        return self.run(_table.ADDCMUL, a, b, -1, 1)


Formula = Callable[..., Tensor]

_SAME: Formula = lambda x, g: g  # noqa: E731
_ZERO: Formula = lambda x, g: torch.zeros_like(g)  # noqa: E731

PARTIALS: dict[Op, tuple[Formula, ...]] = {
    _table.DIV: (
        lambda x, g, b: x.div(g, b),
        lambda x, g, a, b: x.mul(g, x.div(x.div(a, b), b), -1),
    ),
    _table.FLOOR_DIVIDE: (_ZERO, _ZERO),
    _table.TRUNC_DIVIDE: (_ZERO, _ZERO),
    _table.REMAINDER: (_SAME, lambda x, g, a, b: x.mul(g, x.run(_table.FLOOR_DIVIDE, a, b), -1)),
    _table.FMOD: (_SAME, lambda x, g, a, b: x.mul(g, x.run(_table.TRUNC_DIVIDE, a, b), -1)),
    _table.RECIPROCAL: (lambda x, g, result: x.mul(g, x.mul(result, result), -1),),
    _table.SQRT: (lambda x, g, result: x.div(g, x.mul(result, 2)),),
    _table.RSQRT: (lambda x, g, result: x.mul(g, x.mul(x.mul(result, result), result), -0.5),),
    _table.FMA: (lambda x, g, b: x.mul(g, b), lambda x, g, a: x.mul(g, a), _SAME),
    _table.LERP: (
        lambda x, g, c: x.mul(g, x.sub(1, c)),
        lambda x, g, c: x.mul(g, c),
        lambda x, g, a, b: x.mul(g, x.sub(b, a)),
    ),
    _table.ADDCDIV: (
        _SAME,
        lambda x, g, c, d: x.mul(g, x.div(d, c)),
        lambda x, g, b, c, d: x.mul(g, x.mul(x.div(x.div(b, c), c), d), -1),
        lambda x, g, b, c: x.mul(g, x.div(b, c)),
    ),
    _table.ADDCMUL: (
        _SAME,
        lambda x, g, c, d: x.mul(g, c, d),
        lambda x, g, b, d: x.mul(g, b, d),
        lambda x, g, b, c: x.mul(g, x.mul(b, c)),
    ),
}


@cache
def needs(formula: Formula) -> tuple[str, ...]:
    code = formula.__code__
    return code.co_varnames[2 : code.co_argcount]
