"""Embeddings"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..._core.call import mode_to_go_around
from ..._core.torch_private import assert_on_device, is_in_compiler
from .table import are_plain, decomposed, replaced, step_type

_ELEMENTS_AT_ONCE = 1 << 24


@decomposed("embedding_dense_backward")
def _embedding_backward(
    g: Tensor, index: Tensor, rows: int, padding: int, by_count: bool
) -> Tensor:
    """The exact sum of each row's gradients, over their count if asked."""
    index, g = index.flatten().long(), g.reshape(index.numel(), g.shape[-1])
    total = g.new_zeros(rows, g.shape[1]).index_add_(0, index, g)
    if padding >= 0:
        total[padding] = 0
    return total / index.bincount(None, rows).clamp(min=1)[:, None] if by_count else total


@decomposed("embedding_renorm_")
def _embedding_renorm(weight: Tensor, index: Tensor, most: float, p: float) -> Tensor:
    """`renorm` of the rows that are named."""
    return weight.index_put_((index.flatten(),), weight[index.flatten()].renorm(p, 0, most))


class _Bags(torch.autograd.Function):
    """Adds row taken[i] of `source`, times scales[i], to row given[i] of the result, and divides
    that by any sizes. It holds only some columns of those rows at a time."""

    @staticmethod
    def forward(
        ctx: Any, source: Tensor, taken: Tensor, given: Tensor, count: int, scales: Any, sizes: Any
    ) -> Tensor:
        ctx.save_for_backward(taken, given, scales, sizes)
        ctx.count = len(source)
        dtype = source.dtype if sizes is None else step_type(source.dtype)
        totals = source.new_zeros(count, source.shape[1], dtype=dtype)
        width = max(max(_ELEMENTS_AT_ONCE, totals.numel()) // max(len(taken), 1) // 16, 1) * 16
        for columns, total in zip(source.split(width, 1), totals.split(width, 1)):
            rows = columns.index_select(0, taken)
            total.index_add_(
                0, given, (rows if scales is None else rows * scales[:, None]).to(dtype)
            )
        return totals if sizes is None else (totals / sizes.to(dtype)).to(source.dtype)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Any, ...]:  # type: ignore[override]
        taken, given, scales, sizes = ctx.saved_tensors
        g = g if sizes is None else g / sizes.to(g.dtype)
        if not are_plain(g):
            rows = g[given] if scales is None else g[given] * scales[:, None]
            return g.new_zeros(ctx.count, g.shape[1]).index_add(0, taken, rows), *[None] * 5
        return _Bags.apply(g, given, taken, ctx.count, scales, None), *[None] * 5


@replaced("embedding_bag")
def _embedding_bag(
    weight: Tensor,
    index: Tensor,
    offsets: Tensor,
    by_count: bool = False,
    mode: int = 0,
    sparse: bool = False,
    scales: Tensor | None = None,
    has_last_offset: bool = False,
    padding: int | None = None,
) -> tuple[Tensor, ...]:
    """`embedding`, times any weights, and then `scatter_reduce`."""
    count = len(offsets) - has_last_offset
    is_valid = (offsets[:1] == 0).all() & (offsets <= len(index)).all()
    assert_on_device(
        is_valid, "embedding_bag: offsets must run from 0 to at most the input's length"
    )
    bags = (
        torch.searchsorted(
            offsets.long(), torch.arange(len(index), device=index.device), right=True
        )
        - 1
    )
    if padding is not None:
        bags = bags.masked_fill(index == padding % len(weight), count)
    is_usual = (
        mode < 2 and not (by_count or sparse) and (scales is None or not scales.requires_grad)
    )
    is_usual = (
        is_usual and (scales is None or scales.dtype is weight.dtype) and weight.is_floating_point()
    )
    if is_usual and not is_in_compiler() and mode_to_go_around([weight, index]):
        sizes = None
        if mode == 1:
            sizes = (
                bags.new_zeros(count + 1)
                .index_add(0, bags, torch.ones_like(bags))
                .clamp(min=1)[:, None]
            )
        reduced = _Bags.apply(weight, index, bags, count + 1, scales, sizes)
        return reduced[:count], *(index.new_empty(0) for _ in range(3))
    rows = functional.embedding(index, weight, scale_grad_by_freq=by_count, sparse=sparse)
    rows = rows if scales is None else rows * scales[:, None]
    bags, zeros = bags[:, None].expand_as(rows), weight.new_zeros(count + 1, weight.shape[1])
    kind = ("sum", "mean", "amax")[mode]
    reduced = zeros.scatter_reduce(0, bags, rows, kind, include_self=False)
    if kind == "amax":  # the first of the largest gets the gradient
        order = torch.arange(len(rows), device=rows.device)[:, None].masked_fill(
            rows < reduced.gather(0, bags), len(rows)
        )
        first = order.new_full(zeros.shape, len(rows)).scatter_reduce(0, bags, order, "amin")
        reduced = torch.cat([rows, zeros[:1]]).gather(0, first)
    return reduced[:count], *(index.new_empty(0) for _ in range(3))
