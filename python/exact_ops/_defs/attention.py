"""scaled_dot_product_attention, and what the fast one shares with it.

csrc/layout/attention plans their kernels.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable

import torch
from torch import Tensor

from .._core import arguments, batches
from .._core.numbers import holds, require
from .._core.op import Op, ShapeRules
from .._core.operators import call_any
from . import attention_gradients
from .random_bits import draw_key, why_no_key

__all__ = ["scaled_dot_product_attention"]

LARGEST_FAST_HEAD = 256  # as in csrc/math/fast_attention.h


def _checked_shape(op: Op, operands: Sequence[Any], grouped: bool) -> list[Any]:
    """That of the result."""
    q, k, v, mask = operands
    if min(q.dim(), k.dim(), v.dim()) < 2 + grouped:
        raise op.error(f"query, key and value need at least {2 + grouped} dimensions")
    batches.check_equal(op, q.shape[-1], k.shape[-1], "the size of a head", q, k)
    batches.check_equal(op, k.shape[-2], v.shape[-2], "the number of keys", k, v)
    for x in (k, v) if grouped else ():
        heads, shared = q.shape[-3], x.shape[-3]
        divides = heads == 0 if holds(shared == 0) else heads % shared == 0
        if divides is not True:
            require(op, divides, f"{heads} query heads are no multiple of {shared}")
    for x in (k, v) if op.is_fast else ():
        if (fits := x.shape[-1] <= LARGEST_FAST_HEAD) is not True:
            require(op, fits, f"a head must have at most {LARGEST_FAST_HEAD} elements")
    shapes = [[*x.shape[:-3], 1] if grouped else x.shape[:-2] for x in (k, v)]
    rows = [*batches.broadcast(op, [q.shape[:-2], *shapes], q, k, v), q.shape[-2]]
    if mask is not None:
        batches.check_broadcasts_to(op, "attn_mask", mask, [*rows, k.shape[-2]])
    return [*rows, v.shape[-1]]


def _result_like(
    op: Op, tensors: Sequence[Tensor], settings: Sequence[Any], device: torch.device
) -> Tensor:
    return torch.empty(_checked_shape(op, tensors, settings[2]), dtype=settings[-1], device=device)


def _batched(
    op: Op, info: Any, dimensions: tuple[int | None, ...], *given: Any
) -> tuple[Tensor, int]:
    """Under vmap, a batch is one more dimension to broadcast over."""
    if given[8] is not None:  # but each has its own seed, or all have the same
        calls = attention_gradients.each_call(info, dimensions, given)
        return torch.stack([op.differentiable(*own) for own in calls]), 0
    q, k, v, *mask = (
        batches.with_batch_first(x, d) for x, d in zip(given[:4], dimensions) if x is not None
    )
    rank, q = max(q.dim(), k.dim(), v.dim()), q.expand(info.batch_size, *q.shape[1:])
    tensors = [*(batches.with_rank(x, rank) for x in (q, k, v, *mask)), None][:4]
    return op.differentiable(*tensors, *given[4:]), 0


def _resolve(
    op: Op,
    q: Any,
    k: Any,
    v: Any,
    mask: Any,
    dropout_p: Any,
    is_causal: Any,
    scale: Any,
    enable_gqa: Any,
) -> tuple[Any, ...]:
    dtype = batches.check_operands(op, (q, k, v))
    arguments.check_flag(op, "is_causal", is_causal)
    arguments.check_flag(op, "enable_gqa", enable_gqa)
    dropout = float(arguments.checked_real(op, "dropout_p", dropout_p))
    if not 0 <= dropout <= 1:
        raise op.error(f"dropout_p must lie in [0, 1], but is {dropout_p}")
    if dropout and hasattr(q, "device_mesh"):
        raise op.error("dropout_p must be 0 for a DTensor")
    if dropout and (cause := why_no_key(q.device)):
        raise op.error(cause)
    if scale is not None:
        scale = float(arguments.checked_real(op, "scale", scale))
    if mask is not None:
        arguments.check_tensor(op, "attn_mask", mask)
        if mask.dtype not in (torch.bool, torch.float32, dtype):
            raise op.error(
                f"attn_mask must be bool, float32 or, like query, {dtype}, not {mask.dtype}"
            )
    _checked_shape(op, (q, k, v, mask), enable_gqa)
    seed = draw_key() if dropout else None
    return [q, k, v, mask], is_causal, scale, enable_gqa, dropout, seed, dtype


# The rules for DTensor are in _transforms/sharded_attention.py.
_SHAPES = ShapeRules(_result_like, _batched, None)


def define(function: Callable[..., Tensor], is_fast: bool) -> Op:
    op: Op = Op(
        _SHAPES,
        function,
        floats=frozenset({torch.bfloat16}) if is_fast else batches.SHORT_FLOATS,
        is_fast=is_fast,
        resolve=lambda *given, **options: _resolve(op, *given, **options),
        derivatives=attention_gradients.derivatives(is_fast),
    )
    return op


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """matmul(e, value) / sum(e), with e = exp(s - max(s)) for the scaled and masked scores s."""
    options = {"dropout_p": dropout_p, "is_causal": is_causal, "enable_gqa": enable_gqa}
    return call_any(ATTENTION, (query, key, value, attn_mask), out, scale=scale, **options)


ATTENTION = define(scaled_dot_product_attention, is_fast=False)
