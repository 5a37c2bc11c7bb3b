"""Correctly rounded division, roots and FMA for PyTorch: the same bits on every device."""

from . import testing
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

__all__ = [
    "addcdiv",
    "addcmul",
    "backends",
    "div",
    "floor_divide",
    "fma",
    "fmod",
    "lerp",
    "reciprocal",
    "remainder",
    "rsqrt",
    "sqrt",
    "testing",
]
