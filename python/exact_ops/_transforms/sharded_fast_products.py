"""A fast product whose terms are sharded, with the bits of a single process.

A segment belongs to the rank that has its first term, and later ranks send that one the rest. The
ranks then agree on each line's largest quantum, and add up integers.
"""

from __future__ import annotations

import itertools
from functools import partial
from typing import Any, Callable

import torch
import torch.distributed as dist
from torch import Tensor

from .._core.torch_private import process_group_named
from .._defs.grouped_products import GROUPED_MM
from .._defs.steps import Arithmetic
from .._defs.sums import SUM
from .._ops import ops
from .peers import exchanging

# As in csrc/math/fast_product.h.
_SEGMENT, _NOT_FINITE = 128, 200


def _own_segments(x: Tensor, terms: int, group: Any) -> list[Tensor]:
    """This rank's, in one or two runs of terms. The shards are those of torch.chunk."""
    ranks, own = group.size(), group.rank()
    size = -(-terms // ranks)
    if size % _SEGMENT == 0:
        return [x]
    starts = [min(rank * size, terms) for rank in range(ranks + 1)]
    heads = [min(-start % _SEGMENT, end - start) for start, end in zip(starts, starts[1:])]
    owners = [start // _SEGMENT * _SEGMENT // size for start in starts[:-1]]
    to_each = [heads[own] * (rank == owners[own]) for rank in range(ranks)]
    from_each = [head * (owner == own) for head, owner in zip(heads, owners)]
    received = x.new_empty(sum(from_each), *x.shape[:-1])
    sent = x[..., : heads[own]].movedim(-1, 0).contiguous()
    dist.all_to_all_single(received, sent, from_each, to_each, group=group)
    rest = x[..., heads[own] :]
    whole = rest.shape[-1] // _SEGMENT * _SEGMENT
    return [rest[..., :whole], torch.cat([rest[..., whole:], received.movedim(0, -1)], -1)]


def _largest_quanta(runs: list[Tensor], group: Any) -> Tensor:
    found = torch.stack([ops._largest_quanta(x.flatten(0, -2)) for x in runs]).amax(0)
    dist.all_reduce(found, dist.ReduceOp.MAX, group=group)
    return found.view(runs[0].shape[:-1])


def _sums(a: Tensor, b: Tensor, of_a: Tensor, of_b: Tensor) -> Tensor:
    if b.dim() == 2:
        sums = ops._fast_sums(a.flatten(0, -2), b, of_a.flatten(), of_b)
        return sums.view(*a.shape[:-1], len(b))
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (x.expand(*batch, -1, -1) for x in (a, b))
    of_a, of_b = (x.expand(*batch, -1) for x in (of_a, of_b))
    sums = a.new_empty(*a.shape[:-1], b.shape[-2], dtype=torch.int64)
    for i in itertools.product(*map(range, batch)):
        sums[i] = ops._fast_sums(a[i], b[i], of_a[i].clone(), of_b[i].clone())
    return sums


def _grouped_sums(a: Tensor, b: Tensor, of_a: Tensor, of_b: Tensor, ends: list[int]) -> Tensor:
    sums = a.new_zeros(len(a), b.shape[1], dtype=torch.int64)
    for k, rows in enumerate(map(slice, [0, *ends], ends)):
        sums[rows] = ops._fast_sums(a[rows], b[k], of_a[rows].clone(), of_b[k].clone())
    return sums


def _scales(largest: Tensor) -> Tensor:
    """Twice each quantum, in float64. The grid is a row's times a column's."""
    scales = (largest.long() + 1024 << 52).view(torch.float64)
    return scales.masked_fill(largest == _NOT_FINITE, torch.nan)


def _totals(
    a: Tensor, b: Tensor, terms: int, group_name: str, sums_of: Callable[..., Tensor]
) -> tuple[Tensor, Tensor]:
    """Exact, in float64, but for the scales of b's lines, which come second."""
    group = process_group_named(group_name)
    with exchanging(group), torch.autocast(a.device.type, enabled=False):
        runs = [_own_segments(x, terms, group) for x in (a, b)]
        of_a, of_b = (_largest_quanta(own, group) for own in runs)
        sums, *others = (sums_of(x, y, of_a, of_b) for x, y in zip(*runs))
        for other in others:
            sums += other
        dist.all_reduce(sums, group=group)
    return sums.double().mul_(_scales(of_a)[..., None]), _scales(of_b)


def _rounded(totals: Tensor, bias: Any, dtype: torch.dtype) -> Tensor:
    rounded = SUM.bare(totals[None], 1, False, torch.float32)
    return Arithmetic(dtype, dual=False).add(rounded, -0.0 if bias is None else bias)


def split_fast_product(
    a: Tensor, b: Tensor, bias: Any, terms: int, group_name: str, dtype: torch.dtype
) -> Tensor:
    """a and b are batches of matrices, with this rank's share of the `terms` last in both."""
    totals, scales = _totals(a, b, terms, group_name, _sums)
    return _rounded(totals.mul_(scales[..., None, :]), bias, dtype)


def split_grouped_product(
    a: Tensor, b: Tensor, offsets: Tensor, terms: int, group_name: str, dtype: torch.dtype
) -> Tensor:
    """The same for a matrix a whose rows the offsets cut. It waits for those."""
    ends = offsets.tolist()
    if any(low > high for low, high in zip([0, *ends], [*ends, len(a)])):
        raise GROUPED_MM.error("the offsets must ascend within their operand")
    totals, scales = _totals(a, b, terms, group_name, partial(_grouped_sums, ends=ends))
    for k, rows in enumerate(map(slice, [0, *ends], ends)):
        totals[rows] *= scales[k]
    totals[ends[-1] if ends else 0 :] = 0
    return _rounded(totals, None, dtype)
