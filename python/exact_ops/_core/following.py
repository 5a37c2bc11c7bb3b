"""Takes this thread's modes along into the threads, tasks and processes that it starts.

A mode takes part through a method `follower(kind)`. It returns None, or a function whose result is
a context manager for the new work. For a process, that function is pickled.
"""

from __future__ import annotations

import inspect
import os
import threading
from collections.abc import Iterable, Iterator, Sized
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial, wraps
from itertools import chain, islice
from multiprocessing.pool import Pool, ThreadPool
from multiprocessing.process import BaseProcess
from typing import Any, Callable, Literal

from . import turns
from .torch_private import TorchDispatchMode, dispatch_mode_count, dispatch_modes
from .turns import this_thread

Kind = Literal["thread", "process"]


class _ThreadState(threading.local):
    # A pool's workers serve whoever submits, so they follow nobody.
    is_in_pool = False


_state = _ThreadState()


def _leaders() -> list[Any]:
    if not dispatch_mode_count() or _state.is_in_pool:
        return []
    # Another copy of the package, such as the kernel hub's, takes its own modes along.
    own = (mode for mode in dispatch_modes() if isinstance(mode, TorchDispatchMode))
    return [mode for mode in own if hasattr(mode, "follower")]


def announce(kind: Kind) -> list[Any]:
    """Tells the modes of new work, and returns their followers."""
    return [follower for mode in _leaders() if (follower := mode.follower(kind))]


class _Followed:
    """A function that runs in the modes of the thread that made this object."""

    def __init__(self, function: Any, kind: Kind, is_task: bool = False) -> None:
        self.function = function
        self.followers = announce(kind)
        self.news = turns.heard_by(this_thread.itself) if kind == "thread" else {}
        self.inbox = this_thread.inbox if is_task and kind == "thread" else None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        turns.tell(this_thread.itself, self.news)
        with ExitStack() as stack:
            if self.inbox:
                stack.callback(turns.pass_on, this_thread.itself, self.inbox)
            for follower in self.followers:
                stack.enter_context(follower())
            return self.function(*args, **kwargs)


def _followed_items(items: Iterable[Any]) -> Iterator[Any]:
    iterator = iter(items)
    take_one = _Followed(lambda: [*islice(iterator, 1)], "thread")
    return chain.from_iterable(iter(take_one, []))


def _starting(kind: Kind, start: Callable[..., Any]) -> Callable[..., Any]:
    def start_in_modes(worker: Any) -> Any:
        if not _leaders():
            return start(worker)
        run = _Followed(worker.run, kind)
        # Taking it off again breaks the cycle, and leaves a process that can be pickled.
        worker.run = run if kind == "process" else partial(_run_once, worker, run)
        try:
            return start(worker)
        finally:
            if kind == "process":
                vars(worker).pop("run", None)

    return start_in_modes


def _run_once(thread: threading.Thread, run: _Followed) -> None:
    vars(thread).pop("run", None)
    try:
        run()
    finally:
        turns.pass_on(this_thread.itself, thread)


def _submitting(method: Callable[..., Any]) -> Callable[..., Any]:
    """For a pool's method that takes functions, or may start workers."""
    signature = inspect.signature(method)

    def submit_in_modes(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not _leaders():
            return method(pool, *args, **kwargs)
        has_threads = isinstance(pool, (ThreadPoolExecutor, ThreadPool, Future))
        call = signature.bind(pool, *args, **kwargs)
        for name, given in call.arguments.items():
            if given is None:
                continue
            if name in ("fn", "func", "initializer"):
                call.arguments[name] = _Followed(
                    given, "thread" if has_threads else "process", True
                )
            elif name in ("callback", "error_callback"):
                call.arguments[name] = _Followed(given, "thread", True)
            elif name == "iterable" and not isinstance(given, Sized):  # a worker would run it
                call.arguments[name] = _followed_items(given)
        try:
            _state.is_in_pool = not isinstance(pool, Future)
            return method(*call.args, **call.kwargs)
        finally:
            _state.is_in_pool = False

    return submit_in_modes


def _joining(join: Callable[..., Any]) -> Callable[..., Any]:
    def join_and_listen(thread: threading.Thread, timeout: float | None = None) -> None:
        join(thread, timeout)
        if turns.LAST_DRAWS and not thread.is_alive():
            turns.pass_on(thread, this_thread.itself)

    return join_and_listen


def _notifying(notify: Callable[..., Any]) -> Callable[..., Any]:
    def tell_and_notify(condition: threading.Condition, n: int = 1) -> None:
        if turns.LAST_DRAWS:
            turns.pass_on(this_thread.itself, condition)
        notify(condition, n)

    return tell_and_notify


def _leaving(leave: Callable[..., Any]) -> Callable[..., Any]:
    def listen_and_leave(condition: threading.Condition, *exception: Any) -> Any:
        try:
            if turns.LAST_DRAWS:
                for source in (condition, this_thread.inbox):
                    turns.pass_on(source, this_thread.itself)
        finally:
            leave(condition, *exception)

    return listen_and_leave


def _drop_modes_after_fork() -> None:
    """A forked pool's worker would inherit the modes of the thread that made it."""
    if _state.is_in_pool:
        _state.is_in_pool = False
        for mode in _leaders():
            mode.switch_off()


@cache
def install() -> None:
    for owner, names, wrapper in (
        (threading.Thread, "start", partial(_starting, "thread")),
        (BaseProcess, "start", partial(_starting, "process")),
        (ThreadPoolExecutor, "__init__ submit", _submitting),
        (ProcessPoolExecutor, "__init__ submit", _submitting),
        (Pool, "__init__ apply_async imap imap_unordered _map_async", _submitting),
        (Future, "add_done_callback", _submitting),
        (threading.Thread, "join", _joining),
        (threading.Condition, "notify", _notifying),
        (threading.Condition, "__exit__", _leaving),
    ):
        for name in names.split():
            method = getattr(owner, name)
            setattr(owner, name, wraps(method)(wrapper(method)))
    os.register_at_fork(after_in_child=_drop_modes_after_fork)
