"""Holds the referee against MPFR, Python's integers and the public test vectors."""

import itertools
import math
from fractions import Fraction

import pytest
import torch

from exact_ops._oracle import hard_cases
from exact_ops._oracle.samples import FORMATS, Sampler
from exact_ops.testing import expected
from support import (
    BINARY,
    DIV,
    FLOATS,
    FMA,
    FORMULAS,
    INTEGERS,
    ROUNDED,
    UNARY,
    VECTOR_FILES,
    assert_same_bits,
    each,
    read_vectors,
    specials,
    structured,
)

COUNT = 3000


@pytest.fixture
def gmpy2():
    return pytest.importorskip("gmpy2", reason="MPFR, the referee's referee, comes with gmpy2")


def context(gmpy2, dtype):
    precision, exponent_bits, _ = FORMATS[dtype]
    limit = 2 ** (exponent_bits - 1)
    return gmpy2.context(
        precision=precision, emax=limit, emin=4 - limit - precision, subnormalize=True
    )


def with_mpfr(gmpy2, call, dtype, values):
    """One result. Formulas round in the compute type, and every other op straight to `dtype`."""
    result, compute = (
        context(gmpy2, dtype),
        context(gmpy2, torch.promote_types(dtype, torch.float32)),
    )
    x = [gmpy2.mpfr(value, 53) for value in values]
    name = {"trunc": "trunc_divide"}.get(call.options.get("rounding_mode"), call.name)
    if name in ("div", "sqrt", "fma", "fmod"):
        return getattr(result, name)(*x)
    if name == "reciprocal":
        return result.div(1, x[0])
    if name == "rsqrt":
        return result.div(1, x[0]) if x[0] == 0 else result.rec_sqrt(x[0])  # MPFR's of -0 is +inf
    if name == "remainder":
        rest = result.fmod(*x)
        return (
            math.copysign(0, x[1])
            if rest == 0
            else rest
            if (rest < 0) == (x[1] < 0)
            else result.add(rest, x[1])
        )
    if name.endswith("_divide"):
        return whole_quotient(
            gmpy2, result, *values, math.floor if name == "floor_divide" else math.trunc
        )
    a, b, c = x
    value = compute.plus(gmpy2.mpfr(call.options.get("value", 1), 53))
    if name == "lerp":
        gap = compute.sub(b, a)
        fused = (c, gap, a) if abs(c) < 0.5 else (-gap, compute.sub(1, c), b)
    elif name == "addcdiv":
        fused = (value, compute.div(b, c), a)
    else:
        fused = (b, c, a) if value == 1 else (value, compute.mul(b, c), a)
    return result.plus(compute.fma(*fused))


def whole_quotient(gmpy2, result, a, b, to_integer):
    quotient = result.div(gmpy2.mpfr(a, 53), gmpy2.mpfr(b, 53))
    if math.isfinite(a) and math.isfinite(b) and b != 0:
        whole = to_integer(Fraction(a) / Fraction(b))
        return result.plus(gmpy2.mpfr(whole, 2200)) if whole else math.copysign(0, quotient)
    return a // b if to_integer is math.floor and b != 0 else quotient


def hard_operands(call, dtype):
    draw = Sampler(COUNT)
    if call.arity == 1:
        return [hard_cases.squares(draw, dtype)]
    return (hard_cases.quotients if call.arity == 2 else hard_cases.sums)(draw, dtype)


@each("dtype", FLOATS)
@each("call", [*BINARY, *UNARY, FMA, *FORMULAS])
def test_floats_agree_with_mpfr(gmpy2, call, dtype):
    grid = torch.meshgrid([specials(dtype)] * call.arity, indexing="ij")
    groups = (structured(COUNT, dtype, "cpu", call.arity), hard_operands(call, dtype), grid)
    operands = [torch.cat([x.flatten() for x in parts]) for parts in zip(*groups)]
    rows = zip(*(x.tolist() for x in operands))
    wanted = [float(with_mpfr(gmpy2, call, dtype, row)) for row in rows]
    assert_same_bits(
        call.expected(*operands), torch.tensor(wanted, dtype=torch.float64).to(dtype), any_nan=True
    )


@each("dtype", FLOATS)
def test_integer_ratios_agree_with_mpfr(gmpy2, dtype, default_dtype):
    hard = hard_cases.integer_quotients(Sampler(COUNT), torch.int64, FORMATS[dtype][0])
    a, b = map(torch.cat, zip(hard, structured(COUNT, torch.int64, "cpu", 2)))
    divide = context(gmpy2, dtype).div
    wanted = [
        float(divide(gmpy2.mpfr(x, 64), gmpy2.mpfr(y, 64))) for x, y in zip(a.tolist(), b.tolist())
    ]
    default_dtype(dtype)
    assert_same_bits(
        DIV.expected(a, b), torch.tensor(wanted, dtype=torch.float64).to(dtype), any_nan=True
    )


@each("dtype", FLOATS[:2])
def test_wider_operands_round_twice_except_in_fma(gmpy2, dtype):
    single, narrow = context(gmpy2, torch.float32), context(gmpy2, dtype)
    a = torch.arange(2**15, dtype=torch.int16).view(dtype)
    for number in (0.1, 1 + 2**-20, 1e-30):
        values, b = [gmpy2.mpfr(x) for x in a.tolist()], single.plus(gmpy2.mpfr(number))
        twice = [float(narrow.plus(single.div(x, b))) for x in values]
        once = [float(narrow.fma(x, b, x)) for x in values]
        assert_same_bits(DIV.expected(a, number), torch.tensor(twice).to(dtype), any_nan=True)
        assert_same_bits(FMA.expected(a, number, a), torch.tensor(once).to(dtype), any_nan=True)


@each("dtype", INTEGERS)
def test_integers_agree_with_python(dtype):
    a, b = structured(COUNT, dtype, "cpu", 2)
    info = torch.iinfo(dtype)

    def trunc(x, y):
        return math.trunc(Fraction(x, y))

    rules = (lambda x, y: x // y, trunc, lambda x, y: x % y, lambda x, y: x - y * trunc(x, y))
    for call, rule in zip(ROUNDED, rules):
        unwrapped = (rule(x, y) if y else 0 for x, y in zip(a.tolist(), b.tolist()))
        assert call.expected(a, b).tolist() == [
            (n - info.min) % 2**info.bits + info.min for n in unwrapped
        ]


@each("dtype", FLOATS[2:])
def test_special_values_agree_with_numpy(dtype):
    numpy = pytest.importorskip("numpy")
    values = [0.0, -0.0, 1.0, -1.0, 2.5, -2.5, math.inf, -math.inf, math.nan]
    a, b = torch.tensor(list(itertools.product(values, values)), dtype=dtype).T
    for name in ("floor_divide", "remainder", "fmod"):
        with numpy.errstate(all="ignore"):
            wanted = torch.from_numpy(getattr(numpy, name)(a.numpy(), b.numpy()))
        assert_same_bits(expected(name, a, b), wanted, any_nan=True)


@each("name", VECTOR_FILES)
def test_public_vectors(name):
    operands, results = read_vectors(name)
    assert_same_bits(expected(name.split("_")[0], *operands), results)
