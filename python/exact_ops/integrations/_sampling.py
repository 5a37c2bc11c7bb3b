"""Draws that depend on what they are for, and not on what was drawn before or beside them."""

from __future__ import annotations

from collections.abc import Sequence
from hashlib import sha256

import torch
from torch import Tensor

_WHOLE = 2.0**40


def seed_from(*numbers: object) -> int:
    return int.from_bytes(sha256(repr(numbers).encode()).digest()[:8], "little")


def draw_tokens(scores: Tensor, seeds: Sequence[int]) -> Tensor:
    """A token from the softmax of each row of float32 scores, by inverting its distribution.

    Probabilities are cut to multiples of 2**-40, and add up as integers.
    """
    ends = (scores.softmax(-1) * _WHOLE).long().cumsum(-1)
    draws = torch.tensor([seed >> 1 for seed in seeds], pin_memory=scores.is_cuda)
    draws = draws.to(scores.device, non_blocking=True)[:, None] % ends[:, -1:].clamp(min=1)
    return torch.searchsorted(ends, draws, right=True).flatten().clamp(max=scores.shape[-1] - 1)
