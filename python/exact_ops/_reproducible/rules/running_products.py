"""Products of a line's elements"""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor

from ..._core.torch_private import functorch_is_active, is_fake
from ..._core.unrecorded import unrecorded
from .table import aten, has_no_floats, replaced

# In doublings. A product that underflows float64 is still 0 in float32 after this much growth.
_MOST_GROWTH, _MOST_DECAY = 800, 1000

# One round: it takes the values, the way to combine two of them, and the value that changes none.
_Round = Callable[[Tensor, Callable[[Tensor, Tensor], Tensor], int], Tensor]


@unrecorded()
def _lines_at_risk(x: Tensor, dim: int) -> Tensor | None:
    """Those in which a partial product could leave float64's range although a result does not.
    None if there is known to be none."""
    size = x.detach().abs()
    logs = size.masked_fill((size == 0) | ~size.isfinite(), 1).float().log2()
    growth = logs.clamp(min=0).sum(dim, True)
    is_at_risk = growth > _MOST_GROWTH
    if x.dtype is torch.float64:
        is_at_risk = is_at_risk | (growth > 0) & (logs.clamp(max=0).sum(dim, True) < -_MOST_DECAY)
    is_captured = x.is_cuda and torch.cuda.is_current_stream_capturing()
    if is_captured or functorch_is_active() or is_fake(x):
        return is_at_risk
    whole = is_at_risk.full_tensor() if hasattr(is_at_risk, "full_tensor") else is_at_risk
    return is_at_risk if whole.any() else None


def _normal_powers(device: torch.device) -> Tensor:
    """A table for use under vmap, which in torch 2.11 cannot view a tensor as another dtype."""
    return (torch.arange(1, 2047, device=device) << 52).view(torch.float64)


def _power_of_2(exponent: Tensor) -> Tensor:
    if functorch_is_active():
        return _normal_powers(exponent.device)[exponent + 1022]
    return ((exponent + 1023) << 52).view(torch.float64)


def _exponent(x: Tensor) -> Tensor:
    if functorch_is_active():
        return torch.bucketize(x.abs().contiguous(), _normal_powers(x.device), right=True) - 1023
    return (x.view(torch.int64) >> 52 & 2047) - 1023


def _multiplied(y: Tensor, is_at_risk: Tensor | None, rounds: list[_Round]) -> Tensor:
    """The exponents of a line at risk are kept apart. That is exact, so it changes only a product
    that would have overflowed or underflowed."""
    if is_at_risk is None:
        for step in rounds:
            y = step(y, torch.mul, 1)
        return y
    exponents = torch.zeros_like(y, dtype=torch.int64)
    for step in rounds:
        known = y.detach()
        own = _exponent(known).clamp(-1022, 1022)
        own = own.masked_fill(~(is_at_risk & known.isfinite() & (known != 0)), 0)
        y, exponents = (
            step(y * _power_of_2(-own), torch.mul, 1),
            step(exponents + own, torch.add, 0),
        )
    # A zero's gradient stays finite, as on its way back it is multiplied by that zero.
    exponents = torch.where(y == 0, exponents.clamp(max=900), exponents).clamp(-2200, 2200)
    third = exponents.div(3, rounding_mode="trunc")
    return y * _power_of_2(third) * _power_of_2(third) * _power_of_2(exponents - 2 * third)


def _with_earlier(distance: int) -> _Round:
    return lambda y, combine, _: torch.cat([y[:distance], combine(y[distance:], y[:-distance])])


# torch's derivatives of these two differ between its versions.
@replaced("cumprod", unless=has_no_floats)
def _cumprod(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """In float64 with no limit on the exponent, each element is multiplied by the one 1, 2, 4, …
    places before it. The derivative is that of those steps."""
    x = x.to(dtype or x.dtype)
    if not x.is_floating_point():
        return x.cumprod(dim, dtype=dtype)
    lines = torch.atleast_1d(x).movedim(dim, 0)
    rounds: list[_Round] = []
    while 2 ** len(rounds) < len(lines):
        rounds.append(_with_earlier(2 ** len(rounds)))
    y = _multiplied(lines.to(torch.float64, copy=True), _lines_at_risk(lines, 0), rounds)
    return y.movedim(0, dim).to(x.dtype).reshape(x.shape).contiguous()


def _in_pairs(y: Tensor, combine: Callable[[Tensor, Tensor], Tensor], neutral: int) -> Tensor:
    y = torch.nn.functional.pad(y, (0, y.shape[-1] % 2 if y.shape[-1] else 2), value=neutral)
    return combine(y[..., ::2], y[..., 1::2])


@replaced("prod", unless=has_no_floats)
def _prod(x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    """In float64 with no limit on the exponent, neighbours are multiplied in pairs until one is
    left. The derivative is that of those steps."""
    x = x.to(dtype or x.dtype)
    if not x.is_floating_point():
        return aten.prod(x, *([] if dim is None else [dim, keepdim]), dtype=dtype)
    lines = x.flatten() if dim is None or not x.dim() else x.movedim(dim, -1)
    rounds: list[_Round] = [] if lines.shape[-1] else [_in_pairs]
    while 2 ** len(rounds) < lines.shape[-1]:
        rounds.append(_in_pairs)
    y = _multiplied(lines.double(), _lines_at_risk(lines, -1), rounds).to(x.dtype, copy=True)
    return (y.movedim(-1, dim) if keepdim and x.dim() else y.squeeze(-1)).contiguous()
