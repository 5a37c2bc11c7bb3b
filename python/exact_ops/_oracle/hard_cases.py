"""Operands whose results lie at or beside a rounding boundary, or the edge of a quick path."""

from __future__ import annotations

import torch
from torch import Tensor

from .samples import FORMATS, Sampler, cast


def inverse_of_odd(odd: Tensor) -> Tensor:
    """Modulo 2^64; each Newton step doubles the correct bits."""
    inverse = odd
    for _ in range(5):
        inverse = inverse * (2 - odd * inverse)
    return inverse


def scaled(values: Tensor, exponents: Tensor, dtype: torch.dtype) -> Tensor:
    halves = (exponents // 2, exponents - exponents // 2)
    first, second = (
        ((half.clamp(-1022, 1023) + 1023) << 52).view(torch.float64) for half in halves
    )
    return cast(values * first * second, dtype)


def _near_midpoint(draw: Sampler, precision: int, divisor_bits: int) -> tuple[Tensor, Tensor]:
    """m below 2^(p + 1) and an odd b, with m b a few units from a multiple of 2^(p + 1)."""
    b = draw.between(2 ** (divisor_bits - 1), 2**divisor_bits - 1) | 1
    m = (draw.between(-4, 3) * 2 + 1) * inverse_of_odd(b) & 2 ** (precision + 1) - 1
    return m, b


def quotients(draw: Sampler, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Quotients beside a midpoint or an integer: of every size, and many from 2^p to 2^2p."""
    if not dtype.is_floating_point:
        return integer_quotients(draw, dtype, FORMATS[torch.float32][0])
    precision, exponent_bits, _ = FORMATS[dtype]
    limit = 2 ** (exponent_bits - 1)
    m, b = _near_midpoint(draw, precision, precision)
    a = (m.double() * b.double() * 2.0 ** -(precision + 1)).round()
    b_exponent = (
        draw.one_of(draw.between(-limit - precision, limit), draw.between(-4, 4)) - precision
    )
    gap = draw.one_of(
        draw.between(precision - 2, 2 * precision + 4), draw.between(-limit - precision, limit)
    )
    divisor = scaled(b.double(), b_exponent, dtype) * (draw.between(0, 1) * 2 - 1)
    whole = draw.floats(torch.float64, draw.between(-1, precision + 2)).trunc()
    dividend = draw.one_of(
        scaled(a, b_exponent + gap, dtype), cast(whole * divisor.double(), dtype)
    )
    return draw.one_of(dividend, draw.nudged(dividend)), divisor


def integer_quotients(draw: Sampler, dtype: torch.dtype, precision: int) -> tuple[Tensor, Tensor]:
    """Integers whose quotient is at or beside a midpoint of a float with this precision."""
    width = torch.iinfo(dtype).bits - 1
    m, b = _near_midpoint(draw, precision, min(width, 62 - precision))
    a = (m * b + 8) >> precision + 1
    if width > precision + 1:
        tie_divisor = draw.between(1, 2 ** (width - precision - 1) - 1)
        is_tie = draw.between(0, 1).bool()
        a, b = torch.where(is_tie, m * tie_divisor, a), torch.where(is_tie, tie_divisor, b)
    return draw.nudged(a.to(dtype)) * (draw.between(0, 1) * 2 - 1).to(dtype), b.to(dtype)


def squares(draw: Sampler, dtype: torch.dtype) -> Tensor:
    """Numbers whose root is beside a midpoint, or whose root or reciprocal root is nearly exact."""
    precision, exponent_bits, _ = FORMATS[dtype]
    limit = 2 ** (exponent_bits - 1)
    exponents = draw.between(-limit // 2 - 12, limit // 2)
    square = draw.floats(torch.float64, exponents).square()
    # A midpoint m whose square is k more than a float: Newton's method modulo 2^(p + 2).
    k = 8 * draw.between(-(2 ** (precision // 4)), 2 ** (precision // 4)) + 1
    inverse_root = torch.ones_like(k)
    for _ in range(6):
        inverse_root = inverse_root * (3 - k * inverse_root * inverse_root >> 1)
    m = k * inverse_root & 2 ** (precision + 1) - 1
    below = (torch.maximum(m, 2 ** (precision + 1) - m) >> 1).double()
    beside_midpoint = scaled(below * (below + 1), 2 * (exponents - precision), dtype)
    return draw.one_of(beside_midpoint, draw.nudged(cast(draw.one_of(square, 1 / square), dtype)))


def roots(draw: Sampler, dtype: torch.dtype) -> tuple[Tensor]:
    return (squares(draw, dtype),)


def reciprocals(draw: Sampler, dtype: torch.dtype) -> tuple[Tensor]:
    """The floats nearest to the reciprocals of midpoints, and those of `squares`."""
    precision, exponent_bits, _ = FORMATS[dtype]
    limit = 2 ** (exponent_bits - 1)
    midpoints = (draw.between(2**precision, 2 ** (precision + 1) - 1) | 1).double()
    beside = scaled(1 / midpoints, draw.between(-limit, limit) + precision, dtype)
    return (draw.one_of(beside, squares(draw, dtype)),)


def sums(draw: Sampler, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """a, b and a c that cancels a b, or is so small that it only breaks a tie."""
    precision, exponent_bits, _ = FORMATS[dtype]
    limit = 2 ** (exponent_bits - 1)
    total = draw.one_of(draw.between(-limit - precision, limit + 1), draw.between(-8, 8))
    split = total // 2 + draw.between(-limit // 2, limit // 2)
    a, b = draw.floats(dtype, split), draw.floats(dtype, total - split)
    cancelling = draw.nudged(cast(-a.double() * b.double(), dtype))
    tiny = draw.floats(dtype, total - draw.between(-precision - 2, 4 * precision + 40))
    return a, b, draw.one_of(cancelling, tiny)


def added_products(draw: Sampler, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """As `sums`, with the addend first."""
    a, b, c = sums(draw, dtype)
    return c, a, b


def added_quotients(draw: Sampler, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """An addend, and a hard quotient that it cancels, so that the quotient's last bit matters."""
    a, b = quotients(draw, dtype)
    cancelling = draw.nudged(cast(-a.double() / b.double(), dtype))
    return draw.one_of(cancelling, draw.structured(dtype)), a, b


def interpolations(draw: Sampler, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """Ends that are close or far apart, and weights near 0, 1/2 and 1 or where the result is 0."""
    start = draw.structured(dtype)
    end = draw.one_of(draw.nudged(start), draw.floats(dtype, draw.between(-8, 8)))
    crossing = cast(start.double() / (start.double() - end.double()), dtype)
    edges = (draw.between(-2, 2) / 2).to(dtype)
    any_weight = draw.floats(dtype, draw.between(-4, 0))
    return start, end, draw.nudged(draw.one_of(crossing, edges, any_weight))
