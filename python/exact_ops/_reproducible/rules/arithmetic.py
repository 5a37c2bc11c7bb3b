"""Arithmetic, casts and ranges"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._core.casts import saturated
from ..._core.errors import Refusal
from ..._core.numbers import box
from ..._core.op import OPS
from ..._core.out import write_out
from ..._core.promotion import FLOATS, INTEGERS, Operand
from ..._core.torch_private import share_storage
from ..._defs import quantize
from ..._defs.arithmetic import FMA
from ..._defs.steps import Arithmetic
from .table import (
    aten,
    decomposed,
    divert_complex,
    for_each,
    has_no_floats,
    pointwise,
    require,
    rerouted,
    tensors_in,
    wide,
)

_ROUNDED_ALIKE = FLOATS | {torch.float8_e5m2}


def _rounds_once_in_torch(a: Any, b: Any, alpha: float = 1) -> bool:
    if alpha == 1 and isinstance(a, Tensor) and isinstance(b, Tensor) and a.dtype is b.dtype:
        return not a.is_complex()
    if alpha == 1 and type(b) is float and isinstance(a, Tensor) and a.dtype in FLOATS:
        return a.dtype.itemsize > 2
    if type(b) is type(alpha) is int and isinstance(a, Tensor) and a.dtype in INTEGERS:
        return True
    dtype = torch.result_type(a, b)
    return not dtype.is_complex and (dtype not in FLOATS or (alpha == 1 and dtype.itemsize > 2))


def _fma(x: Arithmetic, operands: tuple[Operand, ...], out: Tensor | None) -> Tensor:
    if out is not None:
        return write_out(FMA, box(FMA, operands), [x.dtype], out)
    result = x.fma(*operands)
    return result if result.dtype is x.dtype else result.to(x.dtype)


_arithmetic = partial(rerouted, unless=_rounds_once_in_torch, takes_out=True)


@for_each(_arithmetic, "add sub rsub")
def _add(name: str, a: Any, b: Any, alpha: float = 1, *, out: Tensor | None = None) -> Tensor:
    """a ± alpha · b, rounded once. A number becomes float32 first, as in `exact_ops.fma`."""
    divert_complex(a, b)
    x = Arithmetic(torch.result_type(a, b), dual=False)
    a, b = (b, a) if name == "rsub" else (a, b)
    alpha = alpha if name == "add" else -alpha
    return _fma(x, (b, alpha, a), out)


@_arithmetic("mul")
def _mul(a: Any, b: Any, *, out: Tensor | None = None) -> Tensor:
    """a · b, rounded once in the same way."""
    divert_complex(a, b)
    x = Arithmetic(torch.result_type(a, b), dual=False)
    return _fma(x, (a, b, -0.0), out)


@decomposed("polar")
def _polar(size: Tensor, angle: Tensor) -> Tensor:
    """size · cos(angle) + size · sin(angle) i."""
    return torch.complex(size * angle.cos(), size * angle.sin())


@for_each(
    rerouted, "addcdiv div floor_divide fmod lerp reciprocal remainder rsqrt sqrt", takes_out=True
)
@for_each(rerouted, "addcmul", unless=has_no_floats, takes_out=True)
def _exact(name: str, *args: Any, **options: Any) -> Tensor:
    """The exact op. `3 / x` is one division."""
    divert_complex(*args)
    return OPS[name].function(*args, **options)


def _is_of_integers(*args: Any, **options: Any) -> bool:
    """A float bound makes the result a float."""
    return has_no_floats(*args) and float not in map(type, args)


@for_each(
    rerouted,
    "amax amin aminmax clamp clamp_max clamp_min fmax fmin hardtanh max maximum min minimum",
    unless=_is_of_integers,
)
def _extreme(name: str, *args: Any, **options: Any) -> Any:
    """torch's, but a zero result is +0."""
    if name in ("fmax", "fmin"):  # the CPU's lets a signalling NaN win
        args = tuple(x + 0 if x.is_floating_point() else x for x in args)
    found = getattr(aten, name)(*args, **options)
    for x in found if isinstance(found, tuple) else [found]:
        x.add_(0)
    return found


