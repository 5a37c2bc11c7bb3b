"""The rules of the ops that work element by element, on operands that broadcast."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .numbers import holds
from .op import Op, ShapeRules


def _belongs_outside(shape: torch.Size, tensors: Sequence[Tensor], first: int, second: int) -> Any:
    """Whether dimension `first` goes outside `second`, or None; both count from the end."""
    for tensor in tensors:
        if tensor.dim() < -min(first, second) or any(
            holds(tensor.stride(d) == 0) or holds(tensor.shape[d] != shape[d])
            for d in (first, second)
        ):
            continue
        if holds(tensor.stride(first) > tensor.stride(second)):
            return True
        if not holds(tensor.stride(first) == tensor.stride(second)):
            return False
        if holds(shape[first] > shape[second]):
            return True
    return None


def _result_like(
    op: Op, tensors: Sequence[Tensor], settings: Sequence[Any], device: torch.device
) -> Tensor:
    """Follows csrc/layout/result.cpp, strides included."""
    try:
        shape = torch.broadcast_shapes(*(tensor.shape for tensor in tensors))
    except RuntimeError:
        shapes = ", ".join(str(list(tensor.shape)) for tensor in tensors)
        raise op.error(f"the shapes {shapes} do not broadcast") from None
    order = list(range(-1, -len(shape) - 1, -1))  # innermost first
    for moving in range(1, len(order)):
        for j in reversed(range(moving)):
            outside = _belongs_outside(shape, tensors, order[j], order[moving])
            if outside is False:
                break
            if outside:
                order[j], order[moving] = order[moving], order[j]
                moving = j
    strides, stride = [0] * len(shape), 1
    for d in order:
        strides[d] = stride
        stride = stride * torch.sym_max(shape[d], 1)
    return torch.empty_strided(shape, strides, dtype=settings[-1], device=device)


def _batched(
    op: Op, info: Any, dimensions: tuple[int | None, ...], *arguments: Any
) -> tuple[Tensor, int]:
    """Under vmap, a batch is one more dimension to broadcast over."""
    tensors = arguments[: op.arity]
    rank = max(x.dim() - (batch is not None) for x, batch in zip(tensors, dimensions))
    aligned = []
    for x, batch in zip(tensors, dimensions):
        if batch is not None:
            x = x.movedim(batch, 0)
            for _ in range(rank + 1 - x.dim()):
                x = x.unsqueeze(1)
        aligned.append(x)
    return op.differentiable(*aligned, *arguments[op.arity :]), 0


def _placements(op: Op, *arguments: Any) -> list[tuple[list[Any], list[Any]]]:
    """A DTensor's operands are all replicated, or all sharded along one dimension of the result.

    There is no rule for Partial, which is so reduced first: rounding does not commute with a sum.
    """
    from torch.distributed.tensor import Replicate, Shard

    shapes = [operand.shape for operand in arguments[: op.arity]]
    others = [None] * (len(arguments) - op.arity)
    shape = torch.broadcast_shapes(*shapes)
    choices: list[tuple[list[Any], list[Any]]] = [
        ([Replicate()], [*(Replicate() for _ in shapes), *others])
    ]
    for d in range(-len(shape), 0):
        inputs = [
            Shard(len(own) + d) if len(own) >= -d and own[d] == shape[d] else Replicate()
            for own in shapes
        ]
        choices.append(([Shard(len(shape) + d)], [*inputs, *others]))
    return choices


POINTWISE = ShapeRules(_result_like, _batched, _placements, is_pointwise=True)
