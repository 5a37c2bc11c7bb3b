"""Dynamo and the tracers. Nothing here imports Dynamo."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any, Callable, TypeVar

import torch
from torch import _C, Tensor

from ..frames import caller_named

_Function = TypeVar("_Function", bound=Callable[..., Any])

# As torch.compiler.disable, which would import Dynamo. torch's optimizers use it too.
outside_graphs: Callable[[_Function], _Function] = getattr(
    torch, "_disable_dynamo", torch.compiler.disable
)


def skip_frames(function: Any) -> bool:
    """Tells Dynamo to compile neither it nor what it calls. False if this torch cannot."""
    try:
        frames = _C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    except (AttributeError, TypeError):
        return False
    return True


COMPILE_DECORATOR = "torch._dynamo.eval_frame:_TorchDynamoContext.__call__"
FRAME_CONVERTER = "torch._dynamo.convert_frame:CatchErrorsWrapper.__call__"


def as_fake(tensor: Tensor) -> Tensor:
    """For the graph that is being compiled."""
    return torch._guards.detect_fake_mode().from_tensor(tensor, static_shapes=True)  # type: ignore[union-attr]


def new_input(graph: torch.fx.Graph, name: str) -> torch.fx.Node:
    """Of a graph of Dynamo's, which has no guard for it."""
    node = graph.placeholder(name)
    node._dynamo_source = None  # type: ignore[attr-defined]
    return node


def is_fx_symbolic_tracing() -> bool:
    """True under torch.fx.symbolic_trace, but not under make_fx, which traces operators."""
    return torch.fx._symbolic_trace.is_fx_symbolic_tracing() and not is_tracing_operators()


def is_tracing_operators() -> bool:
    key = _C._TorchDispatchModeKey.PROXY
    return bool(_C._get_dispatch_mode(key) or torch._ops._get_dispatch_mode_pre_dispatch(key))


def has_imported_dynamo() -> bool:
    return "torch._dynamo" in sys.modules


# Each call of a compiled function begins with this one, which takes its compiler.
ENTER_COMPILED = "torch._dynamo.eval_frame:_callback_from_stance"


def compiled_call() -> Any:
    """The frame of the innermost call of a compiled function, or None."""
    return caller_named("compile_wrapper")


def is_in_compiler() -> bool:
    return has_imported_dynamo() and torch._guards.TracingContext.try_get() is not None


def run_while_tracing(function: _Function) -> _Function:
    """As torch.compiler.assume_constant_result, which would import Dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def only_inlined(function: _Function) -> _Function:
    """Keeps a call that runs eagerly, between two graphs, from becoming a graph of its own."""
    skip_frames(function)  # without it, results are the same
    return function


def forget_overridable_functions() -> None:
    """Makes Dynamo read torch.overrides.get_overridable_functions() again."""
    module = sys.modules.get("torch._dynamo.variables.torch")
    with suppress(AttributeError):  # not imported yet, or it no longer keeps a copy
        module.get_overridable_functions.cache_clear()  # type: ignore[union-attr]
