"""Puts each call of a function that is compiled for our back end in a block, for the code that runs
between its graphs."""

from __future__ import annotations

import inspect
from functools import wraps
from typing import Any, Callable

from ..._core.torch_private import only_inlined
from ..block import running_block
from ..bypasses.dynamo import is_ours, options_of
from ..context import with_arithmetic


def with_block(decorate: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(decorate)
    def decorated(context: Any, function: Any) -> Any:
        compiled = decorate(context, function)
        # A module comes back here with its `forward`.
        if not (inspect.isfunction(compiled) and is_ours(context.callback)):
            return compiled
        options = dict(options_of(context.callback))
        fast = options.pop("fast", None)
        if options:
            raise TypeError(f"exact_ops: the back end's only option is 'fast', not {[*options]}")

        @wraps(compiled)
        @only_inlined
        def in_a_block(*args: Any, **kwargs: Any) -> Any:
            if fast is None and running_block():
                return compiled(*args, **kwargs)
            with with_arithmetic(bool(fast)):
                return compiled(*args, **kwargs)

        return in_a_block

    return decorated
