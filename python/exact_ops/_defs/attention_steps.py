"""Attention's derivatives in exact steps that autograd can see, on a block of scores at a time.

A block has all the keys of some queries, or all the queries of some keys. So each sum is rounded
once, and the size of the blocks changes no bit. A key that takes no part has the weight -0, which
the products pass over.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.batches import flattened, in_groups, joined
from .._core.lines import dimension_bits
from .._core.numbers import holds
from .functions import EXP
from .products import MATMUL
from .random_bits import happens, words_at
from .steps import Arithmetic, Like
from .sums import SUM, cast

# A block has a multiple of this many lines, and about so many scores if that allows. On the CPU a
# larger one would need fresh pages each time.
_LINES = 128
_SCORES_ON_CPU, _SCORES_ON_GPU = 3 << 18, 1 << 24
# A causal block also computes the hidden half of its corner, so there are at least this many.
_LEAST_CAUSAL_BLOCKS = 5


class _Rows(NamedTuple):
    """Of each query's softmax."""

    top: Tensor
    total: Tensor
    is_empty: Tensor


def _lines(x: Tensor, lines: range, dim: int = -2) -> Tensor:
    """Some lines, unless `x` is broadcast along them."""
    return x if len(lines) == x.shape[dim] or x.shape[dim] == 1 else _part(x, lines, dim)


def _part(x: Tensor, lines: range, dim: int = -2) -> Tensor:
    return x if len(lines) == x.shape[dim] else x.narrow(dim, lines.start, len(lines))


def summed_to(x: Arithmetic, g: Tensor, operand: Tensor) -> Tensor:
    """Over the heads and batches that share an operand, as if it had been repeated."""
    shape = operand.shape
    if len(shape) > 2 and not (holds(shape[-3] == 1) or holds(shape[-3] == g.shape[-3])):
        g, shape = in_groups(g, shape[-3]), operand.unsqueeze(-3).shape
    return x.sum_to(g, Like(shape, operand.dtype)).reshape(operand.shape)


def summed_to_mask(x: Arithmetic, of_scores: Tensor, like: Like) -> Tensor:
    return x.to(like.dtype).add(x.sum_to(of_scores, like), 0)  # no -0 is left


