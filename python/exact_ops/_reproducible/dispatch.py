"""Takes one op through the table of rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable

import torch

from .._core.errors import NeedsVariant, Refusal
from .._core.torch_private import FakeTensor, TorchDispatchMode, is_in_compiler, run_under
from .._defs import routines
from . import autocast, buckets
from .overlap import separated
from .rules.forms import rule_for, variant_rule_for
from .rules.table import COMPLEX, SPARSE, Rule, tensors_in


class Unknown(Refusal):
    """Another library's operator, which the user may trust."""


def _refusal(kind: Any) -> Refusal:
    cause = f"{kind} tensors are not covered"
    if isinstance(kind, torch.layout) and "sparse" in str(kind):
        return NeedsVariant(cause, SPARSE)
    return NeedsVariant(cause, COMPLEX) if getattr(kind, "is_complex", False) else Refusal(cause)


def applies(rule: Rule, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """False if torch's kernel will do. Raises Refusal for tensors that the rule cannot take."""
    if rule.takes_any and rule.unless and rule.unless(*args, **kwargs):  # as most casts are
        return False
    if kwargs and (device := kwargs.get("device")) is not None and device.type == "meta":
        return False
    for x in tensors_in((*args, *kwargs.values()) if kwargs else args):
        if not (x.is_cpu or x.is_cuda or x.is_xpu):
            if x.is_meta:
                return False
            if not rule.takes_any:
                raise Refusal(f"{x.device.type} tensors are not covered")
        if type(x) is FakeTensor:
            return False
        if not rule.takes_any and (
            x.dtype not in rule.dtypes or x.layout is not torch.strided or x.is_nested
        ):
            raise _refusal(
                x.dtype if x.dtype not in rule.dtypes else "nested" if x.is_nested else x.layout
            )
    dtype = kwargs.get("dtype") if kwargs and not rule.takes_any else None
    if dtype and dtype not in rule.dtypes:
        raise _refusal(dtype)
    return rule.run is not None and (
        rule.takes_any or not (rule.unless and rule.unless(*args, **kwargs))
    )


def through_table(mode: Any, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """From within `mode`, which is off the stack meanwhile."""
    rule = rule_for(operator)
    if rule.is_torchs:
        return operator(*args, **kwargs)
    if rule.communicates:
        buckets.advance()
    if rule.writes:
        args, kwargs = separated(operator, rule.writes, args, kwargs)
    try:
        return _by_rule(rule, mode, operator, args, kwargs)
    except NeedsVariant as need:
        return in_variant(need, operator, lambda own: _by_rule(own, mode, operator, args, kwargs))


def in_variant(need: NeedsVariant, operator: Any, run: Callable[[Rule], Any]) -> Any:
    """What it refuses is a plain Refusal, or an outer op would try its own variant."""
    try:
        if rule := variant_rule_for(operator, need.variant):
            return run(rule)
    except NeedsVariant as other:
        need = other
    raise Refusal(*need.args) from None


def _by_rule(rule: Rule, mode: Any, operator: Any, args: Sequence[Any], kwargs: Any) -> Any:
    if rule.only_moves or not applies(rule, args, kwargs):
        return operator(*args, **kwargs)
    # A compiler can fuse the steps with their neighbours.
    kernel = (
        rule.kernel if rule.kernel and not is_in_compiler() and routines.run_on(args[0]) else None
    )
    if kernel and (found := kernel(*args, **kwargs)) is not None:
        return found
    if rule.kind == "rerouted":
        return rule.run(*args, **kwargs)
    if rule.kind == "unknown":
        if operator.namespace == "aten":
            raise Refusal("it is not among the covered ops")
        raise Unknown("it is another library's")
    if rule.kind == "decomposed" or mode is STEPS:
        return run_under(STEPS, rule.run, args, kwargs)
    if rule.kind == "composite":
        return autocast.as_in_caller(run_under, mode, rule.run, args, kwargs)
    return run_under(mode, rule.run, args, kwargs)


class _Steps(TorchDispatchMode):
    """For the steps of a rule. Their Refusal becomes that of the op that the user called."""

    passes_exact_ops = True

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return through_table(self, func, args, kwargs or {})


STEPS = _Steps()
