"""Functions"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ... import _defs
from ..._core.op import OPS
from ..._core.promotion import Operand
from .table import (
    decomposed,
    divert_complex,
    divert_float64,
    float_result,
    for_each,
    pointwise,
    rerouted,
)

_LN_2 = 0.6931471805599453
# Beyond this, a hyperbolic function is its exponential part alone, in float32.
_FAR = 20.0
_POWERS_IN_FLOAT64: dict[Any, Any] = {
    0: torch.ones_like,
    0.5: _defs.sqrt,
    -0.5: _defs.rsqrt,
    -1: _defs.reciprocal,
    3: lambda x: x * x * x,
    -2: lambda x: _defs.reciprocal(x * x),
}


@for_each(
    rerouted,
    "cos erf exp exp2 expm1 gelu log log10 log1p log2 sigmoid silu sin tanh",
    takes_out=True,
)
def _exact(name: str, x: Tensor, **options: Any) -> Tensor:
    """The exact op."""
    divert_float64(x)
    return OPS[name].function(x, **options)


@rerouted("pow")
def _pow(x: Any, exponent: Any) -> Tensor:
    """The exact op. float64 has the exponents -2 to 3 as products, and ±0.5 as roots."""
    divert_complex(x, exponent)
    if isinstance(x, Tensor) and x.is_floating_point() and not isinstance(exponent, Tensor):
        if exponent in (1, 2):  # the same bits, sooner
            return x.clone() if exponent == 1 else x * x
        if x.dtype is torch.float64 and exponent in _POWERS_IN_FLOAT64:
            return _POWERS_IN_FLOAT64[exponent](x)
    if torch.result_type(x, exponent).is_floating_point:
        divert_float64(x, exponent)
    result = _defs.pow(x, exponent)
    # As torch's derivative has it for an even exponent. In float32, it would be even too.
    is_odd = type(exponent) is float and abs(exponent) > 2**24 and exponent % 2 == 1
    return result.copysign(x) if is_odd else result


@decomposed("ldexp")
def _ldexp(x: Tensor, n: Tensor) -> Tensor:
    """x · exp2(h) · exp2(h) · exp2(n - 2h) in float64, with h = trunc(n / 3)."""
    divert_float64(x, n)
    dtype, n = float_result(x, n), n.float().clamp(-300, 300)
    part = (n / 3).trunc()
    return (x.double() * part.exp2() * part.exp2() * (n - 2 * part).exp2()).to(dtype)


@pointwise("tan")
def _tan(x: Tensor) -> Tensor:
    """sin(x) / cos(x)."""
    divert_float64(x)
    return x.sin() / x.cos()


@pointwise("sinc")
def _sinc(x: Tensor) -> Tensor:
    """sin(π · x) / (π · x), or 1 at 0."""
    angle = x * math.pi
    return (angle.sin() / angle).masked_fill(x == 0, 1)


def _half_exp(size: Tensor) -> Tensor:
    root = (size / 2).exp()
    return root / 2 * root


@pointwise("sinh")
def _sinh(x: Tensor) -> Tensor:
    """±(t + t / (t + 1)) / 2, with t = expm1(abs(x)). From 20, ±h / 2 · h, with
    h = exp(abs(x) / 2)."""
    divert_float64(x)
    size = x.abs()
    t = size.expm1()
    return torch.where(size < _FAR, (t + t / (t + 1)) / 2, _half_exp(size)).copysign(x)


@pointwise("cosh")
def _cosh(x: Tensor) -> Tensor:
    """(e + 1 / e) / 2, with e = exp(abs(x)). From 20, as `sinh`."""
    divert_float64(x)
    size = x.abs()
    e = size.exp()
    return torch.where(size < _FAR, (e + e.reciprocal()) / 2, _half_exp(size))


@pointwise("asinh")
def _asinh(x: Tensor) -> Tensor:
    """±log1p(a + a² / (1 + sqrt(1 + a²))), with a = abs(x). From 2^12, ±(log(a) + log 2)."""
    divert_float64(x)
    a = x.abs()
    near = (a + a * a / (1 + (1 + a * a).sqrt())).log1p()
    return torch.where(a < 2**12, near, a.log() + _LN_2).copysign(x)


@pointwise("acosh")
def _acosh(x: Tensor) -> Tensor:
    """log1p(t + sqrt(t) · sqrt(x + 1)), with t = x - 1. From 2^12, log(x) + log 2."""
    divert_float64(x)
    t = x - 1
    return torch.where(x < 2**12, (t + t.sqrt() * (x + 1).sqrt()).log1p(), x.log() + _LN_2)


@pointwise("atanh")
def _atanh(x: Tensor) -> Tensor:
    """±log1p(2a / (1 - a)) / 2, with a = abs(x)."""
    divert_float64(x)
    a = x.abs()
    return ((2 * a / (1 - a)).log1p() / 2).copysign(x)


def _angle_of(y: Tensor, x: Tensor) -> Tensor:
    """Of float64 values, to a relative 2^-31."""
    a, b = y.abs(), x.abs()
    t = (a.minimum(b) / a.maximum(b)).masked_fill(a == b, 1).masked_fill((a == 0) & (b == 0), 0)
    for _ in range(2):  # halves the angle, to at most π / 16
        t = t / (1 + (1 + t * t).sqrt())
    series = torch.zeros_like(t)
    for n in range(11, 0, -2):
        series = 1 / n - t * t * series
    angle = 4 * t * series
    angle = torch.where(a > b, math.pi / 2 - angle, angle)
    return torch.where(x.signbit(), math.pi - angle, angle).copysign(y)


@for_each(pointwise, "acos asin atan atan2")
def _inverse_circular(name: str, x: Tensor, other: Any = None) -> Tensor:
    """The angle of a point, in float64: halved twice, and then six terms of the series."""
    divert_float64(x)
    x = x.double()
    if name.startswith("atan"):
        return _angle_of(x, torch.ones_like(x) if other is None else other.double())
    side = (1 - x * x).sqrt()
    return _angle_of(x, side) if name == "asin" else _angle_of(side, x)


@pointwise("hypot")
def _hypot(a: Tensor, b: Tensor) -> Tensor:
    """sqrt(a² + b²), in float64."""
    divert_float64(a)
    a, b = a.double(), b.double()
    return (a * a + b * b).sqrt().masked_fill(a.isinf() | b.isinf(), math.inf)


def _erf_slope(x: Tensor) -> Tensor:
    return (-x * x).float().exp().double() * (2 / math.sqrt(math.pi))


def _erfc_in_float64(x: Tensor) -> Tensor:
    """For float32 values. gelu(z) / z keeps the tail of the normal distribution, where erf is 1."""
    near, x = 1 - x.erf().double(), x.clamp(-_FAR, _FAR).double()
    z = (x * -math.sqrt(2)).float()
    reached = z.double() / -math.sqrt(2)
    far = 2 * functional.gelu(z).double() / z - _erf_slope(x) * (x - reached)
    return torch.where(x < 0.5, near, far)


@pointwise("erfc")
def _erfc(x: Tensor) -> Tensor:
    """1 - erf(x). From 0.5, 2 · gelu(z) / z at z = -x√2, corrected for the rounding of z."""
    divert_float64(x)
    return _erfc_in_float64(x)


@pointwise("erfinv")
def _erfinv(y: Tensor) -> Tensor:
    """Winitzki's approximation, and then three Newton steps on `erf`, or from 0.5 on `erfc`."""
    divert_float64(y)
    size = y.abs()
    log = (size.log1p() + (-size).log1p()).double()
    middle = 2 / (math.pi * 0.147) + log / 2
    x = ((middle * middle - log / 0.147).sqrt() - middle).clamp(min=0).sqrt().float()
    for _ in range(3):
        excess = torch.where(size < 0.5, x.erf() - size, 1 - size - _erfc_in_float64(x))
        x = (x - excess / _erf_slope(x.double())).float()
    return x.masked_fill(size == 1, math.inf).copysign(y)


