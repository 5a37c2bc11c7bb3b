"""The derivatives that torch 2.14 came to round differently. The block keeps the earlier steps."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..._core.torch_private import (
    in_forward_mode,
    is_forward_grad_enabled,
    set_forward_grad_enabled,
)
from .table import Rule, aten, tensors_in

_LOG_OF_10, _ROOT_OF_2_PI = 2.3025850929940456, 2.5066282746310002


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(operator: Any, slope: Callable[..., Tensor], x: Tensor) -> Tensor:
        return operator(x)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        operator, ctx.slope, x = inputs
        # A caller may change the result in place, unless torch too would need it.
        saved = (x,) if operator is aten.log10 else (x, output)
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Any, ...]:  # type: ignore[override]
        return None, None, ctx.slope(g, *ctx.saved_tensors)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        with set_forward_grad_enabled(True):  # for an outer level of forward mode
            saved = (forward_ad.unpack_dual(x, level=0).primal for x in ctx.saved_tensors)
            return ctx.slope(tangents[-1].conj(), *saved).conj()

    @staticmethod
    def vmap(info: Any, dimensions: Any, *given: Any) -> tuple[Tensor, int]:
        return _Differentiated.apply(*given), dimensions[-1]


_log10 = partial(_Differentiated.apply, aten.log10, lambda g, x: g / (x.conj() * _LOG_OF_10))
_log_ndtr = partial(
    _Differentiated.apply,
    aten.special_log_ndtr,
    lambda g, x, y: g / _ROOT_OF_2_PI * (y + x.pow(2) / 2).neg().exp(),
)


def _has_no_derivative(*_: Any) -> bool:
    """Which holds within `forward` too."""
    return not (torch.is_grad_enabled() or (in_forward_mode() and is_forward_grad_enabled()))


def _hides_the_constant(*args: Any) -> bool:
    """torch's two constants round to the same float32."""
    is_wide = any(x.dtype.to_real() is torch.float64 for x in tensors_in(args))
    return not is_wide or _has_no_derivative()


def _log10_in_place(x: Tensor) -> Tensor:
    return x.copy_(_log10(x.clone()))


def _each_log10_in_place(tensors: list[Tensor]) -> None:
    for x in tensors:
        x.log10_()


_rule = partial(Rule, "replaced", unless=_hides_the_constant, takes_any=True)
DERIVATIVES = {
    "log10": _rule(_log10),
    "log10_": _rule(_log10_in_place),
    "_foreach_log10": _rule(lambda tensors: [x.log10() for x in tensors]),
    "_foreach_log10_": _rule(_each_log10_in_place),
    "special_log_ndtr": _rule(_log_ndtr, unless=_has_no_derivative),
}
