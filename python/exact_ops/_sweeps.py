"""The sweeps of `python -m exact_ops verify`: which operands each op is tried on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Callable

import torch
from torch import Tensor

from . import _hard_cases
from ._samples import Sampler

_ROOTS = ("reciprocal", "sqrt", "rsqrt")
_ROUNDED = ("floor_divide", "trunc_divide", "remainder", "fmod")
_BINARY = ("div", *_ROUNDED)

_PATTERNS_A_CHUNK = 1 << 20
_QUICK_STRIDE = 4099  # a prime, so that both halves of a pattern take every value
_DRAWS_A_CHUNK = 1 << 16
_FULL_DRAWS = 10**8


@dataclass(frozen=True)
class Sweep:
    """Operands that several ops share, in numbered chunks."""

    ops: tuple[str, ...]
    dtype: torch.dtype
    chunks: int
    operands: Callable[[int], Sequence[Tensor]]


def _patterns(dtype: torch.dtype, stride: int, chunk: int) -> Sequence[Tensor]:
    """32-bit patterns, each as one float32 or as two 16-bit floats."""
    indices = torch.arange(chunk * _PATTERNS_A_CHUNK, (chunk + 1) * _PATTERNS_A_CHUNK)
    patterns = (indices * stride).int()
    if dtype is torch.float32:
        return [patterns.view(dtype)]
    return [half.short().view(dtype) for half in (patterns, patterns >> 16)]


def _byte_pairs(dtype: torch.dtype, least_divisor: int, chunk: int) -> Sequence[Tensor]:
    values = torch.arange(256).to(dtype)
    return torch.cartesian_prod(values, values[least_divisor:]).T.contiguous().unbind()


def _drawn(
    hard: Callable[..., Sequence[Tensor]], dtype: torch.dtype, chunk: int
) -> Sequence[Tensor]:
    draw = Sampler(_DRAWS_A_CHUNK // 2, seed=chunk)
    return [torch.cat([x, draw.structured(dtype)]) for x in hard(draw, dtype)]


def sweeps(full: bool) -> Iterator[Sweep]:
    pattern_chunks, stride = (2**32 // _PATTERNS_A_CHUNK, 1) if full else (1, _QUICK_STRIDE)
    for ops, dtype in (
        (_ROOTS, torch.float32),
        (_BINARY, torch.float16),
        (_BINARY, torch.bfloat16),
    ):
        yield Sweep(ops, dtype, pattern_chunks, partial(_patterns, dtype, stride))
    for dtype in (torch.uint8, torch.int8):
        yield Sweep(("div",), dtype, 1, partial(_byte_pairs, dtype, 0))
        yield Sweep(_ROUNDED, dtype, 1, partial(_byte_pairs, dtype, 1))

    def drawn(
        ops: tuple[str, ...], hard: Callable[..., Sequence[Tensor]], *dtypes: torch.dtype
    ) -> Iterator[Sweep]:
        chunks = -(-_FULL_DRAWS // _DRAWS_A_CHUNK) if full else 2
        return (Sweep(ops, dtype, chunks, partial(_drawn, hard, dtype)) for dtype in dtypes)

    yield from drawn(_BINARY, _hard_cases.quotients, torch.float32, torch.float64)
    yield from drawn(_ROOTS, lambda *x: [_hard_cases.squares(*x)], torch.float64)
    yield from drawn(
        ("fma",), _hard_cases.sums, torch.float16, torch.bfloat16, torch.float32, torch.float64
    )
    yield from drawn(
        ("div",), partial(_hard_cases.integer_quotients, precision=24), torch.int32, torch.int64
    )
