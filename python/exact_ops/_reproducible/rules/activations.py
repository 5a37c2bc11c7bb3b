"""Activations"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._core.batches import SHORT_FLOATS
from ..._core.op import OPS
from ..._defs import routines
from ..._defs.steps import Arithmetic
from .table import (
    TABLE,
    decomposed,
    divert_float64,
    float_result,
    for_each,
    has_no_floats,
    layout_of,
    pointwise,
    require,
    rerouted,
    wide,
)


def _in_one_pass(name: str, *args: Any, approximate: str = "none", out: Any = None) -> Any:
    """The kernels of csrc/routines/layers/activations.h, for operands of one dtype and shape."""
    count = 1 + name.endswith("backward")
    first, x, numbers = args[0], args[count - 1], [*args[count:], 0, 0]
    if x.dtype not in SHORT_FLOATS or (first.dtype, first.shape) != (x.dtype, x.shape):
        return None
    if not all(type(n) is float or (isinstance(n, int) and abs(n) < 2**53) for n in numbers):
        return None
    if name == "leaky_relu" and len(args) == 1:
        numbers[0] = 0.01
    if approximate not in ("none", "tanh") or (name.startswith("leaky") and not numbers[0] > 0):
        return None
    result = (
        out
        if out is not None and out.is_contiguous(memory_format=layout_of(out))
        else torch.empty_like(x)
    )
    operands = [
        y if y.stride() == result.stride() else torch.empty_like(result).copy_(y)
        for y in args[:count]
    ]
    name = "gelu_tanh_backward" if approximate == "tanh" else name
    routines.run(
        f"activation.{name}",
        [operands[0], operands[-1]],
        [result],
        *map(routines.bits_of, numbers[:2]),
    )
    return result if out is None or out is result else out.copy_(result)


@for_each(rerouted, "gelu_backward sigmoid_backward silu_backward tanh_backward")
def _exact_backward(name: str, g: Tensor, saved: Tensor, **options: Any) -> Tensor:
    """The exact op's derivative."""
    divert_float64(g, saved)
    op = OPS[name.removesuffix("_backward")]
    (derivative,) = (op.choose(**options) if op.choose and options else op).partials
    dtype = float_result(g, saved)
    return derivative(Arithmetic(dtype, dual=False), g, saved).to(dtype)


def _relu(x: Tensor, out: Tensor | None = None) -> Tensor:
    """torch's, but a zero result is +0."""
    return torch.threshold(x, 0, 0) if out is None else torch.threshold_(out, 0, 0)


rerouted("relu", unless=has_no_floats, kernel=_relu)(_relu)


@pointwise("threshold", unless=has_no_floats)
def _threshold(x: Tensor, threshold: float, value: float) -> Tensor:
    """Compares in float32."""
    return x.masked_fill(x <= threshold, value)


@decomposed("threshold_backward", unless=lambda g, x, threshold: threshold == 0)
def _threshold_backward(g: Tensor, x: Tensor, threshold: float) -> Tensor:
    """Compares in float32."""
    return torch.where((wide(x) if x.is_floating_point() else x) <= threshold, 0, g)


@pointwise("hardtanh_backward")
def _hardtanh_backward(g: Tensor, x: Tensor, least: float, most: float) -> Tensor:
    """Compares in float32."""
    return torch.where((x <= least) | (x >= most), 0, g)


@pointwise("hardshrink")
def _hardshrink(x: Tensor, size: float = 0.5) -> Tensor:
    """Compares in float32."""
    return _shrink_backward(x, x, size)


@pointwise("hardshrink_backward softshrink_backward")
def _shrink_backward(g: Tensor, x: Tensor, size: float) -> Tensor:
    """Compares in float32."""
    return torch.where(x.abs() <= size, 0, g)


@pointwise("softshrink")
def _softshrink(x: Tensor, size: float = 0.5) -> Tensor:
    """x - clamp(x, -λ, λ)."""
    require(size >= 0, "softshrink", f"lambda must not be negative, but is {size}")
    return x - x.clamp(-size, size)


@pointwise("leaky_relu _prelu_kernel")
def _leaky_relu(x: Tensor, slope: Any = 0.01) -> Tensor:
    """x, or x · slope unless x > 0."""
    return torch.where(x > 0, x, x * slope)


@pointwise("leaky_relu_backward")
def _leaky_relu_backward(g: Tensor, x: Tensor, slope: Any, is_result: bool) -> Tensor:
    """g, or g · slope unless x > 0."""
    require(not is_result or slope >= 0, "leaky_relu", "in place, the slope must not be negative")
    return torch.where(x > 0, g, g * slope)


@decomposed("_prelu_kernel_backward")
def _prelu_backward(g: Tensor, x: Tensor, slope: Tensor) -> tuple[Tensor, Tensor]:
    """The same, and for the slope g · x unless x > 0."""
    return torch.where(x > 0, g, g * slope), torch.where(x > 0, 0, g * x)


