"""exact_ops.audit, which compares torch's results with ours as a function runs."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Callable

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from .._core.torch_private import (
    functorch_is_active,
    is_jit_tracing,
    is_wrapper,
    only_inlined,
    without_torch_dispatch,
    without_torch_function,
)
from .._modes.spellings import Call, Spelling, read, spelling_of
from .._oracle.ulps import differs, worst_error
from .report import Example, Report, Site

# The modules whose frames lie between a call site and a mode.
_PLUMBING = (__name__, "torch._tensor", "torch._ops", "torch.overrides")
_Key = tuple[str, int, str, str, str]  # the first fields of a Site
_DIGITS = {torch.bfloat16: 4, torch.float16: 5, torch.float32: 9}


def _call_site() -> tuple[str, int]:
    frame = sys._getframe()
    while frame.f_back and (
        frame.f_globals.get("__name__") in _PLUMBING or frame.f_code.co_name == "__torch_function__"
    ):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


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
        x.is_meta or is_wrapper(x) or (x.is_cuda and torch.cuda.is_current_stream_capturing())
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
            *shown, found, wanted = (
                _text(x, wrong.shape, index) for x in (*operands, result, exact)
            )
            site.max_ulps, site.example = ulps, Example(tuple(shown), found, wanted)
    return True


class Auditor(TorchFunctionMode):
    def __init__(self) -> None:
        self._sites: dict[_Key, Site] = {}

    def report(self) -> Report:
        return Report(tuple(self._sites.values()))

    @only_inlined
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        spelling = None if is_dynamo_compiling() else spelling_of(func)
        if spelling is None:
            return func(*args, **kwargs)
        return self._observe(spelling, func, args, kwargs)

    def _observe(
        self,
        spelling: Spelling,
        func: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> Any:
        with _unobserved():
            calls = read(spelling, args, kwargs)
            before = _operands_before(calls)
        returned = func(*args, **kwargs)
        results = returned if spelling.foreach else [returned]
        place = _call_site()
        # A `_foreach_` call counts once at each site, however many tensors it has.
        all_checked: dict[_Key, bool] = {}
        with _unobserved():
            for i, (call, operands) in enumerate(zip(calls, before)):
                if call is None:
                    continue
                result = results[i] if call.target is None else call.target
                if not isinstance(result, Tensor):
                    continue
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
    if not callable(fn):
        raise TypeError(f"exact_ops.audit: fn must be callable, not {type(fn).__name__}")
    with Auditor() as auditor:
        fn(*args, **kwargs)
    return auditor.report()
