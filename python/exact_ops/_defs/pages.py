"""paged_attention. Its native operators check their own arguments."""

from __future__ import annotations

from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor

from .._core.op import LIBRARY
from .._ops import ops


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
    """Causal attention for the last tokens of sequences whose keys and values lie in pages."""
    tensors = q, key_cache, value_cache, query_starts, key_lengths, page_table
    return ops.paged_attention.default(*tensors, scale, window)


def _refuse_gradient(name: str, *_: Any) -> NoReturn:
    raise RuntimeError(f"exact_ops.{name}: it has no gradient")


for _name in ("paged_attention", "fast.paged_attention"):
    _operator = getattr(ops, _name.replace(".", "_")).default
    torch.library.register_fake(_operator, lambda q, *_: q.new_empty(q.shape), lib=LIBRARY)
    torch.library.register_autograd(_operator, partial(_refuse_gradient, _name), lib=LIBRARY)
