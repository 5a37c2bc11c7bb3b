"""matmul and linear of DTensors, with the bits of a single process.

The hard case is a product that is sharded along the contracted dimension, here called its terms.
Each rank computes a float64 estimate of its partial sum of every result, with an error bound. Each
then takes a share of the results, adds their estimates exactly, and rounds. Where the bounds leave
the rounding undecided, which is rare, the ranks exchange their exact partial sums, each as a few
float64 values.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor, Replicate, Shard

from .._core.op import LIBRARY, Op
from .._core.torch_private import handle_dtensor_op, process_group_named
from .._defs import fast_products
from .._defs.grouped_products import GROUPED_MM
from .._defs.products import LINEAR, MATMUL, is_linear, result_shape
from .._ops import add_op_namespace_prefix, ops
from .sharded_fast_products import split_fast_product, split_grouped_product
from .sharded_sums import gathered
from .split_sums import all_parts, total, widened

_TERMS_AT_ONCE = 1 << 22
_META = torch.device("meta")


def _exact_results(
    rows: Tensor, columns: Tensor, bias: Tensor, where: Tensor, group: Any, dtype: torch.dtype
) -> Tensor:
    """The exact results at `where`. `rows` and `columns` have the shape (*results, terms)."""
    parts = []
    for chunk in where.split(max(_TERMS_AT_ONCE // max(rows.shape[-1], 1), 1)):
        a, b = (widened(x[tuple(chunk.T)]) for x in (rows, columns))
        parts.append(all_parts((a * b).T, group))
    most = max(map(len, parts))
    terms = torch.cat([torch.nn.functional.pad(x, (0, 0, 0, most - len(x))) for x in parts], 1)
    return total(torch.cat([terms, bias[tuple(where.T)][None]]), dtype)


def _split_product(a: Tensor, b: Tensor, bias: Any, group_name: str, dtype: torch.dtype) -> Tensor:
    """a and b are batches of matrices, with this rank's terms last in both."""
    group = process_group_named(group_name)
    estimates = LINEAR.bare(a, b, None, torch.float64)
    shape, ranks = estimates.shape[:-1], group.size()
    bias = (estimates.new_zeros(()) if bias is None else widened(bias)).expand(shape)
    count, padding = shape.numel(), -shape.numel() % ranks

    sent = torch.nn.functional.pad(estimates.view(-1, 2), (0, 0, 0, padding))
    received = torch.empty_like(sent)
    dist.all_to_all_single(received, sent, group=group)
    values, errors = received.view(ranks, len(sent) // ranks, 2).unbind(2)
    own_bias = torch.nn.functional.pad(bias.flatten(), (0, padding)).view_as(values)[group.rank()]
    ends = [total(torch.cat([values, x, own_bias[None]]), dtype) for x in (-errors, errors)]
    bits = [x.view(torch.int32 if dtype is torch.float32 else torch.int16) for x in ends]
    result, is_undecided = (
        gathered(x, group).flatten()[:count].view(shape) for x in (ends[0], bits[0] != bits[1])
    )

    if len(where := is_undecided.nonzero()):
        rows, columns = (x.expand(*shape, -1) for x in (a.unsqueeze(-2), b.unsqueeze(-3)))
        result[tuple(where.T)] = _exact_results(rows, columns, bias, where, group, dtype)
    return result


def _fake_split_product(a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    return a.new_empty(result_shape(LINEAR, a, b), dtype=rest[-1])


def _fake_grouped_product(a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    return a.new_empty(a.shape[0], b.shape[1], dtype=rest[-1])


def local_split_product(
    op: Op, operands: Sequence[Any], terms: int, group: Any, dtype: Any
) -> Tensor:
    a, b, bias = operands
    if op is GROUPED_MM:
        return ops._split_grouped_product(a, b.mT, bias, terms, group.group_name, dtype)
    dropped = [d for d, x in ((-2, a), (-1, b)) if x.dim() == 1]
    if bias is not None:
        bias = bias.expand(result_shape(op, a, b))
        for d in reversed(dropped):
            bias = bias.unsqueeze(d)
    a, b = torch.atleast_2d(a), torch.atleast_2d(b if is_linear(op) or b.dim() == 1 else b.mT)
    if op.is_fast:
        return ops._split_fast_product(a, b, bias, terms, group.group_name, dtype).squeeze(dropped)
    return ops._split_product(a, b, bias, group.group_name, dtype).squeeze(dropped)


def _dimension_roles(op: Op, a: Tensor, b: Tensor, bias: Any, rank: int) -> list[list[Any]]:
    """For each dimension of each operand, the dimension of the result that it maps to.

    That is "terms" for the contracted dimension, and None for one that is broadcast.
    """
    if op is GROUPED_MM:  # what the offsets cut stays whole
        if b.dim() == 2:
            return [[1, None], [None, 2], [None]]
        return [[None, "terms"], [None, "terms", 1], [None]]
    shape, batch = result_shape(op, a, b), max(a.dim(), b.dim(), 2) - 2

    def broadcast(sizes: Sequence[int], end: int) -> list[Any]:
        return [d if size == shape[d] else None for d, size in enumerate(sizes, end - len(sizes))]

    of_b = [rank - 1, "terms"] if is_linear(op) else ["terms", rank - 1]
    return [
        [*broadcast(a.shape[:-2], batch), *[batch] * (a.dim() > 1), "terms"],
        [*broadcast(b.shape[:-2], batch), *(of_b if b.dim() > 1 else ["terms"])],
        [] if bias is None else broadcast(bias.shape, rank),
    ]


def _product(op: Op, operator: Any, given: Sequence[Any], keywords: Any) -> DTensor:
    """On each dimension of the mesh, the largest sharded factor keeps its placement."""
    operands: list[Any] = [*given[:2], given[2] if op.arity == 3 else None]
    a, b, bias = operands
    if not all(x is None or isinstance(x, DTensor) for x in operands):
        raise op.error("if one operand is a DTensor, all must be")
    shape = op.shapes.result_like(op, given[: op.arity], given[op.arity :], _META).shape
    mesh = a.device_mesh
    roles = _dimension_roles(op, a, b, bias, len(shape))
    chosen: list[Any] = []
    for pair in zip(a.placements, b.placements):
        sharded = [
            (x.numel(), own[placement.dim])
            for x, own, placement in zip(operands, roles, pair)
            if type(placement) is Shard and own[placement.dim] is not None
        ]
        role = max(sharded, key=lambda own: own[0], default=(0, None))[1]
        may_split_terms = "terms" not in chosen and given[2] is not True
        chosen.append(role if role != "terms" or may_split_terms else None)

    def local(x: Any, own: list[Any]) -> Any:
        wanted = [
            Shard(own.index(r)) if r is not None and r in own else Replicate() for r in chosen
        ]
        return None if x is None else x.detach().redistribute(mesh, wanted).to_local()

    with torch.no_grad():
        parts = [*map(local, operands, roles)]
        if "terms" in chosen:
            group = mesh.get_group(chosen.index("terms"))
            result = local_split_product(op, parts, a.shape[-1], group, given[-1])
        else:
            result = op.differentiable(*parts[: op.arity], *given[op.arity :])
        whole = torch.empty(shape, device="meta")
        placements = [Shard(role) if isinstance(role, int) else Replicate() for role in chosen]
        return DTensor.from_local(
            result, mesh, placements, shape=whole.shape, stride=whole.stride()
        )


def register() -> None:
    for name, more, kernel, fake in (
        ("product", "", _split_product, _fake_split_product),
        ("fast_product", "SymInt terms, ", split_fast_product, _fake_split_product),
        ("grouped_product", "SymInt terms, ", split_grouped_product, _fake_grouped_product),
    ):
        arguments = f"Tensor a, Tensor b, Tensor? c, {more}str group, ScalarType dtype"
        name = LIBRARY.define(f"_split_{name}({arguments}) -> Tensor")
        LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
        torch.library.register_fake(add_op_namespace_prefix(name), fake, lib=LIBRARY)
    for op in (MATMUL, LINEAR, fast_products.MATMUL, fast_products.LINEAR, GROUPED_MM):
        handle_dtensor_op(op.differentiable, partial(_product, op))
