"""Evaluates an op's derivatives, for both modes of autograd.

A formula is `lambda x, g, ...`, in the steps of `x`, an `Arithmetic`. So derivatives too have the
same bits on every device. The further parameters name what it needs, and only that is saved: the
native operator's arguments (the operands are `a` to `d`), the `result`, the operands' `likes`, or
which of them are `wanted`.

Each of a pointwise op's `partials` is a partial derivative times the gradient or tangent `g`. Any
other op has `Derivatives`: from the result's gradient to those of the operands, in one formula or
one for each, and from the list of their tangents to the result's.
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
