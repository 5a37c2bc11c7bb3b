"""The dispatch mode of `reproducible()`, which takes each op through the table or refuses it."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from weakref import ref

import torch
from torch import Tensor

from .._core.frames import user_line
from .._core.promotion import Refusal
from .._core.torch_private import (
    FakeTensor,
    TorchDispatchMode,
    dispatch_mode_at,
    dispatch_mode_count,
    has_wrapper,
    in_reproducible_block,
    is_in_custom_forward,
    pop_dispatch_mode,
    push_dispatch_mode,
    view_base,
)
from .dtensors import run_on_dtensors
from .rules.forms import rule_for
from .rules.table import Rule, tensors_in

_LEAST_FLOAT = 5e-324
# The notes of results that have been freed are dropped when there are at least this many.
_LEAST_RESULTS = 1024


class NotReproducibleError(RuntimeError):
    """An op in `reproducible()` could give other bits on another machine."""


class Settings(NamedTuple):
    strict: bool
    trusted: frozenset[str]


def flushes_subnormals() -> bool:
    return _LEAST_FLOAT * 1.0 == 0


def check_subnormals() -> None:
    if flushes_subnormals():
        raise NotReproducibleError(
            "exact_ops.reproducible: this thread flushes subnormals to zero, which a GPU does not; "
            "call torch.set_flush_denormal(False)"
        )


def applies(rule: Rule, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """False if torch's kernel will do. Raises Refusal for tensors that the rule cannot take."""
    if (device := kwargs.get("device")) is not None and device.type == "meta":
        return False
    for x in tensors_in((*args, *kwargs.values()) if kwargs else args):
        if x.is_meta or type(x) is FakeTensor:
            return False
        if rule.takes_any:
            continue
        if x.dtype not in rule.dtypes or x.layout is not torch.strided or x.is_nested:
            kind = x.dtype if x.dtype not in rule.dtypes else "nested" if x.is_nested else x.layout
            raise Refusal(f"{kind} tensors are not covered")
        if not (x.is_cpu or x.is_cuda or x.is_xpu):
            raise Refusal(f"{x.device.type} tensors are not covered")
    if not rule.takes_any and (dtype := kwargs.get("dtype")) and dtype not in rule.dtypes:
        raise Refusal(f"{dtype} tensors are not covered")
    return rule.run is not None and not (rule.unless and rule.unless(*args, **kwargs))


_UNKNOWN = Rule("rerouted", run=NotImplemented, takes_any=True)


class _Steps(TorchDispatchMode):
    """For the steps of a rule. Their Refusal becomes that of the op that the user called."""

    passes_exact_ops = True

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return _through_table(self, func, args, kwargs or {})


_STEPS = _Steps()


def _through_table(mode: Any, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    rule = rule_for(operator) or _UNKNOWN
    if (rule.run is None and rule.takes_any) or not applies(rule, args, kwargs):
        return operator(*args, **kwargs)
    if rule is _UNKNOWN:
        if operator.namespace == "aten":
            raise Refusal("it is not among the covered ops")
        raise Refusal(
            "it is another library's. If it gives the same bits everywhere, say so with "
            f"reproducible(trusted=[{_name_of(operator)!r}])"
        )
    if rule.kind == "rerouted":
        return rule.run(*args, **kwargs)
    push_dispatch_mode(_STEPS if rule.kind == "decomposed" else mode)
    try:
        return rule.run(*args, **kwargs)
    finally:
        pop_dispatch_mode()


def _name_of(operator: Any) -> str:
    return f"{operator.namespace}::{operator.name().split('::')[-1].partition('.')[0]}"


class Block(TorchDispatchMode):
    supports_higher_order_operators = True
    passes_exact_ops = True
    # Otherwise Dynamo runs a compiled function eagerly. Our back end sets it, once it is loaded.
    lets_dynamo_in = False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return cls.lets_dynamo_in

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.warned: set[str] = set()
        # A WeakValueDictionary would cost each op as much as a small kernel.
        self.results: list[ref[Tensor]] = []
        self.most_results = _LEAST_RESULTS

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if types and has_wrapper(types):
            return self._noted(args, run_on_dtensors(self, func, args, kwargs or {}))
        check_subnormals()
        kwargs = kwargs or {}
        try:
            if self.settings.trusted and _name_of(func) in self.settings.trusted:
                result = func(*args, **kwargs)
            else:
                result = _through_table(self, func, args, kwargs)
        except Refusal as cause:
            self.refuse(func, cause)
            result = func(*args, **kwargs)
        return self._noted(args, result)

    def _noted(self, args: Sequence[Any], result: Any) -> Any:
        if _may_get_gradient(args):
            self.note(result)
        return result

    def note(self, result: Any) -> None:
        """For `guard_graphs`."""
        for x in [result] if type(result) is Tensor else tensors_in([result]):
            self.results.append(ref(x))
            if (base := view_base(x)) is not None:
                self.results.append(ref(base))
        if len(self.results) > self.most_results:
            self.results = [*map(ref, self._living_results())]
            self.most_results = _LEAST_RESULTS + 2 * len(self.results)

    def _living_results(self) -> Iterable[Tensor]:
        return {id(x): x for weak in self.results if (x := weak()) is not None}.values()

    def refuse(self, what: Any, cause: object) -> None:
        """Raises, or else warns, and the caller goes on to torch's op."""
        file, line = user_line()
        message = (
            f"exact_ops.reproducible: {what}, at {file}:{line}, could differ by machine: {cause}."
        )
        if self.settings.strict:
            raise NotReproducibleError(
                f"{message} To run torch's op all the same, use reproducible(strict=False)."
            ) from None
        if str(what) not in self.warned:
            self.warned.add(str(what))
            warnings.warn_explicit(message, RuntimeWarning, file, line)

    def guard_graphs(self) -> None:
        """Any later backward pass has to enter this block's graphs at a tensor that outlives it."""

        def check(gradients: Any) -> None:
            if not in_reproducible_block():
                self.refuse("backward", "the block has ended; call it inside one")

        for node in {x.grad_fn for x in self._living_results() if x.requires_grad} - {None}:
            node.register_prehook(check)  # type: ignore[union-attr]
        self.results.clear()


def _may_get_gradient(args: Sequence[Any]) -> bool:
    if not torch.is_grad_enabled():
        return is_in_custom_forward()
    for x in tensors_in(args):  # noqa: SIM110 (any is slower)
        if x.requires_grad:
            return True
    return False


def current_block() -> Block | None:
    for position in range(dispatch_mode_count()):
        if type(mode := dispatch_mode_at(position)) is Block:
            return mode
    return None
