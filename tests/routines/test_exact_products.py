"""Float64 products and sparse ones are the real result, rounded once."""

import math
from fractions import Fraction

import pytest
import torch

import exact_ops.testing
from support import assert_same_bits, each, ordinary


def nearest(terms):
    """The sum of these pairs' products, in float64."""
    if special := [a * b for a, b in terms if not (math.isfinite(a) and math.isfinite(b))]:
        return sum(special)
    total = sum(Fraction(a) * Fraction(b) for a, b in terms)
    try:
        return float(total)
    except OverflowError:
        return math.inf if total > 0 else -math.inf


def real_product(a, b, bias=None):
    rows, columns = a.tolist(), b.T.tolist()
    added = (a.new_zeros(()) if bias is None else bias).expand(len(rows), len(columns)).tolist()
    sums = [
        [nearest([*zip(x, y), (z, 1)]) for y, z in zip(columns, own)] for x, own in zip(rows, added)
    ]
    return torch.tensor(sums, dtype=torch.float64).view(len(rows), len(columns))


def spread(x, most, seed):
    exponents = (ordinary(x.shape, seed=seed) * most / 3).clamp(-most, most).int()
    return x.ldexp(exponents)


def cancelling(a, b):
    half = a.shape[1] // 2
    a, b = spread(a, 40, 3), b.clone()
    a[:, half : 2 * half], b[half : 2 * half] = a[:, :half], -b[:half]
    return a, b


def with_specials(a, b):
    a, b = a.clone(), b.clone()
    a[0, 0], a[-1, -1], b[0, 0], b[-1, -1] = math.inf, math.nan, 0, -math.inf
    return a, b


DATA = {
    "normal": lambda a, b: (a, b),
    "float32": lambda a, b: (a.float().double(), b.float().double()),  # with many ties
    "integers": lambda a, b: ((a * 2**26).round(), (b * 2**24).round()),
    "sparse": lambda a, b: (a * (a > 1), b * (b > 1)),
    "cancelling": cancelling,
    "any exponent": lambda a, b: (spread(a, 1000, 3), spread(b, 1000, 4)),
    "subnormal results": lambda a, b: (a * 2.0**-540, b * 2.0**-530),
    "near overflow": lambda a, b: (a * 2.0**511, b * 2.0**511),
    "specials": with_specials,
}


@each("data", DATA)
def test_float64_products(target, data):
    for rows, terms, columns in ((5, 9, 21), (3, 600, 2), (2, 300, 5), (1, 1, 1)):
        a, b = DATA[data](
            *(
                ordinary(x, torch.float64, seed=k)
                for k, x in enumerate([(rows, terms), (terms, columns)])
            )
        )
        bias = ordinary([columns], torch.float64) * (data in ("normal", "cancelling", "float32"))
        wanted = real_product(a, b, bias)
        a, b, bias = (x.to(target) for x in (a, b, bias))
        with exact_ops.reproducible():
            for left, right in ((a, b), (a.T.contiguous().T, b.T.contiguous().T)):
                assert_same_bits(torch.addmm(bias, left, right), wanted, any_nan=True)


def test_a_long_line_and_an_empty_one(target):
    a = ordinary([2, 40000], torch.float64)
    with exact_ops.reproducible():
        found = a.to(target) @ a.T.to(target), a[:, :0].to(target) @ a.T[:0].to(target)
    assert_same_bits(found[0], real_product(a, a.T))
    assert_same_bits(found[1], a.new_zeros(2, 2))


def test_a_tiny_term_breaks_a_tie(target):
    a = torch.tensor([[1, 2**-53, 2.0**-600], [1, 2**-53, -(2.0**-600)]], dtype=torch.float64)
    b = torch.tensor([[1], [1], [2.0**-600]], dtype=torch.float64).expand(3, 8)
    with exact_ops.reproducible():
        assert (a.to(target) @ b.to(target))[:, 0].tolist() == [1 + 2**-52, 1]


@each("data", ["normal", "integers", "cancelling", "specials"])
@each("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_sparse_product_has_the_bits_of_a_dense_one(target, layout, data):
    a, b = DATA[data](
        *(ordinary(x, torch.float64, seed=k) for k, x in enumerate([(7, 30), (30, 19)]))
    )
    a, b = a * (ordinary([7, 15], seed=5) > 0).repeat(1, 2), b.nan_to_num(0, 0, 0)
    for dtype in (torch.float64, torch.float32, torch.bfloat16):
        x, y = a.to(dtype), b.to(dtype)
        wanted = (
            real_product(x, y)
            if dtype is torch.float64
            else exact_ops.testing.expected("matmul", x, y)
        )
        with exact_ops.reproducible():
            x, y = x.to(target).to_sparse(layout=layout), y.to(target)
            assert_same_bits(x @ y, wanted, any_nan=True)
            assert_same_bits((y.T @ x.t()).T, wanted, any_nan=True)


def test_direct_calls_still_refuse_float64():
    x = torch.ones(2, 2, dtype=torch.float64)
    for call in (exact_ops.exp, lambda x: exact_ops.matmul(x, x)):
        with pytest.raises((RuntimeError, TypeError), match="float64"):
            call(x)


def test_factors_that_do_not_fit_are_named():
    x = torch.ones(2, 3, dtype=torch.float64)
    with exact_ops.reproducible():
        with pytest.raises(
            RuntimeError, match=r"mm: cannot multiply the shapes \[2, 3\] and \[2, 3\]"
        ):
            x @ x
        with pytest.raises(RuntimeError, match="mm: the operands must have one dtype"):
            x @ x.T.float()
