"""exact_ops.reproducible(), in which every op gives the same bits everywhere, or raises."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cache, wraps
from typing import Any, Callable, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from .._core import torch_private
from .._core.torch_private import in_reproducible_block, only_inlined, outside_graphs
from . import above_autograd, autocast
from .block import Block, Settings, check_subnormals, current_block
from .checkpoint import carry_into_checkpoints
from .rules.random import truncated_normal
from .shortcuts import SHORTCUTS, take
from .tracing import passed_on

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Spellings(TorchFunctionMode):
    """What torch's Python code splits. Any such mode also turns off the fused nn.Transformer."""

    @only_inlined
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is _REFLECTED_DIVISION and isinstance(args[1], (int, float)):
            # Autocast gives torch's reciprocal and product a float32 result.
            x = args[0].float() if autocast.is_eligible(args[0]) else args[0]
            # The copy may be saved for backward, and torch's op lets `x` change afterwards.
            return torch.div(args[1], x.clone() if x.requires_grad else x)
        if is_dynamo_compiling():
            return passed_on(self, func, args, kwargs or {})
        if shortcut := SHORTCUTS.get(func):
            result = take(shortcut, func, args, kwargs or {})
            if result is not NotImplemented:
                return result
        if (func is functional.interpolate or func is functional.pad) and (
            level := torch.get_deterministic_debug_mode()
        ):
            # With that setting, these take other steps on a GPU.
            torch.set_deterministic_debug_mode(0)
            try:
                return func(*args, **(kwargs or {}))
            finally:
                torch.set_deterministic_debug_mode(level)
        result = func(*args, **kwargs) if kwargs else func(*args)
        # The graph of torch.func.vjp hangs on wrappers that the dispatch mode never sees.
        if torch_private.functorch_is_active() and (block := current_block()):
            block.note(result)
        return result


_REFLECTED_DIVISION = Tensor.__rtruediv__


@torch_private.run_while_tracing
def _is_in_block() -> bool:
    return in_reproducible_block()


def _in_block(ours: Callable[..., Any]) -> Callable[[_Function], Callable[..., Any]]:
    def wrap(torchs: _Function) -> Callable[..., Any]:
        @wraps(torchs)
        def either(*args: Any, **kwargs: Any) -> Any:
            is_ours = _is_in_block() and not (args and args[0].is_meta)
            return (ours if is_ours else torchs)(*args, **kwargs)

        return either

    return wrap


@cache
def _prepare_torch() -> None:
    above_autograd.register()
    carry_into_checkpoints(_Spellings)
    # Its method differs between versions of torch.
    torch_private.wrap_in_torch(torch_private.TRUNC_NORMAL, _in_block(truncated_normal))
    # Optimizers would take their `_foreach_` steps on a GPU alone, and some round otherwise.
    for name in torch_private.FOREACH_DEVICES:
        torch_private.wrap_in_torch(name, _in_block(list))


def _trusted_name(operator: Any) -> str:
    name = str(torch_private.operator_behind(operator)).replace("::", ".").split(".")
    if len(name) not in (2, 3) or not all(part.isidentifier() for part in name):
        raise TypeError(
            "exact_ops.reproducible: trusted takes operators of torch.ops, or names such as "
            f"'library::op', not {operator!r}"
        )
    return "::".join(name[:2])


class reproducible:
    """A context manager and decorator in which each of this thread's ops gives the same bits on
    every device, or raises NotReproducibleError. docs/reference.md has the limits.

    With strict=False, it warns once for each op that it would refuse, and runs torch's. The
    operators in `trusted` run as they are.

    >>> with exact_ops.reproducible():
    ...     torch.manual_seed(0)
    ...     train(build_model().to(device))
    """

    def __init__(self, *, strict: bool = True, trusted: Iterable[Any] = ()) -> None:
        if isinstance(trusted, str):
            trusted = [trusted]
        self._settings = Settings(bool(strict), frozenset(map(_trusted_name, trusted)))
        self._exits: list[ExitStack] = []

    @outside_graphs
    def __enter__(self) -> None:
        check_subnormals()
        _prepare_torch()
        with ExitStack() as stack:
            if block := current_block():
                outer = block.settings
                stack.callback(setattr, block, "settings", outer)
                block.settings = Settings(
                    self._settings.strict, outer.trusted | self._settings.trusted
                )
            else:
                block = Block(self._settings)
                stack.callback(block.guard_graphs)
                stack.enter_context(torch_private.with_key(torch_private.BLOCK_KEY))
                stack.enter_context(block)
                stack.enter_context(_Spellings())
                # Each thread numbers the nodes that it makes, and their order is that of the sums.
                stack.enter_context(torch.autograd.set_multithreading_enabled(False))
                if not torch.is_autocast_enabled("cpu"):  # its default dtype becomes CUDA's
                    stack.callback(torch.set_autocast_dtype, "cpu", torch.get_autocast_dtype("cpu"))
                    torch.set_autocast_dtype("cpu", torch.float16)
            self._exits.append(stack.pop_all())

    @outside_graphs
    def __exit__(self, *exception: Any) -> None:
        self._exits.pop().close()

    def __call__(self, function: _Function) -> _Function:
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                "exact_ops.reproducible: cannot decorate an async function, as the block belongs "
                "to a thread; use `with exact_ops.reproducible():` between its awaits"
            )
        strict, trusted = self._settings
        return torch_private.context_decorator(
            lambda: reproducible(strict=strict, trusted=trusted), function
        )
