"""Softmax and the norms"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _defs
from ..._defs import routines
from ..._ops import ops
from .reductions import moments
from .table import (
    aten,
    decomposed,
    divert_float64,
    for_each,
    layout_of,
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


def _only(wanted: Sequence[bool], *gradients: Tensor) -> tuple[Tensor | None, ...]:
    return tuple(x if used else None for x, used in zip(gradients, wanted))


def move_running(running: Tensor, own: Tensor, momentum: float) -> None:
    running.copy_(running.double().lerp(own.double(), momentum))


@replaced("batch_norm")
def _batch_norm_anywhere(*args: Any) -> Tensor:
    """`native_batch_norm`."""
    return args[0].clone() if args[0].shape == (0,) else aten.native_batch_norm(*args[:8])[0]


def _by_channel(x: Tensor, *values: Tensor | None) -> list[Tensor]:
    require(
        x.is_floating_point() and x.dim() > 1, "norm", "the input must be a float, with channels"
    )
    vectors = []
    for y in values:
        if y is not None and y.numel() != x.shape[1]:
            require(
                False,
                "norm",
                f"weights and statistics need a value for each channel of {list(x.shape)}",
            )
        require(y is None or y.is_floating_point(), "norm", "weights and statistics must be floats")
        vectors.append(routines.ABSENT if y is None else y.flatten().contiguous())
    return vectors


def _normalised(
    x: Tensor,
    groups: int,
    affine: Sequence[Any],
    running: Sequence[Any],
    training: bool,
    eps: float,
    momentum: float = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """By csrc/routines/layers/norms.h. Without groups, each channel has its statistics."""
    vectors, layout = _by_channel(x, *affine, *running), layout_of(x)
    if x.dtype is not torch.float64:
        are_narrow = all(own.dtype is not torch.float64 for own in vectors[: 2 if training else 4])
        require(are_narrow, "norm", "float64 weights and statistics need a float64 input")
    x, count, step = (
        x.contiguous(memory_format=layout),
        x.shape[0] * groups if groups else x.shape[1],
        step_type(x.dtype),
    )
    results = [
        x.new_empty(count, dtype=step),
        x.new_empty(count, dtype=step),
        torch.empty_like(x),
        *vectors[2:],
    ]
    options = groups, training, routines.bits_of(eps), routines.bits_of(momentum)
    mean, scale, y, *moved = routines.run("norm", [x, *vectors[:2]], results, *options)
    for given, own in zip(running, moved):
        if training and given is not None and own is not given:
            given.copy_(own.view(given.shape))
    return y.contiguous(memory_format=layout), mean, scale


def _gradients(
    g: Tensor,
    x: Tensor,
    groups: int,
    weight: Any,
    statistics: Sequence[Tensor],
    training: bool,
    eps: float,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    """Autograd casts those of the weight and the bias to their dtype."""
    (weight,), layout, step = _by_channel(x, weight), layout_of(x), step_type(x.dtype)
    g, x = g.contiguous(memory_format=layout), x.contiguous(memory_format=layout)
    statistics = [
        (y if y.dtype is step or not training else y.to(step)).flatten().contiguous()
        for y in statistics
    ]
    sums = [x.new_empty(x.shape[1], dtype=step) for _ in range(2)]
    results = [*sums, torch.empty_like(x) if wanted[0] else routines.ABSENT]
    *sums, of_x = routines.run(
        "norm_backward",
        [g, x, weight, *statistics],
        results,
        groups,
        training,
        routines.bits_of(eps),
    )
    return _only(wanted, of_x.contiguous(memory_format=layout) if wanted[0] else of_x, *sums)


@rerouted("native_batch_norm")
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
    running = running_mean, running_variance
    require(
        training or all(y is not None for y in running), "batch_norm", "needs running statistics"
    )
    y, *statistics = _normalised(x, 0, (weight, bias), running, training, eps, momentum)
    return y, *(statistics if training else [own.new_empty(0) for own in statistics])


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


@rerouted("native_batch_norm_backward")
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
    statistics = (mean, scale) if training else (running_mean, running_variance)
    return _gradients(g, x, 0, weight, statistics, training, eps, wanted)


@rerouted("native_group_norm")
def _group_norm(
    x: Tensor, weight: Any, bias: Any, count: int, channels: int, size: int, groups: int, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """As `native_batch_norm`."""
    require(groups > 0, "group_norm", "there must be a group")
    y, *statistics = _normalised(x, groups, (weight, bias), (None, None), True, eps)
    return y, statistics[0].view(count, groups), statistics[1].view(count, groups)


@rerouted("native_group_norm_backward")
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
    return _gradients(g, x, groups, weight, (mean, scale), True, 0, wanted)


@decomposed("native_layer_norm")
def _layer_norm(
    x: Tensor, shape: list[int], weight: Any, bias: Any, eps: float
) -> tuple[Tensor, ...]:
    """The exact op's result. Its statistics and gradients are as `native_batch_norm`'s."""
    variance, mean = moments(x, list(range(-len(shape), 0)))
    statistics = (y.to(step_type(x.dtype)) for y in (mean, (variance + eps).rsqrt()))
    return aten.layer_norm(x, shape, weight, bias, eps), *statistics


@rerouted("native_layer_norm_backward")
def _layer_norm_backward(
    g: Tensor, x: Tensor, shape: list[int], mean: Tensor, scale: Tensor, weight: Any, *rest: Any
) -> tuple[Tensor | None, ...]:
    """The exact op's result. Its statistics and gradients are as `native_batch_norm`'s."""
    rows = math.prod(x.shape[: x.dim() - len(shape)]), math.prod(shape)
    found = _gradients(
        g.reshape(rows), x.reshape(rows), 1, weight, (mean, scale), True, 0, rest[-1]
    )
    return tuple(y if y is None else y.view(own) for y, own in zip(found, (x.shape, shape, shape)))


@replaced("_weight_norm")
def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    """v · (g / norm(v))."""
    rows = wide(v).unsqueeze(-1)  # so that a dimension is left to reduce
    others = [d for d in range(rows.dim()) if dim == -1 or d != dim % v.dim()]
    return (wide(v) * (g / rows.norm(2, others, True).squeeze(-1))).to(v.dtype)
