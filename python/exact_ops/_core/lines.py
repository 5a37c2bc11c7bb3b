"""The rules of the ops that work along dimensions: the sums and the row-wise ops.

Their native operators differ in how they name those dimensions, so each op has an `Along`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .op import Op, ShapeRules

_Placements = list[tuple[list[Any], list[Any]]]


def dimension_bits(dims: Sequence[int]) -> int:
    """A set of dimensions as the native sums take it, in an int64."""
    bits = sum(1 << d for d in dims)
    return bits - (bits >> 63 << 64)


def dimensions_in(bits: int, rank: int) -> list[int]:
    return [d for d in range(rank) if bits >> d & 1]


class Along:
    """One dimension, which is the first setting. The result has the first operand's shape."""

    # The operands that have the first one's dimensions. The others are the same for every line.
    aligned: tuple[int, ...] = (0,)

    def kept(self, rank: int, *settings: Any) -> dict[int, int]:
        """Where the result has each dimension that the op does not work along."""
        return {d: d for d in range(rank) if d != settings[0]}

    def shape(self, shape: Sequence[int], *settings: Any) -> Sequence[int]:
        return shape

    def after_batch(self, rank: int, *settings: Any) -> tuple[Any, ...]:
        """The settings once a dimension is put in front."""
        return settings[0] + 1, *settings[1:]


class AlongWithSource(Along):
    aligned = (0, 2)


class AlongLast(Along):
    """The first setting counts the last dimensions."""

    def kept(self, rank: int, *settings: Any) -> dict[int, int]:
        return {d: d for d in range(rank - settings[0])}

    def after_batch(self, rank: int, *settings: Any) -> tuple[Any, ...]:
        return settings


class Reducing(Along):
    """The settings begin with `dimension_bits` and `keepdim`."""

    def kept(self, rank: int, *settings: Any) -> dict[int, int]:
        dims = dimensions_in(~settings[0], rank)
        return {d: d if settings[1] else k for k, d in enumerate(dims)}

    def shape(self, shape: Sequence[int], *settings: Any) -> Sequence[int]:
        kept = self.kept(len(shape), *settings)
        return [
            size if d in kept else 1 for d, size in enumerate(shape) if d in kept or settings[1]
        ]

    def after_batch(self, rank: int, *settings: Any) -> tuple[Any, ...]:
        bits = dimension_bits([d + 1 for d in dimensions_in(settings[0], rank)])
        return (bits, *settings[1:]) if rank else (0b10, True, *settings[2:])


def _result_like(
    op: Op, tensors: Sequence[Tensor], settings: Sequence[Any], device: torch.device
) -> Tensor:
    shape = op.along.shape(tensors[0].shape, *settings)
    return torch.empty(shape, dtype=settings[-1], device=device)


def _batched(
    op: Op, info: Any, dimensions: tuple[int | None, ...], *arguments: Any
) -> tuple[Tensor, int]:
    """Under vmap, a batch adds lines. A batch of weights or indices takes a call for each."""
    tensors, settings = list(arguments[: op.arity]), arguments[op.arity :]
    batches = {k: d for k, d in enumerate(dimensions[: op.arity]) if d is not None}
    if not set(batches) <= set(op.along.aligned) and info.batch_size:
        unbound = {k: tensors[k].unbind(d) for k, d in batches.items()}
        calls = (
            [unbound[k][i] if k in batches else x for k, x in enumerate(tensors)]
            for i in range(info.batch_size)
        )
        return torch.stack([op.differentiable(*own, *settings) for own in calls]), 0
    rank = tensors[0].dim() - (0 in batches)
    for k, x in enumerate(tensors):
        if k in op.along.aligned:
            x = x.movedim(batches[k], 0) if k in batches else x.expand(info.batch_size, *x.shape)
            tensors[k] = x if rank else x.reshape(info.batch_size, 1)
        elif k in batches:  # an empty batch, for which any one will do
            tensors[k] = x.sum(batches[k], dtype=x.dtype)
    result = op.differentiable(*tensors, *op.along.after_batch(rank, *settings))
    return result if rank else result.squeeze(1), 0


def _placements(op: Op, *arguments: Any) -> _Placements:
    """A DTensor is sharded across lines or not at all, as rounded parts do not add up exactly."""
    from torch.distributed.tensor import Replicate, Shard

    def inputs(placement: Any) -> list[Any]:
        return [
            None if x is None or k >= op.arity else placement if k in op.along.aligned else whole
            for k, x in enumerate(arguments)
        ]

    whole = Replicate()
    kept = op.along.kept(len(arguments[0].shape), *arguments[op.arity :])
    return [([whole], inputs(whole)), *(([Shard(to)], inputs(Shard(d))) for d, to in kept.items())]


LINES = ShapeRules(_result_like, _batched, _placements)
