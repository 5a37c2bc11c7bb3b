"""exact_ops.record(), which writes a trace of a run."""

from __future__ import annotations

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import torch

from .._core import following
from .._core.torch_private import (
    dispatch_modes,
    set_dispatch_modes,
    without_torch_dispatch,
    without_torch_function,
)
from .recorder import Recorder


def _claim(file: BinaryIO) -> None:
    """Empties it, unless another process is writing its own trace there."""
    if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError) as error:
            cause = "another process is recording to it; give each rank its own file"
            raise BlockingIOError(error.errno, cause, file.name) from None
        except OSError:  # the file system has no locks
            pass
        file.truncate(0)


@contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Writes a trace of this thread's ops, forward and backward, with a hash of each tensor.

    `python -m exact_ops diff A B` says where two traces part. See docs/reference/traces.md.

    >>> with exact_ops.record("a.jsonl"):
    ...     train(model)
    """
    with open(os.fspath(path), "ab") as file:
        _claim(file)
        with without_torch_function(), without_torch_dispatch():
            recorder = Recorder(file)
        following.install()
        error = None
        try:
            with (
                # With a thread for each device, backward's ops would come in no fixed order.
                torch.autograd.set_multithreading_enabled(False),
                # The compiler skips all code under a dispatch mode, and with fullgraph it raises.
                torch.compiler.set_stance("force_eager"),
            ):
                set_dispatch_modes([*dispatch_modes(), recorder])
                yield
        except BaseException as ending:
            error = ending
            raise
        finally:
            recorder.switch_off()
            recorder.finish(error)
