"""Grouped products of a matrix a. The offsets cut its rows if b has a matrix for each group, and
the terms if b is one matrix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core import arguments, batches
from .._core.op import LIBRARY, Derivatives, Op, ShapeRules
from .._core.operators import call_any
from .._ops import ops
from . import fast_products, products
from .steps import Arithmetic


def _shape(a: Tensor, b: Tensor, ends: Tensor) -> list[Any]:
    return [*ends.shape * (b.dim() == 2), a.shape[0], b.shape[-1]]


def _rounded_groups(x: Arithmetic, a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    """The correctly rounded product of each group. It waits for the offsets."""
    bounds = ends.tolist()
    groups = [*map(slice, [0, *bounds], bounds)]
    if b.dim() == 2:
        parts = [x.along(products.MATMUL, [a[None, :, own], b[own]], False) for own in groups]
    else:
        parts = [x.along(products.MATMUL, [a[own], b[k]], False) for k, own in enumerate(groups)]
    shape = _shape(a, b, ends)
    rest = a.new_zeros(shape[0] - sum(len(part) for part in parts), *shape[1:], dtype=x.dtype)
    with torch.autocast(a.device.type, enabled=False):
        return torch.cat([*parts, rest])


def _rounded_kernel(a: Tensor, b: Tensor, ends: Tensor, dtype: torch.dtype) -> Tensor:
    result, bounds = a.new_empty(_shape(a, b, ends), dtype=dtype), ends.tolist()
    if sorted(bounds) != bounds or min(bounds, default=0) < 0:
        result.zero_()  # such groups may leave gaps
    for k, own in enumerate(map(slice, [0, *bounds], bounds)):
        if b.dim() == 2:
            products.MATMUL.into(a[:, own], b[own], False, dtype, result[k])
        else:
            products.MATMUL.into(a[own], b[k], False, dtype, result[own])
    if b.dim() == 3:
        result[bounds[-1] if bounds else 0 :] = 0
    return result


# An operator, so that a compiled graph need not know the offsets.
LIBRARY.define("_grouped_product(Tensor a, Tensor b, Tensor ends, ScalarType dtype) -> Tensor")
LIBRARY.impl("_grouped_product", torch.no_grad()(_rounded_kernel), "CompositeExplicitAutograd")
ROUNDED = ops._grouped_product.default
torch.library.register_fake(
    ROUNDED, lambda a, b, ends, dtype: a.new_empty(_shape(a, b, ends), dtype=dtype), lib=LIBRARY
)


def _batched(op: Op, info: Any, dimensions: Sequence[Any], *given: Any) -> tuple[Tensor, int]:
    """Under vmap, each element of the batch takes a call."""
    tensors = [batches.with_batch_first(x, d) for x, d in zip(given[:3], dimensions)]
    if not info.batch_size:
        shape = _shape(*(x.new_empty(x.shape[1:]) for x in tensors))
        return tensors[0].new_empty(0, *shape, dtype=given[3]), 0
    calls = zip(*(x.expand(info.batch_size, *x.shape[1:]) for x in tensors))
    return torch.stack([op.differentiable(*own, given[3]) for own in calls]), 0


# The rules for DTensor are in _transforms/sharded_products.py.
GROUPED = ShapeRules(
    lambda op, tensors, settings, device: torch.empty(
        _shape(*tensors), dtype=settings[-1], device=device
    ),
    _batched,
    None,
)


def grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    offs: Tensor,
    *,
    out_dtype: torch.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The fast product of each group, which ends at its offset. Rows after the last are zeros."""
    return call_any(GROUPED_MM, (mat_a, mat_b, offs), out, out_dtype=out_dtype)


def _resolve(a: Any, b: Any, ends: Any, out_dtype: Any) -> tuple[Any, ...]:
    op = GROUPED_MM
    dtype = products.result_dtype(op, (a, b), out_dtype)
    arguments.check_tensor(op, "offs", ends)
    if ends.dtype is not torch.int32 or ends.dim() != 1:
        raise op.error(f"offs must be a vector of int32, not {ends.dtype} {list(ends.shape)}")
    if a.dim() != 2 or b.dim() not in (2, 3):
        shapes = f"{list(a.shape)} and {list(b.shape)}"
        raise op.error(f"mat_a must be a matrix, and mat_b one or a batch of them, not {shapes}")
    batches.check_equal(op, a.shape[1], b.shape[-2], "the number of terms", a, b)
    if b.dim() == 3:
        batches.check_equal(op, b.shape[0], ends.shape[0], "the number of groups", b, ends)
    return [a, b, ends], dtype


def _gradient(x: Arithmetic, a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    if x.dtype is torch.bfloat16:
        return x.along(GROUPED_MM, [a, b, ends])
    if x.is_watched():
        return _rounded_groups(x.to(torch.bfloat16), a, b, ends)
    return ROUNDED(a, b, ends, torch.bfloat16)


def _gradient_of_b(x: Arithmetic, g: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    # In the layout of the weights, or autograd would copy it there.
    if b.dim() == 3 and b.stride(1) == 1:
        return _gradient(x, g.mT, a, c).mT
    return _gradient(x, a.mT, g, c)


GROUPED_MM: Op = fast_products.define(
    GROUPED,
    grouped_mm,
    resolve=_resolve,
    derivatives=Derivatives(
        (
            lambda x, g, b, c: (
                _gradient(x, g, b.mT, c) if b.dim() == 3 else _gradient(x, b, g.mT, c).mT
            ),
            _gradient_of_b,
            lambda x, g, c: torch.zeros_like(c),  # never wanted, as the offsets are integers
        ),
        lambda x, t, a, b, c: fast_products.tangent(
            x, t[:2], a, b, lambda *pair: x.wide.along(GROUPED_MM, [*pair, c])
        ),
    ),
)
