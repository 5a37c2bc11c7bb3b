"""The reference for attention: its formula, built from the references for the other ops."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from . import functions, sums
from .products import product
from .referee import as_cpu_tensor, converted
from .rows import minus, plus, step, times


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    straight_to: torch.dtype | None = None,
) -> Tensor:
    if straight_to or dropout_p:
        raise ValueError("attention's reference takes neither round_once nor dropout_p")
    q, k, v = map(as_cpu_tensor, (query, key, value))
    if enable_gqa:
        k, v = (x.repeat_interleave(q.shape[-3] // (x.shape[-3] or 1), -3) for x in (k, v))
    q = q.expand(*torch.broadcast_shapes(*(x.shape[:-2] for x in (q, k, v))), *q.shape[-2:])
    scale = 1 / math.sqrt(q.shape[-1] or 1) if scale is None else float(scale)
    scores = times(product(q, k.mT, torch.float32), scale)

    present = torch.ones_like(scores, dtype=torch.bool)
    if is_causal:
        present = present.tril()
    if attn_mask is not None:
        mask = as_cpu_tensor(attn_mask)
        present = present & (mask if mask.dtype is torch.bool else mask != -math.inf)
        scores = scores if mask.dtype is torch.bool else plus(scores, mask)
    scores = scores.masked_fill(~present, -math.inf)
    is_empty = (scores == -math.inf).all(-1, keepdim=True)

    top = converted(scores, torch.float64).amax(-1, keepdim=True) if k.shape[-2] else 0.0
    e = functions.reference("exp", minus(scores, top))
    weighted = product(e, v, torch.float32, present=present)
    result = step("div", weighted, sums.total(e, -1, True)).masked_fill(is_empty, 0)
    return converted(result, q.dtype)
