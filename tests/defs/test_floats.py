"""The bits of every op on floats, with every set of kernels."""

import math

import torch

import exact_ops
from exact_ops._oracle import hard_cases
from exact_ops._oracle.samples import Sampler
from support import (
    BINARY,
    DIV,
    FLOATS,
    FMA,
    FORMULAS,
    TRUNC,
    UNARY,
    VECTOR_FILES,
    assert_same_bits,
    bits,
    calls_in,
    each,
    each_call_in,
    every_float32_significand,
    read_vectors,
    specials,
    structured,
)

COUNT = 1 << 16
NUMBERS = (
    0.1,
    -3,
    True,
    0.0,
    -0.0,
    524288,
    2**24 + 1,
    2**62 + 2**38 + 1,
    2**64 - 1,
    1e-42,
    1e300,
    math.inf,
    math.nan,
)


@each_call_in(FLOATS)
def test_structured_operands(target, call, dtype):
    call.check(*structured(COUNT, dtype, target, call.arity))


@each_call_in(FLOATS)
def test_every_mix_of_special_values(target, call, dtype):
    call.check(*torch.meshgrid([specials(dtype).to(target)] * call.arity, indexing="ij"))


@each("dtype", FLOATS)
@each("call", BINARY)
def test_quotients_beside_midpoints_and_integers(target, call, dtype):
    call.check(*(x.to(target) for x in hard_cases.quotients(Sampler(COUNT), dtype)))


@each("dtype", FLOATS)
@each("call", UNARY)
def test_nearly_exact_roots(target, call, dtype):
    call.check(hard_cases.squares(Sampler(COUNT), dtype).to(target))


@each("dtype", FLOATS)
def test_fma_that_cancels_or_ties(target, dtype):
    FMA.check(*(x.to(target) for x in hard_cases.sums(Sampler(4 * COUNT), dtype)))


@each("dtype", FLOATS[:2])
def test_fma_with_float32_numbers_rounds_straight_to_16_bits(target, dtype):
    (a,) = structured(4096, dtype, target, 1)
    _, factors, addends = hard_cases.sums(Sampler(60), torch.float32)
    for b, c in zip(factors.tolist(), addends.tolist()):
        FMA.check(a, b, c)
        FMA.check(a, b, a.flip(0))
        FMA.check(b, c, a)


@each("dtype", FLOATS[:2])
@each("call", UNARY)
def test_every_16_bit_operand(target, call, dtype):
    call.check(torch.arange(-(2**15), 2**15, dtype=torch.int16, device=target).view(dtype))


def test_trunc_of_every_pair_of_bfloat16_significands(target):
    significands = torch.arange(128, 256, device=target).bfloat16()
    scales = 2.0 ** torch.arange(-9, 40, device=target)
    TRUNC.check((significands[:, None, None] * scales).bfloat16(), significands[:, None])


@each("exponent", [-150, -14, 112])  # products at underflow, near 1, and at overflow
def test_fma_of_every_pair_of_bfloat16_significands(target, exponent):
    a, b = torch.combinations(
        torch.arange(128.0, 256, dtype=torch.float64), with_replacement=True
    ).T
    addends = torch.tensor([128.0, 255, -129, -255]).double()[:, None] * 2.0 ** torch.arange(
        -20, 20
    )
    operands = (
        a * 2.0 ** (exponent // 2),
        b * 2.0 ** (exponent // 2),
        addends.view(-1, 1) * 2.0**exponent,
    )
    FMA.check(*(x.bfloat16().to(target) for x in operands))


@each("dtype", FLOATS)
def test_trunc_of_one_rounded_up_quotient_among_easy_ones(target, dtype):
    # The CPU tries a cheaper kernel first, which must notice it wherever it lies.
    a = torch.full((131, 131), 0.37, dtype=dtype, device=target).fill_diagonal_(1)
    a[:, 1] = 0
    for divisor in (0.1, -0.1, 0.0):
        TRUNC.check(a, divisor)


def test_rsqrt_of_every_float32_significand(target):
    operands, results = every_float32_significand()
    assert_same_bits(exact_ops.rsqrt(operands.to(target)), results)


@each("name", VECTOR_FILES)
def test_public_vectors(target, name):
    operands, results = read_vectors(name)
    function = getattr(exact_ops, name.split("_")[0])
    assert_same_bits(function(*(x.to(target) for x in operands)), results)


@each("dtype", FLOATS)
@each("call", BINARY)
def test_numbers_and_0_dim_tensors_on_either_side(target, call, dtype):
    (x,) = structured(1000, dtype, target, 1)
    tensors = [
        torch.tensor(value, dtype=kind)
        for value, kind in ((0.1, torch.float64), (0.3, torch.float16), (2**40 + 1, torch.int64))
    ]
    for other in (*NUMBERS, *tensors, *(tensor.to(target) for tensor in tensors)):
        call.check(x, other)
        call.check(other, x)


@each("dtype", FLOATS)
def test_weights_and_values(target, dtype):
    a, b, c = structured(2000, dtype, target, 3)
    on_device = torch.tensor(0.7, dtype=torch.float64, device=target)
    for number in (*NUMBERS, 1, 0.5, -0.5, 0.49999999, 1 + 2**-30, on_device, on_device.cpu()):
        FORMULAS[0].check(a, b, number)
        for name in ("addcdiv", "addcmul"):
            result = getattr(exact_ops, name)(a, b, c, value=number)
            exact_ops.testing.assert_exact(result, name, a, b, c, value=number, strict_nan=True)


@each("dtype", FLOATS)
def test_one_nan(target, dtype):
    every_nan = torch.tensor([-1, -2, torch.iinfo(bits(torch.empty(1, dtype=dtype)).dtype).max - 5])
    nans = every_nan.to(bits(torch.empty(1, dtype=dtype)).dtype).view(dtype).to(target)
    assert nans.isnan().all()
    for call in calls_in(dtype):
        result = bits(call(*[nans] * call.arity))
        assert result.tolist() == [torch.iinfo(result.dtype).max] * 3


@each("dtype", (*FLOATS, torch.int8, torch.int64, torch.bool))
def test_reciprocal_is_one_divided(target, dtype):
    (x,) = structured(COUNT, dtype, target, 1)
    assert_same_bits(exact_ops.reciprocal(x), DIV(1, x))
