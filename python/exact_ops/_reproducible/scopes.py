"""The code that one `with reproducible():` holds for.

That is the whole thread, unless the statement stands in an asyncio task. Then it is that task, and
the tasks that are created in the block, however long they run.
"""

from __future__ import annotations

import asyncio
import threading
from contextvars import ContextVar
from typing import Any, Callable

from .._core.torch_private import current_autograd_node
from .settings import Settings

_OF_TASK: ContextVar[tuple[Scope, ...]] = ContextVar("exact_ops.reproducible", default=())


def _current_task() -> asyncio.Task[Any] | None:
    try:
        return asyncio.current_task()
    except RuntimeError:  # no loop is running
        return None


class Scope:
    def __init__(self, settings: Settings, on_end: Callable[[Scope], None]) -> None:
        """`on_end` is called once the statement and its tasks have all ended, perhaps twice."""
        self.settings, self._on_end = settings, on_end
        self._thread, self.task = threading.current_thread(), _current_task()
        self.node = current_autograd_node()  # if it begins within a backward pass
        self._is_open = True
        self._children: set[asyncio.Future[Any]] = set()

    def open(self) -> None:
        if self.task:
            _OF_TASK.set((*_OF_TASK.get(), self))
            loop = self.task.get_loop()
            if not isinstance(factory := loop.get_task_factory(), _TaskFactory):
                loop.set_task_factory(_TaskFactory(factory))

    def holds_running_task(self) -> bool:
        # A task that left its block open, as a fixture or a notebook's cell may, meant the thread.
        return self in _OF_TASK.get() or bool(self._is_open and self.task and self.task.done())

    def holds_caller(self) -> bool:
        is_own_thread = self._thread is threading.current_thread()
        return is_own_thread and (self.task is None or self.holds_running_task())

    def close(self) -> None:
        self._is_open = False
        if self.task:
            _OF_TASK.set(tuple(scope for scope in _OF_TASK.get() if scope is not self))
        self._end_if_unused()

    def adopt(self, task: asyncio.Future[Any]) -> None:
        self._children.add(task)
        task.add_done_callback(self._release)

    def _release(self, task: asyncio.Future[Any]) -> None:
        self._children.discard(task)
        self._end_if_unused()

    def _end_if_unused(self) -> None:
        if not (self._is_open or self._children):
            self._on_end(self)


class _TaskFactory:
    def __init__(self, previous: Any) -> None:
        self._previous = previous

    def __call__(self, loop: Any, coroutine: Any, **options: Any) -> Any:
        if self._previous:
            task = self._previous(loop, coroutine, **options)
        else:
            task = asyncio.Task(coroutine, loop=loop, **options)
        for scope in _OF_TASK.get():
            scope.adopt(task)
        return task
