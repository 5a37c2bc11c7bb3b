"""Refuses a mode inside torch.fx.symbolic_trace, whose graph would silently lose it.

A proxy records `3 / x` without asking any mode, and cannot tell a tensor from a size.
"""

from __future__ import annotations

from functools import wraps
from typing import Any, NoReturn

from torch.fx import Tracer
from torch.overrides import TorchFunctionMode

from .._core.torch_private import is_tracing_operators


def refuse(*_: Any) -> NoReturn:
    raise RuntimeError(
        "exact_ops.mode: torch.fx.symbolic_trace cannot record the mode. Enter it around the "
        "traced module's call, or use torch.export, which keeps it"
    )


def refuse_in_symbolic_traces(mode: type[TorchFunctionMode]) -> None:
    """For an instance made before the trace. Dynamo takes only modes with torch's own `__enter__`,
    so ours stands for the length of a trace alone."""
    trace = Tracer.trace

    @wraps(trace)
    def trace_without_mode(*args: Any, **kwargs: Any) -> Any:
        if is_tracing_operators() or "__enter__" in vars(mode):
            return trace(*args, **kwargs)
        mode.__enter__ = refuse  # type: ignore[method-assign]
        try:
            return trace(*args, **kwargs)
        finally:
            del mode.__enter__

    Tracer.trace = trace_without_mode  # type: ignore[method-assign]
