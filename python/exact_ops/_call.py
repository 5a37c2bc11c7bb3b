"""Takes a call with any operands to the right form of its native operator."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._numbers import box, check_integer_division, checked_number
from ._out import check_out, copy_to_out, write_out
from ._promotion import DIMENSIONED, FLOATS, SUPPORTED, ZERO_DIM, Operand, Refusal, number_vote
from ._table import LIBRARY, OPS, Op


def needs_derivative(tensors: Sequence[Tensor]) -> bool:
    """Errs towards yes."""
    if forward_ad._current_level >= 0:
        return True
    return torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)


def apply(op: Op, operands: Sequence[Operand], dtype: torch.dtype) -> Tensor:
    """Runs the op with the result's dtype given."""
    tensors = box(op, operands)
    return (op.differentiable if needs_derivative(tensors) else op.bare)(*tensors, dtype)


def call(op: Op, operands: Sequence[Any], out: Tensor | None) -> Tensor:
    # The commonest call needs no promotion and no boxing. Each line here shows in its cost.
    if out is None and len(operands) == 2:
        a, b = operands
        if type(a) is Tensor is type(b) and not (a.requires_grad or b.requires_grad):
            dtype = a.dtype
            if dtype is b.dtype and dtype in FLOATS and forward_ad._current_level < 0:
                return op.bare(a, b, dtype)

    checked: list[Operand] = []
    votes = []
    for position, x in enumerate(operands):
        if isinstance(x, Tensor):
            if x.dtype not in SUPPORTED:
                raise op.error(f"{x.dtype} tensors are not supported")
            votes.append((DIMENSIONED if x.dim() else ZERO_DIM, x.dtype))
        else:
            x = checked_number(op, position, x)
            votes.append(number_vote(x))
        checked.append(x)
    try:
        dtype = op.result_dtype(torch.get_default_dtype(), *votes)
    except Refusal as cause:
        raise op.error(cause) from None
    if dtype not in FLOATS:
        check_integer_division(op, checked, dtype)
    if out is None:
        return apply(op, checked, dtype)
    tensors = box(op, checked)
    check_out(op, out, tensors, dtype)
    if forward_ad._current_level >= 0:
        return copy_to_out(op, op.differentiable(*tensors, dtype), out)
    return write_out(op, tensors, dtype, out)


def _differentiable_into(op: Op, *arguments: Any) -> None:
    copy_to_out(op, op.differentiable(*arguments[:-1]), arguments[-1])


# Tracers, transforms and tensor subclasses get to see the differentiable form alone. Leaving that
# to the dispatcher spares each plain call the asking.
_WATCHERS = ("Python", "Functionalize", "FuncTorchDynamicLayerFrontMode", "Batched", "Tracer")

for _op in OPS:
    for _form, _detour in zip(
        _op.forms[1:], (_op.differentiable, partial(_differentiable_into, _op))
    ):
        LIBRARY.impl(_form, torch.library.fallthrough_kernel, "Autograd")
        for _key in _WATCHERS:
            LIBRARY.impl(_form, _detour, _key)
