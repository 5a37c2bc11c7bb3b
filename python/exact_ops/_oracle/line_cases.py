"""Inputs for the sums and the row-wise ops, with a different difficulty in each row.

They are made from integers, so they are the same on every machine. The published digests depend on
them, so neither their values nor their order may change.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, Callable

import torch
from torch import Tensor

from .samples import FORMATS, Sampler, cast
from .sweeps import FLOATS, OperandSet

ROW = 256  # the length of a row in `hard_cases`, `judge_kernel` and the self-check
_TERMS_PER_CHUNK, _MOST_ROWS = 1 << 15, 1000
# Row lengths on both sides of each threshold at which a kernel changes its method.
_LENGTHS = (3, 1000, 33, 70_001, 8, 4096, 1, 257, 256_000, 2, 64, 12_289, 17, 128, 32_768, 640)
_QUICK_CHUNKS = 7
# In the full tier, each length starts with each kind of row.
_SUM_CHUNKS, _ROW_CHUNKS = 13 * len(_LENGTHS), 11 * len(_LENGTHS)


def noise(draw: Sampler, dtype: torch.dtype) -> Tensor:
    """Bell-shaped, up to 4 in size."""
    whole = draw.between(-(2**51), 2**51) + draw.between(-(2**51), 2**51)
    return cast(whole.double() * 2.0**-50, dtype)


def _for_each_row(values: Tensor, shape: Sequence[int]) -> Tensor:
    return values[: shape[0], None].expand(*shape).flatten()


def _row_by_row(draw: Sampler, shape: Sequence[int], kinds: Sequence[Tensor], first: int) -> Tensor:
    """Takes row i from kind number first + i, cyclically, and shuffles each row."""
    rows = torch.arange(shape[0])
    chosen = torch.stack([x.view(*shape) for x in kinds])[(rows + first) % len(kinds), rows]
    return chosen.gather(1, draw.between(0, 2**62).view(*shape).argsort(dim=1, stable=True))


def _cancelling(values: Tensor, shape: Sequence[int], *survivors: Tensor) -> Tensor:
    """Rows whose sum is that of the survivors: all their other terms cancel in pairs."""
    rows = torch.zeros(*shape, dtype=values.dtype)
    start = min(len(survivors), shape[1])
    for k in range(start):
        rows[:, k] = survivors[k].view(*shape)[:, 0]
    half = values.view(*shape)[:, : (shape[1] - start) // 2]
    rows[:, start : start + 2 * half.shape[1]] = torch.cat([half, -half], 1)
    return rows


def summands(draw: Sampler, dtype: torch.dtype, shape: Sequence[int], first: int = 0) -> Tensor:
    """A matrix whose rows are hard to sum. `draw` has as many elements."""
    precision, exponent_bits, integer = FORMATS[dtype]
    top = 2 ** (exponent_bits - 1) - 1
    centre = _for_each_row(draw.between(precision + 2 - top, top - 2), shape)

    def at(exponents: Tensor) -> Tensor:
        return draw.floats(dtype, exponents.clamp(max=top))

    anywhere, near = at(draw.between(-top, top)), at(centre + draw.between(-3, 0))
    half_ulp = (at(centre - precision).view(integer) & -(2 ** (precision - 1))).view(dtype)
    tiny = at(centre - precision - draw.between(1, 2 * top))
    is_rare = draw.between(0, shape[1]) < 2
    kinds = [
        noise(draw, dtype),
        _cancelling(anywhere, shape, at(centre), half_ulp, tiny),  # a tiny term breaks a tie
        near,
        _cancelling(near, shape, at(centre), half_ulp),  # a tie
        anywhere,
        _cancelling(anywhere, shape),
        draw.between(-300, 300).to(dtype),
        at(draw.between(-top, 2 - top)),  # subnormals
        _cancelling(at(draw.between(top - 2, top)), shape, at(draw.between(top - 1, top)), near),
        at(centre - draw.between(0, 100)).abs(),
        torch.where(is_rare, draw.structured(dtype), noise(draw, dtype) * 0),
        torch.where(is_rare, at(draw.between(0, 1) * 0 + top) * 4, near),  # infinities
        at(centre).view(*shape)[:, :1].expand(*shape).contiguous(),  # one value throughout
    ]
    return _row_by_row(draw, shape, kinds, first)


def activations(draw: Sampler, dtype: torch.dtype, shape: Sequence[int], first: int = 0) -> Tensor:
    """A matrix whose rows are hard for softmax and the norms."""
    bell, is_rare = noise(draw, dtype), draw.between(0, shape[1]) < 2
    kinds = [
        bell,
        bell * 32,  # exponentials down to the subnormals
        bell.masked_fill(draw.between(0, 1) == 0, -math.inf),
        summands(draw, dtype, shape, first),
        bell + 1000,
        torch.where(is_rare, bell * 4096, bell),
        draw.between(-2, 2).to(dtype),
        torch.where(is_rare, draw.structured(dtype), bell),
        draw.floats(dtype, _for_each_row(draw.between(-70, 10), shape) + draw.between(-4, 0)),
        bell.masked_fill(~is_rare, torch.finfo(dtype).min),
        draw.floats(dtype, draw.between(-30, 6)),
    ]
    return _row_by_row(draw, shape, kinds, first)


def _in_rows(fill: Callable[..., Tensor], draw: Sampler, dtype: torch.dtype) -> Tensor:
    draw.count = -(-draw.count // ROW) * ROW
    if not dtype.is_floating_point:
        return as_rows(draw.structured(dtype))
    return fill(draw, dtype, (draw.count // ROW, ROW))


def hard_sums(draw: Sampler, dtype: torch.dtype) -> Sequence[Tensor]:
    return [_in_rows(summands, draw, dtype)]


def hard_rows(draw: Sampler, dtype: torch.dtype) -> Sequence[Tensor]:
    return [_in_rows(activations, draw, dtype)]


def _index_add_operands(draw: Sampler, lines: Tensor, width: int) -> list[Tensor]:
    """input, index and source for dimension 0, such that each line's terms meet in one element."""
    terms = lines[: len(lines) // width * width].unflatten(0, (-1, width)).transpose(1, 2)
    index = torch.arange(len(terms)).repeat_interleave(terms.shape[1] - 1)
    order = draw.between(0, 2**62)[: len(index)].argsort(stable=True)
    return [terms[:, 0].contiguous(), index[order], terms[:, 1:].flatten(0, 1)[order]]


def hard_index_sums(draw: Sampler, dtype: torch.dtype) -> Sequence[Tensor]:
    lines = _in_rows(summands, draw, dtype)
    return _index_add_operands(draw, lines, min(len(lines), 16))


def _length(chunk: int) -> int:
    return _LENGTHS[chunk % len(_LENGTHS)]


def _is_transposed(chunk: int) -> bool:
    return chunk % 3 == 2


def _operand_sets(
    dtypes: Sequence[torch.dtype],
    fill: Callable[..., Tensor],
    full_chunks: int,
    arrange: Callable[[Sampler, Tensor, int], Sequence[Any]],
    options: Callable[[int], dict[str, Any]],
) -> Iterator[OperandSet]:
    for dtype in dtypes:

        def operands(full: bool, chunk: int, dtype: torch.dtype = dtype) -> Sequence[Any]:
            shape = min(max(_TERMS_PER_CHUNK // _length(chunk), 1), _MOST_ROWS), _length(chunk)
            draw = Sampler(math.prod(shape), seed=chunk)
            return arrange(draw, fill(draw, dtype, shape, chunk // len(_LENGTHS)), chunk)

        yield OperandSet(dtype, _QUICK_CHUNKS, full_chunks, operands, chunk_options=options)


def _rows_or_columns(draw: Sampler, rows: Tensor, chunk: int) -> Sequence[Tensor]:
    return [rows.T.contiguous() if _is_transposed(chunk) else rows]


def _along(chunk: int) -> dict[str, Any]:
    return {"dim": 0 if _is_transposed(chunk) else 1}


def reductions() -> Iterator[OperandSet]:
    return _operand_sets(FLOATS, summands, _SUM_CHUNKS, _rows_or_columns, _along)


def scans() -> Iterator[OperandSet]:
    return _operand_sets(FLOATS, summands, _SUM_CHUNKS, _rows_or_columns, _along)


def index_sums() -> Iterator[OperandSet]:
    def arrange(draw: Sampler, rows: Tensor, chunk: int) -> Sequence[Tensor]:
        return _index_add_operands(draw, rows, min(len(rows), 100))

    def options(chunk: int) -> dict[str, Any]:
        return {"dim": 0, "alpha": (1, 1, -0.3, 1, 2**-20)[chunk % 5]}

    return _operand_sets(FLOATS, summands, _SUM_CHUNKS, arrange, options)


def softmaxes() -> Iterator[OperandSet]:
    return _operand_sets(FLOATS[:3], activations, _ROW_CHUNKS, _rows_or_columns, _along)


def norms(weights: int) -> Iterator[OperandSet]:
    def arrange(draw: Sampler, rows: Tensor, chunk: int) -> Sequence[Any]:
        dtype = torch.float32 if chunk % 5 == 4 else rows.dtype
        given = [noise(draw, dtype)[: rows.shape[1]] for _ in range(weights)]
        rows = rows.T.contiguous().T if _is_transposed(chunk) else rows
        return [rows, *([None] * weights if chunk % 5 == 3 else given)]

    def options(chunk: int) -> dict[str, Any]:
        return {"normalized_shape": [_length(chunk)], "eps": (1e-5, 1e-12, 0.0)[chunk % 7 % 3]}

    return _operand_sets(FLOATS[:3], activations, _ROW_CHUNKS, arrange, options)


def tamed(x: Tensor) -> Tensor:
    """Removes NaNs and huge values, as one of those would dominate a whole row."""
    return x.nan_to_num(0).clamp(-8, 8) if x.is_floating_point() else x


def as_rows(vector: Tensor) -> Tensor:
    return vector.view(-1, ROW)


def as_norm(a: Tensor, b: Tensor, c: Tensor) -> tuple[Any, ...]:
    return as_rows(a), [ROW], b[:ROW], c[:ROW]


def as_embedding_gradient(a: Tensor, b: Tensor, c: Tensor) -> tuple[Any, ...]:
    source = as_rows(b)
    return as_rows(a)[:16], 0, torch.arange(len(source), device=b.device) ** 2 % 13, source
