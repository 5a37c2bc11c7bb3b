"""Higher-order operators, whose bodies torch would run beneath autograd and outside any mode."""

from __future__ import annotations

from functools import wraps
from typing import Any, Callable

import torch
from torch import Tensor

from ..._core import torch_private
from ..._core.errors import Refusal
from ..._core.torch_private import BLOCK_KEY, wrap_in_torch
from ..block import blocks_of_all_copies, running_block
from ..settings import name_to_trust


def _holds(condition: Any) -> bool:
    inner = condition
    while isinstance(inner, Tensor) and torch_private.is_functorch_wrapper(inner):
        if torch_private.is_batched(inner):
            raise Refusal("its condition differs within a batch of vmap; use torch.where")
        inner = torch_private.unwrapped(inner)
    return bool(condition)


def _cond(condition: Any, if_true: Any, if_false: Any, operands: Any) -> Any:
    return (if_true if _holds(condition) else if_false)(*operands)


def _while_loop(goes_on: Any, body: Any, values: Any, constants: Any) -> Any:
    while _holds(goes_on(*values, *constants)):
        values = body(*values, *constants)
    return tuple(values)


_IN_PYTHON: dict[str, Callable[..., Any]] = {"cond": _cond, "while_loop": _while_loop}
# torch.func's own, for an autograd.Function. Its ops come back to the block.
_CUSTOM_FUNCTION = "custom_function_call"


def _body_of(operator: Any) -> Callable[..., Any]:
    if torch_private.is_tracing_operators():
        raise Refusal("it cannot be traced")
    if operator.name().startswith("triton_kernel_wrapper"):  # the launch is then judged
        return operator.py_kernels[torch.DispatchKey.CompositeExplicitAutograd]
    if operator.name() not in _IN_PYTHON:
        raise Refusal("of the higher-order operators, only cond and while_loop are covered")
    return _IN_PYTHON[operator.name()]


def _on_dispatch(dispatch: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(dispatch)
    def dispatched(operator: Any, key: Any, /, *args: Any, **kwargs: Any) -> Any:
        if key != BLOCK_KEY:
            return dispatch(operator, key, *args, **kwargs)
        block = running_block()
        if not block and any(other.settings() for other in blocks_of_all_copies()):
            return dispatch(operator, key, *args, **kwargs)  # which that copy has wrapped
        if block and operator.name() != _CUSTOM_FUNCTION:
            try:
                return _body_of(operator)(*args, **kwargs)
            except Refusal as cause:
                name = name_to_trust(operator)
                block.refuse(name.replace("::", "."), cause, name)
        return torch_private.dispatch_below(BLOCK_KEY, operator, args, kwargs)

    torch_private.skip_frames(dispatched, with_callees=False)
    return dispatched


def close() -> None:
    wrap_in_torch(torch_private.DISPATCH_HIGHER_ORDER, _on_dispatch)
