"""Lets Dynamo compile inside `reproducible()`, for our back end alone."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, Callable

from ..._core import torch_private
from ..._core.torch_private import in_reproducible_block, only_inlined, wrap_in_torch
from ..block import Block, current_block
from ..reproducible import reproducible

# Else Dynamo splits `addcmul_` and its like into steps of its own, and computes with floats.
_SETTINGS = {"enable_dynamo_decompositions": False, "specialize_float": True}


@contextmanager
def _in_a_block() -> Iterator[None]:
    """Around each call of a compiled function, for the code that runs between its graphs."""
    if (block := current_block()) is None:
        with reproducible():
            yield
        return
    if torch_private.dispatch_modes()[-1] is block and torch_private.modes_keep_dynamo_out():
        # It was entered before this module was loaded, and torch asks a mode only on entry.
        block.__exit__(None, None, None)
        block.__enter__()
    yield


def let_into_blocks(backend: Callable[..., Any]) -> None:
    config = torch_private.dynamo_config
    settings = {name: value for name, value in _SETTINGS.items() if hasattr(config, name)}

    def is_ours(compiler: Any) -> bool:
        compiler = torch_private.innermost_backend(compiler)
        return getattr(compiler, "compiler_fn", compiler) is backend

    def with_block(decorate: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(decorate)
        def decorated(context: Any, function: Any) -> Any:
            compiled = decorate(context, function)
            # A module comes back here with its `forward`.
            if not (inspect.isfunction(compiled) and is_ours(context.callback)):
                return compiled

            @wraps(compiled)
            @only_inlined
            def in_a_block(*args: Any, **kwargs: Any) -> Any:
                with _in_a_block():
                    return compiled(*args, **kwargs)

            return in_a_block

        return decorated

    def ours_alone(convert: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(convert)
        def converted(callback: Any, *args: Any, **kwargs: Any) -> Any:
            if not in_reproducible_block():
                return convert(callback, *args, **kwargs)
            if not is_ours(callback):  # the frame runs eagerly, this time
                return torch_private.ConvertFrameReturn(apply_to_code=False)
            with config.patch(settings):
                return convert(callback, *args, **kwargs)

        return converted

    wrap_in_torch(torch_private.COMPILE_DECORATOR, with_block)
    wrap_in_torch(torch_private.FRAME_CONVERTER, ours_alone)
    Block.lets_dynamo_in = True
