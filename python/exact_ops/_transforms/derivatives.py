"""Evaluates an op's derivatives, for both modes of autograd.

A derivative is a function `lambda x, g, ...`. It computes only with the exact operations of `x`, an
`Arithmetic`, so it too has the same bits on every device. `g` is the incoming gradient or tangent.
The names of its other parameters say what it needs, and only that is saved for backward:

- `a` to `d`: the operands
- any other argument of the native operator, by its name
- `result`
- `likes`: the operands' shapes and dtypes
- `wanted`: for each operand, whether it needs a gradient

A pointwise op has `partials`: for each operand, the partial derivative times `g`. They serve both
modes. Any other op has `Derivatives`. Its `gradients` are one formula for all operands, or one for
each, and its `tangent` takes the list of the operands' tangents.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, reduce
from typing import Any, Callable

import torch
from torch import Tensor

from .._core.op import Op
from .._defs.steps import Arithmetic


@cache
def needs(formula: Callable[..., Any]) -> tuple[str, ...]:
    """The names of the formula's parameters after `x` and `g`."""
    code = formula.__code__
    return code.co_varnames[2 : code.co_argcount]


def _evaluate(formula: Callable[..., Any], x: Arithmetic, g: Any, known: Mapping[str, Any]) -> Any:
    return formula(x, g, *[known[name] for name in needs(formula)])


def backward_formulas(op: Op, wanted: Sequence[bool]) -> Iterable[Callable[..., Any]]:
    formulas = op.derivatives.gradients if op.derivatives else op.partials
    return [formulas] if callable(formulas) else [f for f, used in zip(formulas, wanted) if used]


def gradients(op: Op, x: Arithmetic, g: Tensor, known: Mapping[str, Any]) -> list[Tensor | None]:
    if op.derivatives:
        if not callable(op.derivatives.gradients):
            pairs = zip(op.derivatives.gradients, known["wanted"])
            return [_evaluate(formula, x, g, known) if used else None for formula, used in pairs]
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
