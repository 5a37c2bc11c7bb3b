"""Takes a call with any operands to the right form of its native operator."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .errors import Refusal
from .numbers import box, check_integer_division, checked_number
from .op import LIBRARY, Op
from .out import check_out, copy_to_out, write_out
from .promotion import DIMENSIONED, FLOATS, SUPPORTED, ZERO_DIM, Operand, kind_of_number
from .torch_private import (
    any_requires_grad,
    dispatch_mode_at,
    dispatch_mode_count,
    function_mode_is_on,
    functorch_is_active,
    in_forward_mode,
    is_in_custom_forward,
    is_jit_tracing,
    is_key_excluded,
    run_around,
    saved_tensor_hooks,
)

_AUTOGRAD = torch.DispatchKey.AutogradFunctionality
_PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter, float, int, type(None)})


def _may_be_differentiated(op: Op, tensors: Sequence[Tensor]) -> bool:
    if in_forward_mode() or dispatch_mode_count():
        return True
    return op.has_gradient and torch.is_grad_enabled() and any_requires_grad(*tensors)


def mode_to_go_around(operands: Sequence[Any]) -> Any:
    """The only mode that watches this call, if it would run the exact ops as they are."""
    if (
        dispatch_mode_count() == 1
        and getattr(mode := dispatch_mode_at(0), "passes_exact_ops", False)
        and _PLAIN_TYPES.issuperset(map(type, operands))
        and not (functorch_is_active() or in_forward_mode())
        and not (is_jit_tracing() or function_mode_is_on())
    ):
        return mode
    return None


def unwatched(function: Callable[..., Any], *args: Any) -> Any:
    """Calls a function whose steps are all exact, sparing each its way through a block."""
    mode = mode_to_go_around([])
    return run_around(mode, function, *args) if mode else function(*args)


def _run_bare(op: Op, operands: Sequence[Any], settings: Sequence[Any]) -> Tensor:
    return op.bare(*box(op, operands), *settings)


def apply(op: Op, operands: Sequence[Operand | None], *settings: Any, dual: bool = False) -> Tensor:
    """Runs the op. `settings` follow the native operator's tensors, and end with the dtype."""
    if not (dual or is_dynamo_compiling()) and (mode := mode_to_go_around(operands)):
        if not torch.is_grad_enabled():
            if not is_in_custom_forward():  # whose results a block has to note
                return run_around(mode, _run_bare, op, operands, settings)
        elif not any_requires_grad(*operands) or is_key_excluded(_AUTOGRAD):
            return run_around(mode, _run_bare, op, operands, settings)
        elif settings[-1] in FLOATS and not saved_tensor_hooks():  # whose ops it has to see
            result = run_around(mode, op.differentiated, settings, box(op, operands))
            mode.results.note(result)
            return result
    tensors = box(op, operands)
    form = op.differentiable if dual or _may_be_differentiated(op, tensors) else op.bare
    return form(*tensors, *settings)


def resolve(op: Op, operands: Sequence[Any]) -> tuple[list[Operand], torch.dtype]:
    """The operands, checked, and the result's dtype."""
    checked: list[Operand] = []
    kinds = []
    for position, x in enumerate(operands):
        if isinstance(x, Tensor):
            if (dtype := x.dtype) not in SUPPORTED or x.is_nested:
                raise op.error(f"{'nested' if x.is_nested else dtype} tensors are not supported")
            kinds.append((DIMENSIONED if x.ndim else ZERO_DIM, dtype))
        else:
            x = checked_number(op, position, x)
            kinds.append(kind_of_number(x))
        checked.append(x)
    try:
        dtype = op.result_dtype(torch.get_default_dtype(), *kinds)
    except Refusal as cause:
        raise op.error(cause) from None
    if dtype not in FLOATS:
        if op.divides_integers:
            check_integer_division(op, checked, dtype)
        elif op.check_integers:
            op.check_integers(op, checked, dtype)
    elif dtype not in op.floats:
        raise op.error(
            f"{dtype} results are not supported, as their rounding cannot be checked for every "
            "operand; convert to float32"
        )
    return checked, dtype


def call(
    op: Op, operands: Sequence[Any], out: Tensor | None, dual: bool = False, **options: Any
) -> Tensor:
    """`dual`: the operands may have tangents even if forward_ad knows of no dual level."""
    checked, *settings = op.resolve(*operands, **options) if op.resolve else resolve(op, operands)
    if op.of_integers and settings[-1] not in FLOATS:
        if out is None:
            return op.of_integers(*checked, *settings)
        check_out(op, out, checked, settings[-1])
        return copy_to_out(op, op.of_integers(*checked, *settings), out)
    if out is None:
        return apply(op, checked, *settings, dual=dual)
    tensors = box(op, checked)
    check_out(op, out, tensors, settings[-1])
    if dual or in_forward_mode():
        return copy_to_out(op, op.differentiable(*tensors, *settings), out)
    return write_out(op, tensors, settings, out)


def _differentiable_into(op: Op, *arguments: Any) -> None:
    copy_to_out(op, op.differentiable(*arguments[:-1]), arguments[-1])


# Tracers, transforms and tensor subclasses get to see the differentiable form alone. Leaving that
# to the dispatcher spares each plain call the asking. torch's fallback for lazily negated tensors
# cannot serve an operator without a result.
_KEYS_OF_TRANSFORMS = (
    "Python",
    "PreDispatch",
    "Functionalize",
    "FuncTorchDynamicLayerFrontMode",
    "FuncTorchBatched",
    "Batched",
    "Tracer",
    "Negative",
)


def register(op: Op) -> None:
    _, bare, into, compiled = op.forms
    for form in (bare, into, compiled):
        LIBRARY.impl(form, torch.library.fallthrough_kernel, "Autograd")
    for form, detour in ((bare, op.differentiable), (into, partial(_differentiable_into, op))):
        for key in _KEYS_OF_TRANSFORMS:
            LIBRARY.impl(form, detour, key)
