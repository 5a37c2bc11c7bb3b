"""Correctly rounded division, roots and FMA for PyTorch: the same bits on every device."""

from . import _ops, layers, optim, testing  # noqa: F401 (_ops is first, to check torch's version)
from ._audit import audit
from ._backends import backends
from ._functions import (
    addcdiv,
    addcmul,
    div,
    floor_divide,
    fma,
    fmod,
    lerp,
    reciprocal,
    remainder,
    rsqrt,
    sqrt,
)
from ._mode import mode

__all__ = [
    "addcdiv",
    "addcmul",
    "audit",
    "backends",
    "div",
    "floor_divide",
    "fma",
    "fmod",
    "layers",
    "lerp",
    "mode",
    "optim",
    "reciprocal",
    "remainder",
    "rsqrt",
    "sqrt",
    "testing",
]
