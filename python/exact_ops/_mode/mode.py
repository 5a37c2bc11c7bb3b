"""exact_ops.mode(), which reroutes torch's ops to ours."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from functools import cache, wraps
from typing import Any, Callable, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from .._core.checkpoints import carry_into_checkpoints
from .._core.torch_private import (
    context_decorator,
    function_modes,
    functorch_is_active,
    is_fx_symbolic_tracing,
    only_inlined,
    run_while_tracing,
)
from .._reproducible.block import is_in_block
from . import fx
from .spellings import SPELLINGS, Call, Spelling, has_one_for_each, operands_of, read, spelling_of
from .tracing import passed_on, show_to_modes, traced_in

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _may_save(operands: Sequence[Any]) -> bool:
    """Whether autograd may keep an operand. Under vmap, a tensor hides that it requires grad."""
    return torch.is_grad_enabled() and (
        any(isinstance(x, Tensor) and x.requires_grad for x in operands) or functorch_is_active()
    )


def _update(call: Call, operands: list[Any]) -> Tensor:
    target = operands[0]
    if _may_save(operands):
        old = target.clone()
        operands = [old if x is target else x for x in operands]
    elif not is_dynamo_compiling() and type(target) in (Tensor, torch.nn.Parameter):
        return call.run(operands, out=target)
    result = call.run(operands)
    fits = target.is_floating_point() or not (
        result.is_floating_point() or target.dtype is torch.bool
    )
    if not fits or result.shape != target.shape:
        raise RuntimeError(
            f"exact_ops.{call.op}: the result is {result.dtype} {list(result.shape)}, which cannot "
            f"be stored in place in {target.dtype} {list(target.shape)}"
        )
    return target.copy_(result)


def _run(call: Call, spelling: Spelling) -> Tensor:
    # The caller may go on to change any tensor that torch's op does not save for backward. Where
    # ours saves such a one, it gets a copy.
    operands, saves = call.operands, _may_save(call.operands)
    # torch has `3 / x` as x.reciprocal() * 3, and takes `value` and a list's scalar as numbers.
    if (
        saves
        and isinstance(last := operands[-1], Tensor)
        and (
            spelling.takes_value
            or (spelling.reflected and call.op == "div")
            or (spelling.foreach and last.dim() == 0 and last is not operands[0])
        )
    ):
        operands = [*operands[:-1], last.clone()]
    if spelling.in_place:
        return _update(call, operands)
    result = call.run(operands, out=call.target)
    # A power saves its base, and a root its result.
    return result.clone() if saves and spelling.is_power and call.target is None else result


@cache
def _prepare_torch_once() -> None:
    # torch's list lacks the `_foreach_` functions, and a few such as torch.sqrt_.
    show_to_modes(function for function in SPELLINGS if inspect.isbuiltin(function))
    carry_into_checkpoints(
        lambda: mode if any(isinstance(x, mode) for x in function_modes()) else None
    )
    fx.refuse_in_symbolic_traces(mode)


@run_while_tracing  # Dynamo would look through the cache
def _prepare_torch() -> None:
    _prepare_torch_once()
    if is_fx_symbolic_tracing():
        fx.refuse()


class mode(TorchFunctionMode):
    """A context manager and decorator in which this thread's divisions, roots, remainders, `lerp`,
    `addcdiv` and `addcmul` are exact, however they are spelt. See docs/reference/mode.md.

    >>> with exact_ops.mode():
    ...     codes = torch.round(weights / scales)
    """

    def __init__(self) -> None:
        _prepare_torch()

    def __call__(self, function: _Function) -> _Function:
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                "exact_ops.mode: cannot decorate an async function, as the mode belongs to a "
                "thread; use `with exact_ops.mode():` between its awaits"
            )
        decorated = context_decorator(lambda: mode(), function)
        if inspect.isgeneratorfunction(function):
            return decorated

        @wraps(function)
        def in_mode(*args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling():
                return traced_in(mode(), function)(*args, **kwargs)
            return decorated(*args, **kwargs)

        return in_mode  # type: ignore[return-value]

    @only_inlined
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        spelling = spelling_of(func)
        if spelling is None:
            if is_dynamo_compiling():
                return passed_on(self, func, args, kwargs)
            return func(*args, **kwargs)
        if not is_dynamo_compiling() and is_in_block():
            return func(*args, **kwargs)
        calls = read(spelling, args, kwargs)
        if not spelling.foreach and calls and calls[0] is not None:
            return _run(calls[0], spelling)
        if all(call is None for call in calls):
            return func(*args, **kwargs)
        operands = operands_of(spelling, args, kwargs)
        results: list[Tensor] = []
        for i, call in enumerate(calls):
            if call is None:  # this element of the lists is torch's
                alone = [x[i : i + 1] if has_one_for_each(spelling, x) else x for x in operands]
                out = {"out": kwargs["out"][i : i + 1]} if "out" in kwargs else {}
                results += func(*alone, **out) or []
            else:
                results.append(_run(call, spelling))
        return operands[0] if spelling.in_place else tuple(results)
