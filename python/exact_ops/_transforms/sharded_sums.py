"""Sums over the ranks of a process group, rounded once.

Each rank receives every rank's terms for its share of the results, and adds them exactly. So the
back end only moves data, and about as much as a ring all-reduce does. Each step is ordered on the
current stream.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .peers import exchanging

# The exact `sum` or `mean`.
Reduction = Callable[[Tensor, int], Tensor]


def _completed(steps: Generator[None, None, Tensor]) -> Tensor:
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


def _exchange(collective: Callable[..., Any], group: Any, *, overlaps: bool) -> Iterator[None]:
    with exchanging(group):
        work = collective(group=group, async_op=overlaps)
    if overlaps:
        yield
        with exchanging(group):
            work.wait()


def _scattering(
    terms: Tensor, reduction: Reduction, group: Any, counts: Sequence[int] | None, overlaps: bool
) -> Generator[None, None, Tensor]:
    ranks, sent = group.size(), terms.contiguous().view(-1)
    own = counts[group.rank()] if counts else len(sent) // ranks
    received = sent.new_empty(ranks * own)
    if len(sent):
        incoming, outgoing = ([own] * ranks, list(counts)) if counts else (None, None)
        send = partial(dist.all_to_all_single, received, sent, incoming, outgoing)
        yield from _exchange(send, group, overlaps=overlaps)
    return reduction(received.view(ranks, own), 0)


def _gathering(own: Tensor, group: Any, overlaps: bool) -> Generator[None, None, Tensor]:
    parts = own.new_empty(group.size(), *own.shape)
    if own.numel():
        # torch 2.13 renames it.
        gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
        send = partial(gather, parts.view(-1), own.contiguous().view(-1))
        yield from _exchange(send, group, overlaps=overlaps)
    return parts


def all_reducing(
    terms: Tensor, reduction: Reduction, group: Any, *, overlaps: bool
) -> Generator[None, None, Tensor]:
    """The steps of `all_reduce`. If they overlap, it pauses while each exchange is under way."""
    sent = terms.reshape(-1)
    if padding := -len(sent) % group.size():
        sent = torch.cat([sent, sent.new_zeros(padding)])
    share = yield from _scattering(sent, reduction, group, None, overlaps)
    results = yield from _gathering(share, group, overlaps)
    return results.view(-1)[: terms.numel()].view(terms.shape)


def reduce_scatter(
    terms: Tensor, reduction: Reduction, group: Any, counts: Sequence[int] | None = None
) -> Tensor:
    """This rank's share of the flattened results. Shares have `counts` elements, or are equal."""
    return _completed(_scattering(terms, reduction, group, counts, overlaps=False))


def all_reduce(terms: Tensor, reduction: Reduction, group: Any) -> Tensor:
    """All the results, in a new tensor."""
    return _completed(all_reducing(terms, reduction, group, overlaps=False))


def gathered(own: Tensor, group: Any) -> Tensor:
    """Every rank's tensor, stacked."""
    return _completed(_gathering(own, group, overlaps=False))
