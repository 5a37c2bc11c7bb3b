"""fast.matmul and fast.linear. csrc/math/fast_product.h has their formula."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, Callable

import torch
from torch import Tensor

from .._core.op import Derivatives, Op
from .._core.operators import call_any
from . import products
from .steps import Arithmetic, Like

define = partial(Op, is_fast=True, floats=frozenset({torch.bfloat16}))


def _gradient(x: Arithmetic, a: Tensor, b: Tensor, like: Like) -> Tensor:
    """The gradient of a float32 result is no bfloat16, so the fast product cannot take it."""
    if x.dtype is torch.float32:
        return products.rounded_product(x, a, b, like)
    return x.along(MATMUL, [a, b])


def tangent(
    x: Arithmetic, t: Sequence[Any], a: Tensor, b: Tensor, multiply: Callable[..., Tensor]
) -> Tensor:
    """The float32 sum of the products of each tangent, and then of a bias's, cast once."""
    pairs = [pair for pair in ((t[0], b), (a, t[1])) if pair[0] is not None and pair[1] is not None]
    parts = [multiply(*pair) for pair in pairs or [(torch.zeros_like(a), torch.zeros_like(b))]]
    last = t[2] if len(t) > 2 and t[2] is not None else -0.0
    return x.add(reduce(x.wide.add, parts), last)


def matmul(
    input: Tensor, other: Tensor, *, out_dtype: torch.dtype | None = None, out: Tensor | None = None
) -> Tensor:
    """The fast product of bfloat16 operands, with the shapes of torch.matmul."""
    return call_any(MATMUL, (input, other), out, out_dtype=out_dtype)


def _resolve_matmul(input: Any, other: Any, out_dtype: Any) -> tuple[Any, ...]:
    dtype = products.result_dtype(MATMUL, (input, other), out_dtype)
    products.result_shape(MATMUL, input, other)
    return [input, other], dtype


MATMUL: Op = define(
    products.PRODUCTS,
    matmul,
    resolve=_resolve_matmul,
    derivatives=Derivatives(
        products.gradients_of_matmul(_gradient),
        lambda x, t, a, b: tangent(x, t, a, b, lambda *pair: x.wide.along(MATMUL, pair)),
    ),
)


def linear(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    out_dtype: torch.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The fast product input @ weight.T of bfloat16 operands, plus the bias in float32."""
    return call_any(LINEAR, (input, weight, bias), out, out_dtype=out_dtype)


LINEAR: Op = define(
    products.PRODUCTS,
    linear,
    resolve=lambda *given, **options: products.resolve_linear(LINEAR, *given, **options),
    derivatives=Derivatives(
        products.gradients_of_linear(_gradient),
        lambda x, t, a, b: tangent(x, t, a, b, lambda *pair: x.wide.along(LINEAR, [*pair, None])),
    ),
)
