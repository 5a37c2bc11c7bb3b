"""What the products and attention share: operands that are batches of matrices, and broadcast."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor

from . import arguments
from .numbers import holds, require
from .op import Op
from .promotion import FLOATS

SHORT_FLOATS = FLOATS - {torch.float64}


def check_operands(op: Op, tensors: Sequence[Any]) -> torch.dtype:
    """They are tensors of one dtype, which this returns."""
    dtype = getattr(tensors[0], "dtype", None)
    for name, x in zip(op.parameters, tensors):
        arguments.check_tensor(op, name, x)
        if op.is_fast and x.dtype is not torch.bfloat16:
            raise op.error(f"{name} must be bfloat16, not {x.dtype}")
        if x.dtype is torch.float64:
            raise op.error(
                "torch.float64 operands are not supported, as their products are not exact in "
                "float64; convert to float32"
            )
        if x.dtype not in SHORT_FLOATS:
            raise op.error(f"{name} must be float16, bfloat16 or float32, not {x.dtype}")
        if x.dtype is not dtype:
            raise op.error(f"{name} must have {op.parameters[0]}'s dtype {dtype}, not {x.dtype}")
    return tensors[0].dtype


def check_equal(op: Op, first: Any, second: Any, what: str, *tensors: Tensor) -> None:
    if (same := first == second) is not True:
        shapes = " and ".join(str(list(x.shape)) for x in tensors)
        require(op, same, f"the shapes {shapes} differ in {what}")


def broadcast(op: Op, shapes: Sequence[Sequence[Any]], *tensors: Tensor) -> list[Any]:
    """`shapes` are those of the tensors' batches."""
    result = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        wider = [size for size in sizes if not holds(size == 1)] or [1]
        for size in wider[1:]:
            check_equal(op, wider[0], size, "a dimension that must broadcast", *tensors)
        result.append(wider[0])
    return result[::-1]


def check_broadcasts_to(op: Op, name: str, x: Tensor, shape: Sequence[Any]) -> None:
    pairs = zip(reversed(x.shape), reversed(shape))
    fits = [x.dim() <= len(shape), *(own == size for own, size in pairs if not holds(own == 1))]
    for condition in fits:
        if condition is not True:
            require(
                op, condition, f"{name}'s shape {list(x.shape)} must broadcast to {list(shape)}"
            )


def flattened(x: Any, start: int, stop: int) -> Tensor:
    """A DTensor can stay sharded only along the first of these dimensions, and only evenly."""
    if hasattr(x, "device_mesh"):
        from torch.distributed.tensor import Replicate

        first = start + (x.shape[start] % x.device_mesh.size() == 0)
        own = [Replicate() if p.is_shard() and first <= p.dim < stop else p for p in x.placements]
        # Its shard's strides need not be its own, and reshape goes by those.
        x = x.redistribute(placements=own).clone(memory_format=torch.contiguous_format)
    # The vmap of torch.autograd.functional has no rule for flatten or unflatten.
    return x.reshape(*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:])


def in_groups(x: Tensor, groups: int) -> Tensor:
    """Splits the heads."""
    return x.reshape(*x.shape[:-3], groups, x.shape[-3] // groups, *x.shape[-2:])


def joined(parts: Sequence[Tensor], dim: int) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    if (dtype := parts[0].dtype).itemsize == 2 and torch.is_autocast_enabled("cpu"):
        # It refuses to join the other 16-bit dtype, and torch.func does not let it be turned off.
        return torch.cat([x.float() for x in parts], dim).to(dtype)
    return torch.cat(list(parts), dim)


def with_batch_first(x: Tensor, batch: int | None) -> Tensor:
    """An operand under vmap. One that has no batch gets a first dimension of 1."""
    return x.unsqueeze(0) if batch is None else x.movedim(batch, 0)


def with_rank(x: Tensor, rank: int) -> Tensor:
    """Adds dimensions of 1 after the first."""
    return x[(slice(None), *[None] * (rank - x.dim()))]
