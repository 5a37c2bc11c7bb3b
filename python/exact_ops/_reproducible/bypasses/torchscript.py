"""TorchScript runs without its optimiser, which fuses ops and has derivatives of its own.

A function keeps its optimised plan once it has one, so the block calls a copy of it.
"""

from __future__ import annotations

from functools import wraps
from inspect import Parameter, Signature
from typing import Any, Callable

import torch

from ..._core.torch_private import block_key_is_on, script_function, skip_frames
from ..block import running_block


class _Copy:
    def __init__(self, original: Any) -> None:
        self.function = script_function(original.name, original.inlined_graph)
        self.signature = Signature(
            [
                Parameter(
                    x.name,
                    Parameter.KEYWORD_ONLY if x.kwarg_only else Parameter.POSITIONAL_OR_KEYWORD,
                    default=x.default_value if x.has_default_value() else Parameter.empty,
                )
                for x in original.schema.arguments
            ]
        )


def _unoptimised(call: Callable[..., Any], call_function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(call)
    def called(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not (block_key_is_on() and running_block()):
            return call(original, *args, **kwargs)
        if (copy := vars(original).get(__name__)) is None:
            copy = vars(original)[__name__] = _Copy(original)
        owner = [original.owner] if isinstance(original, torch.ScriptMethod) else []
        given = copy.signature.bind(*owner, *args, **kwargs)
        given.apply_defaults()
        with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            return call_function(copy.function, *given.arguments.values())

    skip_frames(called)
    return called


def close() -> None:
    if hasattr(torch.jit, "ScriptFunction"):  # torch 2.16 has no TorchScript
        call_function = torch.jit.ScriptFunction.__call__
        for kind in (torch.jit.ScriptFunction, torch.ScriptMethod):
            kind.__call__ = _unoptimised(kind.__call__, call_function)  # type: ignore[method-assign]
