"""How DTensor may shard an op. Importing this module imports DTensor."""

from __future__ import annotations

from typing import Any

import torch
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding

from ._table import OPS


def _placements(*arguments: Any) -> list[tuple[list[Any], list[Any]]]:
    """All replicated, or all sharded along one dimension of the result.

    There is none for Partial, which is so reduced first: rounding does not commute with a sum.
    """
    shapes = [operand.shape for operand in arguments[:-1]]
    shape = torch.broadcast_shapes(*shapes)
    choices: list[tuple[list[Any], list[Any]]] = [
        ([Replicate()], [*(Replicate() for _ in shapes), None])
    ]
    for d in range(-len(shape), 0):
        inputs = [
            Shard(len(own) + d) if len(own) >= -d and own[d] == shape[d] else Replicate()
            for own in shapes
        ]
        choices.append(([Shard(len(shape) + d)], [*inputs, None]))
    return choices


def register() -> None:
    for op in OPS:
        register_sharding(op.forms[0])(_placements)
