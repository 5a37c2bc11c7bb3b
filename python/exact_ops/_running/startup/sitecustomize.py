"""Puts a Python process that descends from `python -m exact_ops run` in the block.

That command puts this folder on PYTHONPATH, so Python imports this file as it starts. It may be
any Python, so the file needs only the standard library.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.util import find_spec


class _WithoutTorch:
    """A finder that refuses it. A tool that never imports torch can run as usual."""

    def __init__(self, cause: str) -> None:
        self.cause = cause

    def find_spec(self, name: str, *_: object) -> None:
        if name == "torch":
            raise RuntimeError(
                f"exact_ops run: {sys.executable} would run torch outside the block: {self.cause}"
            )


def _run_the_hidden_one() -> None:
    folder, own = os.path.dirname(__file__), sys.modules.pop(__name__)
    sys.path[:] = [path for path in sys.path if path != folder]
    if find_spec(__name__):
        import_module(__name__)
    else:
        sys.modules[__name__] = own


def _join() -> None:
    try:
        descendants = import_module("exact_ops._running.descendants")
    except ImportError as error:
        sys.meta_path.insert(0, _WithoutTorch(str(error)))  # type: ignore[arg-type]
    else:
        descendants.join()


try:
    _run_the_hidden_one()
finally:
    try:
        if os.environ.get("EXACT_OPS_RUN"):
            _join()
    except Exception as error:  # Python would report it, and then run the program
        print(f"exact_ops run: error: {error}", file=sys.stderr, flush=True)
        os._exit(2)