class Attention:
    def __init__(
        self,
        x: Arithmetic,
        operands: Sequence[Any],
        batch: Sequence[int],
        causal: bool,
        scale: float | None,
        dropout: float,
        seed: Tensor | None,
    ) -> None:
        self.x, self.wide, self.causal, self.operands = x, x.wide, causal, operands
        q, self.k, self.v, mask = operands
        shape = torch.Size([*batch, *q.shape[-2:]])
        self.q = q if q.shape == shape else x.expand(q, shape)
        self.mask = mask if mask is None or mask.dim() >= 2 else mask[(None,) * (2 - mask.dim())]
        self.scale = 1 / math.sqrt(q.shape[-1] or 1) if scale is None else scale
        self.queries, self.keys = q.shape[-2], self.k.shape[-2]
        self.share_kept, self.seed = 1 - dropout, seed

    def gradients(self, g: Tensor, result: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
        if not (result.numel() and self.keys):
            return [torch.zeros_like(x) if used else None for x, used in zip(self.operands, wanted)]
        x = self.x
        along_result = self._product(g.unsqueeze(-2), result.unsqueeze(-1)).squeeze(-1)
        of_q, of_k, of_v, of_mask = found = [[] for _ in wanted]  # type: ignore[var-annotated]
        mask_goes_by_queries = wanted[3] and self.mask.shape[-2] > 1
        statistics: list[Sequence[Tensor]] = []

        @lru_cache(1)  # a lone block serves both passes
        def weights(queries: range, keys: range) -> tuple[Tensor, Tensor]:
            p, own = self._shares(queries, keys, [_part(y, queries) for y in whole])
            if not whole:
                statistics.append(own)
            slopes = self._product(_part(g, queries), _part(self.v, keys).mT)
            slopes, kept = self._after_dropout(queries, keys, slopes, p)
            return kept, self._weighted(self.wide.sub(slopes, _part(along_result, queries)), p)

        whole: list[Tensor] = []
        for queries, keys in self._query_blocks():
            _, slopes = weights(queries, keys)
            if wanted[0]:
                of_q.append(x.mul(self._product(slopes, _part(self.k, keys), True), self.scale))
            if mask_goes_by_queries:
                of_mask.append(self._gradient_of_mask(slopes, len(queries), self.mask.shape[-1]))
        whole = [joined(own, -2) for own in zip(*statistics)]
        mask_goes_by_keys = wanted[3] and not mask_goes_by_queries
        for queries, keys in self._key_blocks() if any(wanted[1:3]) or mask_goes_by_keys else ():
            p, slopes = weights(queries, keys)
            if wanted[1]:
                of_k.append(
                    x.mul(self._product(slopes.mT, _part(self.q, queries), True), self.scale)
                )
            if wanted[2]:
                of_v.append(x.along(MATMUL, [p.mT, _part(g, queries)], True))
            if mask_goes_by_keys:
                of_mask.append(self._gradient_of_mask(slopes, 1, len(keys)))
        dims = (-2, -2, -2, -1 if mask_goes_by_keys else -2)
        return [
            summed_to(x, joined(parts, dim), operand) if parts else None
            for parts, dim, operand in zip(found, dims, self.operands)
        ]

    def tangent(self, t: Sequence[Any], result: Tensor) -> Tensor:
        if not (result.numel() and self.keys):
            return torch.zeros_like(result)
        wide, parts = self.wide, []
        for queries, keys in self._query_blocks():
            p, _ = self._shares(queries, keys, ())
            slopes = torch.zeros_like(p)
            for q, k in ((t[0], self.k), (self.q, t[1])):
                if q is not None and k is not None:
                    own = self._product(_part(q.expand_as(self.q), queries), _part(k, keys).mT)
                    slopes = wide.fma(own, self.scale, slopes)
            if t[3] is not None:
                slopes = wide.add(slopes, self._block_of(t[3].view_as(self.mask), queries, keys))
            slopes = self._weighted(slopes, p)
            kept_slopes, p = self._after_dropout(queries, keys, slopes, p)
            total = self._product(kept_slopes, _part(self.v, keys), True)
            if t[2] is not None:
                total = wide.add(total, self._product(p, _part(t[2], keys), True))
            shift = wide.mul(self._row_sums(slopes), -1)
            parts.append(wide.fma(shift, _part(result, queries), total))
        return cast(joined(parts, -2), self.x.dtype, self.x.dual)

    def _blocks(self, lines: int, length: int) -> Iterator[range]:
        scores = _SCORES_ON_CPU if self.q.is_cpu else _SCORES_ON_GPU
        most = scores // (math.prod(self.q.shape[:-2]) * length)
        if self.causal:
            most = min(most, lines // _LEAST_CAUSAL_BLOCKS)
        step = max(most // _LINES, 1) * _LINES
        return (range(start, min(start + step, lines)) for start in range(0, lines, step))

    def _query_blocks(self) -> Iterator[tuple[range, range]]:
        for queries in self._blocks(self.queries, self.keys):
            yield queries, range(min(queries.stop, self.keys) if self.causal else self.keys)

    def _key_blocks(self) -> Iterator[tuple[range, range]]:
        for keys in self._blocks(self.keys, self.queries):
            yield range(min(keys.start, self.queries) if self.causal else 0, self.queries), keys

    def _product(self, a: Tensor, b: Tensor, hides: bool = False) -> Tensor:
        """In float32. Each of b's heads may serve a group of a's."""
        if b.dim() < 3 or b.shape[-3] in (1, a.shape[-3]):
            return self.wide.along(MATMUL, [a, b], hides)
        grouped = [in_groups(a, b.shape[-3]), b.unsqueeze(-3)]
        return flattened(self.wide.along(MATMUL, grouped, hides), a.dim() - 3, a.dim() - 1)

    @staticmethod
    def _block_of(mask: Tensor, queries: range, keys: range) -> Tensor:
        return _lines(_lines(mask, queries), keys, -1)

    def _mask(self, queries: range, keys: range) -> Tensor:
        """What is added to the scores: float32, and -inf where a key is hidden."""
        like: dict[str, Any] = {"dtype": torch.float32, "device": self.q.device}
        shape, corner = (len(queries), len(keys)), queries.start - keys.start + 1
        if self.mask is None:
            if self.causal:
                return torch.full(shape, -math.inf, **like).triu_(corner)
            return torch.zeros(len(keys), **like)
        mask = self._block_of(self.mask, queries, keys)
        if mask.dtype is torch.bool:
            mask = torch.full((), -math.inf, **like).masked_fill(mask, 0)
        mask = cast(mask, torch.float32, self.x.dual)
        if self.causal:
            is_later = torch.ones(shape, dtype=torch.bool, device=self.q.device).triu_(corner)
            return mask.masked_fill(is_later, -math.inf)
        return mask

    def _scores(self, queries: range, keys: range) -> tuple[Tensor, Tensor]:
        """The scaled and masked scores, and which keys are hidden."""
        mask = self._mask(queries, keys)
        hidden = mask == -math.inf
        scores = self._product(_part(self.q, queries), _part(self.k, keys).mT)
        scores = self.wide.add(self.wide.mul(scores, self.scale), mask)
        return scores.masked_fill(hidden, -math.inf), hidden

    def _dropped(self, queries: range, keys: range) -> Tensor:
        """Each query has 2^31 words of the stream, so that keys added at the end move none."""
        assert self.seed is not None
        shape, device = self.q.shape[:-1], self.q.device
        rows = _part(torch.arange(math.prod(shape), device=device).view(*shape, 1), queries)
        pairs = torch.arange(keys.start // 2, (keys.stop + 1) // 2, device=device)
        halves = words_at(rows * 2**31 + pairs, self.seed).view(torch.int32)
        return ~happens(halves[..., : len(keys)], self.share_kept)

    def _after_dropout(self, queries: range, keys: range, *blocks: Tensor) -> Sequence[Tensor]:
        if self.seed is None:
            return blocks
        dropped = self._dropped(queries, keys)
        return [self.wide.div(y, self.share_kept or 1).masked_fill(dropped, -0.0) for y in blocks]

    def _shares(
        self, queries: range, keys: range, statistics: Sequence[Tensor]
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """The softmax, and its rows' statistics. Those are needed unless all the keys are here."""
        scores, hidden = self._scores(queries, keys)
        if statistics:
            rows = _Rows(*statistics)
            e = self.wide.run(EXP, self.wide.sub(scores, rows.top))
        else:
            e, rows = self._softmax(scores)
        return self.wide.div(e, rows.total).masked_fill(hidden | rows.is_empty, -0.0), rows

    def _weighted(self, slopes: Tensor, p: Tensor) -> Tensor:
        # A key of weight 0 still takes part, so it gets +0.
        return self.wide.fma(slopes, p, 0).masked_fill(p.signbit() & (p == 0), -0.0)

    def _row_sums(self, terms: Tensor) -> Tensor:
        return self.wide.along(SUM, [terms], dimension_bits([terms.dim() - 1]), True)

    def _softmax(self, scores: Tensor) -> tuple[Tensor, _Rows]:
        """The exponentials, before the division."""
        top = scores.detach().amax(-1, keepdim=True)
        is_empty = top == -math.inf
        top = top.masked_fill(is_empty, 0)
        e = self.wide.run(EXP, self.wide.sub(scores, top))
        return e, _Rows(top, self._row_sums(e).masked_fill(is_empty, 1), is_empty)

    def _gradient_of_mask(self, slopes: Tensor, queries: int, keys: int) -> Tensor:
        if slopes.shape[-1] < keys:
            slopes = torch.nn.functional.pad(slopes, (0, keys - slopes.shape[-1]))
        like = Like(torch.Size([*self.mask.shape[:-2], queries, keys]), self.mask.dtype)
        return summed_to_mask(self.x, slopes, like)
