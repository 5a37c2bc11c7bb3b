"""Attention's derivatives: the backward kernels, and the steps for what has to see inside them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._core.op import LIBRARY, Derivatives
from .._ops import ops
from .attention_steps import Attention, summed_to, summed_to_mask
from .steps import Arithmetic, Like

_SCHEMA = (
    "(Tensor gradient, Tensor result, int wanted, Tensor a, Tensor b, Tensor c, Tensor? d, "
    "bool causal, float? scale, bool grouped, float dropout, Tensor? seed) "
    "-> (Tensor, Tensor, Tensor, Tensor)"
)
# The kernels hold the gradients of all scores for that of a mask, and the steps only a block.
_MOST_SCORES_FOR_MASK = 1 << 28


def _steps(x: Arithmetic, result: Tensor, *given: Any) -> Attention:
    *operands, causal, scale, _, dropout, seed = given
    return Attention(x, operands, result.shape[:-2], causal, scale, dropout, seed)


def _backward(is_fast: bool, g: Tensor, result: Tensor, bits: int, *given: Any) -> tuple[Any, ...]:
    """`bits` has one for each operand whose gradient is wanted."""
    x, operands = Arithmetic(result.dtype, dual=False), given[:4]
    wanted = [bool(bits >> k & 1) for k in range(4)]
    scores = math.prod(result.shape[:-1]) * operands[1].shape[-2]
    found: list[Any]
    with torch.no_grad():
        if not (scores and result.numel()) or (
            wanted[3] and not is_fast and scores > _MOST_SCORES_FOR_MASK
        ):
            found = _steps(x, result, *given).gradients(g, result, wanted)
        else:
            *of_heads, of_scores = ops._attention_gradients.default(
                *given, g, result, bits, is_fast
            )
            found = [
                summed_to(x, *own) if used else None
                for used, *own in zip(wanted, of_heads, operands)
            ]
            mask = operands[3]
            found += [
                summed_to_mask(x, of_scores, Like(mask.shape, mask.dtype)) if wanted[3] else None
            ]
    return tuple(g.new_empty(0) if own is None else own.contiguous() for own in found)


def _fake_backward(g: Tensor, result: Tensor, bits: int, *given: Any) -> tuple[Tensor, ...]:
    return tuple(
        x.new_empty(x.shape) if bits >> k & 1 else g.new_empty(0) for k, x in enumerate(given[:4])
    )


def each_call(info: Any, dimensions: Sequence[Any], given: Sequence[Any]) -> Iterator[list[Any]]:
    """The arguments for each element of vmap's batch."""
    for i in range(info.batch_size):
        yield [x if d is None else x.select(d, i) for x, d in zip(given, dimensions)]


def _batched_backward(operator: Any, info: Any, dimensions: Any, *given: Any) -> tuple[Any, ...]:
    found = zip(*(operator(*own) for own in each_call(info, dimensions, given)))
    return tuple(map(torch.stack, found)), (0,) * 4


class _WithDerivativesOf(torch.autograd.Function):
    """The first operand, with the derivatives of the second."""

    generate_vmap_rule = True

    @staticmethod
    def forward(value: Tensor, model: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[None, Tensor]:  # type: ignore[override]
        return None, g

    @staticmethod
    def jvp(ctx: Any, of_value: Any, of_model: Tensor) -> Tensor:  # type: ignore[override]
        return of_model


def derivatives(is_fast: bool) -> Derivatives:
    """The fast one's tangents and higher derivatives are those of the correctly rounded steps."""
    name = LIBRARY.define(f"{'_fast' * is_fast}_scaled_dot_product_attention_backward{_SCHEMA}")
    for key in ("CPU", "CUDA", "XPU"):
        if ops._matmul.default.has_kernel_for_dispatch_key(getattr(torch.DispatchKey, key)):
            LIBRARY.impl(name, partial(_backward, is_fast), key)
    backward = getattr(ops, name).default
    torch.library.register_vmap(backward, partial(_batched_backward, backward), lib=LIBRARY)

    def gradients(
        x: Arithmetic,
        g: Tensor,
        wanted: Sequence[bool],
        result: Tensor,
        a: Tensor,
        b: Tensor,
        c: Tensor,
        d: Any,
        causal: bool,
        scale: Any,
        grouped: bool,
        dropout: float,
        seed: Any,
    ) -> Sequence[Tensor | None]:
        settings = causal, scale, grouped, dropout, seed
        bits = sum(used << k for k, used in enumerate(wanted))
        if not x.is_watched():
            return backward(g, result, bits, a, b, c, d, *settings)
        found = _steps(x, result, a, b, c, d, *settings).gradients(g, result, wanted)
        if not is_fast:
            return found
        operands = (y if y is None else y.detach() for y in (a, b, c, d))
        pairs = zip(backward(g.detach(), result.detach(), bits, *operands, *settings), found)
        return [None if own is None else _WithDerivativesOf.apply(y, own) for y, own in pairs]

    return Derivatives(
        gradients,
        lambda x, t, result, a, b, c, d, causal, scale, grouped, dropout, seed: _steps(
            x, result, a, b, c, d, causal, scale, grouped, dropout, seed
        ).tangent(t, result),
        (backward, _fake_backward),
    )
