"""What was set up outside a block and would compute inside it: workers, and CUDA graphs."""

from __future__ import annotations

import weakref
from contextvars import ContextVar
from functools import wraps
from typing import Any, Callable

import torch

from ..._core import torch_private
from ..._core.torch_private import wrap_in_torch
from ..block import is_in_block, running_block

_MARK = "exact_ops_began_in_block"
_last_captured: ContextVar[Callable[[], Any]] = ContextVar("graph", default=lambda: None)


def note_new_block() -> None:
    """An engine captures a model that enters a block of its own."""
    graph = _last_captured.get()()
    if graph is not None and torch.cuda.is_current_stream_capturing():
        setattr(graph, _MARK, True)


def _iterating(start: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(start)
    def with_workers_of_block(loader: Any) -> Any:
        if loader.persistent_workers and is_in_block() and not getattr(loader, _MARK, False):
            torch_private.drop_workers(loader)
            setattr(loader, _MARK, True)
        return start(loader)

    return with_workers_of_block


def _capturing(begin: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(begin)
    def note_and_begin(graph: Any, *args: Any, **kwargs: Any) -> None:
        setattr(graph, _MARK, is_in_block())
        _last_captured.set(weakref.ref(graph))
        begin(graph, *args, **kwargs)

    return note_and_begin


def _replaying(replay: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(replay)
    def replay_if_seen(graph: Any) -> None:
        if not getattr(graph, _MARK, False) and (block := running_block()):
            block.refuse("a CUDA graph", "it was captured outside the block", "cuda::graph")
        replay(graph)

    return replay_if_seen


def close() -> None:
    wrap_in_torch("torch.utils.data:DataLoader.__iter__", _iterating)
    wrap_in_torch("torch.cuda:CUDAGraph.capture_begin", _capturing)
    wrap_in_torch("torch.cuda:CUDAGraph.replay", _replaying)
