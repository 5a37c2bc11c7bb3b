"""Fake quantisation"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..._core.batches import SHORT_FLOATS
from ..._core.torch_private import assert_on_device
from ..._defs import quantize, routines
from .table import aten, decomposed, for_each, require, step_type, wide

_LEAST_SCALE = 6.1e-5  # as in torch, so that a scale stays normal in float16
_BAD_ZERO_POINT = "zero_point must lie between quant_min and quant_max"


def _check_zero_point(zero: Tensor, least: int, most: int) -> None:
    assert_on_device((zero.clamp(least, most) == zero).all(), f"fake_quantize: {_BAD_ZERO_POINT}")


def _codes(x: Tensor, scale: Tensor, zero: Tensor, least: int, most: int) -> Tensor:
    """One that is out of range lies just beyond it."""
    require(x.is_floating_point(), "fake_quantize", f"the input must be a float, not {x.dtype}")
    require(least <= most, "fake_quantize", "quant_min must not exceed quant_max")
    if zero.is_floating_point():
        return (wide(x) / scale + zero).round()
    _check_zero_point(zero, least, most)
    limits = {"min": max(least - 1, -(2**31)), "max": min(most + 1, 2**31 - 1)}
    return quantize(x.detach(), scale.detach(), torch.int32, zero_point=zero, **limits)  # type: ignore[arg-type]


def _faked(x: Tensor, scale: Tensor, zero: Tensor, least: int, most: int) -> tuple[Tensor, Tensor]:
    codes, is_number = _codes(x, scale, zero, least, most), x == x
    kept = codes.clamp(least, most)
    y = (kept.to(step_type(x.dtype)) - zero) * scale
    return y.to(x.dtype).where(is_number, x), (kept == codes) & is_number


def _flag(flag: Tensor, x: Tensor) -> Tensor:
    return flag.to(x.device).reshape(()) != 0


def _along(x: Tensor, axis: int | None, *parameters: Tensor) -> list[Tensor]:
    """For each channel, or without an axis for the whole tensor."""
    fits = axis is None or -x.dim() <= axis < x.dim()
    fits = fits and all(y.numel() == (1 if axis is None else x.shape[axis]) for y in parameters)
    require(fits, "fake_quantize", f"the scale and zero_point do not fit {list(x.shape)}")
    shape = [] if axis is None else [-1, *[1] * (x.dim() - 1 - axis % x.dim())]
    return [
        (wide(y) if y.is_floating_point() else y).to(x.device).reshape(shape) for y in parameters
    ]


def _switched(x: Tensor, is_on: Tensor, faked: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    is_on = _flag(is_on, x)
    return faked[0].where(is_on, x), faked[1] | ~is_on


def _in_one_pass(x: Tensor, scale: Any, zero: Any, *rest: Any) -> tuple[Tensor, Tensor] | None:
    """csrc/routines/layers/fake_quantize.h, for the three ops below. `rest` may start with a switch
    or an axis."""
    *first, least, most = rest
    if x.dtype not in SHORT_FLOATS or not -(2**16) <= least <= most <= 2**16:
        return None
    axis = first[0] if first and isinstance(first[0], int) else None
    if isinstance(zero, Tensor):
        if axis is not None and zero.is_floating_point():
            return None
        scale, zero = (
            y.flatten().contiguous() for y in _along(x, axis, scale.float(), zero.long())
        )
        _check_zero_point(zero, least, most)
    else:
        require(least <= zero <= most, "fake_quantize", _BAD_ZERO_POINT)
        scale, zero = (
            x.new_full([1], scale, dtype=torch.float32),
            x.new_full([1], zero, dtype=torch.int64),
        )
    switch = _flag(first[0], x).long().view(1) if first and axis is None else zero[:0]
    y = torch.empty_like(x)
    mask = torch.empty_like(y, dtype=torch.bool)
    length = y.numel() if axis is None or len(scale) == 1 else y.stride(axis)
    shape = y.numel() // max(len(scale) * length, 1), len(scale), length
    own = x if x.stride() == y.stride() else y.copy_(x)
    views = [z.as_strided([z.numel()], [1]).view(shape) for z in (own, y, mask)]
    routines.run("fake_quantize", [views[0], scale, zero, switch], views[1:], least, most)
    return y, mask


@decomposed("fake_quantize_per_tensor_affine_cachemask", kernel=_in_one_pass)
def _per_tensor(x: Tensor, scale: float, zero: int, least: int, most: int) -> tuple[Tensor, Tensor]:
    """(`quantize`(x) - zero_point) · scale, with a float32 scale. So x / scale is rounded once, and
    saturates. A NaN stays. A float zero_point is added to the rounded quotient first."""
    given = x.new_full([], scale, dtype=torch.float32), x.new_full([], zero, dtype=torch.int64)
    return _faked(x, *given, least, most)


@decomposed("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams", kernel=_in_one_pass)
def _per_tensor_of_tensors(
    x: Tensor, scale: Tensor, zero: Tensor, is_on: Tensor, *bounds: int
) -> Any:
    scale, zero = _along(x, None, scale.float(), zero.long())
    return _switched(x, is_on, _faked(x, scale, zero, *bounds))


@decomposed("fake_quantize_per_channel_affine_cachemask", kernel=_in_one_pass)
def _per_channel(x: Tensor, scale: Tensor, zero: Tensor, axis: int, *bounds: int) -> Any:
    scale, zero = _along(x, axis, scale.float(), zero)
    return _faked(x, scale, zero, *bounds)


_per_tensor_of_tensors.__doc__ = _per_channel.__doc__ = _per_tensor.__doc__


@for_each(
    decomposed,
    " ".join(
        f"_fake_quantize_learnable_per_{kind}_affine{ending}"
        for kind in ("channel", "tensor")
        for ending in ("", "_backward")
    ),
)
def _learnable(name: str, *args: Any) -> Any:
    """The same, with the zero_point rounded and clamped. The scale's gradient is the exact sum of
    g · (code - zero_point - x / scale), without the last term where x saturates. The zero_point's
    is that of -g · scale there."""
    g = args[0] if name.endswith("backward") else None
    x, given_scale, given_zero, *rest = args if g is None else args[1:]
    axis = rest.pop(0) if "channel" in name else None
    least, most, factor = rest[0], rest[1], rest[2] if len(rest) > 2 else 1
    scale, zero = _along(x, axis, given_scale.float(), given_zero.round().clamp(least, most).long())
    if g is None:
        return _faked(x, scale, zero, least, most)[0]
    codes = _codes(x, scale, zero, least, most)
    kept = codes.clamp(least, most)
    steps, is_inside = (kept - zero).to(step_type(x.dtype)), (kept == codes) & (x == x)
    slopes = steps - (wide(x) / scale).where(is_inside, 0), torch.where(is_inside, 0, -scale)
    sums = ((wide(g) * slope).sum_to_size(scale.shape) * factor for slope in slopes)
    return g * is_inside, *(
        y.to(like).view(like.shape) for y, like in zip(sums, (given_scale, given_zero))
    )


def _parameters(low: Tensor, high: Tensor, least: int, most: int, is_symmetric: bool) -> Any:
    low, high = low.double().clamp(max=0), high.double().clamp(min=0)
    is_centred, half = (low < 0) & (high > 0) & is_symmetric, (most - least) // 2
    step = (low / -(half + 1)).maximum(high / half)
    low, high = (step * -(half + 1)).where(is_centred, low), (step * half).where(is_centred, high)
    scale = (high - low) / (most - least)
    scale = scale.masked_fill(scale.float().reciprocal().isinf(), 0.1)
    zero = (least - low / scale).masked_fill(is_centred, (least + most) / 2)
    return scale.clamp(min=_LEAST_SCALE), zero.clamp(least, most).round()


@decomposed("_fused_moving_avg_obs_fq_helper")
def _observed(
    x: Tensor,
    observes: Tensor,
    is_on: Tensor,
    running_min: Tensor,
    running_max: Tensor,
    scale: Tensor,
    zero: Tensor,
    weight: float,
    least: int,
    most: int,
    axis: int,
    is_per_channel: bool = False,
    is_symmetric: bool = False,
) -> tuple[Tensor, Tensor]:
    """The running extremes move by `lerp`. The scale and zero_point follow from them in float64,
    by the rules of torch's CPU kernel."""
    require(not is_per_channel or axis < x.dim(), "fake_quantize", "ch_axis is out of range")
    rows = x.movedim(axis, 0).reshape(x.shape[axis], -1) if is_per_channel else x.reshape(1, -1)
    if is_per_channel and not running_min.numel():
        starts = (running_min, torch.inf), (running_max, -torch.inf), (scale, 1), (zero, 0)
        for state, start in starts:
            state.resize_(len(rows)).fill_(start)
    for running, own in zip((running_min, running_max), rows.aminmax(dim=1)):
        own = own.to(running.dtype).view(running.shape)
        moved = running.lerp(own, weight).where(running.isfinite(), own)
        running.copy_(moved.where(_flag(observes, x), running))
    for kept, own in zip(
        (scale, zero), _parameters(running_min, running_max, least, most, is_symmetric)
    ):
        kept.copy_(own.to(kept.dtype).view(kept.shape).where(_flag(is_on, x), kept))
    if not is_per_channel:
        per_tensor = aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams
        return per_tensor(x, scale, zero, is_on, least, most)
    faked = aten.fake_quantize_per_channel_affine_cachemask(x, scale, zero, axis, least, most)
    return _switched(x, is_on, faked)
