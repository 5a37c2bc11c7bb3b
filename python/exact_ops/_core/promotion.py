"""The dtype of each op's result, which is the one that torch gives.

A rule takes the default dtype and the rank and dtype of each operand, its `Kind`.
"""

from __future__ import annotations

from functools import reduce
from typing import Union

import torch
from torch import Tensor

from .errors import Refusal

Number = Union[bool, int, float, torch.SymInt, torch.SymFloat, torch.SymBool]
Operand = Union[Tensor, Number]

FLOATS = frozenset({torch.float16, torch.bfloat16, torch.float32, torch.float64})
INTEGERS = frozenset({torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64})
SUPPORTED = FLOATS | INTEGERS | {torch.bool}

# An operand's rank and dtype. A later rank counts only if it brings a higher category of dtype.
Kind = tuple[int, torch.dtype]
DIMENSIONED, ZERO_DIM, NUMBER = range(3)


def kind_of_number(number: Number) -> Kind:
    if isinstance(number, (float, torch.SymFloat)):
        return NUMBER, torch.get_default_dtype()
    return NUMBER, torch.bool if isinstance(number, (bool, torch.SymBool)) else torch.int64


def _category(dtype: torch.dtype) -> int:
    return 2 if dtype.is_floating_point else 0 if dtype is torch.bool else 1


def _combine(first: Kind, second: Kind) -> Kind:
    (rank, high), (other_rank, low) = (first, second) if first[0] <= second[0] else (second, first)
    if high is low or (rank != other_rank and _category(low) <= _category(high)):
        return rank, high
    return rank, torch.promote_types(high, low)


def _common(*kinds: Kind) -> torch.dtype:
    ranks = (
        [kind for kind in kinds if kind[0] == rank] for rank in (NUMBER, ZERO_DIM, DIMENSIONED)
    )
    return reduce(_combine, [reduce(_combine, rank) for rank in ranks if rank])[1]


def _float_only(dtype: torch.dtype) -> torch.dtype:
    if not dtype.is_floating_point:
        raise Refusal(f"the result must be a float, but these operands give {dtype}")
    return dtype


def to_float(default: torch.dtype, *kinds: Kind) -> torch.dtype:
    dtype = _common(*kinds)
    return dtype if dtype.is_floating_point else default


def float_only(default: torch.dtype, a: Kind) -> torch.dtype:
    return _float_only(a[1])


def keep_integers(default: torch.dtype, a: Kind, b: Kind) -> torch.dtype:
    dtype = _common(a, b)
    if dtype is torch.bool:
        raise Refusal("two torch.bool operands are not supported")
    return dtype


def fma(default: torch.dtype, a: Kind, b: Kind, c: Kind) -> torch.dtype:
    return _float_only(_combine(_combine(a, b), c)[1])


def lerp(default: torch.dtype, start: Kind, end: Kind, weight: Kind) -> torch.dtype:
    for name, (rank, dtype) in (("end", end), ("weight", weight)):
        if dtype is not start[1] and (name == "end" or rank == DIMENSIONED):
            raise Refusal(f"{name} must have input's dtype {start[1]}, but has {dtype}")
    return _float_only(start[1] if weight[0] == NUMBER else _common(start, end, weight))


def addcmul(default: torch.dtype, a: Kind, b: Kind, c: Kind, value: Kind) -> torch.dtype:
    if value[0] == DIMENSIONED:
        raise Refusal("value must be a number or a 0-dim tensor")
    return _float_only(_common(a, b, c))


def addcdiv(default: torch.dtype, a: Kind, b: Kind, c: Kind, value: Kind) -> torch.dtype:
    if not _common(b, c).is_floating_point:
        raise Refusal(f"tensor1 and tensor2 must not both be integers, but are {b[1]} and {c[1]}")
    return addcmul(default, a, b, c, value)
