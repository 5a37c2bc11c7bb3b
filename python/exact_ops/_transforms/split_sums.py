"""sum and mean of DTensors, with the bits of a single process.

Each rank turns its terms of a line into a few float64 *parts* with the same exact sum. The ranks
gather those, and round their sum once.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Replicate, Shard

from .._core.lines import dimensions_in
from .._core.op import LIBRARY, Op
from .._core.torch_private import handle_dtensor_op, process_group_named
from .._defs.sums import MEAN, SUM
from .._ops import add_op_namespace_prefix, ops
from .sharded_sums import gathered

# Enough for the 2,098 bits of float64's range, of which each part takes 53.
_MOST_PARTS = 40
# The parts of a usual line. A rank that has no more bytes of it sends the terms.
_USUAL_BYTES = 32


def total(terms: Tensor, dtype: torch.dtype) -> Tensor:
    """The exact sum over the first dimension, rounded once to `dtype`."""
    return SUM.bare(terms, 1, False, dtype)


def widened(x: Tensor) -> Tensor:
    return total(x[None], torch.float64)  # torch's cast may flush subnormals


def _parts(terms: Tensor) -> Tensor:
    """Float64 rows with the same exact sum as the rows of `terms`."""
    first = total(terms, torch.float64)
    is_special = ~first.isfinite()
    if is_special.any() and (is_special & terms.isfinite().all(0)).any():
        return terms  # float64 terms whose sum overflows, while that of all ranks need not
    rows = min(len(terms), _MOST_PARTS)
    work = first.new_empty(rows + len(terms), len(first))
    work[rows:] = terms if terms.dtype is torch.float64 else widened(terms)
    # Each part is negated and put before the terms, whose sum with those is what is left.
    found, part = [first], first.masked_fill(is_special, 0)
    while len(found) <= rows:
        work[rows - len(found)] = -part
        part = total(work[rows - len(found) :], torch.float64).masked_fill_(is_special, 0)
        if not part.view(torch.int64).any():
            break
        found.append(part)
    return torch.stack(found)


def all_parts(terms: Tensor, group: Any) -> Tensor:
    """Float64 rows with the same exact sum as all the ranks' rows."""
    parts = _parts(terms)
    most = int(gathered(torch.tensor(len(parts), device=parts.device), group).max())
    parts = torch.nn.functional.pad(parts, (0, 0, 0, most - len(parts)))
    return gathered(parts, group).flatten(0, 1)


def _split_sum(terms: Tensor, divisor: int, groups: str, dtype: torch.dtype) -> Tensor:
    for name in groups.split():
        terms = all_parts(terms, process_group_named(name))
    return ops._sum_over.default(terms, 1, False, divisor, dtype)


def _fake_split_sum(terms: Tensor, divisor: int, groups: str, dtype: torch.dtype) -> Tensor:
    return terms.new_empty(terms.shape[1], dtype=dtype)


def _local_split_sum(
    own: Tensor, dims: list[int], divisor: int, groups: Sequence[Any], dtype: torch.dtype
) -> Tensor:
    """Flat."""
    rest = [d for d in range(own.dim()) if d not in dims]
    shape = [math.prod(own.shape[d] for d in some) for some in (dims, rest)]
    names = " ".join(group.group_name for group in groups)
    return ops._split_sum(own.permute(*dims, *rest).reshape(shape), divisor, names, dtype)


def _sum(op: Op, operator: Any, given: Sequence[Any], keywords: Any) -> DTensor:
    x, bits, keepdim, dtype = given
    mesh, dims = x.device_mesh, dimensions_in(bits, x.dim())
    kept, count = op.along.kept(x.dim(), bits, keepdim), math.prod(x.shape[d] for d in dims)
    split = [k for k, p in enumerate(x.placements) if getattr(p, "dim", None) in dims]
    is_short = count * x.dtype.itemsize <= _USUAL_BYTES * math.prod(map(mesh.size, split))
    if is_short or (x.is_cuda and torch.cuda.is_current_stream_capturing()):  # parts need the host
        split = []
    across = {k: p.dim for k, p in enumerate(x.placements) if type(p) is Shard and p.dim in kept}
    wanted = [p if k in split or k in across else Replicate() for k, p in enumerate(x.placements)]
    with torch.no_grad():
        own = x.detach().redistribute(mesh, wanted).to_local()
        if split:
            groups, divisor = [*map(mesh.get_group, split)], count if op is MEAN else 1
            result = _local_split_sum(own, dims, divisor, groups, dtype)
            result = result.view(op.along.shape(own.shape, bits, keepdim))
        else:
            result = op.differentiable(own, bits, keepdim, dtype)
        whole = torch.empty(op.along.shape(x.shape, bits, keepdim), device="meta")
        placements = [
            Shard(kept[across[k]]) if k in across else Replicate() for k in range(mesh.ndim)
        ]
        return DTensor.from_local(
            result, mesh, placements, shape=whole.shape, stride=whole.stride()
        )


def register() -> None:
    schema = "_split_sum(Tensor terms, SymInt divisor, str groups, ScalarType dtype) -> Tensor"
    name = LIBRARY.define(schema, tags=[torch.Tag.cudagraph_unsafe])
    LIBRARY.impl(name, _split_sum, "CompositeExplicitAutograd")
    torch.library.register_fake(add_op_namespace_prefix(name), _fake_split_sum, lib=LIBRARY)
    for op in (SUM, MEAN):
        handle_dtensor_op(op.differentiable, partial(_sum, op))
