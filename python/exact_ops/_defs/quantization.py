"""The real quotient, rounded once to an integer or float8 grid."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from .._core.call import apply
from .._core.numbers import box, boxed_once, checked_number, is_float, is_numpy_bool
from .._core.op import Op
from .._core.operators import call_any
from .._core.pointwise import POINTWISE
from .._core.promotion import FLOATS, INTEGERS, Operand
from .._core.torch_private import dispatch_mode_count
from .arithmetic import DIV

__all__ = ["quantize"]

FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)
_LIMITS = {
    **{x: torch.iinfo(x) for x in (torch.int8, torch.uint8, torch.int16, torch.int32)},
    **{x: torch.finfo(x) for x in FLOAT8},
}


def quantize(
    x: Tensor,
    scale: Operand,
    dtype: torch.dtype,
    *,
    zero_point: Operand = 0,
    min: float | None = None,
    max: float | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """x / scale rounded once to `dtype`, ties to even, plus `zero_point`, within `min` and `max`.

    `dtype` is int8, uint8, int16, int32, float8_e4m3fn or float8_e5m2. There is no gradient.
    """
    return call_any(QUANTIZE, (x, scale, zero_point), out, dtype=dtype, min=min, max=max)


def _is_on_grid(value: float, dtype: torch.dtype) -> bool:
    limits: Any = _LIMITS[dtype]
    if not limits.min <= value <= limits.max:
        return False
    if dtype not in FLOAT8:
        return value % 1 == 0
    binade = math.ldexp(0.5, math.frexp(max(abs(value), limits.tiny))[1])
    return value % (binade * limits.eps) == 0


@lru_cache
def _bounds(dtype: torch.dtype, least: float | None, most: float | None) -> tuple[float, float]:
    limits: Any = _LIMITS[dtype]
    for name, value in (("min", least), ("max", most)):
        if value is not None and not _is_on_grid(value, dtype):
            raise QUANTIZE.error(f"{name} must be a finite value of {dtype}, not {value}")
    least, most = limits.min if least is None else least, limits.max if most is None else most
    if least > most:
        raise QUANTIZE.error(f"min must not exceed max, but they are {least} and {most}")
    return float(least) + 0.0, float(most) + 0.0  # not -0


def _bound(name: str, value: Any) -> float | None:
    if value is None or type(value) in (int, float):
        return value
    is_number = is_float(value) or is_numpy_bool(value) or hasattr(value, "__index__")
    if isinstance(value, Tensor) or not is_number:
        raise QUANTIZE.error(f"{name} must be a number, not {type(value).__name__}", TypeError)
    return float(value)


def _check_tensor(name: str, x: Tensor, dtypes: frozenset[torch.dtype], wanted: str) -> None:
    if x.dtype not in dtypes or x.is_nested:
        raise QUANTIZE.error(f"{name} must be {wanted}, not {'nested' if x.is_nested else x.dtype}")


def _resolve(
    x: Any, scale: Any, zero_point: Any, *, dtype: Any, min: Any = None, max: Any = None
) -> tuple[Any, ...]:
    if not isinstance(dtype, torch.dtype) or dtype not in _LIMITS:
        names = ", ".join(map(str, _LIMITS))
        kind = RuntimeError if isinstance(dtype, torch.dtype) else TypeError
        raise QUANTIZE.error(f"dtype must be one of {names}, not {dtype!r}", kind)
    bounds = _bounds(dtype, _bound("min", min), _bound("max", max))
    floats = "a float16, bfloat16, float32 or float64 tensor"
    if not isinstance(x, Tensor):
        raise QUANTIZE.error(f"x must be a tensor, not {type(x).__name__}", TypeError)
    _check_tensor("x", x, FLOATS, floats)

    if isinstance(zero_point, Tensor):
        _check_tensor("zero_point", zero_point, INTEGERS, "an integer")
    else:
        zero_point = checked_number(QUANTIZE, 2, zero_point)
        if isinstance(zero_point, (float, torch.SymFloat)):
            raise QUANTIZE.error("zero_point must be an integer, not a float", TypeError)
        if isinstance(zero_point, int) and not -(2**63) <= zero_point < 2**63:
            raise QUANTIZE.error("zero_point must lie in [-2**63, 2**63)", OverflowError)
    if dtype in FLOAT8 and (isinstance(zero_point, Tensor) or zero_point != 0):
        raise QUANTIZE.error(f"{dtype} takes no zero_point")
    if type(zero_point) is int and not dispatch_mode_count():
        zero_point = boxed_once(QUANTIZE, 2, zero_point)

    if isinstance(scale, Tensor):
        _check_tensor("scale", scale, FLOATS, f"a number or {floats}")
    else:
        # Our own division converts to float32 in any floating-point mode, and can be traced.
        _, boxed = box(QUANTIZE, (x, checked_number(QUANTIZE, 1, scale)))
        scale = apply(DIV, (boxed, 1.0), torch.float32)
    return [x, scale, zero_point], *bounds, dtype


QUANTIZE = Op(POINTWISE, quantize, resolve=_resolve, casts_to_out=False)
