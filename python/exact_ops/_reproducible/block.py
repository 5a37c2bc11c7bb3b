"""The dispatch mode of `reproducible()`. One serves all the blocks that are open in a thread."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Callable

import torch

from .._core.errors import NotReproducibleError, Refusal
from .._core.following import Kind
from .._core.frames import user_line
from .._core.torch_private import (
    TorchDispatchMode,
    any_requires_grad,
    block_key_is_on,
    current_autograd_node,
    dispatch_mode_at,
    dispatch_mode_count,
    dispatch_modes,
    has_wrapper,
    is_in_custom_forward,
    is_multithreading_enabled,
    set_block_key,
    set_dispatch_modes,
    set_multithreading_enabled,
)
from .dispatch import Unknown, through_table
from .graphs import Results
from .scopes import Scope
from .settings import Settings, name_to_trust
from .subclasses import run_on_subclasses

_LEAST_FLOAT = 5e-324


def check_subnormals() -> None:
    if _LEAST_FLOAT * 1.0 == 0:
        raise NotReproducibleError(
            "exact_ops.reproducible: this thread flushes subnormals to zero, which a GPU does not; "
            "call torch.set_flush_denormal(False)"
        )


class Block(TorchDispatchMode):
    """It lies beneath all other modes. They see the user's ops, and it sees theirs."""

    supports_higher_order_operators = True
    passes_exact_ops = True
    is_exact_ops_block = True  # by which another copy of the package, such as the hub's, knows it

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # bypasses/dynamo.py decides what is compiled

    def __init__(self, reopen: Callable[[Settings, int], AbstractContextManager[None]]) -> None:
        super().__init__()
        self.scopes: list[Scope] = []
        self.results = Results()
        self._reopen = reopen
        self._is_in_formula = False
        self._warned: set[str] = set()
        self._outside = block_key_is_on(), is_multithreading_enabled()
        is_autocast = torch.is_autocast_enabled("cpu")
        self._autocast_dtype = None if is_autocast else torch.get_autocast_dtype("cpu")

    def switch_on(self) -> None:
        if self in dispatch_modes():
            return
        set_dispatch_modes([self, *dispatch_modes()])
        set_block_key(True)
        # Run backward on one thread: the order in which gradients are added depends on per-thread
        # node numbers.
        set_multithreading_enabled(False)
        if self._autocast_dtype:
            torch.set_autocast_dtype("cpu", torch.float16)  # CUDA's default

    def switch_off(self) -> None:
        """It may be called again after an interrupt, as the mode is first on and last off."""
        if self in dispatch_modes():
            set_block_key(self._outside[0])
            set_multithreading_enabled(self._outside[1])
            if self._autocast_dtype:
                torch.set_autocast_dtype("cpu", self._autocast_dtype)
            super().switch_off()

    def settings(self) -> Settings | None:
        """None while the thread runs an asyncio task that is in no block."""
        for scope in reversed(self.scopes):
            if scope.task is None or scope.holds_running_task():
                return scope.settings
        return None

    def takes_fast_products(self) -> bool:
        """Not within another op's formula, nor for the derivative of a correctly rounded one."""
        if self._is_in_formula or not ((settings := self.settings()) and settings.fast):
            return False
        node = current_autograd_node()
        # A checkpoint that this node recomputes has entered a scope of its own.
        return not (node and node.name() == "GroupedMmBackward0") or node is self.scopes[-1].node

    def run_formula(self, formula: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        before = self._is_in_formula
        try:
            self._is_in_formula = True
            return formula(*args, **kwargs)
        finally:
            self._is_in_formula = before

    def follower(self, kind: Kind) -> Callable[[], AbstractContextManager[None]] | None:
        settings = self.settings()
        return settings and partial(self._reopen, settings, self.results.branch())

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if (settings := self.settings()) is None:
            return func(*args, **kwargs)
        if _LEAST_FLOAT * 1.0 == 0:  # sooner than the call
            check_subnormals()
        if types and has_wrapper(types):
            result = run_on_subclasses(self, func, args, kwargs)
        elif settings.trusted and name_to_trust(func) in settings.trusted:
            result = func(*args, **kwargs)
        else:
            try:
                result = through_table(self, func, args, kwargs)
            except Refusal as cause:
                self.refuse(func, cause, name_to_trust(func) if type(cause) is Unknown else None)
                result = func(*args, **kwargs)
        if any_requires_grad(*args) if torch.is_grad_enabled() else is_in_custom_forward():
            self.results.note(result)
        return result

    def refuse(
        self, what: Any, cause: object, trustable: str | None = None, settings: Any = None
    ) -> None:
        """Raises, or else warns, and the caller goes on to torch's op."""
        settings = settings or self.settings()
        if settings is None or trustable in settings.trusted:
            return
        file, line = user_line()
        message = (
            f"exact_ops.reproducible: {what}, at {file}:{line}, could differ by machine: {cause}. "
            + settings.how_to_trust(trustable)
        )
        if settings.strict:
            raise NotReproducibleError(message + settings.how_to_run_anyway()) from None
        if str(what) not in self._warned:
            self._warned.add(str(what))
            warnings.warn_explicit(message.rstrip(), RuntimeWarning, file, line)


def block_on_stack() -> Block | None:
    """None also within the mode's own handling of an op, and while Dynamo traces."""
    for position in range(dispatch_mode_count()):
        if type(mode := dispatch_mode_at(position)) is Block:
            return mode
    return None


def running_block() -> Block | None:
    """The block that would see an op here."""
    block = block_on_stack()
    return block if block and block.settings() else None


def blocks_of_all_copies() -> list[Any]:
    return [mode for mode in dispatch_modes() if getattr(mode, "is_exact_ops_block", False)]


def is_in_block() -> bool:
    """In any copy's. True also within a rule or a trusted operator, and while Dynamo traces."""
    return block_key_is_on() and (
        not (blocks := blocks_of_all_copies()) or any(block.settings() for block in blocks)
    )
