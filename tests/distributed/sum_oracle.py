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


def _by_column(terms, finite_total, dtype):
    def total(column):
        if special := [x for x in column if not math.isfinite(x)]:
            return sum(special)
        return _rounded(finite_total([*map(Fraction, column)]), dtype)

    columns = terms.reshape(len(terms), terms[0].numel()).T.tolist()
    totals = torch.tensor([*map(total, columns)], dtype=torch.float64)
    return totals.to(dtype).view(terms.shape[1:])


def real_sum(terms, divisor=1):
    """Over the first dimension, in fractions, and then rounded once."""
    return _by_column(terms, lambda column: sum(column) / divisor, terms.dtype)


def binned_sum(terms, count, dtype):
    """The contract's sum of micro-batches, of which there are `count`."""
    width = min(23, 31 - count.bit_length())

    def total(column):
        unit, largest = Fraction(1, 2**150), max(map(abs, column))
        while largest >= unit * 2 ** (3 * width - 2):
            unit *= 2**width
        return unit * sum(round(x / unit) for x in column)

    return _by_column(terms, total, dtype)
