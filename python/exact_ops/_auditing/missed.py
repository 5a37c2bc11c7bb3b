"""Counts the threads and processes that a recorded run starts, whose ops its trace leaves out."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .._core.following import Kind
from .._core.torch_private import TorchDispatchMode, dispatch_modes, set_dispatch_modes
from .roles import role_of


class Missed(TorchDispatchMode):
    """In such a thread, it waits for an op that a trace would hold. Most threads have none."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._home = threading.get_ident()
        self._threads: set[threading.Thread] = set()
        self._processes = 0

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def counts(self) -> Counter[str]:
        return +Counter(thread=len(self._threads), process=self._processes)

    def follower(self, kind: Kind) -> Any:
        self._processes += kind == "process"
        return self._watching if kind == "thread" else None

    @contextmanager
    def _watching(self) -> Iterator[None]:
        try:
            if threading.get_ident() != self._home:  # a finished future calls back at once
                set_dispatch_modes([*dispatch_modes(), self])
            yield
        finally:
            self.switch_off()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if role_of(func).kind == "computes":
            self._threads.add(threading.current_thread())
        return func(*args, **(kwargs or {}))
