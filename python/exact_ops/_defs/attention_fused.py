"""Attention through the fused CUDA kernels, which give the bits of the steps that they replace."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .._ops import ops
from .attention_row_kernels import RowKernelAttention

# The scores of a block, which take 256 MiB.
_SCORES = 1 << 26
# The kernel for decoding keeps a query's weights in shared memory, and shares no key between
# queries. Beyond this many products for each multiprocessor, the other ways are quicker.
_KEYS_OF_ROW, _PRODUCTS_OF_ROWS = 7168, 1 << 20
# With fewer queries than this, a tile of 64 wastes more than the separate steps do.
_LEAST_QUERIES_OF_BLOCK = 9


@cache
def _card(device: torch.device) -> tuple[int, bool]:
    """Its multiprocessors, and whether the kernels use float64 tensor cores there."""
    processors = torch.cuda.get_device_properties(device).multi_processor_count
    return processors, ops._cuda_has_tensor_cores.default(torch.empty(0, device=device))


def _as_heads(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Broadcast to the sequences and heads of `shape`."""
    own = (*shape, *x.shape[-2:])
    return x if x.shape == own else x.expand(own)


def _dense_lines(x: Tensor) -> Tensor:
    return x if x.stride(-1) == 1 else x.contiguous()


class FusedAttention(RowKernelAttention):
    """Other shapes, and the gradient of a mask, take the steps."""

    def result(self) -> Tensor:
        if not (given := self._arguments()):
            return super().result()
        q, _, v = given[:3]
        processors, has_tensor_cores = _card(q.device)
        rounds = -(-math.prod(q.shape[:3]) // processors)
        products = rounds * max(self.keys, 256) * (q.shape[3] + v.shape[3])
        if self.seed is None and self.keys <= _KEYS_OF_ROW and products <= _PRODUCTS_OF_ROWS:
            return self._like_query(ops._attention_rows.default(*given))
        if self.queries < _LEAST_QUERIES_OF_BLOCK or not has_tensor_cores:
            return super().result()
        weighted, statistics = ops._attention_blocks.default(*given, *self._block_settings())
        total = statistics[..., 1:]
        if self.seed is not None:
            total = self.wide.mul(total, self.share_kept or 1)
        result = weighted if q.dtype is torch.float32 else q.new_empty(weighted.shape)
        ops._div_into.default(weighted, total, torch.float32, result)
        return self._like_query(result)

    def gradients(self, g: Tensor, result: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
        if wanted[3] or not (given := self._arguments()) or not _card(g.device)[1]:
            return super().gradients(g, result, wanted)
        found = ops._attention_blocks_backward.default(
            *given,
            *self._block_settings(),
            *(_as_heads(_dense_lines(x), given[0].shape[:2]) for x in (g, result)),
            sum(used << k for k, used in enumerate(wanted)),
        )
        gradients: list[Tensor | None] = [None] * 4
        for k, own in enumerate(found):
            if wanted[k]:
                own = self._like_query(self.x.mul(own, self.scale) if k < 2 else own)
                gradients[k] = self._summed_to(own, self.operands[k])
        return gradients

    def _arguments(self) -> tuple[Any, ...] | None:
        """Those that all the kernels start with, if they take such operands."""
        q, k, v, mask = self.q, self.k, self.v, self.mask
        if q.dim() > 4 or not all(0 < x.numel() <= x.shape[-1] << 30 for x in (q, k, v)):
            return None
        sequences, heads = (1, 1, *q.shape[:-2])[-2:]
        shared = {x.shape[-3] for x in (k, v) if x.dim() > 2} - {1} or {1}
        if len(shared) > 1:
            return None
        k, v = (_as_heads(_dense_lines(x), (sequences, *shared)) for x in (k, v))
        if mask is not None:
            mask = mask.expand(sequences, heads, self.queries, self.keys)
        return _as_heads(_dense_lines(q), (sequences, heads)), k, v, mask, self.causal, self.scale

    def _block_settings(self) -> tuple[float, int, int]:
        return self.share_kept, 0 if self.seed is None else int(self.seed), _SCORES

    def _like_query(self, x: Tensor) -> Tensor:
        return x if self.q.dim() == 4 else x.view(*self.q.shape[:-2], *x.shape[2:])
