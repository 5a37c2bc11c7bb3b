"""Average pooling and upsampling"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._defs import routines
from .convolution import per_axis
from .table import decomposed, for_each, in_layout_of, require


class _Taps(NamedTuple):
    """Along one dimension, result i is sum(x[places[i]] * weights[i]) / divisors[i]."""

    places: Tensor
    weights: Tensor | None = None
    divisors: Tensor | None = None


def _along(values: Tensor, dim: int) -> Tensor:
    return values.view(-1, *[1] * (-1 - dim))


def _resample(
    x: Tensor, dim: int, taps: Sequence[Any], count: int, dtype: torch.dtype, is_backward: bool
) -> Tensor:
    """`taps` are as csrc/routines/resample.h takes them. A layout of channels last is kept."""
    is_channels_last = not x.is_contiguous() and x.movedim(1, -1).is_contiguous()
    dim %= x.dim()
    if is_channels_last and dim > 1:
        return _resample(x.movedim(1, -1), dim - 1, taps, count, dtype, is_backward).movedim(-1, 1)
    slabs, columns = math.prod(x.shape[:dim]), math.prod(x.shape[dim + 1 :])
    tables = [taps[1].new_empty(0) if y is None else y.flatten().contiguous() for y in taps]
    operands = x.contiguous().view(slabs, x.shape[dim], columns), *tables
    result = x.new_empty(slabs, count, columns, dtype=dtype)
    (y,) = routines.run("resample", operands, [result], is_backward)
    return y.view(*x.shape[:dim], count, *x.shape[dim + 1 :])


def _resampled(x: Tensor, axes: Sequence[_Taps]) -> Tensor:
    y = x
    for dim, (places, weights, divisors) in enumerate(axes, -len(axes)):
        if weights is None:
            y = y.index_select(dim, places)
            continue
        count, width = places.shape
        starts = torch.arange(count + 1, device=x.device) * width
        taps = places.clamp(0, y.shape[dim] - 1), weights, starts, divisors
        y = _resample(y, dim, taps, count, x.dtype if dim == -1 else torch.float64, False)
    return in_layout_of(x, y)


def _averaged_integers(x: Tensor, axes: Sequence[Any]) -> Tensor:
    y, counts = x.long(), x.new_ones((), dtype=torch.int64)
    for dim, (places, weights, divisors) in enumerate(axes, -len(axes)):
        taps = zip(places.clamp(0, y.shape[dim] - 1).T, weights.long().T)
        y = sum(y.index_select(dim, place) * _along(weight, dim) for place, weight in taps)  # type: ignore[assignment]
        counts = counts * _along(divisors.long(), dim)
    return in_layout_of(x, y.div(counts, rounding_mode="trunc").to(x.dtype))


def _resampled_back(g: Tensor, shape: Sequence[int], axes: Sequence[_Taps]) -> Tensor:
    y = g
    for dim, (places, weights, divisors) in enumerate(axes, -len(axes)):
        count, width = shape[dim], 1 if weights is None else places.shape[1]
        targets, order = places.clamp(0, count - 1).flatten().sort()
        starts = torch.searchsorted(targets, torch.arange(count + 1, device=g.device))
        weights = torch.ones_like(order).double() if weights is None else weights.flatten()[order]
        taps = order // width, weights, starts, divisors
        y = _resample(y, dim, taps, count, g.dtype if dim == -1 else torch.float64, True)
    return in_layout_of(g, y)


def _with_backward(names: str) -> str:
    return " ".join(f"{name} {name}_backward" for name in names.split())


def _windows(starts: Tensor, ends: Tensor, width: int, divisors: Tensor) -> _Taps:
    places = starts[:, None] + torch.arange(width, device=starts.device)
    return _Taps(places, (places < ends[:, None]).double(), divisors.double())


def _pooling_axes(
    x: Tensor,
    dims: int,
    kernel: list[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> list[_Taps]:
    axes: list[_Taps] = []
    options = (per_axis(values, dims) for values in (kernel, stride or kernel, padding))
    for n, k, s, p in zip(x.shape[-dims:], *options):
        fits = k > 0 and s > 0 and 0 <= 2 * p <= k and divisor != 0
        require(fits, "avg_pool", "kernel_size, stride, padding or the divisor is out of range")
        count = (n + 2 * p - k + (s - 1) * ceil_mode) // s + 1
        count -= ceil_mode and (count - 1) * s >= n + p
        require(count > 0, "avg_pool", f"the kernel is larger than the input {list(x.shape)}")
        starts = torch.arange(count, device=x.device) * s - p
        ends = (starts + k).clamp(max=n + p)
        first, last = starts.clamp(min=0), ends.clamp(max=n)
        counts = ends - starts if counts_padding else last - first
        if divisor is not None:
            counts = torch.full_like(counts, 1 if axes else divisor)
        axes.append(_windows(first, last, k, counts))
    return axes


def _adaptive_axes(x: Tensor, size: Sequence[int]) -> list[_Taps]:
    axes = []
    for n, m in zip(x.shape[-len(size) :], size):
        require(n > 0, "adaptive_avg_pool", f"the input {list(x.shape)} is empty")
        i, m = torch.arange(m, device=x.device), max(m, 1)
        starts, ends = i * n // m, ((i + 1) * n + m - 1) // m
        axes.append(_windows(starts, ends, -(-n // m) + (n % m > 0), ends - starts))
    return axes


@for_each(
    decomposed,
    _with_backward("avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d")
    + " adaptive_avg_pool2d adaptive_avg_pool3d",
)
def _average_pool(name: str, *args: Any) -> Tensor:
    """In float64, one dimension after another: a window's elements are added in order, and divided
    by their count. Backward, each element gets the exact sum of its shares. Integers are added in
    int64, and divided once, towards zero."""
    g = args[0] if name.endswith("backward") else None
    x, *options = args if g is None else args[1:]
    dims = 2 if "2d" in name else 3
    require(x.dim() - dims in (1, 2), name, f"the input {list(x.shape)} has the wrong rank")
    if "adaptive" in name:
        axes = _adaptive_axes(x, per_axis(options[0], dims) if g is None else g.shape[-dims:])
    else:
        axes = _pooling_axes(x, dims, *options)
    if g is None:
        return (_resampled if x.is_floating_point() else _averaged_integers)(x, axes)
    require(g.is_floating_point(), name, f"the gradient must be a float, not {g.dtype}")
    return _resampled_back(g, x.shape, axes)


def _cubic(distance: Tensor, a: float) -> Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return torch.where(distance < 1, near, far).masked_fill(distance >= 2, 0)


def _upsampling_axis(name: str, n: int, i: Tensor, aligned: bool, factor: float | None) -> _Taps:
    m, is_cubic, smooths = len(i), "cubic" in name, "_aa" in name
    step = 1 / factor if factor and factor > 0 and (m != n or is_cubic or smooths) else n / m
    if "nearest" in name:
        return _Taps(((i.float() + 0.5 * ("exact" in name)) * step).long().clamp(max=n - 1))
    if aligned:
        step = (n - 1) / (m - 1) if m > 1 else 0
    centres = i.double() * step if aligned and not smooths else (i.double() + 0.5) * step - 0.5
    centres = centres if is_cubic or smooths else centres.clamp(0, n - 1)
    stretch = max(step, 1) if smooths else 1
    reach = int(-(-stretch * (1 + is_cubic) // 1))
    places = centres.floor().long()[:, None] + torch.arange(1 - reach, reach + 1, device=i.device)
    distance = (places - centres[:, None]).abs() / stretch
    weights = _cubic(distance, -0.5 if smooths else -0.75) if is_cubic else (1 - distance).relu()
    if not smooths:
        return _Taps(places, weights)
    weights = weights.masked_fill((places < 0) | (places >= n), 0)
    return _Taps(places, weights, weights.sum(1))


@for_each(
    decomposed,
    _with_backward(
        "upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d "
        "_upsample_nearest_exact2d _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d "
        "upsample_trilinear3d upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa"
    ),
)
def _upsample(name: str, x: Tensor, size: list[int], *options: Any) -> Tensor:
    """The same, with the filter's weights. The nearest element's index is a float32 product."""
    is_backward = name.endswith("backward")
    shape, rest = options[0] if is_backward else x.shape, options[is_backward:]
    aligned, factors = (False, rest) if "nearest" in name else (rest[0], rest[1:])
    require(x.is_floating_point() or x.dtype is torch.uint8, name, f"cannot resize {x.dtype}")
    if x.dtype is torch.uint8 and "nearest" not in name:
        x = x.float()
        return _upsample(name, x, size, *options).round().clamp(0, 255).byte()
    fits = len(shape) == len(size) + 2 and min(*shape[2:], *size) > 0
    require(fits, name, f"cannot resize {list(shape)} to {size}")
    axes = [
        _upsampling_axis(name, n, torch.arange(m, device=x.device), aligned, factor)
        for n, m, factor in zip(shape[2:], size, [*factors, None, None, None])
    ]
    return _resampled_back(x, shape, axes) if is_backward else _resampled(x, axes)
