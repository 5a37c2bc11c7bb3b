"""The pointwise ops on integers and bools."""

import math

import pytest
import torch

import exact_ops
from exact_ops._oracle import hard_cases
from exact_ops._oracle.samples import FORMATS, Sampler
from support import (
    DIV,
    FLOATS,
    INTEGERS,
    ROUNDED,
    UNARY,
    assert_same_bits,
    each,
    ordinary,
    structured,
)

COUNT = 1 << 16


@each("dtype", INTEGERS)
@each("call", ROUNDED)
def test_structured_operands(target, call, dtype):
    a, b = structured(COUNT, dtype, target, 2)
    call.check(a, b.masked_fill(b == 0, 1))


@each("dtype", (torch.uint8, torch.int8))
@each("call", (DIV, *ROUNDED))
def test_every_8_bit_pair(target, call, dtype):
    # Broadcast, so on a GPU not through the flat kernel that verify's pairs take.
    values = torch.arange(256, device=target).to(dtype)
    call.check(values[:, None], values[1:])


@each("dtype", INTEGERS[1:])
@each("call", ROUNDED)
def test_extremes_wrap_and_never_trap(target, call, dtype):
    info = torch.iinfo(dtype)
    values = torch.tensor(
        [info.min, info.min + 1, -2, -1, 1, 2, info.max], dtype=dtype, device=target
    )
    call.check(values[:, None], values)
    for number in values.tolist():
        call.check(values, number)
        call.check(number, values)
    assert exact_ops.floor_divide(values[0], -1).item() == info.min


@each("call", ROUNDED)
def test_int64_at_the_edge_of_the_quick_path(target, call):
    draw = Sampler(COUNT)
    b = ordinary([COUNT], torch.int64)
    near_limit = (1 << draw.between(49, 54)) * (draw.between(0, 1) * 2 - 1)
    a = draw.nudged(draw.one_of(near_limit, near_limit // b * b))
    call.check(a.to(target), b.to(target))


@each("call", ROUNDED)
def test_int64_by_a_number(target, call):
    draw = Sampler(300)
    extremes = torch.tensor([-(2**63), 1 - 2**63, -1, 0, 2**63 - 1])
    for b in {*ordinary([200], torch.int64).tolist(), 2, 3, 7, 2**62, 2**62 + 1, 2**63 - 1} - {-1}:
        multiples = draw.nudged(draw.structured(torch.int64) // b * b)
        call.check(torch.cat([multiples, extremes // b * b, extremes]).to(target), b)


@each("result", FLOATS)
@each("dtype", (*INTEGERS, torch.bool))
def test_true_division_rounds_the_exact_quotient(target, dtype, result, default_dtype):
    groups = [structured(COUNT // 4, dtype, "cpu", 2)]
    if dtype in (torch.int32, torch.int64):
        groups.append(hard_cases.integer_quotients(Sampler(COUNT // 4), dtype, FORMATS[result][0]))
    a, b = (torch.cat(parts).to(target) for parts in zip(*groups))
    default_dtype(result)
    assert DIV.check(a, b).dtype == result
    for number in (10, -7, 0, True, 2**31, 2**53 + 1, -(2**63), 2**63, 2**64 - 1):
        DIV.check(a[-999:], number)
        DIV.check(number, b[-999:])


@each("dtype", (*INTEGERS, torch.bool))
@each("call", UNARY)
def test_unary_ops(target, call, dtype):
    call.check(*structured(4096, dtype, target, 1))


def test_quotient_that_double_rounds_twice(target):
    a, b = torch.tensor([1076172102], device=target), torch.tensor([1764289183], device=target)
    assert DIV.check(a, b).item() != (a.double() / b.double()).float().item()
    DIV.check(a.int(), b.int())


def test_zeros_follow_ieee(target):
    a, b = torch.tensor([[1, -1, 0, 0], [0, 0, 0, -5]], device=target)
    assert_same_bits(DIV(a, b), torch.tensor([math.inf, -math.inf, math.nan, -0.0]), any_nan=True)


@each("call", ROUNDED)
def test_0_dim_tensor_is_cast_as_torch_casts_it(target, call):
    a = torch.tensor([100, -100, 7], dtype=torch.int8, device=target)
    for wide in (torch.tensor(259), torch.tensor(259, device=target)):
        assert_same_bits(call(a, wide), call(a, 3))
        assert_same_bits(call(wide, a), call(3, a))


@each("dtype", INTEGERS)
@each("call", ROUNDED)
def test_zero_divisor_raises_on_the_cpu_and_gives_zero_on_a_gpu(
    target, has_gpu_kernels, call, dtype
):
    a, b = ordinary([300, 400], dtype, target), ordinary([400, 300], dtype, target, seed=1)
    b[-1, -1] = 0
    for divisor in (b.T, b.T.contiguous(), b.T[-1], b[-1, -1]):
        out = torch.ones_like(a)
        if not has_gpu_kernels:
            with pytest.raises(RuntimeError, match=f"exact_ops.{call.name}.*division by zero"):
                call(a, divisor, out=out)
            assert (out == 1).all()
        else:
            assert call.check(a, divisor)[-1, -1] == 0


def test_divisor_that_wraps_to_zero_raises_on_the_cpu():
    with pytest.raises(RuntimeError, match="division by zero"):
        exact_ops.floor_divide(torch.ones(3, dtype=torch.int8), torch.tensor(256))


@each("call", ROUNDED)
def test_python_zero_and_ints_too_large_raise_everywhere(device, call):
    a = torch.ones(3, dtype=torch.uint8, device=device)
    for zero in (0, False):
        with pytest.raises(RuntimeError, match=f"exact_ops.{call.name}.*division by zero"):
            call(a, zero)
    for operands in ((a, 256), (a, -1), (256, a), (a.long(), 2**63)):
        with pytest.raises(RuntimeError, match=f"exact_ops.{call.name}.*int.* cannot hold"):
            call(*operands)


def test_any_nonzero_byte_is_true(target):
    flags = torch.tensor([2, 255, 1, 0] * 40, dtype=torch.uint8, device=target).view(torch.bool)
    assert DIV(flags, 2).tolist() == [0.5, 0.5, 0.5, 0] * 40
