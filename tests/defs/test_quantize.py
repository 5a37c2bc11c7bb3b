"""quantize: its referee against fractions, and its kernels against the referee."""

import bisect
import functools
import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from exact_ops import quantize
from exact_ops.testing import assert_exact, edge_cases, expected, hard_cases
from support import (
    CODES,
    FLOAT8,
    FLOATS,
    INTEGERS,
    assert_same_bits,
    bits,
    each,
    flushing_subnormals,
    large_allocations,
    ordinary,
    specials,
)

INT8, E4M3, E5M2 = torch.int8, *FLOAT8


def check(x, scale, dtype, **options):
    result = quantize(x, scale, dtype, **options)
    assert_exact(result, "quantize", x, scale, dtype, strict_nan=True, **options)
    return result


def operands(dtype, codes, count=3000):
    """Hard cases, edge cases, and every pair of special values."""
    edges = (edge_cases(dtype, count // 4, seed=seed) for seed in (0, 1))
    pairs = torch.cartesian_prod(specials(dtype), specials(dtype)).T
    parts = zip(hard_cases("quantize", dtype, count, result_dtype=codes), edges, pairs)
    return [torch.cat(part) for part in parts]


def real_quotient(x, scale):
    """A Fraction, or a float where the quotient is zero or not finite."""
    if math.isfinite(x) and math.isfinite(scale) and x and scale:
        return Fraction(x) / Fraction(scale)
    with np.errstate(all="ignore"):
        return float(np.float64(x) / np.float64(scale))


@functools.cache
def grid_of(codes):
    values = torch.arange(128).byte().view(codes).double()
    return [Fraction(value) for value in values[values.isfinite()].tolist()]


def code_by_fractions(x, scale, codes, zero_point):
    quotient = real_quotient(x, scale)
    if codes not in FLOAT8:
        limits = torch.iinfo(codes)
        whole = 0 if quotient != quotient else round(max(-(2**99), min(quotient, 2**99)))
        return max(limits.min, min(whole + zero_point, limits.max))
    if quotient != quotient:
        return 0x7F
    grid = grid_of(codes)
    size = min(abs(quotient), grid[-1])
    above = bisect.bisect_left(grid, size)
    code = min({above, max(above - 1, 0)}, key=lambda k: (abs(grid[k] - size), k % 2))
    return code - 128 * (math.copysign(1, x) != math.copysign(1, scale))


def zero_points_for(x, scale):
    """Small ones, and huge ones that bring a huge quotient back into range."""
    cancelling = -(x.double() / scale.double()).nan_to_num(0).clamp(-9e18, 9e18).long()
    steps = torch.arange(len(x))
    return steps % 7 - 3 + cancelling * (steps % 3 == 0) + (steps % 11 == 0) * (1 << steps % 63)


@each("codes", CODES)
@each("dtype", FLOATS)
def test_the_referee_agrees_with_fractions(dtype, codes):
    x, scale = operands(dtype, codes)
    zero_points = [0] * len(x) if codes in FLOAT8 else zero_points_for(x, scale).tolist()
    options = {} if codes in FLOAT8 else {"zero_point": torch.tensor(zero_points)}
    reference = expected("quantize", x, scale, codes, **options)
    cases = zip(x.tolist(), scale.tolist(), zero_points)
    assert (bits(reference) if codes in FLOAT8 else reference).tolist() == [
        code_by_fractions(a, b, codes, zero_point) for a, b, zero_point in cases
    ]


@each("codes", [INT8, torch.uint8, *FLOAT8])
def test_hard_cases_lie_on_and_beside_every_boundary(codes):
    x, scale = hard_cases("quantize", torch.float32, 1 << 16, result_dtype=codes)
    quotients = (x.double() / scale.double()).abs()
    grid = [float(value) for value in grid_of(codes)] if codes in FLOAT8 else range(257)
    for low, high in zip(grid, grid[1:]):
        offsets = quotients / ((low + high) / 2) - 1
        assert {*offsets[offsets.abs() < 2**-23].sign().tolist()} == {-1, 0, 1}, (low, high)


@pytest.mark.parametrize(
    ("x", "scale", "codes", "options", "wanted"),
    [
        ([0.5, 1.5, 2.5, -0.5, -1.5], 1, INT8, {}, [0, 2, 2, 0, -2]),
        ([0.5, 1.5, 2.5], 1, INT8, {"zero_point": 1}, [1, 3, 3]),
        ([128, -129, math.inf, -math.inf, math.nan], 1, INT8, {}, [127, -128, 127, -128, 0]),
        ([0, 1, -1], 0.0, torch.uint8, {"zero_point": 9}, [9, 255, 0]),
        ([9, -9, math.nan], 1, INT8, {"min": -8, "max": 7, "zero_point": 20}, [7, 7, 7]),
        ([0.75], 0.1, INT8, {}, [7]),  # in float32, 0.75 / 0.1 rounds to 7.5
        ([2**31, 2**25], 1, torch.int32, {"zero_point": -1}, [2**31 - 1, 2**25 - 1]),
        ([2**62], 3, torch.int16, {"zero_point": -(2**62 // 3)}, [0]),
        ([17, 19, 465, -1e9, 2**-10, 1.5 * 2**-9], 1, E4M3, {}, [16, 20, 448, -448, 0, 2**-8]),
        ([math.inf, 61440, -0.0, -1e-9], 1, E5M2, {}, [57344, 57344, -0.0, -0.0]),
        ([-1, -0.0, -1e-9, 300], 1, E4M3, {"min": 0, "max": 240}, [0, 0, 0, 240]),
        ([1, 0, -0.0], 1, E4M3, {"max": -0.0}, [0, 0, -0.0]),
    ],
)
def test_known_codes(target, x, scale, codes, options, wanted):
    x = torch.tensor(x * 8, dtype=torch.float32, device=target)
    wanted = torch.tensor(wanted * 8, dtype=torch.float64).to(codes)
    assert_same_bits(check(x, scale, codes, **options), wanted)


@each("codes", CODES)
@each("scale_dtype", FLOATS)
@each("dtype", FLOATS)
def test_every_mix_of_types_by_row_and_by_column(target, dtype, scale_dtype, codes):
    x, scale = (y[:4224].to(target) for y in operands(dtype, codes))
    x, scale = x.repeat(5, 1), scale.to(scale_dtype)
    check(x, scale, codes)
    check(x[0, :, None].repeat(1, 64), scale[:, None], codes)


@each("codes", CODES[:4])
@each("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_zero_points_of_any_size_are_added_exactly(target, dtype, codes):
    x, scale = (y[:4224] for y in operands(dtype, codes))
    x = torch.where(torch.arange(len(x)) % 2 == 0, x, x * 2.0 ** (torch.arange(len(x)) % 60)).to(
        dtype
    )
    x, scale, zero_point = (y.to(target) for y in (x, scale, zero_points_for(x, scale)))
    check(x.repeat(5, 1), scale, codes, zero_point=zero_point)
    check(x[:, None].repeat(1, 64), scale[:, None], codes, zero_point=zero_point[:, None])
    for number in (2**17, 2**17 + 1, -(2**17), -(2**24) - 1, 2**46 + 1, 2**63 - 1, -(2**63)):
        near = torch.linspace(-300, 300, 256, dtype=torch.float64) - number
        check(near.to(target, dtype), 1, codes, zero_point=number)


@each("integer", INTEGERS)
@each("shape", [(), (9, 1), (128,), (9, 128)])
def test_zero_points_of_every_integer_type(target, integer, shape):
    zero_point = (torch.arange(math.prod(shape)) % 251 - 100).to(target, integer).view(shape)
    x = ordinary((9, 128), torch.bfloat16, target)
    check(x, 0.02, torch.int16, zero_point=zero_point)
    check(x, ordinary((128,), device=target), torch.uint8, zero_point=zero_point)


@each("codes", [INT8, E4M3])
@each("group", [2, 16, 32, 128, 200])
def test_groups_and_blocks(target, codes, group):
    x = ordinary((6, 5, 7, group), torch.bfloat16, target)
    for shape in ((6, 5, 7, 1), (6, 1, 7, 1), (5, 1, group)):
        check(x, ordinary(shape, device=target, seed=1) / 50, codes, min=-8, max=7)


@each("length", [1, 7, 8, 63, 1000, 2**18 + 3, 2**18 + 40])
def test_one_scale_for_any_length(target, length):
    x = ordinary((length + 1,), torch.float16, target)
    check(x[:-1], 0.01, INT8)
    check(x[1:], torch.tensor(0.01, device=target), E5M2)
    check(torch.tensor(1.5), x, INT8)


@each("rows", [(2,), (9,), (70,), (3, 37)])
@each("dtype", [torch.bfloat16, torch.float32])
def test_rows_that_start_and_end_inside_a_vector(target, dtype, rows):
    x, scale = ordinary((*rows, 1, 135), dtype, target), ordinary((*rows, 1, 1), device=target) / 50
    zero_point = (torch.arange(rows[-1], device=target) % 5 == 0)[:, None, None] * 2**20
    check(x, scale, E4M3)
    check(x, scale[:1], INT8, zero_point=zero_point)
    out = torch.full_like(x, 77, dtype=INT8)
    quantize(x[..., 3:-2], scale, INT8, out=out[..., 3:-2])
    assert_exact(out[..., 3:-2], "quantize", x[..., 3:-2], scale, INT8)
    assert (out[..., [0, 1, 2, -2, -1]] == 77).all()


@st.composite
def layouts(draw):
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 5, 8, 16, 67, 72]), max_size=3))

    def layout(may_broadcast):
        sizes = [1 if may_broadcast and draw(st.booleans()) else size for size in shape]
        order = draw(st.one_of(st.just(range(len(shape))), st.permutations(range(len(shape)))))
        strides, stride = [0] * len(shape), draw(st.sampled_from([1, 1, 1, 2]))
        for d in reversed(order):
            strides[d], stride = stride, stride * sizes[d] + draw(st.sampled_from([0, 0, 1, 8]))
        return sizes, strides, draw(st.sampled_from([0, 0, 1, 8]))

    return layout(False), layout(True), layout(True), layout(False)


def strided(values, layout, device):
    sizes, strides, offset = layout
    extent = offset + 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides))
    storage = values.repeat(extent // len(values) + 1).to(device)
    return storage, storage.as_strided(sizes, strides, offset)


@settings(max_examples=150)
@given(layouts=layouts(), dtype=st.sampled_from(FLOATS[:3]), codes=st.sampled_from(CODES[:3]))
def test_any_layout_and_nothing_else_is_written(target, layouts, dtype, codes):
    values = (
        ordinary((1009,), dtype),
        ordinary((101,), seed=1) / 30,
        torch.arange(13).int(),
        torch.full((1,), 77, dtype=codes),
    )
    (_, x), (_, scale), (_, zero_point), (storage, out) = (
        strided(*pair, target) for pair in zip(values, layouts)
    )
    result = check(x, scale, codes, zero_point=zero_point)
    assert quantize(x, scale, codes, zero_point=zero_point, out=out) is out
    assert_same_bits(out, result)
    out.fill_(77)
    assert (storage == 77).all()


def test_the_result_keeps_the_layout_and_has_no_gradient(device):
    x = torch.nn.Parameter(
        ordinary((2, 3, 4, 5), device=device).to(memory_format=torch.channels_last)
    )
    scale = ordinary((3, 1, 1), device=device).requires_grad_()
    for function in (quantize, torch.ops.exact.quantize):
        for codes in (INT8, E4M3):
            result = function(x, scale, codes)
            assert (result.stride(), result.requires_grad) == (x.stride(), False)
            assert_same_bits(function(x, scale, codes, out=result.new_empty(0)), result)


def test_out_may_be_the_zero_points(target):
    x, codes = ordinary((40, 64), device=target), ordinary((40, 64), INT8, target)
    wanted = check(x, 0.1, INT8, zero_point=codes)
    assert_same_bits(quantize(x, 0.1, INT8, zero_point=codes, out=codes), wanted)


def test_numbers(device):
    x = ordinary((500,), torch.float64, device)
    assert_same_bits(check(x, 0.1, torch.int32), check(x, torch.tensor(0.1), torch.int32))
    assert not torch.equal(
        check(x, 1e-9, torch.int32), check(x, torch.tensor(1e-9, dtype=torch.float64), torch.int32)
    )
    of_numpy = {"zero_point": np.int64(3), "min": np.int8(-8), "max": np.float32(7)}
    wanted = check(x, 0.25, INT8, zero_point=3, min=-8, max=7.0)
    assert_same_bits(quantize(x, np.float32(0.25), INT8, **of_numpy), wanted)
    assert quantize(x[:0], 2, E4M3).shape == (0,)


def test_flush_to_zero_and_autocast_change_nothing(target):
    x = (torch.arange(-640, 640) * 2.0**-140).to(target)
    wanted = expected("quantize", x, 3e-42, INT8)
    assert len(wanted.unique()) > 200
    with flushing_subnormals(), torch.autocast(target.type):
        result = quantize(x, 3e-42, INT8)
    assert_same_bits(result, wanted)


def test_the_result_is_the_only_large_allocation(device):
    x, scale = ordinary((256, 256), torch.bfloat16, device), ordinary((256, 1), device=device)
    assert large_allocations(lambda: quantize(x.T, scale, INT8, zero_point=3)) == [x.numel()]


def test_past_two_to_the_31_elements(device):
    row = ordinary((2**16,), torch.bfloat16, device)
    scale = torch.linspace(0.01, 0.05, 2**15 + 1, device=device)[:, None]
    result = quantize(row, scale, INT8)
    for rows in (slice(2), slice(2**14 - 1, 2**14 + 1), slice(-2, None)):
        assert_exact(result[rows], "quantize", row, scale[rows], INT8)


X = torch.ones(4)
ERRORS = [
    ({"dtype": torch.int64}, RuntimeError, "dtype must be one of torch.int8.* not torch.int64"),
    ({"dtype": torch.float8_e4m3fnuz}, RuntimeError, "dtype must be one of"),
    ({"dtype": "int8"}, TypeError, "dtype must be one of .* not 'int8'"),
    ({"x": X.int()}, RuntimeError, "x must be a float16.* not torch.int32"),
    ({"x": X.to(E4M3)}, RuntimeError, "x must be a float16.* not torch.float8_e4m3fn"),
    ({"x": 1.0}, TypeError, "x must be a tensor"),
    ({"x": X.to_sparse()}, RuntimeError, "sparse"),
    ({"scale": X.long()}, RuntimeError, "scale must be a number or a float16"),
    ({"scale": None}, TypeError, "scale must be a tensor or a real number"),
    ({"scale": torch.ones(3)}, RuntimeError, r"the shapes \[4\], \[3\].* do not broadcast"),
    ({"zero_point": X}, RuntimeError, "zero_point must be an integer, not torch.float32"),
    ({"zero_point": 1.0}, TypeError, "zero_point must be an integer"),
    ({"zero_point": 2**63}, OverflowError, "zero_point must lie in"),
    ({"zero_point": 1, "dtype": E4M3}, RuntimeError, "takes no zero_point"),
    ({"zero_point": X.int(), "dtype": E5M2}, RuntimeError, "takes no zero_point"),
    ({"min": -129}, RuntimeError, "min must be a finite value of torch.int8, not -129"),
    ({"max": 7.5}, RuntimeError, "max must be a finite value of torch.int8, not 7.5"),
    ({"max": math.nan}, RuntimeError, "max must be a finite value"),
    ({"max": 10**400}, RuntimeError, "max must be a finite value"),
    ({"max": 100, "dtype": E4M3}, RuntimeError, "max must be a finite value of .*e4m3fn, not 100"),
    ({"min": -math.inf, "dtype": E5M2}, RuntimeError, "min must be a finite value"),
    ({"min": 3, "max": 2}, RuntimeError, "min must not exceed max"),
    ({"min": X[0]}, TypeError, "min must be a number, not Tensor"),
    ({"dtype": torch.uint8}, RuntimeError, "out must have the dtype torch.uint8, not torch.int8"),
    ({"x": torch.ones(2, 4)}, RuntimeError, r"out has shape \[4\], but the result .* \[2, 4\]"),
]


@pytest.mark.parametrize(("change", "kind", "cause"), ERRORS)
def test_bad_input_is_named_and_out_stays(change, kind, cause):
    out = torch.full([4], 9, dtype=INT8)
    with pytest.raises(kind, match=f"^exact_ops.quantize: .*{cause}"):
        quantize(**{"x": X, "scale": 2.0, "dtype": INT8, "out": out} | change)
    assert out.tolist() == [9] * 4


@each("codes", FLOAT8)
def test_every_finite_float8_is_a_bound(codes):
    for value in map(float, grid_of(codes)):
        assert quantize(X * 1e9, 1, codes, min=-value, max=value)[0].item() == value


def test_the_native_operator_checks_its_arguments():
    zero = torch.tensor(0)
    for arguments in (
        (X, X, zero, 0, 1, torch.float32),
        (X, X, zero, 0, 128, INT8),
        (X, X, zero, math.nan, 1, INT8),
        (X, X, X, 0, 1, INT8),
        (zero, X, zero, 0, 1, INT8),
    ):
        with pytest.raises(RuntimeError, match=r"^exact_ops\.quantize: "):
            torch.ops.exact._quantize(*arguments)
    with pytest.raises(RuntimeError, match="out must have the dtype"):
        torch.ops.exact._quantize_into(X, X, zero, 0, 1, torch.int32, X.char())
