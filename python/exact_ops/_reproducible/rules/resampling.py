"""Pooling and upsampling"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._defs import routines
from .table import aten, for_each, in_layout_of, layout_of, per_axis, replaced, require, rerouted


def _pixels(x: Tensor, dims: int, is_last: bool) -> Tensor:
    """As csrc/routines/layers/pixels.h takes an image."""
    sides = [1] * (3 - dims) + [*x.shape[x.dim() - dims :]]
    if is_last:
        return x.movedim(1, -1).contiguous().view(x.shape[0], *sides, x.shape[1])
    return x.contiguous().view(math.prod(x.shape[:-dims]), *sides, 1)


def _run(
    name: str,
    operands: Sequence[Tensor],
    like: Tensor,
    sides: Sequence[int],
    options: Sequence[int],
    *dtypes: Any,
) -> list[Tensor]:
    """The results have the layout of `like`."""
    dims, shape = len(sides), [*like.shape[: -len(sides)], *sides]
    is_last = like.dim() == dims + 2 and layout_of(like) is not torch.contiguous_format
    x = [_pixels(own, dims, is_last) for own in operands]
    pixels = x[0].shape[0], *[1] * (3 - dims), *sides, x[0].shape[-1]
    results = [x[0].new_empty(pixels, dtype=dtype) for dtype in (None, *dtypes)]
    results = routines.run(name, x, results, *options)
    return [y.flatten(0, 3 - dims).movedim(-1, 1) if is_last else y.view(shape) for y in results]


def _resampled(
    kind: str,
    x: Tensor,
    sides: Sequence[int],
    is_backward: bool,
    options: Sequence[int],
    of_axes: Sequence[Any],
) -> Tensor:
    axes = [y for own in [()] * (3 - len(sides)) + [*of_axes] for y in (*own, 0, 0, 0)[:3]]
    count = -len(sides) if is_backward else len(sides)
    return _run(f"resample.{kind}", [x], x, sides, [count, *options, *axes])[0]


def _with_backward(names: str) -> str:
    return " ".join(f"{name} {name}_backward" for name in names.split())


def _windows(
    name: str, x: Tensor, kernel: Any, stride: Any, padding: Any, dilation: Any = (1,)
) -> list[Any]:
    """For each axis, those four."""
    dims = 2 if "2d" in name else 3
    require(x.dim() - dims in (1, 2), name, f"the input has the wrong rank, {x.dim()}")
    options = [per_axis(own, dims) for own in (kernel, stride or kernel, padding, dilation)]
    fits = all(len(own) == dims for own in options)
    fits = fits and all(min(k, s, d) > 0 and 0 <= 2 * p <= k for k, s, p, d in zip(*options))
    require(fits, name, "kernel_size, stride, padding or dilation is out of range")
    return [*zip(*options)]


def _pooled_sides(name: str, x: Tensor, windows: Sequence[Any], ceil_mode: bool) -> list[int]:
    sides = []
    for n, (k, s, p, d) in zip(x.shape[-len(windows) :], windows):
        count = (n + 2 * p - (k - 1) * d - 1 + (s - 1) * ceil_mode) // s + 1
        sides.append(count - 1 if ceil_mode and (count - 1) * s >= n + p else count)
        if not (n > 0 and sides[-1] > 0):
            require(False, name, f"the kernel is larger than the input {list(x.shape)}")
    return sides


def _averaged_integers(x: Tensor, spans: Sequence[Any], divisor: int | None) -> Tensor:
    """`spans` has each window's start, its end and its count, for each axis."""
    y, counts = x.long(), x.new_ones((), dtype=torch.int64)
    for dim, (starts, ends, own) in enumerate(spans, -len(spans)):
        before = torch.cat([torch.zeros_like(y.narrow(dim, 0, 1)), y.cumsum(dim)], dim)
        y = before.index_select(dim, ends) - before.index_select(dim, starts)
        counts = counts * own.view(-1, *[1] * (-1 - dim))
    return in_layout_of(x, y.div(divisor or counts, rounding_mode="trunc").to(x.dtype))


@for_each(rerouted, _with_backward("avg_pool2d avg_pool3d"))
def _average_pool(name: str, *args: Any) -> Tensor:
    """In float64, one dimension after another: a window's elements are added in order, and divided
    by their count. Backward, each element gets the exact sum of its shares. Integers are added in
    int64, and divided once, towards zero."""
    is_backward = name.endswith("backward")
    x, kernel, *given = args[is_backward:]
    defaults: list[Any] = [(), (0,), False, True, None]
    stride, padding, ceil_mode, counts_padding, divisor = [*given, *defaults[len(given) :]]
    require(divisor != 0, name, "the divisor must not be 0")
    windows = _windows(name, x, kernel, stride, padding)
    sides, pooled = x.shape[-len(windows) :], _pooled_sides(name, x, windows, ceil_mode)
    if is_backward:
        require(
            [*args[0].shape] == [*x.shape[: -len(sides)], *pooled],
            name,
            "the gradient has the wrong shape",
        )
    if is_backward or x.is_floating_point():
        return _resampled(
            "average",
            args[0],
            sides if is_backward else pooled,
            is_backward,
            [divisor or 0, counts_padding],
            windows,
        )
    spans = []
    for n, count, (k, s, p, _) in zip(sides, pooled, windows):
        starts = torch.arange(count, device=x.device) * s - p
        first, last = starts.clamp(min=0), (starts + k).clamp(max=n)
        spans.append(
            (
                first,
                last,
                (starts + k).clamp(max=n + p) - starts if counts_padding else last - first,
            )
        )
    return _averaged_integers(x, spans, divisor)


