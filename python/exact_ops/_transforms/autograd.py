"""Reverse and forward mode for the native operators.

torch.library.register_autograd has no forward mode, and a plain autograd.Function cannot run
inside the dispatcher under torch.func. A single-level function, like torch.func's own, does both.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._core import torch_private
from .._core.call import mode_to_go_around
from .._core.op import LIBRARY, Op
from .._core.promotion import FLOATS
from .._core.torch_private import set_forward_grad_enabled
from .._defs.steps import Arithmetic, Like
from .derivatives import backward_formulas, gradients, needs, tangent


class _PlainCall:
    """An op and its non-tensor arguments, for a call with no transform or forward mode active."""

    may_have_tangents = False

    def __init__(self, op: Op, *settings: Any) -> None:
        self.op, self.settings, self.dtype = op, settings, settings[-1]
        self.named_settings = dict(zip(op.argument_names[op.arity :], settings))
        self.names = (*"abcd"[: op.arity], "result")

    def run(self, tensors: tuple[Tensor, ...]) -> Tensor:
        return self.op.bare(*tensors, *self.settings)


class _DispatchedCall(_PlainCall):
    """The same for a call that came through the dispatcher's Autograd key."""

    may_have_tangents = True

    def __init__(self, op: Op, keys: torch.DispatchKeySet, *settings: Any) -> None:
        super().__init__(op, *settings)
        self.keys = keys
        self.modes = torch.is_grad_enabled(), torch_private.is_forward_grad_enabled()

    def run(self, tensors: tuple[Tensor, ...]) -> Tensor:
        if torch_private.functorch_interpreter() is None:
            return _below_autograd(self.op, self.keys, *tensors, *self.settings)
        # `apply` turns both modes off, but outer torch.func levels are yet to see this call.
        reverse, forward = self.modes
        with torch.set_grad_enabled(reverse), set_forward_grad_enabled(forward):
            return _below_autograd(self.op, self.keys, *tensors, *self.settings)


def _below_autograd(op: Op, keys: torch.DispatchKeySet, *arguments: Any) -> Tensor:
    with torch_private.below_autograd():
        return op.forms[0].redispatch(keys & torch_private.KEYS_AFTER_AUTOGRAD, *arguments)


@cache
def _positions_to_save(op: Op, needs_input_grad: tuple[bool, ...]) -> list[int]:
    """The tensors that backward needs, as indices into (*operands, result)."""
    formulas = backward_formulas(op, needs_input_grad[1:])
    names = {name for formula in formulas for name in needs(formula)}
    return [k for k, name in enumerate((*"abcd"[: op.arity], "result")) if name in names]


class ExactOp(torch_private.SingleLevelFunction):
    _compiled_autograd_key = staticmethod(torch_private.compiled_autograd_key)

    @staticmethod
    def forward(ctx: Any, call: _PlainCall, *tensors: Tensor) -> Tensor:
        result = call.run(tensors)
        known = (*tensors, result)
        ctx.call = call
        ctx.likes = [None if x is None else Like(x.shape, x.dtype) for x in tensors]
        ctx.saved = _positions_to_save(call.op, ctx.needs_input_grad)
        ctx.save_for_backward(*[known[k] for k in ctx.saved])
        if call.may_have_tangents:
            ctx.save_for_forward(*known)
        ctx.set_materialize_grads(False)  # a zero tangent times an infinite slope would be NaN
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        call, wanted = ctx.call, ctx.needs_input_grad[1:]
        if gradient is None:
            return (None,) * (1 + len(wanted))
        saved = ctx.saved_tensors
        known = {call.names[k]: x for k, x in zip(ctx.saved, saved)}
        known.update(call.named_settings, likes=ctx.likes, wanted=wanted)
        if gradient.layout is not torch.strided:
            # A sparse embedding gives such a gradient. Without the product, to_dense loses its
            # values if they are a single expanded column.
            gradient = (gradient * 1).to_dense()
        # The engine casts each of these to its operand's dtype.
        given = call.op, Arithmetic(call.dtype, dual=False), gradient, known
        # A derivative's steps are exact as they are, so a block need not see them.
        if not torch.is_grad_enabled() and (mode := mode_to_go_around([gradient, *saved])):
            return None, *torch_private.run_around(mode, gradients, *given)
        return None, *gradients(*given)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Tensor:  # type: ignore[override]
        # Forward mode is off here, which would hide these ops from an outer level of it.
        with set_forward_grad_enabled(True):
            known = {
                name: None if x is None else forward_ad.unpack_dual(x, level=0).primal
                for name, x in zip(ctx.call.names, ctx.saved_tensors)
            }
            known.update(ctx.call.named_settings)
            return tangent(ctx.call.op, Arithmetic(ctx.call.dtype, dual=True), tangents, known)


def _autograd_kernel(op: Op, keys: torch.DispatchKeySet, *arguments: Any) -> Tensor:
    if arguments[-1] not in FLOATS:
        return _below_autograd(op, keys, *arguments)
    call = _DispatchedCall(op, keys, *arguments[op.arity :])
    with torch_private.single_level_functions_allowed():
        return ExactOp.apply(call, *arguments[: op.arity])  # type: ignore[attr-defined]


def _differentiated(op: Op, settings: Sequence[Any], tensors: Sequence[Any]) -> Tensor:
    return ExactOp.apply(_PlainCall(op, *settings), *tensors)  # type: ignore[attr-defined]


def register(op: Op) -> None:
    op.differentiated = partial(_differentiated, op)
    LIBRARY.impl(op.forms[0], partial(_autograd_kernel, op), "Autograd", with_keyset=True)
    op.with_gradient = {dtype: partial(ExactOp.apply, _PlainCall(op, dtype)) for dtype in FLOATS}  # type: ignore[attr-defined]
