"""Sharding rules for attention: replicated, or sharded along the batch or the heads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding

from .._defs import attention, fast_attention


def _strategies(operands: Sequence[Any], wants_mask: bool) -> Iterator[tuple[Any, list[Any]]]:
    """Yields each valid strategy: the result's placement, and those of q, k, v and the mask."""
    (q, k, v), mask, ranks = (x.shape for x in operands[:3]), operands[3], operands[0].mesh.size()
    whole_mask = None if mask is None else Replicate()
    yield Replicate(), [*[Replicate()] * 3, whole_mask]
    for d in range(-len(q), -2) if len(q) == len(k) == len(v) else ():
        keeps_groups = d == -3 and q[d] % ranks == k[d] % ranks == v[d] % ranks == 0
        shares_mask = mask is None or len(mask.shape) < -d or mask.shape[d] == 1
        if (q[d] == k[d] == v[d] or keeps_groups) and not (shares_mask and wants_mask):
            own = Shard(len(q) + d)
            yield own, [own, own, own, whole_mask if shares_mask else Shard(len(mask.shape) + d)]


def _forward(*given: Any) -> list[Any]:
    return [([own], [*inputs, *[None] * 6]) for own, inputs in _strategies(given[:4], False)]


def _backward(g: Any, result: Any, wanted: int, *given: Any) -> list[Any]:
    return [
        (
            [x if wanted >> k & 1 else Replicate() for k, x in enumerate(inputs)],
            [own, own, None, *inputs, *[None] * 5],
        )
        for own, inputs in _strategies(given[:4], bool(wanted >> 3))
    ]


def register() -> None:
    for op in (attention.ATTENTION, fast_attention.ATTENTION):
        register_sharding(op.differentiable)(_forward)
        register_sharding(op.backward_forms[0])(_backward)
