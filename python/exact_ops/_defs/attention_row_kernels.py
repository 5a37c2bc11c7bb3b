"""Attention on any device, with row-wise kernels for the steps between its products."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from .._ops import ops
from .attention_steps import Attention, part


class RowKernelAttention(Attention):
    """For plain tensors below autograd. A row's statistics are two floats in an int64."""

    def result(self) -> Tensor:
        result = self.q.new_empty(*self.q.shape[:-1], self.v.shape[-1])
        if not (result.numel() and self.keys):
            return result.zero_()
        for queries, keys in self._query_blocks(held=1):
            e, statistics = ops._attention_weights.default(
                *self._products_and_mask(queries, keys), self.scale
            )
            total = statistics.view(torch.float32)[..., 1:]
            if self.seed is not None:
                e.masked_fill_(self._dropped(queries, keys), -0.0)
                total = self.wide.mul(total, self.share_kept or 1)
            weighted = self._product(e, part(self.v, keys), hides=True)
            ops._div_into.default(weighted, total, torch.float32, part(result, queries))
            del e
        return result

    def _products_and_mask(self, queries: range, keys: range) -> tuple[Tensor, Tensor]:
        products = self._product(part(self.q, queries), part(self.k, keys).mT)
        return products, self._mask(queries, keys).expand(products.shape)

    def _shares(
        self, queries: range, keys: range, statistics: Sequence[Tensor]
    ) -> tuple[Tensor, Sequence[Tensor]]:
        operands = self._products_and_mask(queries, keys)
        statistics = statistics or ops._attention_weights.default(*operands, self.scale)[1:]
        return ops._attention_shares.default(*operands, *statistics, self.scale), statistics

    def _gradient_of_scores(self, of_shares: Tensor, along_result: Tensor, p: Tensor) -> Tensor:
        statistics = torch.cat([along_result] * 2, -1).view(torch.int64)
        return ops._attention_slopes.default(p, of_shares, statistics)
