"""What kernel authors use: the generators, judge_kernel, and judge's options."""

import math
import operator

import pytest
import torch

import exact_ops
from exact_ops.testing import edge_cases, expected, hard_cases, judge, judge_kernel, random_bits
from support import CODES, FLOATS, assert_same_bits, bits, each, each_call_in, ordinary


@each_call_in(FLOATS)
def test_our_kernels_pass(device, call, dtype):
    verdict = judge_kernel(call, call.name, dtype, device=device, count=4001, **call.options)
    assert (verdict.total, verdict.wrong) == (4001, 0)


@each_call_in([torch.uint8, torch.int16, torch.int64])
def test_integer_operands_never_trap(call, dtype):
    assert judge_kernel(call, call.name, dtype, count=1 << 15, **call.options)


@each("codes", CODES)
def test_a_quantiser_that_rounds_twice_fails(codes):
    def verdict_on(kernel):
        return judge_kernel(kernel, "quantize", result_dtype=codes, count=1 << 15, max=96)

    assert verdict_on(lambda x, scale: exact_ops.quantize(x, scale, codes, max=96))
    twice = verdict_on(lambda x, scale: exact_ops.quantize(x / scale, 1, codes, max=96))
    assert twice.share > 0.001
    assert twice.first.result_value != twice.first.expected_value


FAULTS = {
    "huge divisors": lambda a, b: a / b.clamp(-(2.0**96), 2.0**96),
    "flushed subnormals": lambda a, b: a * (a.abs() >= 2.0**-126) / b,
    "a lost sign of zero": lambda a, b: a / b + 0,
    "an error of 2^-44": lambda a, b: (a.double() / b.double() * (1 + 2.0**-44)).float(),
}


@each("fault", FAULTS)
def test_faults_that_normal_values_miss_are_found(fault):
    a, b = ordinary((1 << 14,)), ordinary((1 << 14,), seed=1)
    assert judge(FAULTS[fault](a, b), "div", a, b)
    assert not judge_kernel(FAULTS[fault], "div", count=1 << 14)


def test_a_kernel_may_overwrite_its_operands():
    assert judge_kernel(torch.Tensor.div_, "div", count=999)


def test_generators_depend_on_their_seed_alone():
    for draw in (edge_cases, random_bits, lambda *a, **k: hard_cases("fma", *a, **k)[2]):
        state = torch.get_rng_state()
        first, again, other = (draw(torch.bfloat16, 500, seed=seed) for seed in (1, 1, 2))
        assert_same_bits(first, again)
        assert not torch.equal(bits(first), bits(other))
        assert torch.equal(state, torch.get_rng_state())
    assert len((bits(random_bits()) >> 23).unique()) == 512
    edges = edge_cases()
    assert all(x.any() for x in (edges == 0, edges.isinf(), edges.isnan(), edges.abs() == 2**-149))


def test_tolerance():
    x = torch.tensor([1.0, 1.0, 1.0, 1.0, 0.0])
    result = (bits(x) + torch.tensor([0, 1, -2, 3, -(2**31)]).int()).view(x.dtype)
    verdicts = [judge(result, "sqrt", x, max_ulps=ulps) for ulps in range(4)]
    assert [(v.wrong, v.max_ulps) for v in verdicts] == [(4, 3), (2, 3), (1, 3), (0, 3)]
    assert verdicts[1].first.index == (2,)
    assert "1 of 5 results are off by more than 2 ulps" in str(verdicts[2])
    assert str(verdicts[3]) == "sqrt: all 5 results are within 3 ulps"
    assert not judge(x * math.nan, "sqrt", x, max_ulps=2**62)
    assert not judge(x[:1] * math.nan, "sqrt", -x[:1], max_ulps=1, strict_nan=True)
    for bad in (-1, 0.5, math.nan):
        with pytest.raises(ValueError, match="max_ulps must be"):
            judge(x, "sqrt", x, max_ulps=bad)


