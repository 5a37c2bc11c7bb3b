"""Where in the user's code an op is called."""

from __future__ import annotations

import os
import sys
from typing import Any

import torch

_LIBRARIES = (
    os.path.dirname(torch.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    "<frozen",
)


def user_line(frame: Any = None) -> tuple[str, int]:
    """The innermost that is neither torch's nor ours."""
    frame = frame or sys._getframe()
    while frame and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("<unknown>", 0)
