"""Finds out whether a group's other ranks take part in the exact collectives.

A rank that runs torch's all-reduce meanwhile waits for other messages, so both would hang.
"""

from __future__ import annotations

import re
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import torch.distributed as dist

from .._core.torch_private import timeout_of

_SECONDS_BEFORE_WARNING = 20
_ADVICE = (
    "They may be outside reproducible(): every rank must enter it, or be started by "
    "`python -m exact_ops run`"
)
_OF_THE_NETWORK = "(?i)timed out|timeout|connection|closed"  # gloo's errors have no type
_greeted: WeakSet[Any] = WeakSet()


def _greet(group: Any) -> None:
    """Through the store, which needs no device."""
    store, start, pause = group.get_group_store(), time.monotonic(), 0.001
    store.set(f"exact_ops/{group.rank()}", "")
    absent, has_warned = range(group.size()), False
    while absent := [rank for rank in absent if not store.check([f"exact_ops/{rank}"])]:  # type: ignore[assignment]
        waited = time.monotonic() - start
        message = f"the group's ranks {absent} have not come to it in {waited:.0f} s"
        if waited > timeout_of(group):
            raise dist.DistStoreError(message)
        if waited > _SECONDS_BEFORE_WARNING and not has_warned:
            has_warned = True
            text = f"exact_ops: an exact collective is waiting: {message}. {_ADVICE}"
            warnings.warn(text, RuntimeWarning, stacklevel=1)
        time.sleep(pause := min(2 * pause, 0.5))


@contextmanager
def exchanging(group: Any) -> Iterator[None]:
    try:
        if group not in _greeted and re.search("gloo|[nx]ccl", dist.get_backend(group)):
            _greet(group)
            _greeted.add(group)
        yield
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or re.search(_OF_THE_NETWORK, str(error)):
            advice = f"The other ranks did not answer. {_ADVICE}"
            error.args = (f"exact_ops: an exact collective failed: {error}\n{advice}",)
        raise
