"""The trace of one process under `run --record`, whose name may hold `{rank}`."""

from __future__ import annotations

import os
import sys
import time
from contextlib import ExitStack
from functools import wraps
from multiprocessing.util import Finalize
from typing import Any, Callable

import torch

from .._auditing.record import record
from .._auditing.trace_file import TraceReader
from .._core.torch_private import SET_DEFAULT_GROUP, wrap_in_torch


def rank_variables() -> list[str | None]:
    return [os.environ.get("RANK"), os.environ.get("LOCAL_RANK")]


class RankTrace:
    """Some launchers tell a process its rank only through `init_process_group`. Until then, its
    trace has the process's number in its name."""

    def __init__(self, pattern: str, recording: ExitStack) -> None:
        self._pattern, self._recording = pattern, recording
        self._process, self._has_rank = 0, False
        if "{rank}" in pattern and torch.distributed.is_available():
            wrap_in_torch(SET_DEFAULT_GROUP, self._noting_rank)

    def _name_for(self, rank: object) -> str:
        return self._pattern.replace("{rank}", str(rank))

    def begin(self, rank: object = None) -> None:
        rank = os.environ.get("RANK") if rank is None else rank
        self._process, self._start = os.getpid(), time.time()
        self._has_rank = rank is not None or "{rank}" not in self._pattern
        self._path = self._name_for(rank if self._has_rank else f"pid{self._process}")
        self._recording.callback(self._settle_name)
        self._recording.enter_context(record(self._path))
        Finalize(None, self._end, exitpriority=0)  # a forked process runs no atexit handlers

    def _end(self) -> None:
        error = getattr(sys, "last_value", None)
        self._recording.__exit__(error and type(error), error, None)

    def _noting_rank(self, set_group: Callable[[Any], None]) -> Callable[[Any], None]:
        @wraps(set_group)
        def set_group_and_rank(group: Any) -> None:
            set_group(group)
            if group is not None and self._process != os.getpid():
                self.begin(group.rank())
            elif group is not None and not self._has_rank:
                self._rename(group.rank())

        return set_group_and_rank

    def _rename(self, rank: object) -> None:
        os.replace(self._path, self._name_for(rank))
        self._path, self._has_rank = self._name_for(rank), True

    def _settle_name(self) -> None:
        """A lone process is rank 0. A launcher leaves that name to its child."""
        if self._has_rank or self._process != os.getpid() or not os.path.exists(self._path):
            return
        rank = os.environ.get("LOCAL_RANK", 0)
        name = self._name_for(rank)
        if not os.path.exists(name) or os.path.getmtime(name) < self._start:
            self._rename(rank)
            return
        with open(self._path, "rb") as file:
            if next(iter(TraceReader(file, self._path)), None) is None:
                os.remove(self._path)
