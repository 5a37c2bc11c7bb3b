"""The cast from a float to an integer, which torch leaves to the device when it is out of range."""

from __future__ import annotations

import torch
from torch import Tensor


def saturated(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Rounded towards zero and clamped to the integer dtype. NaN becomes 0."""
    limits = torch.iinfo(dtype)
    x = (x if x.dtype is torch.float64 else x.float()).nan_to_num(0)
    is_beyond = x >= float(limits.max + 1)
    within = x.masked_fill(is_beyond, 0).clamp(min=limits.min)
    return within.to(dtype).masked_fill(is_beyond, limits.max)
