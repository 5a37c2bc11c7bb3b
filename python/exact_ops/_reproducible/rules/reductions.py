"""Reductions and scans"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ..._core.errors import Refusal
from ..._core.op import OPS
from ..._defs.steps import Arithmetic
from .arithmetic import ready_to_cast
from .table import (
    aten,
    decomposed,
    float_result,
    for_each,
    has_no_floats,
    replaced,
    require,
    rerouted,
    step_type,
    wide,
)


@for_each(rerouted, "cumsum sum", unless=has_no_floats)
@for_each(rerouted, "mean")
def _exact(name: str, x: Tensor, *args: Any, **options: Any) -> Tensor:
    """The exact op."""
    return OPS[name].function(ready_to_cast(x, options.get("dtype")), *args, **options)


@decomposed("allclose")
def _allclose(*args: Any) -> bool:
    """`isclose` of each."""
    return bool(aten.isclose(*args).all())


@decomposed("nansum")
def _nansum(x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    """The exact sum."""
    return x.masked_fill(x.isnan(), 0).sum(dim, keepdim, dtype=dtype)


@decomposed("trace")
def _trace(x: Tensor) -> Tensor:
    """The exact sum."""
    require(x.dim() == 2, "trace", f"expected a matrix, not {list(x.shape)}")
    return x.diagonal().sum()


def moments(x: Tensor, dim: Any, correction: float = 0) -> tuple[Tensor, Tensor]:
    """The variance and the mean in float64, with the dimensions kept."""
    x = x.double()
    mean = x.mean(dim, True)
    deviations = x - mean
    count = x.numel() // max(mean.numel(), 1)
    return (deviations * deviations).sum(dim, True) / max(count - correction, 0), mean


def without(x: Tensor, dim: Any, keepdim: bool) -> Tensor:
    return x if keepdim else x.squeeze(dim) if dim else x.squeeze()


@for_each(decomposed, "std std_mean var var_mean")
def _variance(
    name: str, x: Tensor, dim: Any = None, correction: Any = None, keepdim: bool = False
) -> Any:
    """sum((x - mean(x))²) / (n - correction), and its root, in float64."""
    require(x.is_floating_point(), name, f"the input must be a float, not {x.dtype}")
    spread, mean = moments(x, dim, 1 if correction is None else correction)
    spread = spread.sqrt() if name.startswith("std") else spread
    spread, mean = (without(y, dim, keepdim).to(x.dtype) for y in (spread, mean))
    return (spread, mean) if name.endswith("mean") else spread


@decomposed("linalg_vector_norm norm")
def _norm(
    x: Tensor, p: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    """For p = 2, sqrt(sum(x²)) in float64. For p = 0, 1 and ±inf, exact. Else m · sum((abs(x) /
    m)^p)^(1 / p), with m the largest magnitude, or for a negative p the least."""
    require(x.is_floating_point(), "norm", f"the input must be a float, not {x.dtype}")
    x = x.to(dtype or x.dtype)
    if p in (None, 2):
        squares = Arithmetic(torch.float64, dual=False).fma(x, x, -0.0)
        return squares.sum(dim, keepdim).sqrt().to(x.dtype)
    if p in (0, 1) or (x.numel() == 0 and 0 < p < math.inf):
        return (x.abs() if p else (x != 0).to(x.dtype)).sum(dim, keepdim)
    size = wide(x).abs()
    unit = (size.amax if p > 0 else size.amin)(dim or (), True)
    if abs(p) != math.inf:
        unit = unit.masked_fill((unit == 0) | unit.isinf(), 1)
        unit = unit * (size / unit).pow(p).sum(dim, True).pow(1 / p)
    return without(unit, dim, keepdim).to(x.dtype)


@decomposed("dist")
def _dist(a: Tensor, b: Tensor, p: float = 2) -> Tensor:
    """The norm of a - b."""
    return _norm(a - b, p)


# torch's derivative works in float64 on the CPU and in float32 on a GPU.
@for_each(replaced, "renorm renorm_")
def _renorm(name: str, x: Tensor, p: float, dim: int, most: float) -> Tensor:
    """x · (maxnorm / (norm + 1e-7)), where the norm is larger. The derivative is that of those
    steps."""
    require(x.dim() > 1 and p > 0 and most >= 0, name, "needs 2 dimensions, p > 0, maxnorm ≥ 0")
    y = x.to(step_type(x.dtype), copy=name == "renorm_")
    norm = y.norm(p, [d for d in range(x.dim()) if d != dim % x.dim()], True)
    result = (y * torch.where(norm > most, torch.div(most, norm + 1e-7), 1)).to(x.dtype)
    return x.copy_(result) if name == "renorm_" else result


@decomposed("logsumexp")
def _logsumexp(x: Tensor, dim: list[int], keepdim: bool = False) -> Tensor:
    """log(sum(exp(x - m))) + m, with m = max(x), or 0 if that is not finite."""
    dtype = float_result(x)
    x = x.to(step_type(dtype))
    top = x.amax(dim, True).nan_to_num(0, 0, 0) if x.numel() else 0
    return without((x - top).exp().sum(dim, True).log() + top, dim, keepdim).to(dtype)


@decomposed("_logcumsumexp logcumsumexp")
def _logcumsumexp(x: Tensor, dim: int) -> Tensor:
    """In float64, each element takes the `logaddexp` with the one 1, 2, 4, … places before it."""
    require(x.is_floating_point(), "logcumsumexp", f"the input must be a float, not {x.dtype}")
    y, distance = torch.atleast_1d(x).movedim(dim, 0).to(torch.float64, copy=True), 1
    while distance < len(y):
        y = torch.cat([y[:distance], y[distance:].logaddexp(y[:-distance])])
        distance *= 2
    return y.movedim(0, dim).to(x.dtype).reshape(x.shape).contiguous()


@decomposed("linalg_cross", unless=has_no_floats)
def _cross(a: Tensor, b: Tensor, dim: int = -1) -> Tensor:
    """Two products and their difference, in float64."""
    require(a.shape[dim] == b.shape[dim] == 3, "cross", "the dimension must have 3 elements")
    x, y = a.double(), b.double()
    return (x.roll(-1, dim) * y.roll(1, dim) - x.roll(1, dim) * y.roll(-1, dim)).to(a.dtype)


@for_each(rerouted, "_unique _unique2 unique_consecutive unique_dim")
def _unique(name: str, x: Tensor, *args: Any) -> Any:
    """torch's, with +0 for either zero. NaNs are refused."""
    if x.is_floating_point():
        if x.isnan().any():
            raise Refusal("the order of NaNs differs by device")
        x = x + 0
    return getattr(aten, name)(x, *args)


@decomposed("bincount", unless=lambda x, weights=None, minlength=0: weights is None)
def _bincount(x: Tensor, weights: Any = None, minlength: int = 0) -> Tensor:
    """The exact sum."""
    weights = weights if weights.dtype is torch.float32 else weights.double()
    return weights.new_zeros(len(x.bincount(None, minlength))).index_add(0, x.long(), weights)


@decomposed("histc")
def _histc(x: Tensor, bins: int = 100, least: Any = 0, most: Any = 0) -> Tensor:
    """The bin is floor((x - min) · bins / (max - min)), in float64."""
    y = x.flatten().double()
    if least == most and len(y):
        least, most = y.min().item(), y.max().item()
    if least == most:
        least, most = least - 1, most + 1
    require(bins > 0 and 0 < most - least < math.inf, "histc", "needs bins, and a finite range")
    places = ((y - least) * bins / (most - least)).clamp(0, bins - 1).long()
    counts = ((y >= least) & (y <= most)).long()
    return counts.new_zeros(bins).index_add(0, places, counts).to(x.dtype)
