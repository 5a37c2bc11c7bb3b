"""torch's ops on DTensors in `reproducible()`, which have the bits of one process.

DTensor may split a sum between ranks and round each part, and it chooses by a cost model that
counts the host's devices. It also seeds each shard's random numbers on a GPU alone. So its plan
runs only if each rank computes whole results. Otherwise every rank runs the op on whole operands,
and keeps its shard.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.torch_private import (
    TorchDispatchMode,
    argument_names,
    has_dtensor_handler,
    planned_placements,
    run_under,
    written_arguments,
)
from .rules.forms import rule_for
from .rules.table import Rule, aten, tensors_in


class _LeavesToDTensor(TorchDispatchMode):
    """Above the block, it lets DTensor run its plan while the block waits for the result."""

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if any(map(is_dtensor, tensors_in((*args, *(kwargs or {}).values())))):
            return NotImplemented
        return func(*args, **(kwargs or {}))


_LEAVES_TO_DTENSOR = _LeavesToDTensor()


def run_on_dtensors(block: Any, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """NotImplemented leaves it to DTensor, whose ops on plain tensors then return to `block`."""
    spread = [x for x in tensors_in((*args, *kwargs.values())) if is_dtensor(x)]
    rule = rule_for(operator)
    if rule.kind == "unknown" or any(x.is_meta for x in spread):
        return NotImplemented
    if rule.kind in ("composite", "replaced") and rule.takes_any:  # the latter are `_foreach_` ops
        return run_under(block, rule.run, args, kwargs)
    plan = _plan_to_replace(operator, rule, args, kwargs, spread)
    if plan is None:
        return run_under(block, run_under, (_LEAVES_TO_DTENSOR, operator, args, kwargs), {})
    with torch.no_grad():  # autograd has recorded the op already
        return run_under(block, _run_whole, (operator, args, kwargs, spread, plan), {})


def _plan_to_replace(
    operator: Any, rule: Rule, args: Sequence[Any], kwargs: dict[str, Any], spread: list[Any]
) -> list[Any] | None:
    """None if DTensor's plan has one process's bits. Else the placements that it would give."""
    if operator.namespace != "aten" or operator.is_view or torch.Tag.inplace_view in operator.tags:
        return None
    # As when `clip_grad_norm_` scales a plain gradient, in a model that has both kinds.
    targets = tensors_in(written_arguments(operator, args, kwargs))
    if not any(x.dim() for x in spread) and not all(map(is_dtensor, targets)):
        return []
    if operator is aten.select_backward.default and args[2] < 0:  # DTensor misplaces the result
        return []
    has_parts = any(_has_parts(x.placements) for x in spread if x.is_floating_point())
    if rule.only_moves and not has_parts:
        return None
    # A handler, as for convolutions or `loss_parallel`, has steps of its own in place of a plan.
    plan = None if has_dtensor_handler(operator) else planned_placements(operator, args, kwargs)
    if plan is None:
        return []
    may_differ = (
        has_parts
        or any(map(_has_parts, plan))
        or _is_random(operator)
        or "reduction" in argument_names(operator)  # a loss would divide by the shard's count
    )
    return plan if may_differ else None


def is_dtensor(x: Any) -> bool:
    return isinstance(x, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def _is_random(operator: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in operator.tags


def _has_parts(placements: Sequence[Any]) -> bool:
    return any(placement.is_partial() for placement in placements)


def _run_whole(
    operator: Any, args: Sequence[Any], kwargs: dict[str, Any], spread: list[Any], plan: list[Any]
) -> Any:
    mesh, is_random = spread[0].device_mesh, _is_random(operator)
    if any(x.device_mesh != mesh for x in spread):
        raise RuntimeError(f"{operator}: the DTensors must be on one mesh")
    if mesh.get_coordinate() is None:
        raise RuntimeError(f"{operator}: in reproducible(), only the mesh's ranks may call it")
    wholes = {key: _gathered(x) for key, x in {id(x): x for x in spread}.items()}

    def whole(x: Any) -> Any:
        return [*map(whole, x)] if type(x) is list else wholes.get(id(x), x)

    results = operator(*map(whole, args), **{name: whole(x) for name, x in kwargs.items()})

    targets = tensors_in(written_arguments(operator, args, kwargs))
    written: dict[int, Any] = {id(whole(x)): x for x in targets}
    for x in filter(is_dtensor, written.values()):
        if whole(x).shape != x.shape:
            raise RuntimeError(f"{operator}: out must have the shape {list(whole(x).shape)}")
        _store(x, _shared_out(whole(x), mesh, x.placements, is_random))

    def placed(position: int, result: Any) -> Any:
        if not isinstance(result, Tensor):
            return result
        if id(result) in written:
            return written[id(result)]
        placements = plan[position] if position < len(plan) else ()
        return _shared_out(result, mesh, placements, is_random)

    if isinstance(results, (tuple, list)):
        return type(results)(placed(k, x) for k, x in enumerate(results))
    return placed(0, results)


def _gathered(x: Any) -> Tensor:
    # In torch 2.11, a DTensor that requires a gradient cannot be redistributed under no_grad.
    return (x.detach() if x.requires_grad else x).full_tensor()


def _shared_out(whole: Tensor, mesh: Any, placements: Sequence[Any], is_random: bool) -> Any:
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
