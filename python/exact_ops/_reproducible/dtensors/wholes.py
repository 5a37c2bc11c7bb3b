"""Runs an op on whole operands in every rank, which then keeps its shard of the results."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core.torch_private import written_arguments
from ..rules.table import tensors_in


def is_dtensor(x: Any) -> bool:
    return isinstance(x, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def draws(operator: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in operator.tags


def run_whole(
    operator: Any, args: Sequence[Any], kwargs: dict[str, Any], spread: list[Any], plan: list[Any]
) -> Any:
    mesh, is_random = spread[0].device_mesh, draws(operator)
    if any(x.device_mesh != mesh for x in spread):
        raise RuntimeError(f"{operator}: the DTensors must be on one mesh")
    if mesh.get_coordinate() is None:
        raise RuntimeError(f"{operator}: in reproducible(), only the mesh's ranks may call it")
    wholes = {key: whole_of(x) for key, x in {id(x): x for x in spread}.items()}

    def whole(x: Any) -> Any:
        return [*map(whole, x)] if type(x) is list else wholes.get(id(x), x)

    results = operator(*map(whole, args), **{name: whole(x) for name, x in kwargs.items()})

    targets = tensors_in(written_arguments(operator, args, kwargs))
    written: dict[int, Any] = {id(whole(x)): x for x in targets}
    for x in filter(is_dtensor, written.values()):
        if whole(x).shape != x.shape:
            raise RuntimeError(f"{operator}: out must have the shape {list(whole(x).shape)}")
        _store(x, shared_out(whole(x), mesh, x.placements, is_random))

    def placed(position: int, result: Any) -> Any:
        if not isinstance(result, Tensor):
            return result
        if id(result) in written:
            return written[id(result)]
        placements = plan[position] if position < len(plan) else ()
        return shared_out(result, mesh, placements, is_random)

    if isinstance(results, (tuple, list)):
        return type(results)(placed(k, x) for k, x in enumerate(results))
    return placed(0, results)


def whole_of(x: Any) -> Tensor:
    # In torch 2.11, a DTensor that requires a gradient cannot be redistributed under no_grad.
    return (x.detach() if x.requires_grad else x).full_tensor()


def shared_out(whole: Tensor, mesh: Any, placements: Sequence[Any], is_random: bool = False) -> Any:
    """Replicated in place of partial. The ranks' seeds may differ, so the first's draws count."""
    from torch.distributed.tensor import DTensor, Replicate, distribute_tensor

    replicas = [Replicate()] * mesh.ndim
    if is_random:
        result = distribute_tensor(whole.contiguous(), mesh, replicas)
    else:
        result = DTensor.from_local(whole, mesh, replicas)
    wanted = [Replicate() if own.is_partial() else own for own in placements] or replicas
    return result if wanted == replicas else result.redistribute(mesh, wanted)


def _store(target: Any, value: Any) -> None:
    """Of the parts of a sum, the first is then the whole value, and the others are zero."""
    places = zip(target.placements, target.device_mesh.get_coordinate())
    if any(place and placement.is_partial("sum") for placement, place in places):
        target.to_local().zero_()
    else:
        target.to_local().copy_(value.to_local())
