"""torch's ops on DTensors in `reproducible()`, which have the bits of one process.

DTensor may split a sum between ranks and round each part, and it chooses by a cost model that
counts the host's devices. It also seeds each shard's random numbers on a GPU alone. So its plan
runs only if each rank computes whole results. Otherwise a reduction exchanges unrounded partial
results, and any other op runs on whole operands.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ..._core.torch_private import (
    TorchDispatchMode,
    argument_names,
    has_dtensor_handler,
    planned_placements,
    run_under,
    written_arguments,
)
from ..rules.forms import rule_for
from ..rules.table import Rule, aten, tensors_in
from .reductions import split_form
from .wholes import draws, is_dtensor, run_whole

__all__ = ["is_dtensor", "run_on_dtensors"]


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
    split = split_form(operator, rule, args, kwargs)
    if plan is None and split is None:
        return run_under(block, run_under, (_LEAVES_TO_DTENSOR, operator, args, kwargs), {})
    with torch.no_grad():  # autograd has recorded the op already
        if split:
            return run_under(block, split, args, kwargs)
        return run_under(block, run_whole, (operator, args, kwargs, spread, plan), {})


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
        or draws(operator)
        or "reduction" in argument_names(operator)  # a loss would divide by the shard's count
    )
    return plan if may_differ else None


def _has_parts(placements: Sequence[Any]) -> bool:
    return any(placement.is_partial() for placement in placements)