@pointwise("logit")
def _logit(x: Tensor, eps: float | None = None) -> Tensor:
    """log(x / (1 - x)), after clamping to [eps, 1 - eps]."""
    if eps is not None and eps >= 0:
        x = torch.where(x < eps, eps, x.clamp(max=1 - eps))
    return (x / (1 - x)).log()


@pointwise("logit_backward")
def _logit_backward(g: Tensor, x: Tensor, eps: float | None = None) -> Tensor:
    """g / (x · (1 - x))."""
    least, outside = (0, math.nan) if eps is None or eps < 0 else (eps, 0)
    return (g / (x * (1 - x))).masked_fill((x < least) | (x > 1 - least), outside)


@for_each(pointwise, "xlogy special_xlog1py")
def _xlogy(name: str, *operands: Operand) -> Tensor:
    """x · log(y) or x · log1p(y), but 0 where x is 0 and y is no NaN."""
    x, y = (torch.as_tensor(a, dtype=float_result(*operands)) for a in operands)
    log = y.log() if name == "xlogy" else y.log1p()
    return torch.where((x != 0) | y.isnan(), x * log, 0)


@for_each(pointwise, "logaddexp logaddexp2")
def _logaddexp(name: str, a: Tensor, b: Tensor) -> Tensor:
    """max(a, b) + log1p(exp(-abs(a - b))), or its like in base 2."""
    gap = -(a - b).abs().masked_fill(a == b, 0)
    rest = gap.exp().log1p() if name == "logaddexp" else gap.exp2().log1p() / _LN_2
    return a.maximum(b) + rest
