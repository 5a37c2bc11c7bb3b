"""In a block, Dynamo compiles for our back end alone. Other compiled functions run eagerly."""

from __future__ import annotations

from contextvars import ContextVar
from functools import wraps
from typing import Any, Callable

from ..._core import torch_private
from ..._core.torch_private import wrap_in_torch
from ..block import block_on_stack, is_in_block

# Else Dynamo splits `addcmul_` and its like into steps of its own, and computes with floats.
_SETTINGS = {"enable_dynamo_decompositions": False, "specialize_float": True}


# Dynamo takes the block off the stack while it traces.
_traces_fast = ContextVar("exact_ops.traces_fast", default=False)


@torch_private.run_while_tracing
def is_fast() -> bool:
    """Whether the running block, or the one that Dynamo is tracing for, has fast=True."""
    if (block := block_on_stack()) is None:
        return _traces_fast.get()
    return bool((settings := block.settings()) and settings.fast)


def options_of(callback: Any) -> dict[str, Any]:
    """Those that torch.compile was given."""
    return getattr(torch_private.innermost_backend(callback), "kwargs", {}).get("options") or {}


def is_ours(callback: Any) -> bool:
    compiler = torch_private.innermost_backend(callback)
    return getattr(getattr(compiler, "compiler_fn", compiler), "is_reproducible", False)


def _must_run_eagerly(callback: Any) -> bool:
    return not (is_ours(callback) or torch_private.is_for_export(callback))


def _on_call(choose: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """It comes before the look-up of code that was compiled earlier."""

    @wraps(choose)
    def chosen(callback: Any) -> Any:
        if callback is None or not is_in_block() or not _must_run_eagerly(callback):
            return choose(callback)
        torch_private.allow_fullgraph_without_a_graph()
        return None

    return chosen


def _on_frame(convert: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(convert)
    def converted(callback: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_in_block():
            return convert(callback, *args, **kwargs)
        if _must_run_eagerly(callback):  # the block was entered within a compiled function
            return torch_private.ConvertFrameReturn(apply_to_code=False)
        config = torch_private.dynamo_config
        before = _traces_fast.set(is_fast())
        try:
            with config.patch({name: x for name, x in _SETTINGS.items() if hasattr(config, name)}):
                return convert(callback, *args, **kwargs)
        finally:
            _traces_fast.reset(before)

    return converted


def close() -> None:
    torch_private.find_in_torch(torch_private.FRAME_ACTIONS)
    wrap_in_torch(torch_private.ENTER_COMPILED, _on_call)
    wrap_in_torch(torch_private.FRAME_CONVERTER, _on_frame)
