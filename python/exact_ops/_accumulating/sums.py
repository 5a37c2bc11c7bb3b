"""A parameter's sum over micro-batches and ranks. csrc/math/sums/binned.h has the formula.

A *part* of such a sum is a matrix with a column for each element. It holds either rows of float
terms, or three int32 rows for each binned sum.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._ops import ops
from .._transforms.peers import exchanging
from .._transforms.sharded_sums import gathered

MOST_TERMS = 2**13 - 1
_WORDS = 3
_BYTES = 4 * _WORDS
# The elements of one exchange, whose copies then take at most 160 MiB.
_BUCKET = 1 << 22


def _added(parts: Sequence[Tensor], count: int, dtype: torch.dtype) -> Tensor:
    """As one binned sum if `dtype` is int32."""
    rows = _WORDS if dtype is torch.int32 else 1
    out = parts[0].new_empty(rows, parts[0].shape[1], dtype=dtype)
    ops._binned_sum_into.default(parts, count, out)
    return out


class Sum:
    """A rank's terms. They stay as they are while that takes no more memory than to bin them."""

    def __init__(
        self, like: Tensor, term_dtype: torch.dtype, *, count: int, own_count: int
    ) -> None:
        """`count` bounds the terms of all ranks, and `own_count` those of any one."""
        self.length, self.device, self.dtype = like.numel(), like.device, like.dtype
        self.count = count
        self.is_binned = own_count * term_dtype.itemsize > _BYTES
        self.rows = _WORDS if self.is_binned else own_count
        self.part_dtype = torch.int32 if self.is_binned else term_dtype
        self._part: Tensor | None = None
        self._filled = 0

    def add(self, terms: Tensor) -> None:
        """Takes a matrix with a row for each term."""
        if not self.is_binned:
            self._allocated()[self._filled : self._filled + len(terms)] = terms
            self._filled += len(terms)
        elif self._part is None:
            self._part, self._filled = _added([terms], self.count, torch.int32), _WORDS
        else:
            ops._binned_sum_into.default([self._part, terms], self.count, self._part)

    def _allocated(self) -> Tensor:
        if self._part is None:
            options: Any = {"dtype": self.part_dtype, "device": self.device}
            self._part = torch.empty(self.rows, self.length, **options)
        return self._part

    def take_part(self) -> Tensor:
        part, self._part = self._allocated(), None
        part[self._filled :] = 0
        return part


def _over_ranks(part: Tensor, groups: Sequence[Any], count: int, dtype: torch.dtype) -> Tensor:
    """Each rank adds all the parts for its share of the columns, and gathers the results."""
    if not groups:
        return _added([part], count, dtype)[0]
    group, (rows, length) = groups[0], part.shape
    if padding := -length % group.size():
        part = torch.nn.functional.pad(part, (0, padding))
    sent = part.view(rows, group.size(), -1).transpose(0, 1).contiguous()
    part = torch.empty_like(sent)
    with exchanging(group):
        dist.all_to_all_single(part, sent, group=group)
    del sent
    part = part.flatten(0, 1)
    if groups[1:]:
        part = _added([part], count, torch.int32)
    return gathered(_over_ranks(part, groups[1:], count, dtype), group).view(-1)[:length]


def _buckets(sums: Sequence[Sum], totals: dict[Sum, Tensor]) -> Iterator[list[tuple[Tensor, ...]]]:
    """Pieces of parts, each with the place for its results. A part is freed once it is sent."""
    bucket: list[tuple[Tensor, ...]] = []
    room = _BUCKET
    for own in sums:
        part, start = own.take_part(), 0
        totals[own] = part.new_empty(own.length, dtype=own.dtype)
        while start < own.length:
            end = min(start + room, own.length)
            bucket.append((part[:, start:end], totals[own][start:end]))
            room, start = room - (end - start), end
            if not room:
                yield bucket
                bucket, room = [], _BUCKET
    if bucket:
        yield bucket


def totals_of(sums: Sequence[Sum], groups: Sequence[Any]) -> dict[Sum, Tensor]:
    """Flat, and over the ranks of each of the groups in turn."""
    if not groups:
        return {own: _over_ranks(own.take_part(), (), own.count, own.dtype) for own in sums}
    kinds: dict[Any, list[Sum]] = {}
    for own in sums:
        kinds.setdefault((own.device, own.part_dtype, own.rows, own.dtype), []).append(own)
    totals: dict[Sum, Tensor] = {}
    for alike in kinds.values():
        for bucket in _buckets(alike, totals):
            pieces, places = zip(*bucket)
            results = _over_ranks(torch.cat(pieces, 1), groups, alike[0].count, alike[0].dtype)
            for place, result in zip(places, results.split([len(x) for x in places])):
                place.copy_(result)
    return totals
