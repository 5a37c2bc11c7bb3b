"""Convolutions"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..._core.batches import SHORT_FLOATS
from ..._core.numbers import holds
from ..._defs import routines
from .table import decomposed, in_layout_of, require

# Up to this many results for each group, a product would not pay for its copies of the input.
_MOST_DIRECT_CHANNELS = 8


class _Axis(NamedTuple):
    kernel: int
    stride: int
    padding: int
    dilation: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1


def per_axis(values: Sequence[int], count: int) -> Sequence[int]:
    return [*values] * count if len(values) == 1 else values


def _axes(weight: Tensor, *options: Sequence[int]) -> list[_Axis]:
    count = weight.dim() - 2
    return list(map(_Axis, weight.shape[2:], *(per_axis(x, count) for x in options)))


def _padded(x: Tensor, sides: Sequence[tuple[int, int]]) -> Tensor:
    flat = [side for pair in reversed(sides) for side in pair]
    return functional.pad(x, flat) if any(flat) else x


def _padded_for(x: Tensor, axes: Sequence[_Axis], size: Sequence[int]) -> Tensor:
    needed = [(n - 1) * axis.stride + axis.span for n, axis in zip(size, axes)]
    return _padded(
        x, [(a.padding, n - m - a.padding) for a, n, m in zip(axes, needed, x.shape[2:])]
    )


def _is_thin(x: Tensor, other: Tensor, channels: int) -> bool:
    are_short = x.dtype is other.dtype and x.dtype in SHORT_FLOATS
    return are_short and holds(channels <= _MOST_DIRECT_CHANNELS)


def _in_groups(x: Tensor, dim: int, groups: int) -> Tensor:
    """With three dimensions of places, as csrc/routines/convolution.h takes it."""
    x = x.unflatten(dim, (groups, x.shape[dim] // groups))
    return x[(slice(None),) * 3 + (None,) * (6 - x.dim())]


def _bias_in_groups(bias: Any, x: Tensor, groups: int, channels: int) -> Tensor:
    zeros = bias is None
    return x.new_zeros(()).expand(groups, channels) if zeros else bias.reshape(groups, channels)


def _steps(axes: Sequence[_Axis]) -> list[int]:
    """The strides, dilations and paddings of three axes."""
    axes = [*[_Axis(1, 1, 0, 1)] * (3 - len(axes)), *axes]
    return [getattr(axis, name) for name in ("stride", "dilation", "padding") for axis in axes]


def _as_result(grouped: Tensor, size: Sequence[int]) -> Tensor:
    return grouped.flatten(1, 2)[(slice(None),) * 2 + (0,) * (3 - len(size))]


def _correlated_directly(
    x: Tensor, weight: Tensor, bias: Any, axes: Sequence[_Axis], groups: int, size: Sequence[int]
) -> Tensor:
    image = _padded_for(x, axes, size).float()
    # With the channels innermost, they can be the lanes of a vector.
    weight = weight.float().movedim(0, -1).contiguous().movedim(-1, 0)
    bias = _bias_in_groups(bias, x, groups, len(weight) // groups).float()
    if holds(image.stride(1) < image.stride(-1)):
        y = x.new_empty(x.shape[0], *size, len(weight)).movedim(-1, 1)
    else:
        y = x.new_empty(x.shape[0], len(weight), *size)
    operands = _in_groups(image, 1, groups), _in_groups(weight, 0, groups), bias
    (y,) = routines.run("correlate", operands, [_in_groups(y, 1, groups)], *_steps(axes)[:6])
    return _as_result(y, size)


def _weight_gradient(
    image: Tensor, g: Tensor, weight: Tensor, axes: Sequence[_Axis], groups: int
) -> Tensor:
    if not _is_thin(image, g, len(weight) // groups):
        rows = g.transpose(0, 1).flatten(1).unflatten(0, (groups, -1))
        return rows.bmm(_patches(image, axes, groups, g.shape[2:]).mT).view(weight.shape)
    image = _padded_for(image, axes, g.shape[2:])
    operands = [_in_groups(x, 1, groups) for x in (image.float(), in_layout_of(image, g).float())]
    result = _in_groups(g.new_empty(weight.shape), 0, groups)
    return routines.run("correlation_weight", operands, [result], *_steps(axes)[:6])[0].view_as(
        weight
    )


def _patches(x: Tensor, axes: Sequence[_Axis], groups: int, size: Sequence[int]) -> Tensor:
    """For each group, a column of terms for each place of a result of this size."""
    x = _padded_for(x, axes, size)
    for dim, axis in enumerate(axes, 2):
        x = x.unfold(dim, axis.span, axis.stride)[..., :: axis.dilation]
    places, taps = range(2, 2 + len(axes)), range(2 + len(axes), x.dim())
    terms = x.shape[1] // groups * math.prod(axis.kernel for axis in axes)
    return x.permute(1, *taps, 0, *places).reshape(groups, terms, x.shape[0] * math.prod(size))


def _correlated(
    x: Tensor, weight: Tensor, bias: Any, axes: Sequence[_Axis], groups: int, size: Sequence[int]
) -> Tensor:
    if _is_thin(x, weight, len(weight) // groups):
        return _correlated_directly(x, weight, bias, axes, groups, size)
    columns, rows = _patches(x, axes, groups, size), weight.flatten(1).unflatten(0, (groups, -1))
    if bias is not None:  # as one more term
        columns = functional.pad(columns, (0, 0, 0, 1), value=1)
        rows = torch.cat([rows, bias.reshape(groups, -1, 1)], -1)
    return rows.bmm(columns).view(len(weight), x.shape[0], *size).transpose(0, 1)


def _by_phases(
    x: Tensor, weight: Tensor, bias: Any, axes: Sequence[_Axis], groups: int, size: Sequence[int]
) -> Tensor:
    """A correlation with a channel for each place modulo the stride, which then interleave."""
    weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    channels, plain, lengths = len(weight), [], []
    for dim, (axis, n) in enumerate(zip(axes, size), 2):
        dilation = axis.dilation if axis.stride == 1 else 1
        spacing = axis.dilation // dilation
        taps = (axis.kernel - 1) * spacing // axis.stride + 1
        spread = weight.new_zeros(*weight.shape[:dim], taps * axis.stride, *weight.shape[dim + 1 :])
        spread.movedim(dim, 0)[::spacing][: axis.kernel] = weight.movedim(dim, 0)
        weight = spread.unflatten(dim, (taps, axis.stride)).flip(dim).movedim(dim + 1, 1)
        weight = weight.flatten(0, 1)
        plain.append(_Axis(taps, 1, (taps - 1) * dilation - axis.padding // axis.stride, dilation))
        lengths.append((n - 1 + axis.padding % axis.stride) // axis.stride + 1)
    strides = [axis.stride for axis in axes]
    bias = None if bias is None else bias[:, None].expand(-1, math.prod(strides))
    y = _correlated(x, weight, bias, plain, groups, lengths).unflatten(1, (channels, *strides))
    order = [d for k in range(2, 2 + len(axes)) for d in (k + len(axes), k)]
    y = y.permute(0, 1, *order).reshape(
        x.shape[0], channels, *(n * s for n, s in zip(lengths, strides))
    )
    starts = (axis.padding % axis.stride for axis in axes)
    return y[(..., *(slice(start, start + n) for start, n in zip(starts, size)))]


def _transposed(
    x: Tensor, weight: Tensor, bias: Any, axes: Sequence[_Axis], groups: int, size: Sequence[int]
) -> Tensor:
    y = in_layout_of(x, _by_phases(x, weight, bias, axes, groups, size))
    has_no_zero_terms = all(axis.kernel == axis.stride == axis.dilation == 1 for axis in axes)
    if has_no_zero_terms or not x.is_floating_point():
        return y
    bias = _bias_in_groups(bias, x, groups, weight.shape[1])
    operands = _in_groups(x, 1, groups), _in_groups(weight, 0, groups), bias
    (y,) = routines.run("mend_transposed", operands, [_in_groups(y, 1, groups)], *_steps(axes))
    return _as_result(y, size)


@decomposed("convolution _convolution")
def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    extra: list[int],
    groups: int,
    *cudnn_options: bool,
) -> Tensor:
    """Each real result, with its bias, rounded once. Padding is terms of zero, which an infinite
    weight turns into NaN; a transposed convolution has none."""
    shapes = f"the input {list(x.shape)} and the weight {list(weight.shape)}"
    fits = 2 < x.dim() == weight.dim() <= 5 and groups > 0 and len(weight) % groups == 0
    fits = fits and x.shape[1] == (len(weight) if transposed else weight.shape[1] * groups)
    require(fits, "convolution", f"{shapes} do not fit in {groups} groups")
    axes = _axes(weight, stride, padding, dilation)
    is_valid = len(axes) == x.dim() - 2 and min(stride + dilation) > 0 <= min(padding + extra)
    require(is_valid, "convolution", "stride, padding or dilation is out of range")
    if transposed:
        given = list(zip(axes, x.shape[2:], per_axis(extra, len(axes))))
        fits = all(more < max(a.stride, a.dilation) for a, _, more in given)
        require(fits, "convolution", "output_padding must be less than the stride or the dilation")
        size = [(n - 1) * a.stride + a.span - 2 * a.padding + more for a, n, more in given]
    else:
        size = [(n + 2 * a.padding - a.span) // a.stride + 1 for a, n in zip(axes, x.shape[2:])]
    require(min(size) > 0, "convolution", f"{shapes} give an empty result")
    if bias is not None:
        count = weight.shape[1] * groups if transposed else len(weight)
        fits = bias.shape == (count,) and bias.dtype is x.dtype
        require(fits, "convolution", f"the bias must be {x.dtype} [{count}]")
    y = (_transposed if transposed else _correlated)(x, weight, bias, axes, groups, size)
    return in_layout_of(weight if x.is_contiguous() else x, y)


@decomposed("convolution_backward")
def _convolution_backward(
    g: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_shape: Any,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    extra: list[int],
    groups: int,
    wanted: list[bool],
) -> tuple[Tensor | None, ...]:
    """Each real gradient, rounded once."""
    axes, of_x, of_weight = _axes(weight, stride, padding, dilation), None, None
    if wanted[0]:
        back = _correlated if transposed else _transposed
        of_x = in_layout_of(x, back(g, weight, None, axes, groups, x.shape[2:]))
    if wanted[1]:
        image, result = (g, x) if transposed else (x, g)
        of_weight = _weight_gradient(image, result, weight, axes, groups)
    return of_x, of_weight, g.sum([0, *range(2, g.dim())]) if wanted[2] else None
