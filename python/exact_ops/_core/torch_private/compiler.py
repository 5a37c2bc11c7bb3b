"""Dynamo and the tracers. Nothing here imports Dynamo."""

from __future__ import annotations

import sys
from functools import cache
from types import CodeType
from typing import Any, Callable, TypeVar

import torch
from torch import _C, Tensor

from ..frames import caller_running
from .names import code_of, missing_from_torch

_Function = TypeVar("_Function", bound=Callable[..., Any])

# As torch.compiler.disable, which would import Dynamo. torch's optimizers use it too.
outside_graphs: Callable[[_Function], _Function] = torch._disable_dynamo  # type: ignore[assignment, attr-defined]


FRAME_ACTIONS = "torch._C:_dynamo.eval_frame._FrameAction"


def skip_frames(function: Any, with_callees: bool = True) -> None:
    """Tells Dynamo not to compile a call of it that runs eagerly, between two graphs."""
    frames = _C._dynamo.eval_frame
    if hasattr(frames, "_FrameAction"):  # single ops work without it, and a block insists on it
        skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
        strategy = frames._FrameExecStrategy(skip, skip if with_callees else default)
        frames.set_code_exec_strategy(function.__code__, strategy)


def never_traced(function: _Function) -> _Function:
    """As `outside_graphs`, but with no wrapper, in which an interrupt could arrive."""
    skip_frames(function)
    function._torchdynamo_disable = True  # type: ignore[attr-defined]
    return function


def allow_fullgraph_without_a_graph() -> None:
    """From torch 2.13, this call of a compiled function would raise if it ran eagerly."""
    if torch.__version__ >= "2.13.0.dev0":
        _C._dynamo.eval_frame.set_fullgraph_compiled_frame_count(-1)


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


def add_guard(holds: Callable[[], bool], text: str) -> None:
    """From a back end. The graph that is being compiled then serves only while this holds."""
    from torch._dynamo.guards import install_guard
    from torch._dynamo.source import GlobalStateSource

    def build(builder: Any, guard: Any) -> None:
        add = builder.guard_manager.root.add_lambda_guard
        try:
            add(lambda frame: holds(), [text], None)
        except TypeError:  # an older torch takes no stack
            add(lambda frame: holds(), [text])

    install_guard(GlobalStateSource().make_guard(build))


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


@cache
def _compile_wrapper() -> CodeType:
    constants = code_of(COMPILE_DECORATOR).co_consts
    for code in constants:
        if isinstance(code, CodeType) and code.co_name == "compile_wrapper":
            return code
    raise missing_from_torch(f"{COMPILE_DECORATOR}:compile_wrapper")


def compiled_call() -> Any:
    """The frame of the innermost call of a compiled function, or None."""
    return caller_running(_compile_wrapper())


def is_in_compiler() -> bool:
    return has_imported_dynamo() and torch._guards.TracingContext.try_get() is not None


def run_while_tracing(function: _Function) -> _Function:
    """As torch.compiler.assume_constant_result, which would import Dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def only_inlined(function: _Function) -> _Function:
    """Keeps a call that runs eagerly, between two graphs, from becoming a graph of its own."""
    skip_frames(function)
    return function


def forget_overridable_functions() -> None:
    """Makes Dynamo read torch.overrides.get_overridable_functions() again."""
    if module := sys.modules.get("torch._dynamo.variables.torch"):
        module.get_overridable_functions.cache_clear()
