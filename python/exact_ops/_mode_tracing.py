"""Tells Dynamo how to treat a torch function mode, without the seconds that importing it takes."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any, Callable, TypeVar

import torch
from torch._C._dynamo import eval_frame
from torch._ops import HigherOrderOperator
from torch.overrides import TorchFunctionMode, _pop_mode, _push_mode

_Function = TypeVar("_Function", bound=Callable[..., Any])
_TAKE_BODIES = ("tag_activation_checkpoint", "cond", "while_loop")


def run_while_tracing(function: _Function) -> _Function:
    """As torch.compiler.assume_constant_result."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def only_inlined(function: _Function) -> _Function:
    """Keeps an op that runs eagerly, between two graphs, from becoming a graph of its own."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


def show_to_modes(functions: Iterable[Callable[..., Any]]) -> None:
    """Dynamo shows a mode only what torch lists as overridable; eager code shows it more."""
    listed = torch.overrides.get_overridable_functions()[torch]
    listed += [function for function in functions if function not in listed]
    if "torch._dynamo.variables.torch" in sys.modules:
        sys.modules["torch._dynamo.variables.torch"].get_overridable_functions.cache_clear()


@run_while_tracing
def takes_bodies(function: Any) -> bool:
    """Whether this operator's arguments include functions that Dynamo goes on to trace."""
    return isinstance(function, HigherOrderOperator) and function.name() in _TAKE_BODIES


def traced_in(mode: TorchFunctionMode, body: Callable[..., Any]) -> Callable[..., Any]:
    """`body` inside `mode`. Dynamo would refuse a `with` block there as a side effect."""
    unchecked = torch._dynamo.utils._disable_side_effect_safety_checks_for_current_subtracer

    def in_mode(*args: Any, **kwargs: Any) -> Any:
        unchecked(_push_mode, mode)
        result = body(*args, **kwargs)
        unchecked(_pop_mode)
        return result

    return in_mode
