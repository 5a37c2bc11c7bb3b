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


def _may_be_differentiated(tensors: Sequence[Tensor]) -> bool:
    if forward_ad._current_level >= 0 or torch._C._len_torch_dispatch_stack():
        return True
    return torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)


def apply(op: Op, operands: Sequence[Operand], dtype: torch.dtype, dual: bool = False) -> Tensor:
    """Runs the op with the result's dtype given."""
    tensors = box(op, operands)
    form = op.differentiable if dual or _may_be_differentiated(tensors) else op.bare
    return form(*tensors, dtype)


def resolve(op: Op, operands: Sequence[Any]) -> tuple[list[Operand], torch.dtype]:
    """The operands, checked, and the result's dtype."""
    checked: list[Operand] = []
    votes = []
    for position, x in enumerate(operands):
        if isinstance(x, Tensor):
            if (dtype := x.dtype) not in SUPPORTED or x.is_nested:
                raise op.error(f"{'nested' if x.is_nested else dtype} tensors are not supported")
            votes.append((DIMENSIONED if x.ndim else ZERO_DIM, dtype))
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
    return checked, dtype


def call(op: Op, operands: Sequence[Any], out: Tensor | None, dual: bool = False) -> Tensor:
    """`dual`: the operands may have tangents even if forward_ad knows of no dual level."""
    checked, dtype = resolve(op, operands)
    if out is None:
        return apply(op, checked, dtype, dual)
    tensors = box(op, checked)
    check_out(op, out, tensors, dtype)
    if dual or forward_ad._current_level >= 0:
        return copy_to_out(op, op.differentiable(*tensors, dtype), out)
    return write_out(op, tensors, dtype, out)


def _differentiable_into(op: Op, *arguments: Any) -> None:
    copy_to_out(op, op.differentiable(*arguments[:-1]), arguments[-1])


# Tracers, transforms and tensor subclasses get to see the differentiable form alone. Leaving that
# to the dispatcher spares each plain call the asking. torch's fallback for lazily negated tensors
# cannot serve an operator without a result.
_WATCHERS = (
    "Python",
    "PreDispatch",
    "Functionalize",
    "FuncTorchDynamicLayerFrontMode",
    "FuncTorchBatched",
    "Batched",
    "Tracer",
    "Negative",
)

for _op in OPS:
    for _form, _detour in zip(
        _op.forms[1:], (_op.differentiable, partial(_differentiable_into, _op))
    ):
        LIBRARY.impl(_form, torch.library.fallthrough_kernel, "Autograd")
        for _key in _WATCHERS:
            LIBRARY.impl(_form, _detour, _key)
