"""Inputs for the products and attention.

The published digests depend on them, so neither their values nor their order may change.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .line_cases import ROW, activations, as_rows, noise, summands
from .samples import FORMATS, Sampler, cast
from .sweeps import FLOATS, OperandSet

# Rows, terms and columns, on both sides of each threshold at which a kernel changes its method.
_SHAPES = (
    (70, 48, 130),
    (1, 1000, 67),
    (14, 5001, 5),
    (8, 264, 96),
    (45, 1, 45),
    (129, 300, 40),
    (260, 7, 66),
    (33, 1024, 64),
    (3, 70_001, 2),
)
# Heads, queries, keys and the size of a head.
_ATTENTIONS = ((4, 19, 19, 16), (2, 1, 700, 64), (2, 140, 140, 8), (6, 5, 33, 3), (2, 40, 9, 80))


def _matrix(draw: Sampler, values: Tensor, lines: int) -> Tensor:
    return values.view(lines, draw.count // lines)


def _bell(draw: Sampler, dtype: torch.dtype, lines: int, is_a: bool) -> Tensor:
    return _matrix(draw, noise(draw, dtype), lines)


def _hard_sums(draw: Sampler, dtype: torch.dtype, lines: int, is_a: bool) -> Tensor:
    """In a, rows that are hard to sum. Most of b's columns are constant, which keeps them hard."""
    own = summands(draw, dtype, (lines, draw.count // lines), int(draw.between(0, 12)[0]))
    if is_a:
        return own
    constants = _matrix(draw, draw.floats(dtype, draw.between(-3, 3)), lines)[:, :1]
    turn = torch.arange(lines)[:, None] % 4
    return torch.where(turn == 0, 1, torch.where(turn == 3, own, constants))


def _cancelling(draw: Sampler, dtype: torch.dtype, lines: int, is_a: bool) -> Tensor:
    """Small terms between large ones that cancel. The larger those are, the more float64 loses."""
    x = _bell(draw, dtype, lines, is_a)
    third = x.shape[1] // 3
    most = 12 if dtype is torch.float16 else 44
    scales = 1 << _matrix(draw, draw.between(0, most), lines)[:, :1]
    if is_a:
        x[:, :third] *= scales.to(dtype)
    x[:, 2 * third : 3 * third] = x[:, :third].flip(1) * (-1 if is_a else 1)
    return x


def _integers(draw: Sampler, dtype: torch.dtype, lines: int, is_a: bool) -> Tensor:
    """Their products are often ties."""
    most = 2 ** (FORMATS[dtype][0] // 2 - 1)
    return _matrix(draw, draw.between(-most, most).to(dtype), lines)


def _sparse(draw: Sampler, dtype: torch.dtype, lines: int, is_a: bool) -> Tensor:
    x = _bell(draw, dtype, lines, is_a)
    return x * _matrix(draw, draw.between(0, math.isqrt(x.shape[1])) == 0, lines)


def _outliers(draw: Sampler, dtype: torch.dtype, lines: int, is_a: bool) -> Tensor:
    """Elements of all sizes, with now and then one from the edges of the format."""
    values = draw.floats(dtype, draw.between(-12, 0) - draw.between(0, 200) // 200 * 30)
    is_rare = draw.between(0, 8 * draw.count // lines) == 0
    return _matrix(draw, torch.where(is_rare, draw.structured(dtype), values), lines)


def _broken_ties(draw: Sampler, dtype: torch.dtype, lines: int, is_a: bool) -> Tensor:
    """Two terms that sum to a tie, and a third that float64 can just, or just not, add to them."""
    ones = torch.ones(lines, dtype=torch.float64)
    last = 2.0**-21 * (draw.between(0, 1)[:lines] * 2 - 1).double()
    if is_a:
        parts = [
            32 * ones,
            2.0 ** (5 - FORMATS[dtype][0]) * ones,
            last / (1 << draw.between(0, 3)[:lines]),
        ]
    else:
        parts = [32 * ones, 32 * ones, last]
    return cast(torch.nn.functional.pad(torch.stack(parts, 1), (0, draw.count // lines - 3)), dtype)


KINDS = (_hard_sums, _bell, _cancelling, _integers, _outliers, _sparse, _broken_ties)


def factors(dtype: torch.dtype, shape: Sequence[int], kind: int, seed: int = 0) -> list[Tensor]:
    """a and the transpose of b, for rows, terms and columns as in `shape`."""
    rows, terms, columns = shape
    return [
        KINDS[kind](Sampler(lines * terms, 2 * seed + is_a), dtype, lines, is_a)
        for lines, is_a in ((rows, True), (columns, False))
    ]


def _of_every_kind(draw: Sampler, dtype: torch.dtype) -> list[Tensor]:
    """About `draw.count` terms in a, which has each kind of row for each kind of b's columns."""
    shape = -(-draw.count // (ROW * len(KINDS))), ROW, 4
    seed = int(draw.between(0, 2**30)[0])
    parts = zip(*(factors(dtype, shape, kind, seed) for kind in range(len(KINDS))))
    return [torch.cat(own) for own in parts]


def hard_matmul(draw: Sampler, dtype: torch.dtype) -> Sequence[Tensor]:
    a, b = _of_every_kind(draw, dtype)
    return [a, b.T.contiguous()]


def hard_linear(draw: Sampler, dtype: torch.dtype) -> Sequence[Tensor]:
    return _of_every_kind(draw, dtype)


def _product_operands(dtype: torch.dtype, is_linear: bool, full: bool, chunk: int) -> Sequence[Any]:
    shape = _SHAPES[chunk % len(_SHAPES)]
    a, b = factors(dtype, shape, chunk % len(KINDS), chunk)
    a = a.T.contiguous().T if chunk % 4 == 3 else a
    if not is_linear:
        return [a, b.T.contiguous()]
    draw = Sampler(len(b), chunk)
    return [a, b, draw.one_of(noise(draw, dtype), draw.structured(dtype)) if chunk % 5 else None]


def products(is_linear: bool) -> Iterator[OperandSet]:
    def options(chunk: int) -> dict[str, Any]:
        return {"out_dtype": torch.float32 if chunk % 11 == 2 else None}

    for dtype in FLOATS[:3]:
        operands = partial(_product_operands, dtype, is_linear)
        yield OperandSet(dtype, len(KINDS), 315, operands, chunk_options=options)


def _attention_operands(dtype: torch.dtype, full: bool, chunk: int) -> Sequence[Any]:
    heads, queries, keys, size = _ATTENTIONS[chunk % len(_ATTENTIONS)]
    shared = heads // 2 if chunk % 2 else heads

    def drawn(seed: int, *shape: int) -> Tensor:
        """Ordinary, but for a hard row now and then."""
        draw, rows = Sampler(math.prod(shape), 4 * chunk + seed), math.prod(shape[:-1])
        hard = activations(draw, dtype, (rows, shape[-1]), chunk)
        is_hard = draw.between(0, 2 * shape[-2])[:rows, None] == 0
        return torch.where(is_hard, hard, _bell(draw, dtype, rows, True)).view(shape)

    mask = drawn(3, heads, 1 if chunk % 7 == 0 else queries, keys)
    masks = (None, mask[0] > -1, mask.masked_fill(mask > 1, -math.inf), None)
    k, v = (drawn(seed, shared, keys, size) for seed in (1, 2))
    return [drawn(0, heads, queries, size), k, v, masks[chunk % 4]]


def attentions() -> Iterator[OperandSet]:
    def options(chunk: int) -> dict[str, Any]:
        scale = (None, None, 9.3)[chunk % 3]
        return {"is_causal": chunk % 8 in (0, 2, 3), "scale": scale, "enable_gqa": chunk % 2 == 1}

    for dtype in FLOATS[:3]:
        operands = partial(_attention_operands, dtype)
        yield OperandSet(dtype, len(_ATTENTIONS), 280, operands, chunk_options=options)


def hard_attention(draw: Sampler, dtype: torch.dtype) -> Sequence[Tensor]:
    """Heads of 32 tokens by 64 elements. Only queries are hard: a hard key ruins every row."""
    heads = -(-draw.count // (32 * ROW))
    draw.count = heads * 32 * 64
    rows = activations(draw, dtype, (heads * 32, 64)), noise(draw, dtype), noise(draw, dtype)
    return [x.view(heads, 32, 64) for x in rows]


def as_linear(a: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, ...]:
    return as_rows(a)[:48], as_rows(b)[:48], c[:48]


def as_matmul(a: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, ...]:
    return as_rows(a)[:48], as_rows(b)[:, :48]


def as_attention(*vectors: Tensor) -> tuple[Tensor, ...]:
    return tuple(x[: 2 * 32 * 32].view(1, 2, 32, 32) for x in vectors)
