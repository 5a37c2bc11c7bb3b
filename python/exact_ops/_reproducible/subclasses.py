"""Ops on tensor subclasses with `__torch_dispatch__`, which have to come back to the block."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._core.errors import Refusal
from .._core.torch_private import TorchDispatchMode, is_wrapper, run_under
from .dispatch import applies
from .dtensors import is_dtensor, run_on_dtensors
from .rules.forms import rule_for
from .rules.table import tensors_in
from .settings import name_to_trust


class _Watcher(TorchDispatchMode):
    """Hands the first op to the subclass, and notes the kinds of op that it calls."""

    def __init__(self) -> None:
        super().__init__()
        self.has_handed_over = self.saw_op = self.saw_arithmetic = False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if not self.has_handed_over:
            self.has_handed_over = True
            return NotImplemented
        rule = rule_for(func)
        self.saw_op = True
        self.saw_arithmetic |= not rule.only_moves or func.namespace != "aten"
        return func(*args, **(kwargs or {}))


def _needs_rule(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    try:
        return applies(rule_for(operator), args, kwargs)
    except Refusal:
        return True


def run_on_subclasses(
    block: Any, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """From within `block`, which is off the stack meanwhile."""
    tensors = tensors_in((*args, *kwargs.values()))
    if any(map(is_dtensor, tensors)):
        return run_on_dtensors(block, operator, args, kwargs)
    rule, watcher = rule_for(operator), _Watcher()
    if rule.only_moves or not _needs_rule(operator, args, kwargs):
        return NotImplemented
    result = run_under(block, run_under, (watcher, operator, args, kwargs), {})
    if rule.kind == "composite":  # which may only move values, or do nothing
        has_escaped = not watcher.saw_op and result is not args[0]
    else:
        has_escaped = not watcher.saw_arithmetic
    if has_escaped and (rule.writes or tensors_in([result])):
        name = next(type(x).__name__ for x in tensors if is_wrapper(x))
        cause = (
            f"the __torch_dispatch__ of {name} ran it unseen; call it on the plain tensors there"
        )
        block.refuse(operator, cause, name_to_trust(operator))
    return result
