"""exact_ops.reproducible(), in which every op gives the same bits everywhere, or raises."""

from __future__ import annotations

import inspect
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial, wraps
from typing import Any, Callable, TypeVar

from .._core import following, turns
from .._core.checkpoints import carry_into_checkpoints
from .._core.errors import NotReproducibleError
from .._core.torch_private import (
    block_key_is_on,
    context_decorator,
    direct,
    never_traced,
    without_torch_dispatch,
)
from .._ops import ops
from . import above_autograd, bypasses
from .block import Block, block_on_stack, check_subnormals, is_in_block
from .scopes import Scope
from .settings import Settings, parse_trusted

_Function = TypeVar("_Function", bound=Callable[..., Any])

# What other libraries need before the first block.
PREPARATIONS: list[Callable[[], None]] = []

_preparing = threading.Lock()
_is_prepared = False
_FIRST_PROCESS = os.getpid()
_reset_float_mode_of_threads = direct(ops._reset_float_mode_of_threads.default)


def _prepare_torch() -> None:
    global _is_prepared
    with _preparing:
        if not _is_prepared:
            above_autograd.register()
            bypasses.close_all()
            following.install()
            carry_into_checkpoints(_arithmetic_of_forward)
            for prepare in PREPARATIONS:
                prepare()
            _is_prepared = True


@contextmanager
def outside_block() -> Iterator[None]:
    """For an engine that enters a block of its own wherever it computes."""
    with ExitStack() as stack:
        if block := block_on_stack():
            stack.callback(block.switch_on)
            block.switch_off()
        yield


def with_arithmetic(fast: bool) -> reproducible:
    """A block that is otherwise like the running one, if there is one."""
    block = block_on_stack()
    outer = (block and block.settings()) or Settings(True, frozenset())
    return reproducible.with_settings(outer._replace(fast=fast))


def _arithmetic_of_forward() -> Callable[[], AbstractContextManager[None]] | None:
    if not (settings := (block := block_on_stack()) and block.settings()):
        return None
    # Outside a block, backward is refused.
    return lambda: with_arithmetic(settings.fast) if is_in_block() else nullcontext()


def _trusted_name(given: Any) -> str:
    if name := parse_trusted(given):
        return name
    raise TypeError(
        "exact_ops.reproducible: trusted takes operators of torch.ops, Triton kernels, or names "
        f"such as 'library::op', not {given!r}"
    )


def _end(block: Block, scope: Scope) -> None:
    """After an interrupt, a second call finishes the work."""
    block.scopes = [other for other in block.scopes if other is not scope]
    if not block.scopes:
        block.switch_off()
        block.results.guard(partial(_check_backward, block, scope.settings))


def _check_backward(block: Block, settings: Settings, gradients: Any) -> None:
    if not is_in_block():
        block.refuse("backward", "the block has ended; call it inside one", settings=settings)


class reproducible:
    """A context manager and decorator in which each op gives the same bits on every device, or
    raises NotReproducibleError. It follows the work into threads, tasks and processes that are
    started in it. docs/reference/reproducible.md has the limits.

    With strict=False, it warns once for each op that it would refuse, and runs torch's. The
    operators and Triton kernels in `trusted` run as they are. With fast=True, bfloat16
    layers take the products of exact_ops.fast, which have other bits.

    >>> with exact_ops.reproducible():
    ...     torch.manual_seed(0)
    ...     train(build_model().to(device))
    """

    def __init__(
        self, *, strict: bool = True, trusted: Iterable[Any] = (), fast: bool = False
    ) -> None:
        if isinstance(trusted, str):
            trusted = [trusted]
        self._settings = Settings(
            bool(strict), frozenset(map(_trusted_name, trusted)), fast=bool(fast)
        )
        self._exits: list[Scope] = []

    @classmethod
    def with_settings(cls, settings: Settings) -> reproducible:
        self = cls()
        self._settings = settings
        return self

    @never_traced
    def __enter__(self) -> None:
        check_subnormals()
        if not _is_prepared:
            _prepare_torch()
        block, settings = block_on_stack() or Block(_Followed), self._settings
        if outer := block.settings():
            settings = settings._replace(trusted=outer.trusted | settings.trusted)
        else:
            self._before_outermost(block)
        scope = Scope(settings, partial(_end, block))
        try:
            self._exits.append(scope)
            block.scopes.append(scope)
            scope.open()
            block.switch_on()
        except BaseException:
            self._close(scope)
            raise

    @never_traced
    def __exit__(self, kind: Any = None, *exception: Any) -> None:
        scope = None
        try:
            scope = self._innermost_scope()
            was_reached = scope.holds_caller() and block_key_is_on()
            self._close(scope)
        except BaseException:
            self._close(scope or self._innermost_scope())
            raise
        self._after_exit()
        if not was_reached and kind is None:
            raise NotReproducibleError(
                "exact_ops.reproducible: the block was entered in one thread, task or inference "
                "mode and left in another, so part of it ran as plain torch. Decorate a generator "
                "with @exact_ops.reproducible() in place of a `with` around its yield"
            )

    def _innermost_scope(self) -> Scope:
        scopes = self._exits[:]
        return ([scope for scope in scopes if scope.holds_caller()] or scopes)[-1]

    def _close(self, scope: Scope) -> None:
        scope.close()
        if scope in self._exits:
            self._exits.remove(scope)

    def _before_outermost(self, block: Block) -> None:
        bypasses.earlier_work.note_new_block()
        if os.getpid() == _FIRST_PROCESS:  # a forked process cannot wake its parent's threads
            with without_torch_dispatch():
                _reset_float_mode_of_threads()

    def _after_exit(self) -> None:
        if not block_key_is_on():
            turns.forget_finished_draws()

    def __call__(self, function: _Function) -> _Function:
        if inspect.isasyncgenfunction(function):
            raise TypeError(
                "exact_ops.reproducible: cannot decorate an async generator; use "
                "`with exact_ops.reproducible():` between its yields"
            )
        fresh = partial(self.with_settings, self._settings)
        if not inspect.iscoroutinefunction(function):
            return context_decorator(fresh, function)

        @wraps(function)
        async def in_block(*args: Any, **kwargs: Any) -> Any:
            with fresh():
                return await function(*args, **kwargs)

        return in_block  # type: ignore[return-value]


class _Followed(reproducible):
    """In a thread, task or process that a block started, and whose draws are that block's."""

    def __init__(self, settings: Settings, place: int) -> None:
        super().__init__()
        self._settings, self._place = settings, place

    def _before_outermost(self, block: Block) -> None:
        block.results.place = self._place

    def _after_exit(self) -> None:
        pass
