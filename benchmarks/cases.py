"""The calls that the throughput benchmark times."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Callable

import torch
from torch import Tensor

FLOATS = (torch.float32, torch.bfloat16, torch.float16)
GROUP = 128


@dataclass(frozen=True)
class Maker:
    """Makes operands for a result of side x side elements."""

    side: int
    dtype: torch.dtype
    device: torch.device

    def __call__(self, *shape: int) -> Tensor:
        shape = shape or (self.side, self.side)
        if self.dtype.is_floating_point:
            return torch.randn(shape, dtype=self.dtype, device=self.device)
        values = torch.randint(1, 2**31 - 1, shape, dtype=self.dtype, device=self.device)
        return values * (values % 2 * 2 - 1)


@dataclass(frozen=True)
class Case:
    name: str
    op: str
    operands: Callable[[Maker], tuple[Any, ...]]
    options: dict[str, Any] = field(default_factory=dict)
    dtypes: tuple[torch.dtype, ...] = FLOATS


def _pair(make: Maker) -> tuple[Tensor, Tensor]:
    return make(), make()


def _triple(make: Maker) -> tuple[Tensor, Tensor, Tensor]:
    return make(), make(), make()


def _groups(make: Maker) -> tuple[Tensor, Tensor]:
    return make().view(-1, GROUP), make(make.side**2 // GROUP, 1)


def _integer_pair(make: Maker) -> tuple[Tensor, Tensor]:
    return make(), make() >> 16 | 1


CORE = (
    Case("div", "div", _pair),
    Case("div by a number", "div", lambda make: (make(), 0.1)),
    Case("div per row", "div", lambda make: (make(), make(make.side, 1))),
    Case("div per column", "div", lambda make: (make(), make(make.side))),
    Case(f"div per group of {GROUP}", "div", _groups),
    Case("reciprocal", "reciprocal", lambda make: (make(),)),
    Case("sqrt", "sqrt", lambda make: (make().abs_(),)),
    Case("lerp", "lerp", lambda make: (make(), make(), 0.1)),
    Case("addcdiv", "addcdiv", _triple, {"value": 0.1}),
    Case("addcmul", "addcmul", _triple, {"value": 0.1}),
    Case("floor_divide", "floor_divide", _pair),
)

_TWO = FLOATS[:2]
_INTEGERS = (torch.int32, torch.int64)

WIDER = (
    Case("div, one operand transposed", "div", lambda make: (make(), make().T), dtypes=_TWO),
    Case(
        "div, halves of the last dimension",
        "div",
        lambda make: make(make.side, 2 * make.side).chunk(2, -1),
        dtypes=_TWO,
    ),
    Case(
        "div, misaligned",
        "div",
        lambda make: tuple(make(make.side**2 + k)[k:] for k in (1, 3)),
        dtypes=_TWO,
    ),
    Case(
        "div per row, odd length",
        "div",
        lambda make: (make(make.side, make.side + 1), make(make.side, 1)),
        dtypes=_TWO,
    ),
    Case("div by a number, half zeros", "div", lambda make: (make().relu_(), 0.1), dtypes=_TWO),
    Case(
        "div by a float32 per row",
        "div",
        lambda make: (make(), make(make.side, 1).float()),
        dtypes=(torch.bfloat16,),
    ),
    Case("floor_divide by a number", "floor_divide", lambda make: (make(), 0.1), dtypes=_TWO),
    Case("div, trunc", "div", _pair, {"rounding_mode": "trunc"}, _TWO),
    Case("remainder", "remainder", _pair, dtypes=_TWO),
    Case("fmod", "fmod", _pair, dtypes=_TWO),
    Case("rsqrt", "rsqrt", lambda make: (make().abs_(),), dtypes=_TWO),
    Case("fma", "fma", _triple, dtypes=_TWO),
    Case("floor_divide", "floor_divide", _pair, dtypes=(torch.float64,)),
    Case("floor_divide", "floor_divide", _integer_pair, dtypes=_INTEGERS),
    Case("floor_divide by a number", "floor_divide", lambda make: (make(), 7), dtypes=_INTEGERS),
    Case("div", "div", _integer_pair, dtypes=_INTEGERS),
)
