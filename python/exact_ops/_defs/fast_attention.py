"""Fast attention, dense and paged. docs/fast_attention.md has its formula."""

from __future__ import annotations

from torch import Tensor

from .._core.operators import call_any
from .._ops import ops
from .attention import define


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
    """Attention of bfloat16 operands, which it rounds so that no sum has an order."""
    options = {"dropout_p": dropout_p, "is_causal": is_causal, "enable_gqa": enable_gqa}
    return call_any(ATTENTION, (query, key, value, attn_mask), out, scale=scale, **options)


ATTENTION = define(scaled_dot_product_attention, is_fast=True)


def paged_attention(
    q: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    *,
    query_starts: Tensor,
    key_lengths: Tensor,
    page_table: Tensor,
    scale: float | None = None,
    window: int | None = None,
) -> Tensor:
    """As `exact_ops.paged_attention`, with the bits of fast attention."""
    tensors = q, key_cache, value_cache, query_starts, key_lengths, page_table
    return ops.fast_paged_attention.default(*tensors, scale, window)
