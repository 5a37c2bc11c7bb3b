"""The reference for fast attention. It follows docs/fast_attention.md."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .fast_products import as_bfloat16, rounded_segments
from .referee import as_cpu_tensor, converted
from .rows import minus, step, times
from .sums import rounded

_LEAST, _TOO_LARGE = -100, 2.0**100
_LOG2_OF_E = torch.tensor(math.log2(math.e), dtype=torch.float32, device="cpu")


def power_of_two(exponents: Tensor) -> Tensor:
    return (exponents.long() + 1023 << 52).view(torch.float64)


def _wide(x: Tensor) -> Tensor:
    return converted(x, torch.float64)


def _narrow(x: Tensor) -> Tensor:
    return converted(x, torch.float32)


def is_finite(x: Tensor) -> Tensor:
    return _wide(x).abs() < _TOO_LARGE


def rounded_lines(x: Tensor) -> tuple[Tensor, Tensor]:
    """Step 1: the terms in units of their quantum, and that. It is NaN unless they are finite."""
    finite = is_finite(x).all(-1, True)
    terms, exponents = rounded_segments(x.masked_fill(~finite, 0), max(x.shape[-1], 1), _LEAST)
    return terms[..., 0, :], power_of_two(exponents).masked_fill(~finite, math.nan)


def products_in_quanta(rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
    """Of the rounded lines, in units of the rows' quanta, which come second."""
    (a, of_a), (b, of_b) = rounded_lines(rows), rounded_lines(columns)
    return _narrow((a @ b.mT) * of_b.mT), _narrow(of_a)


class Weights(NamedTuple):
    scores: Tensor
    present: Tensor
    top: Tensor
    weights: Tensor
    total: Tensor  # in float32; NaN for a query whose result is


def _exponentials(x: Tensor) -> Tensor:
    x = _wide(x).nan_to_num(0).clamp(-64, 0)
    whole = x.round()
    cubic, fraction = as_cpu_tensor(3616 / 65536), _narrow(x - whole)
    for coefficient in (15900, 45434, 65531):
        cubic = step("fma", cubic, fraction, coefficient / 65536)
    return (_wide(cubic) * power_of_two(whole + 23)).masked_fill(whole == -64, 0)


def _to_float32(integers: Tensor) -> Tensor:
    values = ((x << 149, 0) for x in integers.flatten().tolist())
    return rounded(values, 1, torch.float32, torch.float32).view(integers.shape)


def weights_of(q: Tensor, k: Tensor, mask: Any, is_causal: bool, scale: float) -> Weights:
    """Steps 2 and 3."""
    products, quanta = products_in_quanta(q, k)
    present, added = torch.ones_like(products, dtype=torch.bool), torch.zeros_like(products)
    if is_causal:
        present = present.tril()
    if mask is not None and mask.dtype is torch.bool:
        present = present & mask
    elif mask is not None:
        present = present & (mask != -math.inf)
        added = times(mask, _LOG2_OF_E).clamp(min=torch.finfo(torch.float32).min)
    factors = times(times(scale, _LOG2_OF_E), quanta)
    scores = step("fma", products, factors, added).masked_fill(~present, -math.inf)
    top = torch.nn.functional.pad(_wide(scores), (0, 1), value=-1e300).amax(-1, True).ceil()
    weights = _exponentials(minus(scores, _narrow(top))).masked_fill(scores == -math.inf, 0)
    total = _to_float32(weights.round().long().sum(-1, True))
    return Weights(scores, present, top, weights, total.masked_fill(~(top < math.inf), math.nan))


def inverse_of(total: Tensor) -> Tensor:
    return step("div", 1.0, total).masked_fill(total == 0, 0)


def repeated(q: Tensor, k: Tensor, v: Tensor, enable_gqa: bool) -> list[Tensor]:
    """For each head of the batch."""
    if enable_gqa:
        k, v = (x.repeat_interleave(q.shape[-3] // (x.shape[-3] or 1), -3) for x in (k, v))
    batch = torch.broadcast_shapes(*(x.shape[:-2] for x in (q, k, v)))
    return [x.expand(*batch, *x.shape[-2:]) for x in (q, k, v)]


def attend(found: Weights, v: Tensor, kept: Any = True, share_kept: float = 1) -> Tensor:
    """Steps 4 to 6."""
    finite = is_finite(v).all(-1, True)
    values = _wide(v.masked_fill(~finite, 0))
    largest = torch.nn.functional.pad(values.abs(), (0, 1), value=2.0**_LEAST).amax(-1, True)
    exponents = torch.frexp(largest * 256 / 255).exponent - 1
    integers = (values * power_of_two(14 - exponents)).round().long()
    high = (integers + 128).div(256, rounding_mode="floor")

    counts = found.scores > -math.inf
    heights = ((_wide(found.scores).ceil() - found.top) + exponents.mT).masked_fill(~counts, _LEAST)
    height = (
        torch.nn.functional.pad(heights, (0, 1), value=_LEAST).amax(-1, True).nan_to_num(0, 0, 0)
    )
    weights = (found.weights * power_of_two(exponents.mT - height)).round().long() * kept
    sums = (weights >> 8) @ integers + (weights & 255) @ high

    quotients = times(_to_float32(sums), inverse_of(times(found.total, share_kept)))
    result = times(quotients, _narrow(power_of_two(height - 6)))
    is_nan = (counts & ~finite.mT).any(-1, True)
    return converted(result.masked_fill(is_nan, math.nan), torch.bfloat16)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if dropout_p:
        raise ValueError("attention's reference takes no dropout_p")
    q, k, v = repeated(as_bfloat16(query), as_bfloat16(key), as_bfloat16(value), enable_gqa)
    mask = None if attn_mask is None else as_cpu_tensor(attn_mask)
    scale = 1 / math.sqrt(q.shape[-1] or 1) if scale is None else float(scale)
    return attend(weights_of(q, k, mask, is_causal, scale), v)