@for_each(
    rerouted,
    _with_backward("_adaptive_avg_pool2d _adaptive_avg_pool3d")
    + " adaptive_avg_pool2d adaptive_avg_pool3d",
)
def _adaptive_pool(name: str, first: Tensor, second: Any) -> Tensor:
    """As `avg_pool2d`."""
    is_backward, dims = name.endswith("backward"), 2 if "2d" in name else 3
    x = second if is_backward else first
    if x.dim() - dims not in (1, 2) or 0 in x.shape[-dims:]:
        require(False, name, f"the input {list(x.shape)} is empty, or has the wrong rank")
    sides = x.shape[-dims:] if is_backward else per_axis(second, dims)
    if is_backward or x.is_floating_point():
        return _resampled("adaptive", first, sides, is_backward, [0, 0], [()] * dims)
    spans = []
    for n, m in zip(x.shape[-dims:], sides):
        i, m = torch.arange(m, device=x.device), max(m, 1)
        starts, ends = i * n // m, ((i + 1) * n + m - 1) // m
        spans.append((starts, ends, ends - starts))
    return _averaged_integers(x, spans, None)


@for_each(
    rerouted,
    _with_backward(
        "upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d "
        "_upsample_nearest_exact2d _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d "
        "upsample_trilinear3d upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa"
    ),
)
def _upsample(name: str, x: Tensor, size: list[int], *options: Any) -> Tensor:
    """The same, with the filter's weights. The nearest element's index is a float32 product."""
    is_backward, is_nearest = name.endswith("backward"), "nearest" in name
    shape, rest = options[0] if is_backward else x.shape, options[is_backward:]
    aligned, factors = (False, rest) if is_nearest else (rest[0], rest[1:])
    require(x.is_floating_point() or x.dtype is torch.uint8, name, f"cannot resize {x.dtype}")
    if x.dtype is torch.uint8:
        return _upsample(name, x.float(), size, *options).round().clamp(0, 255).byte()
    if not (len(shape) == x.dim() == len(size) + 2 and all(n > 0 for n in (*shape[2:], *size))):
        require(False, name, f"cannot resize {list(shape)} to {size}")
    require(not is_backward or [*x.shape[2:]] == size, name, "the gradient has the wrong shape")
    kind = "nearest" if is_nearest else "cubic" if "cubic" in name else "linear"
    of_axes = [[routines.bits_of(own or 0)] for own in (*factors, None, None, None)[: len(size)]]
    flags = aligned, "_aa" in name or "exact" in name
    return _resampled(kind, x, shape[2:] if is_backward else size, is_backward, flags, of_axes)


@for_each(rerouted, _with_backward("max_pool2d_with_indices max_pool3d_with_indices"))
def _max_pool(name: str, *args: Any) -> Any:
    """The first of a window's largest elements wins, or its last NaN. Backward, each element gets
    the exact sum over the windows that it won."""
    is_backward = name.endswith("backward")
    x, kernel, *given = args[is_backward:]
    if not is_backward and not (x.is_floating_point() and routines.run_on(x)):
        # With one channel, a contiguous tensor can have the strides of channels_last.
        plain = x.contiguous().view(-1).view(x.shape)
        return tuple(in_layout_of(x, y) for y in getattr(aten, name)(plain, kernel, *given))
    defaults: list[Any] = [(), (0,), (1,), False]
    stride, padding, dilation, ceil_mode, *indices = [*given, *defaults[len(given) :]]
    windows = _windows(name, x, kernel, stride, padding, dilation)
    options = [y for own in zip(*[(1, 1, 0, 1)] * (3 - len(windows)), *windows) for y in own]
    if is_backward:
        return _run("max_pool_backward", [args[0], *indices], x, x.shape[-len(windows) :], options)[
            0
        ]
    sides = _pooled_sides(name, x, windows, ceil_mode)
    return tuple(_run("max_pool", [x], x, sides, options, torch.int64))


@replaced("max_pool1d")
def _max_pool1d(*args: Any) -> Tensor:
    """`max_pool1d_with_indices`."""
    return aten.max_pool1d_with_indices(*args)[0]
