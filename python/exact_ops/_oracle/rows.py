"""The references for softmax and the norms: their formulas, built from those for the other ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import functions, sums
from .referee import as_cpu_tensor, converted, evaluate


def step(rule: str, *operands: Any) -> Tensor:
    return evaluate(rule, [*map(as_cpu_tensor, operands)], torch.float32)


def times(a: Any, b: Any) -> Tensor:
    return step("fma", a, b, -0.0)


def plus(a: Any, b: Any) -> Tensor:
    return step("fma", a, 1.0, b)


def minus(a: Any, b: Any) -> Tensor:
    return step("fma", b, -1.0, a)


def _checked(input: Tensor, dtype: torch.dtype | None, straight_to: torch.dtype | None) -> Tensor:
    x = sums.cast(input, dtype)
    if x.dtype not in (torch.float16, torch.bfloat16, torch.float32):
        raise TypeError(f"there is no reference for the row-wise ops in {x.dtype}")
    if straight_to:
        raise ValueError("round_once does not apply to a formula that is stored from float32")
    return x


def _below_max(x: Tensor, dim: int) -> Tensor:
    if not x.numel():
        return x.float()
    return minus(x, converted(x, torch.float64).amax(dim, keepdim=True))


def softmax(
    input: Tensor, dim: int, dtype: Any = None, straight_to: torch.dtype | None = None
) -> Tensor:
    x = _checked(input, dtype, straight_to)
    e = functions.reference("exp", _below_max(x, dim))
    return converted(step("div", e, sums.total(e, dim, True)), x.dtype)


def log_softmax(
    input: Tensor, dim: int, dtype: Any = None, straight_to: torch.dtype | None = None
) -> Tensor:
    x = _checked(input, dtype, straight_to)
    d = _below_max(x, dim)
    total = sums.total(functions.reference("exp", d), dim, True)
    return converted(minus(d, functions.reference("log", total)), x.dtype)


def _scaled(d: Tensor, dims: Sequence[int], weight: Tensor | None, eps: float) -> Tensor:
    scale = step("rsqrt", plus(sums.mean(times(d, d), dims, True), eps))
    return times(times(d, scale), 1.0 if weight is None else weight)


def rms_norm(
    input: Tensor,
    weight: Tensor | None,
    normalized_shape: Sequence[int],
    eps: float | None = None,
    straight_to: torch.dtype | None = None,
) -> Tensor:
    x, dims = _checked(input, None, straight_to), [*range(-len(normalized_shape), 0)]
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    return converted(_scaled(x, dims, weight, eps), x.dtype)


def layer_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    normalized_shape: Sequence[int],
    eps: float = 1e-5,
    cudnn_enable: bool = True,
    straight_to: torch.dtype | None = None,
) -> Tensor:
    x, dims = _checked(input, None, straight_to), [*range(-len(normalized_shape), 0)]
    scaled = _scaled(minus(x, sums.mean(x, dims, True, torch.float32)), dims, weight, eps)
    return converted(scaled if bias is None else plus(scaled, bias), x.dtype)
