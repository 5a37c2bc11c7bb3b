"""Inputs for the fast products and fast attention.

The published digests depend on them, so neither their values nor their order may change.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import product_cases
from .line_cases import as_rows, noise
from .samples import Sampler
from .sweeps import OperandSet

_BFLOAT16 = torch.bfloat16
# Rows, terms and columns, on both sides of each threshold at which a kernel changes its method.
_SHAPES = (
    (70, 384, 136),
    (1, 1000, 67),
    (14, 5001, 5),
    (8, 264, 96),
    (45, 1, 45),
    (129, 640, 48),
    (33, 4096, 64),
    (260, 136, 66),
    (3, 70_008, 2),
)
# Queries, keys, and the sizes of a key and a value.
_ATTENTIONS = (
    (70, 70, 64, 64),
    (1, 700, 128, 128),
    (33, 129, 5, 19),
    (200, 66, 80, 40),
    (3, 260, 256, 130),
    (130, 131, 16, 8),
    (9, 1, 32, 32),
    (2, 2100, 24, 64),
    (65, 64, 192, 128),
    (17, 300, 1, 1),
    (5, 40, 96, 256),
)


def _for_each_segment(values: Tensor) -> Tensor:
    return values[:, ::128].repeat_interleave(128, 1)[:, : values.shape[1]]


def _from_bits(draw: Sampler, exponents: Tensor, fractions: Tensor) -> Tensor:
    signs = draw.between(0, 1).view_as(exponents)
    return (exponents.clamp(0, 254) * 128 + fractions - signs * 2**15).short().view(_BFLOAT16)


def _bell(draw: Sampler, lines: int) -> Tensor:
    return noise(draw, _BFLOAT16).view(lines, -1)


def _at_the_bound(draw: Sampler, lines: int) -> Tensor:
    """Segments whose sum of squares is beside 2^22, where the quantum doubles. Their terms have one
    sign, so that the sums of products come near 2^24."""
    position = torch.arange(draw.count // lines) % 128
    small = draw.between(1, 255).view(lines, -1) / 256
    nudge = _for_each_segment(draw.between(-6, 1).view(lines, -1))
    nudge[::2].clamp_(max=-1)  # these lines keep the finer quantum, and have the largest sums
    x = torch.where(position < 100, 204.0, torch.where(position == 100, 181.0 + nudge, small))
    return (x * (1 - 2 * draw.between(0, 1).view(lines, -1)[:, :1])).to(_BFLOAT16)


def _uneven_segments(draw: Sampler, lines: int) -> Tensor:
    """Segments of many sizes, so that the grid rounds their products, and some are negligible."""
    size = _for_each_segment((draw.between(0, 5) * draw.between(0, 7)).view(lines, -1))
    exponents = 127 - size - draw.between(0, 9).view(lines, -1)
    return _from_bits(draw, exponents, draw.between(0, 127).view(lines, -1))


def _ties(draw: Sampler, lines: int) -> Tensor:
    """A large term among short ones, many of which lie halfway between multiples of the quantum."""
    is_large = draw.between(0, 60).view(lines, -1) == 0
    exponents = torch.where(is_large, 127, 127 - draw.between(8, 14).view(lines, -1))
    return _from_bits(draw, exponents, 32 * draw.between(0, 3).view(lines, -1))


def _extreme_lines(draw: Sampler, lines: int) -> Tensor:
    """Lines from the subnormals to the largest floats, so that results underflow and overflow."""
    top = draw.between(-20, 265).view(lines, -1)[:, :1]
    exponents = top - draw.between(0, 8).view(lines, -1)
    fractions = draw.between(0, 127).view(lines, -1) >> (-top // 3).clamp(0, 7)
    return _from_bits(draw, exponents, fractions)


def _sparse(draw: Sampler, lines: int) -> Tensor:
    """Whole segments and lines of zeros, and now and then an infinity or a NaN."""
    x = _bell(draw, lines) * _for_each_segment(draw.between(0, 2).view(lines, -1) == 0)
    is_rare = draw.between(0, 8 * draw.count // lines).view(lines, -1) == 0
    not_finite = (0x7F80 + draw.between(0, 1) - draw.between(0, 1) * 2**15).view(lines, -1)
    return torch.where(is_rare, not_finite.short(), x.view(torch.int16)).view(_BFLOAT16)


def _tiny_results(draw: Sampler, lines: int) -> Tensor:
    """Sums of more than 24 bits whose results are subnormal."""
    exponents = draw.between(54, 62).view(lines, -1)[:, :1] - draw.between(0, 1).view(lines, -1)
    return _from_bits(draw, exponents, draw.between(0, 127).view(lines, -1)).abs()


KINDS = (_bell, _at_the_bound, _uneven_segments, _ties, _extreme_lines, _sparse, _tiny_results)


def lines_of_kind(lines: int, terms: int, kind: int, seed: int = 0) -> Tensor:
    if not lines * terms:
        return torch.zeros(lines, terms, dtype=_BFLOAT16)
    return KINDS[kind](Sampler(lines * terms, seed), lines)


def hard_linear(draw: Sampler, dtype: torch.dtype) -> Sequence[Tensor]:
    """About `draw.count` terms in a, which has each kind of row for each kind of b's columns."""
    if dtype is not _BFLOAT16:
        raise TypeError(f"the fast products take no {dtype}")
    seed, kinds = int(draw.between(0, 2**30)[0]), range(len(KINDS))
    return [
        torch.cat([lines_of_kind(lines, 1024, kind, seed + lines) for kind in kinds])
        for lines in (-(-draw.count // (1024 * len(KINDS))), 4)
    ]


def hard_matmul(draw: Sampler, dtype: torch.dtype) -> Sequence[Tensor]:
    a, b = hard_linear(draw, dtype)
    return [a, b.T.contiguous()]


def hard_grouped_mm(draw: Sampler, dtype: torch.dtype) -> Sequence[Tensor]:
    return [*hard_matmul(draw, dtype), torch.tensor([300, 300, 1024], dtype=torch.int32)]


def _operands(op: str, full: bool, chunk: int) -> Sequence[Any]:
    rows, terms, columns = _SHAPES[chunk % len(_SHAPES)]
    groups = 3 if op == "grouped_mm" and chunk % 2 else 1
    a = lines_of_kind(rows, terms, chunk % len(KINDS), 2 * chunk)
    b = lines_of_kind(groups * columns, terms, chunk % len(KINDS), 2 * chunk + 1)
    a, draw = a.T.contiguous().T if chunk % 4 == 3 else a, Sampler(max(columns, 3), chunk)
    if op == "linear":
        bias = draw.one_of(noise(draw, _BFLOAT16), draw.structured(_BFLOAT16))[:columns]
        return [a, b, bias if chunk % 5 else None]
    if op == "matmul":
        return [a, b.T.contiguous()]
    ends = draw.between(0, rows if groups > 1 else terms)[:3].sort().values.int()
    return [a, b.view(groups, columns, terms).mT if groups > 1 else b.T.contiguous(), ends]


def operand_sets(op: str) -> Iterator[OperandSet]:
    def options(chunk: int) -> dict[str, Any]:
        return {"out_dtype": None if chunk % 5 == 4 else torch.float32}

    yield OperandSet(_BFLOAT16, 2 * len(KINDS), 630, partial(_operands, op), chunk_options=options)


def hard_attention(draw: Sampler, dtype: torch.dtype) -> Sequence[Tensor]:
    if dtype is not _BFLOAT16:
        raise TypeError(f"fast attention takes no {dtype}")
    return product_cases.hard_attention(draw, dtype)


def _attention_operands(full: bool, chunk: int) -> Sequence[Any]:
    queries, keys, size, value_size = _ATTENTIONS[chunk % len(_ATTENTIONS)]
    # Queries or keys of the other kinds would leave one key with all the weight, or none with any.
    kinds = (0, 2, 3)[chunk % 3], (0, 0, 2, 3, 5)[chunk % 5], chunk % len(KINDS)
    shapes = (4, queries, size), (2, keys, size), (2, keys, value_size)
    q, k, v = (
        lines_of_kind(shape[0] * shape[1], shape[2], kind, 4 * chunk + i).view(shape)
        for i, (shape, kind) in enumerate(zip(shapes, kinds))
    )
    added = lines_of_kind(queries, keys, 0, 4 * chunk + 3)
    masks = None, added > -1, None, added.masked_fill(added > 1, -torch.inf)
    return [q, k, v, masks[chunk % 4]]


def attentions() -> Iterator[OperandSet]:
    def options(chunk: int) -> dict[str, Any]:
        scale = (None, None, None, 1.7, -0.01)[chunk // 2 % 5]
        return {"is_causal": chunk % 8 in (0, 3), "scale": scale, "enable_gqa": True}

    yield OperandSet(_BFLOAT16, 14, 420, _attention_operands, chunk_options=options)


def as_grouped_mm(a: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, ...]:
    weights = as_rows(b)[:48].unflatten(0, (2, 24)).mT
    return as_rows(a)[:48], weights, torch.tensor([17, 48], dtype=torch.int32)


def grouped_mm_in_torch(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    """torch's own is not on every device."""
    return torch.cat([x @ y for x, y in zip(a.tensor_split(ends[:-1].tolist()), b)])
