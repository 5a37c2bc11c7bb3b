"""Sums over the ranks of a process group, rounded once.

Each rank receives every rank's terms for its share of the results, and adds them exactly. So the
back end only moves data, and about as much as a ring all-reduce does. Each step is ordered on the
current stream.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .peers import exchanging

# The exact `sum` or `mean`.
Reduction = Callable[[Tensor, int], Tensor]


def reduce_scatter(
    terms: Tensor, reduction: Reduction, group: Any, counts: Sequence[int] | None = None
) -> Tensor:
    """This rank's share of the flattened results. Shares have `counts` elements, or are equal."""
    ranks, sent = group.size(), terms.contiguous().view(-1)
    own = counts[group.rank()] if counts else len(sent) // ranks
    received = sent.new_empty(ranks * own)
    if len(sent):
        incoming, outgoing = ([own] * ranks, list(counts)) if counts else (None, None)
        with exchanging(group):
            dist.all_to_all_single(received, sent, incoming, outgoing, group)
    return reduction(received.view(ranks, own), 0)


def all_reduce(terms: Tensor, reduction: Reduction, group: Any) -> Tensor:
    """All the results, in a new tensor."""
    sent = terms.reshape(-1)
    if padding := -len(sent) % group.size():
        sent = torch.cat([sent, sent.new_zeros(padding)])
    results = gathered(reduce_scatter(sent, reduction, group), group)
    return results.view(-1)[: terms.numel()].view(terms.shape)


def gathered(own: Tensor, group: Any) -> Tensor:
    """Every rank's tensor, stacked."""
    parts = own.new_empty(group.size(), *own.shape)
    if own.numel():
        # torch 2.13 renames it.
        gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
        with exchanging(group):
            gather(parts.view(-1), own.contiguous().view(-1), group)
    return parts
