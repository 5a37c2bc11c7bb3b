"""Compares results by their bits."""

from __future__ import annotations

import math

import torch
from torch import Tensor

_SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits(tensor: Tensor) -> Tensor:
    return tensor.view(_SIGNED[tensor.element_size()])


def differs(results: Tensor, references: Tensor) -> Tensor:
    """A mask of where the bits differ. All NaNs count as equal."""
    return (bits(results) != bits(references)) & ~(results.isnan() & references.isnan())


def _biased_distances(results: Tensor, references: Tensor) -> Tensor:
    """Each pair's distance in ulps, minus 2^63 so that it fits in int64."""
    ranks = []
    for values in (results, references):
        if values.is_floating_point():
            pattern = bits(values)
            magnitude = (pattern & torch.iinfo(pattern.dtype).max).long()
            ranks.append(
                torch.where(pattern < 0, -magnitude, magnitude).masked_fill(values.isnan(), 0)
            )
        else:
            ranks.append(values.long())
    return (torch.maximum(*ranks) - torch.minimum(*ranks)) ^ -(2**63)


def worst_error(results: Tensor, references: Tensor) -> tuple[float, int]:
    """The largest distance in ulps of any pair, and that pair's position."""
    one_is_nan = results.isnan() != references.isnan()
    if bool(one_is_nan.any()):
        return math.inf, int(one_is_nan.byte().argmax())
    gap, position = _biased_distances(results, references).max(0)
    return int(gap) + 2**63, int(position)


def exceeds(results: Tensor, references: Tensor, ulps: int) -> Tensor:
    return (_biased_distances(results, references) > ulps - 2**63) | (
        results.isnan() != references.isnan()
    )
