"""Runs a file as `python script.py` does.

runpy would not do: it gives `__file__` and `sys.argv[0]` one value, and takes `__main__` away
before the script's threads and exit handlers are done with it.
"""

from __future__ import annotations

import builtins
import os
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType


def run_script(source: bytes, argv: list[str]) -> int:
    """Returns the exit status, unless the script raises SystemExit or KeyboardInterrupt."""
    path = os.path.abspath(argv[0])
    main = ModuleType("__main__")
    loader = SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader, __builtins__=builtins)
    sys.modules["__main__"], sys.argv = main, argv
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(main))
    except Exception as error:
        frames = error.__traceback__ and error.__traceback__.tb_next  # all but this one
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    return 0
