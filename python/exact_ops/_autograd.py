"""Reverse and forward mode for the native operators.

torch.library.register_autograd has no forward mode, and a plain autograd.Function cannot run
inside the dispatcher under torch.func. A single-level function, like torch.func's own, does both.
"""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from ._derivatives import PARTIALS, Arithmetic, needs
from ._table import LIBRARY, OPS, Op

_NAMES = ("a", "b", "c", "d")


class _Call:
    """A call that has reached the Autograd key, without its tensors."""

    def __init__(self, op: Op, keys: torch.DispatchKeySet, dtype: torch.dtype) -> None:
        self.op, self.dtype = op, dtype
        self.keys = keys & torch._C._after_autograd_keyset
        self.modes = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()

    def redispatch(self, tensors: Any) -> Tensor:
        with torch._C._AutoDispatchBelowAutograd():
            return self.op.forms[0].redispatch(self.keys, *tensors, self.dtype)

    def redispatch_with_grad_modes(self, tensors: Any) -> Tensor:
        """`apply` turns both modes off, but outer torch.func levels are yet to see this call."""
        if torch._C._functorch.peek_interpreter_stack() is None:
            return self.redispatch(tensors)
        reverse, forward = self.modes
        with torch.set_grad_enabled(reverse), forward_ad._set_fwd_grad_enabled(forward):
            return self.redispatch(tensors)


class ExactOp(_SingleLevelFunction):
    _compiled_autograd_key = staticmethod(torch.autograd.Function._compiled_autograd_key)

    @staticmethod
    def forward(ctx: Any, call: _Call, *tensors: Tensor) -> Tensor:
        result = call.redispatch_with_grad_modes(tensors)
        known = {**dict(zip(_NAMES, tensors)), "result": result}
        wanted = zip(PARTIALS[call.op], ctx.needs_input_grad[1:])
        ctx.call, ctx.known = call, tuple(known)
        ctx.saved = sorted({name for formula, used in wanted if used for name in needs(formula)})
        ctx.save_for_backward(*(known[name] for name in ctx.saved))
        ctx.save_for_forward(*known.values())
        ctx.set_materialize_grads(False)  # a zero tangent times an infinite slope would be NaN
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        # The engine sums each of these over the broadcast, and casts it to its operand's dtype.
        known = dict(zip(ctx.saved, ctx.saved_tensors))
        if gradient is not None and gradient.layout is not torch.strided:
            # As from a sparse embedding. to_dense alone loses a single column of expanded values.
            gradient = (gradient * 1).to_dense()
        gradients = [gradient if used else None for used in ctx.needs_input_grad[1:]]
        arithmetic = Arithmetic(ctx.call.dtype, dual=False)
        return None, *_terms(ctx.call.op, arithmetic, gradients, known)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Tensor:  # type: ignore[override]
        # Forward mode is off here, which would hide these ops from an outer level of it.
        with forward_ad._set_fwd_grad_enabled(True):
            primals = (forward_ad.unpack_dual(x, level=0).primal for x in ctx.saved_tensors)
            known = dict(zip(ctx.known, primals))
            arithmetic = Arithmetic(ctx.call.dtype, dual=True)
            terms = [
                term
                for term in _terms(ctx.call.op, arithmetic, tangents, known)
                if term is not None
            ]
            # Starting from -0 gives the sum the result's shape and device, and memory of its own.
            start = torch.full_like(known["result"], -0.0)
            return reduce(arithmetic.add, terms, start)


def _terms(
    op: Op, arithmetic: Arithmetic, factors: Any, known: dict[str, Tensor]
) -> list[Tensor | None]:
    return [
        None
        if factor is None
        else formula(arithmetic, factor, *(known[name] for name in needs(formula)))
        for formula, factor in zip(PARTIALS[op], factors)
    ]


def _autograd_kernel(op: Op, keys: torch.DispatchKeySet, *arguments: Any) -> Tensor:
    *tensors, dtype = arguments
    call = _Call(op, keys, dtype)
    if not dtype.is_floating_point:
        return call.redispatch(tensors)
    with enable_single_level_autograd_function():
        return ExactOp.apply(call, *tensors)  # type: ignore[attr-defined]


for _op in OPS:
    LIBRARY.impl(_op.forms[0], partial(_autograd_kernel, _op), "Autograd", with_keyset=True)