@pointwise("elu")
def _elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    """x · scale, or expm1(x · input_scale) · (alpha · scale) unless x > 0."""
    return torch.where(x > 0, x * scale, (x * input_scale).expm1() * (alpha * scale))


@pointwise("celu")
def _celu(x: Tensor, alpha: float = 1) -> Tensor:
    """`elu`, with the input_scale 1 / alpha."""
    require(alpha != 0, "celu", "alpha must not be 0")
    return _elu(x, alpha, 1, 1 / alpha)


@pointwise("elu_backward")
def _elu_backward(
    g: Tensor, alpha: float, scale: float, input_scale: float, is_result: bool, x: Tensor
) -> Tensor:
    """g · scale, or unless x > 0, g · (e · input_scale), with e = exp(x · input_scale) · (alpha ·
    scale), or after an op in place its result + alpha · scale."""
    require(not is_result or alpha >= 0, "elu", "in place, alpha must not be negative")
    e = x + alpha * scale if is_result else (x * input_scale).exp() * (alpha * scale)
    return g * torch.where(x > 0, scale, e * input_scale)


@pointwise("softplus")
def _softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    """With z = x · beta: (x if z > 0) + log1p(exp(-abs(z))) / beta, or x beyond the threshold."""
    z = x * beta
    soft = x.masked_fill(z <= 0, 0) + (-z.abs()).exp().log1p() / beta
    return torch.where(z > threshold, x, soft)


@pointwise("softplus_backward")
def _softplus_backward(g: Tensor, x: Tensor, beta: float, threshold: float) -> Tensor:
    """g · sigmoid(z), or g beyond the threshold."""
    z = x * beta
    return torch.where(z > threshold, g, g * z.sigmoid())


@pointwise("mish")
def _mish(x: Tensor) -> Tensor:
    """x · t, with t = tanh(softplus(x))."""
    return x * _softplus(x).tanh()


@pointwise("mish_backward")
def _mish_backward(g: Tensor, x: Tensor) -> Tensor:
    """g · (t + x · sigmoid(x) · (1 - t²))."""
    t = _softplus(x).tanh()
    return g * (t + x * x.sigmoid() * (1 - t * t))


@decomposed("log_sigmoid_forward")
def _log_sigmoid(x: Tensor) -> tuple[Tensor, Tensor]:
    """min(x, 0) - log1p(exp(-abs(x)))."""
    z = wide(x).contiguous()
    return (z.clamp(max=0) - (-z.abs()).exp().log1p()).to(x.dtype), x.new_empty(0)


@pointwise("log_sigmoid_backward")
def _log_sigmoid_backward(g: Tensor, x: Tensor, buffer: Tensor) -> Tensor:
    """g · sigmoid(-x)."""
    return g * (-x).sigmoid()


@pointwise("hardsigmoid")
def _hardsigmoid(x: Tensor) -> Tensor:
    """clamp(x + 3, 0, 6) / 6."""
    return (x + 3).clamp(0, 6) / 6


@pointwise("hardsigmoid_backward")
def _hardsigmoid_backward(g: Tensor, x: Tensor) -> Tensor:
    """g / 6 between -3 and 3."""
    return torch.where(x.abs() < 3, g / 6, 0)


@pointwise("hardswish")
def _hardswish(x: Tensor) -> Tensor:
    """x · hardsigmoid(x)."""
    return x * _hardsigmoid(x)


@pointwise("hardswish_backward")
def _hardswish_backward(g: Tensor, x: Tensor) -> Tensor:
    """g · (x / 3 + 0.5) between -3 and 3."""
    return torch.where(x <= -3, 0, torch.where(x < 3, g * (x / 3 + 0.5), g))


@pointwise("glu")
def _glu(x: Tensor, dim: int = -1) -> Tensor:
    """a · s, with s = sigmoid(b), for the halves a and b."""
    require(x.dim() and x.shape[dim] % 2 == 0, "glu", "the dimension to halve must be even")
    a, b = x.tensor_split(2, dim)
    return a * b.sigmoid()


@pointwise("glu_backward")
def _glu_backward(g: Tensor, x: Tensor, dim: int) -> Tensor:
    """g · s, and g · s · sigmoid(-b) · a."""
    a, b = x.tensor_split(2, dim)
    of_a = g * b.sigmoid()
    return torch.cat([of_a, of_a * (-b).sigmoid() * a], dim)


for _name in [
    "gelu_backward",
    "hardsigmoid",
    "hardsigmoid_backward",
    "hardswish",
    "hardswish_backward",
    "hardtanh_backward",
    "leaky_relu",
    "leaky_relu_backward",
    "sigmoid_backward",
    "silu_backward",
    "tanh_backward",
]:
    TABLE[_name] = replace(TABLE[_name], kernel=partial(_in_one_pass, _name))
