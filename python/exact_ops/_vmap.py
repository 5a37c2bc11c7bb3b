"""torch.vmap: a batch is one more dimension to broadcast over."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ._table import LIBRARY, OPS, Op


def _batched(
    op: Op, info: Any, dimensions: tuple[int | None, ...], *arguments: Any
) -> tuple[Tensor, int]:
    *tensors, dtype = arguments
    rank = max(x.dim() - (batch is not None) for x, batch in zip(tensors, dimensions))
    aligned = []
    for x, batch in zip(tensors, dimensions):
        if batch is not None:
            x = x.movedim(batch, 0)
            for _ in range(rank + 1 - x.dim()):
                x = x.unsqueeze(1)
        aligned.append(x)
    return op.differentiable(*aligned, dtype), 0


for _op in OPS:
    torch.library.register_vmap(_op.forms[0], partial(_batched, _op), lib=LIBRARY)
