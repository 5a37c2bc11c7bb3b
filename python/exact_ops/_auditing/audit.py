"""exact_ops.audit, which compares torch's results with ours as a function runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Callable

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from .._core.frames import calling_line
from .._core.torch_private import (
    functorch_is_active,
    is_jit_tracing,
    only_inlined,
    without_torch_dispatch,
    without_torch_function,
)
from .._mode.spellings import Call, read, spelling_of
from .._oracle.ulps import differs, worst_error
from . import coverage
from .fingerprints import has_values
from .report import Example, Report, Site
from .wider_ops import WiderCall, read_wider

_Key = tuple[str, int, str, str, str]  # the first fields of a Site
_DIGITS = {torch.bfloat16: 4, torch.float16: 5, torch.float32: 9}


@contextmanager
def _unobserved() -> Iterator[None]:
    """Hides the audit's own work from autograd, other modes and tensor subclasses."""
    with (
        without_torch_function(),
        without_torch_dispatch(),
        torch.no_grad(),
    ):
        yield


def _can_read(call: Call) -> bool:
    if functorch_is_active() or is_jit_tracing():
        return False
    return not any(
        not has_values(x) or (x.is_cuda and torch.cuda.is_current_stream_capturing())
        for x in (*call.operands, call.target)
        if isinstance(x, Tensor)
    )


def _may_share_memory(first: Tensor, second: Tensor) -> bool:
    # Tensors that come from one NumPy array each have a storage of their own.
    a, b = sorted((first.untyped_storage(), second.untyped_storage()), key=lambda x: x.data_ptr())
    return b.data_ptr() < a.data_ptr() + a.nbytes()


def _preserved(operand: Any, target: Tensor | None) -> Any:
    """The operand, or a copy if the call is about to overwrite it."""
    if not isinstance(operand, Tensor):
        return operand
    if target is not None and _may_share_memory(operand, target):
        return operand.detach().clone()
    return operand.detach()


def _operands_before(calls: Sequence[Call | None]) -> list[list[Any] | None]:
    """Each call's operands as it will read them, or None where that cannot be known."""
    readable = [call if call and _can_read(call) else None for call in calls]
    writes = Counter(_address(call.target) for call in readable if call)
    del writes[0]

    def is_independent(call: Call) -> bool:
        own = _address(call.target)
        addresses = (own, *map(_address, call.operands))
        return all(writes[address] <= (address == own) for address in addresses)

    return [
        [_preserved(x, call.target) for x in call.operands]
        if call and is_independent(call)
        else None
        for call in readable
    ]


def _address(operand: Any) -> int:
    return operand.data_ptr() if isinstance(operand, Tensor) else 0


def _text(value: Any, shape: torch.Size, index: tuple[int, ...]) -> str:
    if not isinstance(value, Tensor):
        return str(value)
    number = value.expand(shape)[index].item()
    return f"{number:.{_DIGITS[value.dtype]}g}" if value.dtype in _DIGITS else str(number)


def _compare(site: Site, call: Call, operands: list[Any], result: Tensor) -> bool:
    """Adds the result to the site's figures, or returns False if it has no exact counterpart."""
    try:
        exact = call.run(operands)
    except RuntimeError:  # torch takes some calls that we refuse, such as int8 // 1000
        return False
    if exact.shape != result.shape:
        return False
    result, exact = result.detach().resolve_neg(), exact.to(result.device, result.dtype)
    wrong = differs(result, exact)
    count = int(wrong.count_nonzero())
    site.total += result.numel()
    site.wrong += count
    if count:
        ulps, position = worst_error(result[wrong], exact[wrong])
        if site.example is None or ulps > site.max_ulps:
            index = tuple(wrong.nonzero()[position].tolist())
            if isinstance(call, WiderCall) and not call.is_pointwise:
                operands = [f"element {list(index)}"]
            *shown, found, wanted = (
                _text(x, wrong.shape, index) for x in (*operands, result, exact)
            )
            site.max_ulps, site.example = ulps, Example(tuple(shown), found, wanted)
    return True


class Auditor(TorchFunctionMode):
    def __init__(self, judges_all: bool = False) -> None:
        self._judges_all = judges_all
        self._sites: dict[_Key, Site] = {}
        self._coverage = coverage.Coverage()

    @contextmanager
    def watching(self) -> Iterator[None]:
        coverage.watch_compiled_calls()
        token = coverage.CURRENT.set(self._coverage)
        try:
            with self:
                yield
        finally:
            coverage.CURRENT.reset(token)

    def report(self) -> Report:
        unjudged, compiled = self._coverage.unjudged, self._coverage.compiled
        return Report(tuple(self._sites.values()), tuple(unjudged.items()), tuple(compiled))

    @only_inlined
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if is_dynamo_compiling():
            coverage.note_compiling()
            return func(*args, **kwargs)
        spelling, calls = spelling_of(func), []
        if spelling or self._judges_all:
            with _unobserved():
                calls = read(spelling, args, kwargs) if spelling else []
                if self._judges_all and not any(calls):
                    calls = [read_wider(func, args, kwargs)]
        if any(calls):
            return self._observe(calls, bool(spelling and spelling.foreach), func, args, kwargs)
        returned = func(*args, **kwargs)
        with without_torch_function():
            self._coverage.note(func, [*args, *kwargs.values()], returned)
        return returned

    def _observe(
        self,
        calls: Sequence[Call | None],
        is_for_each: bool,
        func: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> Any:
        with _unobserved():
            before = _operands_before(calls)
        returned = func(*args, **kwargs)
        results = returned if is_for_each else [returned]
        place = calling_line(func)
        # A `_foreach_` call counts once at each site, however many tensors it has.
        all_checked: dict[_Key, bool] = {}
        with _unobserved():
            for i, (call, operands) in enumerate(zip(calls, before)):
                if call is None:
                    continue
                result = results[i] if call.target is None else call.target
                if not isinstance(result, Tensor):
                    continue
                if isinstance(call, WiderCall):
                    if not result.is_floating_point():
                        continue
                    call.follow_autocast(result)
                op = f"div({call.rounding_mode})" if call.rounding_mode else call.op
                key = (*place, op, str(result.dtype).removeprefix("torch."), str(result.device))
                site = self._sites.setdefault(key, Site(*key))
                checked = operands is not None and _compare(site, call, operands, result)
                all_checked[key] = checked and all_checked.get(key, True)
        for key, checked in all_checked.items():
            self._sites[key].calls += 1
            self._sites[key].unchecked += not checked
        return returned


def audit(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Runs `fn(*args, **kwargs)` unchanged, and reports where torch's results are not exact.

    >>> print(exact_ops.audit(model, inputs))
    """
    return _report_of(Auditor(), fn, args, kwargs)


def audit_all(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """As `audit`, and also judges exp, log and their kin, activations, sums and matrix products."""
    return _report_of(Auditor(judges_all=True), fn, args, kwargs)


def _report_of(auditor: Auditor, fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Report:
    if not callable(fn):
        raise TypeError(f"exact_ops.audit: fn must be callable, not {type(fn).__name__}")
    with auditor.watching():
        fn(*args, **kwargs)
    return auditor.report()
