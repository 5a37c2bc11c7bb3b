"""The sets of operands that `python -m exact_ops verify` runs through.

The published digests depend on their values and their order, so neither may change.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Callable

import torch
from torch import Tensor

from .samples import FORMATS, Sampler

FLOATS = tuple(FORMATS)
# Takes a Sampler and the operands' dtype.
HardCases = Callable[..., Sequence[Tensor]]

_PATTERNS_PER_CHUNK = 1 << 20
QUICK_STRIDE = 4099  # a prime, so that both halves of a pattern take every value
DRAWS_PER_CHUNK = 1 << 16
FULL_DRAWS = 10**8
# For `value=`. addcmul treats 1 specially, and a power of two keeps a hard case hard.
_VALUES = (1, -0.3, -1, 0.5, 1 + 2**-23, 1e-30, 3e30)


@dataclass(frozen=True, eq=False)
class OperandSet:
    """Operands in numbered chunks. operands(full, chunk) makes one, for the full or quick tier."""

    dtype: torch.dtype
    quick_chunks: int
    full_chunks: int
    operands: Callable[[bool, int], Sequence[Any]]
    options: dict[str, Any] = field(default_factory=dict)
    label: str = ""  # if the dtype's name is not enough
    chunk_options: Callable[[int], dict[str, Any]] = lambda chunk: {}  # further options for a chunk
    # Ops that are verified together take their sets in the order in which those were made.
    number: int = field(default_factory=count().__next__)


def every_16_bit_value(dtype: torch.dtype) -> Tensor:
    return torch.arange(2**16).short().view(dtype)


def bit_patterns(dtype: torch.dtype) -> OperandSet:
    """All 32-bit patterns, each as one float32 or as two 16-bit floats."""

    def operands(full: bool, chunk: int) -> Sequence[Tensor]:
        indices = torch.arange(chunk * _PATTERNS_PER_CHUNK, (chunk + 1) * _PATTERNS_PER_CHUNK)
        patterns = (indices * (1 if full else QUICK_STRIDE)).int()
        if dtype is torch.float32:
            return [patterns.view(dtype)]
        return [half.short().view(dtype) for half in (patterns, patterns >> 16)]

    return OperandSet(dtype, 1, 2**32 // _PATTERNS_PER_CHUNK, operands)


def byte_pairs(dtype: torch.dtype, least_divisor: int) -> OperandSet:
    def operands(full: bool, chunk: int) -> Sequence[Tensor]:
        values = torch.arange(256).to(dtype)
        return torch.cartesian_prod(values, values[least_divisor:]).T.contiguous().unbind()

    return OperandSet(dtype, 1, 1, operands)


def hard_and_structured(hard: HardCases, dtype: torch.dtype, draw: Sampler) -> list[Tensor]:
    return [torch.cat([x, draw.structured(dtype)]) for x in hard(draw, dtype)]


def drawn(hard: HardCases, *dtypes: torch.dtype, scaled: bool = False) -> Iterator[OperandSet]:
    """For each dtype, 10^8 cases, half of them hard. `scaled` adds a number, as for `value`."""
    for dtype in dtypes:

        def operands(full: bool, chunk: int, dtype: torch.dtype = dtype) -> Sequence[Any]:
            tensors = hard_and_structured(hard, dtype, Sampler(DRAWS_PER_CHUNK // 2, seed=chunk))
            return [*tensors, _VALUES[chunk % len(_VALUES)]] if scaled else tensors

        yield OperandSet(dtype, 2, -(-FULL_DRAWS // DRAWS_PER_CHUNK), operands)
