"""Collectives"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from ... import _defs
from ..._core.errors import Refusal
from ..._core.promotion import FLOATS
from ..._core.torch_private import (
    finished_work,
    is_called_by_reducer,
    is_coalescing,
    process_group_of,
)
from ..._transforms import sharded_sums
from .. import buckets
from .table import TABLE, Rule, require, rerouted, tensors_in

_Function = TypeVar("_Function", bound=Callable[..., Any])

_MOVES = {
    "c10d": """
        _allgather_base_ allgather_ allgather_coalesced_ allgather_into_tensor_coalesced_ alltoall_
        alltoall_base_ barrier broadcast_ check_for_nan gather_ gather_into_tensor_
        monitored_barrier_ recv_ recv_any_source_ scatter_ send
    """,
    "_c10d_functional": """
        _wrap_tensor_autograd all_gather_into_tensor all_gather_into_tensor_coalesced
        all_gather_into_tensor_out all_to_all_single batch_p2p_ops broadcast broadcast_ gather irecv
        isend scatter wait_tensor wait_tensors
    """,
    "_dtensor": "mesh_get_process_group shard_dim_alltoall",
    "fsdp": """
        _all_gather_copy_out_ all_gather_copy_in chunk_cat chunk_cat_mixed_dtype copy_
        record_grad_output_stream split_with_sizes_copy
    """,
}
for _library, _names in _MOVES.items():
    _rule = Rule("unchanged", takes_any=True, communicates=True)
    TABLE.update({f"{_library}::{x}": _rule for x in _names.split()})

_FORMULA = """SUM and AVG of floats are the exact `sum` and `mean` over the ranks. Integers are
torch's, but for AVG. SUM of bools is `any`. All else is refused."""
_EXACT = {"SUM": _defs.sum, "AVG": _defs.mean}
# Back ends do not agree on how to divide or scale an integer.
_SCALING = ("AVG", "PREMUL_SUM")


def _name_of(op: Any) -> str:
    """Functional collectives name their reduction; the others pass a boxed ReduceOp."""
    return op.upper() if isinstance(op, str) else dist.ReduceOp.RedOpType(op.op()).name


def _is_exact_in_torch(op_position: int, *args: Any, **options: Any) -> bool:
    rounds = any(x.is_floating_point() or x.is_complex() for x in tensors_in(args))
    name = _name_of(args[op_position])
    return not rounds and name not in _SCALING and not (name == "SUM" and _are_bools(args))


def _are_bools(terms: Sequence[Any]) -> bool:
    """gloo would add their bytes."""
    return {x.dtype for x in tensors_in(terms)} == {torch.bool}


def _reducing(library: str, names: str, op_position: int) -> Callable[[_Function], _Function]:
    names = " ".join(f"{library}::{name}" for name in names.split())

    def register(run: _Function) -> _Function:
        run.__doc__ = run.__doc__ or _FORMULA
        unless = partial(_is_exact_in_torch, op_position)
        return rerouted(names, unless=unless, takes_any=True, communicates=True)(run)

    return register


def _checked(terms: Sequence[Any], op: Any, group: Any) -> tuple[Callable[..., Tensor], Any]:
    """The reduction and the process group. Any refusal comes before the first exchange."""
    name, group = _name_of(op), process_group_of(group)
    is_any = name == "SUM" and _are_bools(terms)
    for x in tensors_in(terms):
        if not (is_any or x.dtype in FLOATS) or x.layout is not torch.strided:
            kind = x.dtype if x.layout is torch.strided else x.layout
            raise Refusal(f"{name} of {kind} tensors is not covered")
        if not (x.is_cpu or x.is_cuda or x.is_xpu):
            raise Refusal(f"{x.device.type} tensors are not covered")
    if name not in _EXACT:
        raise Refusal(f"floats are reduced by SUM and AVG only, not {name}; gather them instead")
    if is_coalescing(group):
        raise Refusal("its steps depend on each other; give the coalescing manager no device")
    return torch.any if is_any else _EXACT[name], group


def _only(items: list[Any]) -> Any:
    if len(items) != 1:
        raise Refusal("more than one tensor for each rank is not covered")
    return items[0]


@_reducing("_c10d_functional", "all_reduce_coalesced", 1)
def _all_reduce_each(terms: list[Tensor], op: Any, group: Any) -> list[Tensor]:
    reduction, group = _checked(terms, op, group)
    return [sharded_sums.all_reduce(x, reduction, group) for x in terms]


