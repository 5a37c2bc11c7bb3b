"""Reads the stack, for where an op is called."""

from __future__ import annotations

import os
import sys
from types import CodeType
from typing import Any

import torch

_LIBRARIES = (
    os.path.dirname(torch.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    "<frozen",
)
# The modules whose frames lie between a call and a function mode.
_BEFORE_A_MODE = ("torch._tensor", "torch._ops", "torch.overrides")


def user_line(frame: Any = None) -> tuple[str, int]:
    """The innermost that is neither torch's nor ours."""
    frame = frame or sys._getframe()
    while frame and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("<unknown>", 0)


def calling_line(function: Any) -> tuple[str, int]:
    """From within a function mode: the line that called `function`, be it torch's or ours."""
    frame = sys._getframe(1)
    mode = frame.f_globals["__name__"]
    while frame.f_back and (
        frame.f_globals.get("__name__") in (mode, *_BEFORE_A_MODE)
        or frame.f_code.co_name == "__torch_function__"
        or frame.f_code is getattr(function, "__code__", None)
    ):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def caller_running(code: CodeType) -> Any:
    """The innermost frame that runs this code, or None."""
    frame: Any = sys._getframe()
    while frame and frame.f_code is not code:
        frame = frame.f_back
    return frame


def is_importing_library() -> bool:
    """Whether the innermost top level that runs is that of an installed module, for an import."""
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    caller = frame and frame.f_back
    is_imported = caller is not None and "importlib" in caller.f_code.co_filename
    return is_imported and f"-packages{os.sep}" in frame.f_code.co_filename
