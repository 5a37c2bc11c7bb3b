"""Tells threads that take turns with a generator from threads that race for it.

Each draw gets a number, and each thread knows the last draw that it has heard of: through its
start, a join, or a threading.Condition, on which queues, events, barriers and futures are built. A
thread that draws without having heard of the last draw could as well have come first.
"""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Mapping
from typing import Any, Callable, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from .errors import NotReproducibleError, Refusal
from .torch_private import generator_id

# The number of a draw, by generator.
News = Mapping[int, int]


class Race(Refusal, NotReproducibleError):
    """A rule's caller takes it for a Refusal."""


class _Draw(NamedTuple):
    number: int
    state_after: Tensor


class _Listener:
    pass


class _ThisThread(threading.local):
    """threading.current_thread() cannot be asked while a thread starts."""

    def __init__(self) -> None:
        self.itself = _Listener()
        # Hears of its finished tasks, whose results may come by any route.
        self.inbox = _Listener()


this_thread = _ThisThread()
LAST_DRAWS: dict[int, _Draw] = {}
# By a listener of `this_thread`, a Thread that has ended, or a Condition.
_heard: WeakKeyDictionary[Any, News] = WeakKeyDictionary()
_numbers = itertools.count(1)
_lock = threading.RLock()


def heard_by(listener: Any) -> News:
    return _heard.get(listener, {})


def tell(listener: Any, news: News) -> None:
    if news:
        with _lock:
            old = heard_by(listener)
            _heard[listener] = {**old, **{k: n for k, n in news.items() if n > old.get(k, 0)}}


def pass_on(source: Any, listener: Any) -> None:
    tell(listener, heard_by(source))


def draw_in_turn(generator: torch.Generator, draw: Callable[[], Tensor]) -> Tensor:
    key, thread = generator_id(generator), this_thread.itself
    with _lock:
        last = LAST_DRAWS.get(key)
        # Another state means that the generator has been seeded since.
        if (
            last
            and heard_by(thread).get(key) != last.number
            and torch.equal(generator.get_state(), last.state_after)
        ):
            # No thread hears of this number, so the loser's error is not the only one.
            LAST_DRAWS[key] = last._replace(number=next(_numbers))
            raise Race(
                "threads race for a random generator; give each its own torch.Generator(), or "
                "order them with a join, a future, an Event or a Queue"
            )
        result, number = draw(), next(_numbers)
        LAST_DRAWS[key] = _Draw(number, generator.get_state())
        tell(thread, {key: number})
    return result


def forget_finished_draws() -> None:
    """As a block ends. Later blocks need not hear of what its thread has waited for."""
    with _lock:
        for key, number in heard_by(this_thread.itself).items():
            if key in LAST_DRAWS and LAST_DRAWS[key].number == number:
                del LAST_DRAWS[key]


def _start_afresh() -> None:
    global _lock
    _lock = threading.RLock()
    LAST_DRAWS.clear()


os.register_at_fork(after_in_child=_start_afresh)
