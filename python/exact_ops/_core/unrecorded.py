"""Marks the steps that only guard against rare operands, which a trace leaves out."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

IS_UNRECORDED = ContextVar("exact_ops.unrecorded", default=False)


@contextmanager
def unrecorded() -> Iterator[None]:
    token = IS_UNRECORDED.set(True)
    try:
        yield
    finally:
        IS_UNRECORDED.reset(token)