@pointwise("angle")
def _angle_of_real(x: Tensor) -> Tensor:
    """π for a negative number, and else 0."""
    return torch.zeros_like(x).masked_fill(x < 0, math.pi).where(x == x, x)


@rerouted("signbit", unless=has_no_floats)
def _signbit(x: Tensor) -> Tensor:
    """A NaN counts as positive."""
    return x.signbit() & ~x.isnan()


@rerouted("copysign")
def _copysign(x: Tensor, sign: Operand) -> Tensor:
    """A NaN counts as positive."""
    if isinstance(sign, Tensor):
        return x.copysign(sign.masked_fill(sign.isnan(), 0))
    return x.copysign(sign if sign == sign else 0.0)  # type: ignore[arg-type]


@rerouted("equal", unless=lambda a, b: has_no_floats(a) and not a.is_complex(), takes_any=True)
def _equal(a: Tensor, b: Tensor) -> bool:
    """False if there is a NaN, also for a tensor and itself."""
    return a.equal(b) and not (share_storage(a, b) and a.isnan().any())


@rerouted("isin")
def _isin(x: Any, among: Any, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Compares in the dtype that `==` would, and takes repeats even with `assume_unique`."""
    dtype, device = torch.result_type(x, among), tensors_in([x, among])[0].device
    x, among = (
        y if isinstance(y, Tensor) else torch.scalar_tensor(y, dtype=type(y), device=device)  # type: ignore[arg-type]
        for y in (x, among)
    )
    return torch.isin(*(ready_to_cast(y, dtype).to(dtype) for y in (x, among)), invert=invert)


@pointwise("round", unless=lambda x, decimals=0: decimals == 0 or has_no_floats(x))
def _round(x: Tensor, decimals: int = 0) -> Tensor:
    """round(x · 10^d) / 10^d, or round(x / 10^-d) · 10^-d for a negative d."""
    scale = float(f"1e{abs(decimals)}")
    return (x * scale).round() / scale if decimals >= 0 else (x / scale).round() * scale


@for_each(pointwise, "deg2rad rad2deg")
def _angle(name: str, x: Tensor) -> Tensor:
    """One product."""
    return x * (math.pi / 180 if name == "deg2rad" else 180 / math.pi)


def casts_alike(x: Operand, dtype: torch.dtype | None) -> bool:
    if dtype is None or not isinstance(x, Tensor) or x.dtype is dtype:
        return True
    if dtype in _ROUNDED_ALIKE:
        # From float64, torch goes through float32 or not by version and processor.
        return dtype.itemsize > 2 or x.dtype not in (torch.float64, torch.complex128)
    if dtype.is_floating_point:
        return False
    is_whole = not (x.is_floating_point() or x.is_complex())
    return is_whole or dtype is torch.bool or dtype.is_complex


def ready_to_cast(x: Tensor, dtype: torch.dtype | None) -> Tensor:
    """`x`, or if torch's cast to `dtype` would differ by machine, values for which it does not."""
    if dtype is None or casts_alike(x, dtype):
        return x
    x = x.real if x.is_complex() else x
    if dtype in _ROUNDED_ALIKE:
        return x.float()
    if dtype is torch.float8_e4m3fn:
        return quantize(wide(x), 1.0, dtype)
    if dtype not in INTEGERS:
        raise Refusal(f"casts from {x.dtype} to {dtype} are not covered")
    return saturated(x, dtype)


@for_each(
    rerouted, "_to_copy", unless=lambda x, dtype=None, **_: casts_alike(x, dtype), takes_any=True
)
def _to_copy(name: str, x: Tensor, **options: Any) -> Tensor:
    """A cast to an integer or float8_e4m3fn saturates. In an integer, NaN becomes 0. From
    float64, a shorter float is reached through float32."""
    return getattr(aten, name)(ready_to_cast(x, options["dtype"]), **options)


@for_each(rerouted, "copy_ fill_", unless=lambda x, y, *_: casts_alike(y, x.dtype), takes_any=True)
def _copy(name: str, x: Tensor, source: Tensor, *options: Any) -> Tensor:
    """A cast to an integer or float8_e4m3fn saturates. In an integer, NaN becomes 0. From
    float64, a shorter float is reached through float32."""
    return getattr(x, name)(ready_to_cast(source, x.dtype), *options)


def _pastes_alike(x: Tensor, source: Tensor, *options: Any, **keywords: Any) -> bool:
    return casts_alike(source, x.dtype)


@for_each(
    rerouted, "diagonal_scatter select_scatter slice_scatter", unless=_pastes_alike, takes_any=True
)
def _paste(name: str, x: Tensor, source: Tensor, *options: Any, **keywords: Any) -> Tensor:
    """A cast to an integer or float8_e4m3fn saturates. In an integer, NaN becomes 0. From
    float64, a shorter float is reached through float32."""
    return getattr(aten, name)(x, ready_to_cast(source, x.dtype), *options, **keywords)


def _counts_in_integers(*bounds: float, dtype: torch.dtype | None = None, **_: Any) -> bool:
    return dtype not in FLOATS and all(isinstance(x, (int, torch.SymInt)) for x in bounds)


@decomposed("arange", unless=_counts_in_integers)
def _arange(*bounds: float, dtype: Any = None, device: Any = None, **_: Any) -> Tensor:
    """start + i · step, in float64, or in int64 for such a result."""
    start, _end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    like = aten.arange(*bounds, dtype=dtype, device="meta")
    if like.dtype not in FLOATS:
        start, step = int(start), int(step)
    i = torch.arange(like.shape[0], device=device)
    return ((i if like.dtype is torch.int64 else i.double()) * step + start).to(like.dtype)


@decomposed("linspace")
def _linspace(
    start: Any, end: Any, steps: int, dtype: Any = None, device: Any = None, **_: Any
) -> Tensor:
    """From the nearer end, in float64 steps of (end - start) / (steps - 1)."""
    require(steps >= 0, "linspace", "the number of steps must not be negative")
    dtype = dtype or torch.get_default_dtype()
    start, end = (float(x if dtype in FLOATS else int(x)) for x in (start, end))
    i, step = torch.arange(steps, device=device).double(), (end - start) / max(steps - 1, 1)
    return torch.where(i < max(steps // 2, 1), start + i * step, end - i.flip(0) * step).to(dtype)


@decomposed("logspace")
def _logspace(
    start: Any, end: Any, steps: int, base: float = 10, dtype: Any = None, **options: Any
) -> Tensor:
    """pow(base, `linspace`), in float64."""
    exponents = _linspace(start, end, steps, torch.float64, options.get("device"))
    return torch.pow(base, exponents).to(dtype or torch.get_default_dtype())


@decomposed("kaiser_window")
def _kaiser(size: int, periodic: bool = True, beta: float = 12, **options: Any) -> Tensor:
    """i0(beta · sqrt(1 - t²)) / i0(beta), in float64."""
    require(size >= 0, "kaiser_window", "the length must not be negative")
    window = aten.ones([size], **options)
    t = torch.linspace(-1, 1, size + periodic, dtype=torch.float64, device=window.device)[:size]
    heights = (beta * (1 - t * t).sqrt()).i0() / t.new_full([], beta).i0()
    return window.copy_(heights) if size > 1 else window


@for_each(decomposed, "blackman_window hamming_window hann_window")
def _window(name: str, size: int, periodic: bool = True, *weights: float, **options: Any) -> Tensor:
    """The sum of each weight times cos(k · 2π · i / n), in float32."""
    require(size >= 0, name, "the length must not be negative")
    first, second = (*weights, *(0.54, 0.46)[len(weights) :]) if "hamming" in name else (0.5, 0.5)
    first, third = (0.42, 0.08) if "blackman" in name else (first, 0)
    window = aten.ones([size], **options)
    if size < 2:
        return window
    turns = torch.arange(size, device=window.device).double() / (size - (not periodic))
    angle = (2 * math.pi * turns.minimum(1 - turns)).float()
    return window.copy_(first - second * angle.cos() + third * (2 * angle).cos())
