"""Softmax and the norms"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _defs
from ..._ops import ops
from .reductions import moments
from .table import (
    aten,
    decomposed,
    divert_float64,
    for_each,
    in_layout_of,
    replaced,
    require,
    rerouted,
    step_type,
    wide,
)


@for_each(replaced, "log_softmax softmax")
def _softmax(name: str, x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """The exact op, with its derivatives."""
    return getattr(torch, f"_{name}")(x if dtype is None else x.to(dtype), dim, False)


@for_each(rerouted, "_log_softmax _softmax")
def _softmax_kernel(name: str, x: Tensor, dim: int, to_float32: bool) -> Tensor:
    """The exact op, with its derivatives."""
    divert_float64(x)
    return getattr(_defs, name[1:])(x, dim, torch.float32 if to_float32 else None)


@for_each(rerouted, "_log_softmax_backward_data _softmax_backward_data")
def _softmax_backward(name: str, g: Tensor, y: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    """The exact op, with its derivatives."""
    divert_float64(y)
    fused = getattr(ops, name.removesuffix("_data")).default
    return fused(y, g, dim % max(y.dim(), 1)).to(dtype)


@for_each(replaced, "layer_norm rms_norm")
def _norm(name: str, x: Tensor, shape: list[int], *options: Any) -> Tensor:
    """The exact op, with its derivatives."""
    divert_float64(x)
    given = (y.float() if isinstance(y, Tensor) and y.dtype is not x.dtype else y for y in options)
    return getattr(_defs, name)(x, shape, *given)


@decomposed("_safe_softmax")
def _safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """`softmax`, but zeros for a row of -inf."""
    return x.softmax(dim, dtype=dtype).masked_fill((x == -math.inf).all(dim, True), 0)


def _statistics(x: Tensor, dims: Sequence[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the scale, and in float64 the variance."""
    variance, mean = moments(x, dims)
    return mean.to(step_type(x.dtype)), (variance + eps).rsqrt().to(step_type(x.dtype)), variance


def _affine(n: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    n = n if weight is None else n * weight
    return n if bias is None else n + bias


def _gradients(
    g: Tensor,
    x: Tensor,
    statistics: tuple[Tensor, Tensor],
    weight: Tensor | None,
    dims: list[int] | None,
    across: list[int],
) -> tuple[Tensor, Tensor, Tensor]:
    """`dims` are those of the statistics, unless constant. The weight is shared `across`."""
    mean, scale = statistics
    g, n = wide(g), (wide(x) - mean) * scale
    h = _affine(g, weight, None)
    if dims is not None:
        h = h - h.mean(dims, True) - n * (h * n).mean(dims, True)
    # Autograd casts these to the dtype of the weight.
    of_weight, of_bias = (y.sum(across) if across else y.clone() for y in (g * n, g))
    return (h * scale).to(x.dtype), of_weight, of_bias


def _by_channel(x: Tensor, *values: Tensor | None) -> list[Any]:
    fits = x.dim() > 1 and all(y is None or y.numel() == x.shape[1] for y in values)
    require(
        fits, "norm", f"weights and statistics need a value for each channel of {list(x.shape)}"
    )
    return [None if y is None else wide(y).reshape(-1, *[1] * (x.dim() - 2)) for y in values]


def _only(wanted: Sequence[bool], *gradients: Tensor) -> tuple[Tensor | None, ...]:
    return tuple(x if used else None for x, used in zip(gradients, wanted))


def move_running(running: Tensor, own: Tensor, momentum: float) -> None:
    running.copy_(running.double().lerp(own.double(), momentum))


@replaced("batch_norm")
def _batch_norm_anywhere(*args: Any) -> Tensor:
    """`native_batch_norm`."""
    return args[0].clone() if args[0].shape == (0,) else aten.native_batch_norm(*args[:8])[0]


@decomposed("native_batch_norm")
def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Any,
    running_variance: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, ...]:
    """n · weight + bias, with n = (x - mean) · scale. The mean, and scale = rsqrt(var + eps), are
    worked out in float64. Running statistics move by `lerp`."""
    require(x.is_floating_point(), "batch_norm", f"the input must be a float, not {x.dtype}")
    weight, bias, mean, variance = _by_channel(x, weight, bias, running_mean, running_variance)
    if training:
        mean, scale, variance = _statistics(x, [0, *range(2, x.dim())], eps)
        count = x.numel() // max(x.shape[1], 1)
        for running, own in (
            (running_mean, mean),
            (running_variance, variance * count / (count - 1)),
        ):
            if running is not None and count:
                move_running(running, own.flatten(), momentum)
    else:
        require(mean is not None and variance is not None, "batch_norm", "needs running statistics")
        scale = (variance.double() + eps).rsqrt().to(step_type(x.dtype))
    y = _affine((wide(x) - mean) * scale, weight, bias).to(x.dtype)
    return in_layout_of(x, y), *(
        z.flatten()[: None if training else 0].clone() for z in (mean, scale)
    )