@_reducing("_c10d_functional", "all_reduce_coalesced_", 1)
def _all_reduce_each_in_place(terms: list[Tensor], op: Any, group: Any) -> list[Tensor]:
    return [x.copy_(total) for x, total in zip(terms, _all_reduce_each(terms, op, group))]


@_reducing("_c10d_functional", "all_reduce", 1)
def _all_reduce(terms: Tensor, op: str, group: Any) -> Tensor:
    return _all_reduce_each([terms], op, group)[0]


@_reducing("_c10d_functional", "all_reduce_", 1)
def _all_reduce_in_place(terms: Tensor, op: str, group: Any) -> Tensor:
    return terms.copy_(_all_reduce(terms, op, group))


@_reducing("c10d", "allreduce_coalesced_", 2)
def _start_all_reduce_each(terms: list[Tensor], group: Any, op: Any, *_: Any) -> Any:
    return finished_work(_all_reduce_each_in_place(terms, op, group))


@_reducing("c10d", "allreduce_", 2)
def _start_all_reduce(terms: list[Tensor], group: Any, op: Any, *_: Any) -> Any:
    if is_called_by_reducer():
        return terms, buckets.start(_only(terms), *_checked(terms, op, group))
    return terms, _start_all_reduce_each([_only(terms)], group, op)


@_reducing("_c10d_functional", "reduce_scatter_tensor_coalesced", 1)
def _reduce_scatter_each(terms: list[Tensor], op: str, ranks: int, group: Any) -> list[Tensor]:
    reduction, group = _checked(terms, op, group)
    for x in terms:
        fits = ranks == group.size() and x.dim() and len(x) % ranks == 0
        require(fits, "reduce_scatter", f"{group.size()} ranks cannot share out {list(x.shape)}")
    return [
        sharded_sums.reduce_scatter(x, reduction, group).view(len(x) // ranks, *x.shape[1:])
        for x in terms
    ]


@_reducing("_c10d_functional", "reduce_scatter_tensor reduce_scatter_tensor_out", 1)
def _reduce_scatter(terms: Tensor, op: str, ranks: int, group: Any) -> Tensor:
    return _reduce_scatter_each([terms], op, ranks, group)[0]


def _check_share(out: Tensor, terms: Tensor, shares: int) -> None:
    fits = (out.dtype, out.device, out.numel() * shares) == (
        terms.dtype,
        terms.device,
        terms.numel(),
    )
    if not fits:
        found, whole = (f"{x.dtype} {list(x.shape)} on {x.device}" for x in (out, terms))
        require(False, "reduce_scatter", f"the output, {found}, is not 1/{shares} of {whole}")


@_reducing("c10d", "reduce_scatter_tensor_coalesced_", 3)
def _start_reduce_scatter_each(
    outs: list[Tensor], terms: list[Tensor], group: Any, op: Any, *_: Any
) -> Any:
    reduction, group = _checked(terms, op, group)
    require(len(outs) == len(terms), "reduce_scatter", "needs an output for each input")
    for out, x in zip(outs, terms):
        _check_share(out, x, group.size())
    for out, x in zip(outs, terms):
        out.copy_(sharded_sums.reduce_scatter(x, reduction, group).view(out.shape))
    return finished_work(outs)


@_reducing("c10d", "_reduce_scatter_base_", 3)
def _start_reduce_scatter(out: Tensor, terms: Tensor, group: Any, op: Any, *_: Any) -> Any:
    return out, _start_reduce_scatter_each([out], [terms], group, op)


@_reducing("c10d", "reduce_scatter_", 3)
def _start_reduce_scatter_of_list(
    outs: list[Tensor], lists: list[list[Tensor]], group: Any, op: Any, *_: Any
) -> Any:
    out, shares = _only(outs), _only(lists)
    reduction, group = _checked(shares, op, group)
    fits = len(shares) == group.size() and all(x.dtype is out.dtype for x in shares)
    require(fits, "reduce_scatter", f"needs an input of {out.dtype} for each rank")
    _check_share(out, shares[group.rank()], 1)
    terms, counts = torch.cat([x.reshape(-1) for x in shares]), [x.numel() for x in shares]
    out.copy_(sharded_sums.reduce_scatter(terms, reduction, group, counts).view(out.shape))
    return outs, finished_work(outs)


@_reducing("_c10d_functional", "reduce", 2)
@_reducing("c10d", "reduce_", 2)
def _reduce(*args: Any) -> Any:
    """Integers are torch's, but for AVG. All else is refused."""
    raise Refusal("reduce takes only integers, and no AVG or SUM of bools; use all_reduce")
