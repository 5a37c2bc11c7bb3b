"""Runs a file as `python script.py` does, or a module as `python -m` does.

runpy's public functions would not do: they give `__file__` and `sys.argv[0]` one value, and take
`__main__` away before the program's threads and exit handlers are done with it.
"""

from __future__ import annotations

import builtins
import os
import runpy
import sys
from contextlib import AbstractContextManager, nullcontext
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any


def run_program(
    source: bytes | None, argv: list[str], around: AbstractContextManager[Any] | None = None
) -> int:
    """Without a source, `argv[0]` names a module. Returns the exit status, unless the program
    raises SystemExit or KeyboardInterrupt."""
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    sys.modules["__main__"], sys.argv = main, argv
    try:
        with around or nullcontext():
            if source is None:
                runpy._run_module_as_main(argv[0])  # type: ignore[attr-defined]
            else:
                path = _prepare_script(main, argv[0])
                exec(compile(source, path, "exec", dont_inherit=True), vars(main))
    except Exception as error:
        frames = error.__traceback__ and error.__traceback__.tb_next  # all but this one
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    return 0


def _prepare_script(main: ModuleType, name: str) -> str:
    path = os.path.abspath(name)
    vars(main).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    return path