@for_each(
    replaced,
    "_batch_norm_with_update _native_batch_norm_legit _native_batch_norm_legit_no_training",
)
def _batch_norm_of_graphs(name: str, x: Tensor, weight: Any, bias: Any, *rest: Any) -> Any:
    """`native_batch_norm`."""
    running = rest[:2] if len(rest) > 3 else (None, None)
    training = rest[-3] if name.endswith("legit") else name.endswith("update")
    found = aten.native_batch_norm(x, weight, bias, *running, training, *rest[-2:])
    return (*found, x.new_empty(0, dtype=torch.uint8)) if name.endswith("update") else found


@decomposed("native_batch_norm_backward")
def _batch_norm_backward(
    g: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Any,
    running_variance: Any,
    mean: Any,
    scale: Any,
    training: bool,
    eps: float,
    wanted: list[bool],
) -> tuple[Tensor | None, ...]:
    """(h - mean(h) - n · mean(h · n)) · scale, with h = g · weight; sum(g · n); sum(g)."""
    if not training:
        mean, scale = running_mean, (running_variance.double() + eps).rsqrt().to(step_type(x.dtype))
    weight, mean, scale = _by_channel(x, weight, mean, scale)
    dims = [0, *range(2, x.dim())]
    return _only(wanted, *_gradients(g, x, (mean, scale), weight, dims if training else None, dims))


@decomposed("native_group_norm")
def _group_norm(
    x: Tensor, weight: Any, bias: Any, count: int, channels: int, size: int, groups: int, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """As `native_batch_norm`."""
    rows = x.reshape(count, groups, channels // groups * size)
    mean, scale, _ = _statistics(rows, [2], eps)
    y = _affine(((wide(rows) - mean) * scale).reshape(x.shape), *_by_channel(x, weight, bias))
    return in_layout_of(x, y.to(x.dtype)), mean.squeeze(2), scale.squeeze(2)


@decomposed("native_group_norm_backward")
def _group_norm_backward(
    g: Tensor,
    x: Tensor,
    mean: Tensor,
    scale: Tensor,
    weight: Any,
    count: int,
    channels: int,
    size: int,
    groups: int,
    wanted: list[bool],
) -> tuple[Tensor | None, ...]:
    """As `native_batch_norm`."""
    shape = count, groups, channels // groups, size
    weight = None if weight is None else wide(weight).reshape(groups, -1, 1)
    statistics = mean.reshape(count, groups, 1, 1), scale.reshape(count, groups, 1, 1)
    of_x, *others = _gradients(
        g.reshape(shape), x.reshape(shape), statistics, weight, [2, 3], [0, 3]
    )
    return _only(wanted, in_layout_of(x, of_x.reshape(x.shape)), *(y.flatten() for y in others))


@decomposed("native_layer_norm")
def _layer_norm(
    x: Tensor, shape: list[int], weight: Any, bias: Any, eps: float
) -> tuple[Tensor, ...]:
    """The exact op's result. Its statistics and gradients are as `native_batch_norm`'s."""
    y = aten.layer_norm(x, shape, weight, bias, eps)
    return y, *_statistics(x, list(range(-len(shape), 0)), eps)[:2]


@decomposed("native_layer_norm_backward")
def _layer_norm_backward(
    g: Tensor, x: Tensor, shape: list[int], mean: Tensor, scale: Tensor, weight: Any, *rest: Any
) -> tuple[Tensor | None, ...]:
    """The exact op's result. Its statistics and gradients are as `native_batch_norm`'s."""
    dims, first = list(range(x.dim())), x.dim() - len(shape)
    return _only(rest[-1], *_gradients(g, x, (mean, scale), weight, dims[first:], dims[:first]))


@replaced("_weight_norm")
def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    """v · (g / norm(v))."""
    rows = wide(v).unsqueeze(-1)  # so that a dimension is left to reduce
    others = [d for d in range(rows.dim()) if dim == -1 or d != dim % v.dim()]
    return (wide(v) * (g / rows.norm(2, others, True).squeeze(-1))).to(v.dtype)
