"""Tells Dynamo how to treat a torch function mode, without the seconds that importing it takes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Callable

import torch
from torch.overrides import TorchFunctionMode

from .._core import torch_private
from .._core.torch_private import pop_function_mode, push_function_mode, run_while_tracing

_TAKE_BODIES = ("tag_activation_checkpoint", "cond", "while_loop")


def show_to_modes(functions: Iterable[Callable[..., Any]]) -> None:
    """Dynamo shows a mode only what torch lists as overridable; eager code shows it more."""
    listed = torch.overrides.get_overridable_functions()[torch]
    listed += [function for function in functions if function not in listed]
    torch_private.forget_overridable_functions()


@run_while_tracing
def takes_bodies(function: Any) -> bool:
    """Whether this operator's arguments include functions that Dynamo goes on to trace."""
    is_higher_order = isinstance(function, torch_private.HigherOrderOperator)
    return is_higher_order and function.name() in _TAKE_BODIES


def traced_in(mode: TorchFunctionMode, body: Callable[..., Any]) -> Callable[..., Any]:
    """`body` inside `mode`. Dynamo would refuse a `with` block as a side effect in a checkpoint, a
    branch or a custom backward."""
    unchecked = torch_private.allowing_side_effects

    def in_mode(*args: Any, **kwargs: Any) -> Any:
        unchecked(push_function_mode, mode)
        try:
            return body(*args, **kwargs)
        finally:
            unchecked(pop_function_mode)

    return in_mode


def passed_on(
    mode: TorchFunctionMode, function: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """A call that the mode leaves to torch, while Dynamo traces."""
    if takes_bodies(function):  # torch has taken the mode off its stack for the length of this call
        args = [traced_in(mode, x) if callable(x) else x for x in args]
    if function is torch.Tensor.unflatten:  # Dynamo would inline it, and stop at its `super()`
        function = torch.unflatten
    return function(*args, **kwargs)
