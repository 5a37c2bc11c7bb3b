"""Sums over ranks, in fractions."""

import math
from fractions import Fraction

import torch


def _rounded(value, dtype):
    limits = torch.finfo(dtype)
    if not value:
        return 0.0
    size = abs(value)
    binade = Fraction(2) ** (size.numerator.bit_length() - size.denominator.bit_length())
    binade = binade / 2 if binade > size else binade
    step = max(binade, Fraction(limits.smallest_normal)) * Fraction(limits.eps)
    size = round(size / step) * step  # ties go to even
    return (math.inf if size > limits.max else float(size)) * (1 if value > 0 else -1)


def real_sum(terms, divisor=1):
    """Over the first dimension, in fractions, and then rounded once."""

    def total(column):
        if special := [x for x in column if not math.isfinite(x)]:
            return sum(special)
        return _rounded(sum(map(Fraction, column)) / divisor, terms.dtype)

    columns = terms.reshape(len(terms), terms[0].numel()).T.tolist()
    totals = torch.tensor([*map(total, columns)], dtype=torch.float64)
    return totals.to(terms.dtype).view(terms.shape[1:])
