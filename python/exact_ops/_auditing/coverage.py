"""What an audit sees and does not judge: other ops, backward passes and compiled code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, Callable

import torch
from torch import Tensor

from .._core import torch_private
from .._core.op import NAMESPACE
from .._reproducible.rules.forms import rule_for
from .places import source_line

_BACKWARD = (Tensor.backward, torch.autograd.backward, torch.autograd.grad)
# What the table of `reproducible()` does not know as exact, under the names that a mode sees.
_EXACT = """
    as_tensor bfloat16 copy cpu cuda deepcopy double fill float get getitem half requires_grad set
    setitem tensor to type type_as xpu
"""


class Coverage:
    def __init__(self) -> None:
        self.unjudged: Counter[str] = Counter()
        self.compiled: dict[str, None] = {}  # the lines that call it, in order

    def note(self, function: Any, args: Sequence[Any], result: Any) -> None:
        if any(function is x for x in _BACKWARD):
            self.unjudged["backward"] += 1
        elif _has_floats(args) and (result is None or _has_floats(result)):
            name = getattr(getattr(function, "overloadpacket", function), "__name__", "")
            is_ours = f"{NAMESPACE}." in str(getattr(function, "__module__", "")) + "."
            if not is_ours and (result is not None or name.endswith("_")) and _may_round(name):
                self.unjudged[name.strip("_")] += 1


def _has_floats(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_has_floats, value))
    return isinstance(value, Tensor) and value.is_floating_point()


@cache
def _may_round(name: str) -> bool:
    name = name.removeprefix("_foreach_")
    if name.strip("_") in _EXACT.split():
        return False
    for operator in torch_private.operator_names():
        packet, _, overload = operator.partition(".")
        if packet == f"aten::{name}":
            rule = rule_for(getattr(getattr(torch.ops.aten, name), overload or "default"))
            if rule.kind == "unchanged":
                return False
    return True


CURRENT: ContextVar[Coverage | None] = ContextVar("coverage", default=None)


def _note_compiled_call() -> None:
    coverage = CURRENT.get()
    if coverage and (frame := torch_private.compiled_call()):
        coverage.compiled[source_line(frame)] = None


def _noting(choose: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @wraps(choose)
    def noting(compiler: Any) -> Any:
        if compiler:
            _note_compiled_call()
        return choose(compiler)

    return noting


@cache
def _wrap_compiled_calls() -> None:
    torch_private.wrap_in_torch(torch_private.ENTER_COMPILED, _noting)


def watch_compiled_calls() -> None:
    """Code that has been compiled already calls no mode."""
    if torch_private.has_imported_dynamo():
        _wrap_compiled_calls()


@torch_private.run_while_tracing
def note_compiling() -> None:
    """For a program that imports the compiler only after the audit has begun."""
    watch_compiled_calls()
    _note_compiled_call()