@pytest.mark.parametrize(
    ("wide", "narrow"), [(FLOATS[2], FLOATS[0]), (FLOATS[2], FLOATS[1]), (FLOATS[3], FLOATS[2])]
)
def test_narrower_result(wide, narrow):
    a, b = hard_cases("div", wide, 5000)
    out = exact_ops.div(a, b, out=torch.empty_like(a, dtype=narrow))
    assert judge(out, "div", a, b, result_dtype=narrow, strict_nan=True)
    with pytest.raises(ValueError, match=f"pass result_dtype={narrow}"):
        judge(out, "div", a, b)
    with pytest.raises(ValueError, match="narrower"):
        expected("div", out, out, result_dtype=wide)

    # The real value is just above a midpoint of the narrow type, and the wide result is on it.
    step = torch.finfo(narrow).eps
    operands = torch.tensor(1 + step / 2, dtype=wide), 1, 2.0**-80
    assert expected("fma", *operands, result_dtype=narrow).item() == 1
    assert expected("fma", *operands, result_dtype=narrow, round_once=True).item() == 1 + step


@pytest.mark.parametrize(
    ("name", "op"),
    [
        ("div", "true_divide"),
        ("div", torch.divide),
        ("div", torch.Tensor.div_),
        ("div", "__truediv__"),
        ("div", torch.ops.aten.div.Tensor),
        ("div", "aten.div.Tensor"),
        ("div", torch.ops.exact.div),
        ("floor_divide", operator.floordiv),
        ("remainder", operator.mod),
    ],
)
def test_torchs_other_names(name, op):
    a, b = ordinary((9,)), ordinary((9,), seed=1)
    assert judge(getattr(exact_ops, name)(a, b), op, a, b) == judge(
        expected(name, a, b), name, a, b
    )


def test_an_offender_is_given_in_decimal_too():
    first = judge(torch.tensor([0.5, 0.25]), "div", torch.tensor([1.5, -3.0]), 3).first
    assert (first.operand_values, first.result_value, first.expected_value) == ((-3, 3), 0.25, -1)
    assert str(first).endswith("not 0xbf800000; in decimal, (-3.0, 3) gave 0.25, not -1.0")


@pytest.mark.parametrize(
    ("arguments", "options", "kind", "cause"),
    [
        ((torch.div, "__rtruediv__"), {}, ValueError, "knows no op"),
        ((torch.div, "div", torch.complex64), {}, ValueError, "no test operands of"),
        ((torch.lerp, "lerp", torch.int32), {}, ValueError, "takes no torch.int32"),
        ((torch.div, "div"), {"count": 0}, ValueError, "count must be"),
        ((torch.div, "quantize"), {}, TypeError, "needs a result_dtype"),
        ((torch.div, "quantize"), {"result_dtype": torch.half}, ValueError, "has no codes of"),
        ((lambda a, b: None, "div"), {}, TypeError, "must be a tensor, not NoneType"),
        ((lambda a, b: a[:5], "div"), {}, ValueError, r"but the result is torch.float32 \[5\]"),
    ],
)
def test_misuse(arguments, options, kind, cause):
    with pytest.raises(kind, match=cause):
        judge_kernel(*arguments, **{"count": 8} | options)


def test_the_referee_refuses_the_bounds_and_zero_points_that_quantize_does():
    x = torch.tensor([-300.0])
    for dtype, options in (
        (torch.int8, {"min": -1000}),
        (torch.int8, {"min": 0.5}),
        (torch.int8, {"min": 2, "max": 1}),
        (torch.float8_e4m3fn, {"max": 17}),
        (torch.float8_e4m3fn, {"zero_point": 3}),
    ):
        with pytest.raises(ValueError, match="quantize"):
            expected("quantize", x, 1, dtype, **options)


def test_numpy_scalars_are_numbers():
    x, number = ordinary((9,)), pytest.importorskip("numpy").float32(0.1)
    assert judge(exact_ops.div(x, number), "aten::div", x, number)
