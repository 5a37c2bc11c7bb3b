"""The calls that the throughput benchmark times."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, Callable

import torch
from torch import Tensor

from exact_ops._core.op import OPS, Op
from exact_ops._oracle.checks import CHECKS, FAMILIES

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
        return torch.randint(1 - 2**31, 2**31, shape, dtype=self.dtype, device=self.device)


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


def _of_definition(op: Op, suffix: str = "", mask: float | None = None) -> Case:
    """The op's first example. `mask` takes the place of half of the first operand, at random."""

    def operands(make: Maker) -> tuple[Tensor, ...]:
        first, *rest = (CHECKS[op.name].domain(make()) for _ in op.positional)
        return (first if mask is None else first.masked_fill_(make() < 0, mask), *rest)

    example = CHECKS[op.name].examples[0]
    name = (example.label or op.name) + suffix
    return Case(name, op.public_name, operands, op.keywords | example.options, _TWO)


# The functions have a benchmark of their own.
_FLOAT_OPS = [op for op in OPS.values() if op.partials and op.name not in FAMILIES["functions"]]
_NAMED = {case.op for case in CORE + WIDER}
WIDER += tuple(_of_definition(op) for op in _FLOAT_OPS if op.public_name not in _NAMED)

MASKED = tuple(
    _of_definition(op, f", half {mask}", mask)
    for mask in (-math.inf, math.nan, 0)
    for op in _FLOAT_OPS
)


def _filled(*values: float) -> Callable[[Maker], tuple[Tensor, ...]]:
    return lambda make: tuple(make().fill_(value) for value in values)


_SINGLE, _DOUBLE = (torch.float32,), (torch.float64,)

# Every element misses a quick path, and takes the longest way through the next.
WORST = (
    Case("div, subnormals", "div", _filled(1e-40, 3e-41), dtypes=_SINGLE),
    Case("floor_divide, 1e30 by 3", "floor_divide", _filled(1e30, 3), dtypes=_SINGLE + _DOUBLE),
    Case("div, trunc, 1 by 0.1", "div", _filled(1, 0.1), {"rounding_mode": "trunc"}, _SINGLE),
    Case("div, trunc, 1e30 by 7", "div", _filled(1e30, 7), {"rounding_mode": "trunc"}, _SINGLE),
    Case("fmod, 3e38 by 7e-43", "fmod", _filled(3e38, 7e-43), dtypes=_SINGLE),
    Case("fmod, 1e308 by 7e-321", "fmod", _filled(1e308, 7e-321), dtypes=_DOUBLE),
    Case("rsqrt, 1 - 2^-23", "rsqrt", _filled(1 - 2**-23), dtypes=_SINGLE),
    Case("rsqrt, 1 - 2^-52", "rsqrt", _filled(1 - 2**-52), dtypes=_DOUBLE),
    Case(
        "fma by a float32, product below 2^-100",
        "fma",
        lambda make: (
            make().fill_(1e-17),
            torch.tensor(1e-17, device=make.device),
            make().fill_(1e-34),
        ),
        dtypes=(torch.bfloat16,),
    ),
    Case("fma, subnormals", "fma", _filled(1e-39, 0.75, 3e-39), dtypes=(torch.bfloat16,)),
    Case(
        "fma by a float32, subnormals",
        "fma",
        lambda make: (
            make().fill_(1e-39),
            torch.tensor(0.7, device=make.device),
            make().fill_(3e-39),
        ),
        dtypes=(torch.bfloat16,),
    ),
    Case("floor_divide, 2^62 by 7", "floor_divide", _filled(2**62, 7), dtypes=(torch.int64,)),
    Case("div, 2^24 + 1 by 2", "div", _filled(2**24 + 1, 2), dtypes=(torch.int32,)),
    Case(
        "div, a tie of large integers",
        "div",
        _filled(3 * (2**24 + 1) << 36, 3),
        dtypes=(torch.int64,),
    ),
)
