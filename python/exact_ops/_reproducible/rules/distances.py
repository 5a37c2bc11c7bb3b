"""Distances"""

from __future__ import annotations

import math
from typing import Any, Callable

import torch
from torch import Tensor

from ..._core.batches import SHORT_FLOATS
from ..._core.torch_private import functorch_is_active, in_forward_mode, is_in_compiler
from ..._defs import routines
from .table import are_plain, replaced, require

_DIFFERENCES_AT_ONCE = 1 << 21


def _distances(a: Tensor, b: Tensor, p: float) -> Tensor:
    return torch.linalg.vector_norm(a - b, p, -1)


def _has_kernel(a: Tensor, b: Tensor, p: float) -> bool:
    """Each side needs two rows: with one, the steps take no sum, and keep the sign of a zero."""
    is_plain = (
        all(type(x) is Tensor and x.dtype is a.dtype for x in (a, b)) and a.dtype in SHORT_FLOATS
    )
    return (
        is_plain
        and routines.run_on(a)
        and p == 2
        and a.shape[:-3] == b.shape[:-3]
        and min(a.shape[-3], b.shape[-2]) > 1
    )


def _by_kernel(name: str, like: Tensor, *operands: Tensor) -> Tensor:
    """Fills `like`, which is contiguous."""
    batches = [x.reshape(-1, *x.shape[-2:]).contiguous() for x in (*operands, like)]
    routines.run(name, batches[:-1], batches[-1:])
    return like


def _euclidean(a: Tensor, b: Tensor) -> Tensor:
    empty = a.new_empty(*a.shape[:-2], b.shape[-2])
    return _by_kernel("distances", empty, a.squeeze(-2), b.squeeze(-3).mT)


class _Distances(torch.autograd.Function):
    """`_distances` for some rows at a time. A row's gradient is a sum over the other side."""

    @staticmethod
    def forward(ctx: Any, b: Tensor, a: Tensor, p: float, runs: int) -> Tensor:
        ctx.p, ctx.runs, ctx.has_kernel = p, runs, _has_kernel(a, b, p)
        if ctx.has_kernel:
            result = _euclidean(a, b)
        else:
            result = torch.cat([_distances(rows, b, p) for rows in a.chunk(runs, -3)], -2)
        ctx.save_for_backward(b, a)  # and not the result, which a caller may change in place
        return result

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Any, ...]:  # type: ignore[override]
        (b, a), is_tracked = ctx.saved_tensors, torch.is_grad_enabled()
        if ctx.has_kernel and not is_tracked and are_plain(g):
            result = _euclidean(a, b)
            sides = (
                (b.squeeze(-3), a.squeeze(-2), result.mT, g.mT),
                (a.squeeze(-2), b.squeeze(-3), result, g),
            )
            found = [
                _by_kernel("distance_gradient", own[0].new_empty(own[0].shape), *own).view(x.shape)
                if used
                else None
                for own, x, used in zip(sides, (b, a), ctx.needs_input_grad)
            ]
            return *found, None, None

        def gradient(x: Tensor, dim: int, of: Callable[[Tensor], Tensor]) -> Tensor:
            with torch.enable_grad():
                parts = zip(x.chunk(ctx.runs, dim), g.chunk(ctx.runs, dim + 1))
                own_parts = [
                    torch.autograd.grad(of(rows), rows, own, create_graph=is_tracked)[0]
                    for rows, own in parts
                ]
            return torch.cat(own_parts, dim)

        of_b = (
            gradient(b, -2, lambda rows: _distances(a, rows, ctx.p))
            if ctx.needs_input_grad[0]
            else None
        )
        of_a = (
            gradient(a, -3, lambda rows: _distances(rows, b, ctx.p))
            if ctx.needs_input_grad[1]
            else None
        )
        return of_b, of_a, None, None


@replaced("cdist")
def _cdist(a: Tensor, b: Tensor, p: float = 2, compute_mode: Any = None) -> Tensor:
    """The norm of each difference."""
    require(a.shape[-1] == b.shape[-1] and p >= 0, "cdist", "needs rows of one length, and p ≥ 0")
    a, b = a.unsqueeze(-2), b.unsqueeze(-3)
    terms = math.prod(torch.broadcast_shapes(a.shape, b.shape))
    if (
        functorch_is_active()
        or in_forward_mode()
        or is_in_compiler()
        or terms <= _DIFFERENCES_AT_ONCE
    ):
        return _distances(a, b, p)
    return _Distances.apply(b, a, p, -(-terms // _DIFFERENCES_AT_ONCE))


@replaced("pdist")
def _pdist(x: Tensor, p: float = 2) -> Tensor:
    """`cdist` of each pair of rows."""
    require(x.dim() == 2, "pdist", f"needs a matrix, not {list(x.shape)}")
    return _cdist(x, x, p)[tuple(torch.triu_indices(len(x), len(x), 1, device=x.device))]
