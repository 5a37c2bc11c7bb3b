"""No layout, length or alignment changes a bit, and the result is laid out as torch's is."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import exact_ops
from support import (
    CALLS,
    DIV,
    FLOATS,
    FLOOR,
    FMA,
    FORMULAS,
    TRUNC,
    UNARY,
    assert_same_bits,
    each,
    operands_for,
    ordinary,
)

SIZES = st.sampled_from([1, 1, 2, 3, 5, 8, 31, 32, 64, 65, 128, 131, 520])
SHAPES = st.lists(SIZES, max_size=5).filter(lambda shape: math.prod(shape) < 100_000)


def laid_out(draw, shape, dtype, device, seed):
    """A view of this shape: permuted, with gaps between rows or elements, and at an offset."""
    order = draw(st.permutations(range(len(shape))) | st.just(range(len(shape))[::-1]))
    strides, stride = [0] * len(shape), draw(st.sampled_from([1, 1, 1, 2]))
    for d in order:
        strides[d] = stride
        stride *= shape[d] + draw(st.sampled_from([0, 0, 0, 1, 8]))
    offset = draw(st.sampled_from([0, 0, 1, 3, 8]))
    storage = ordinary([offset + max(stride, 1)], dtype, device, seed)
    return storage.as_strided(shape, strides, offset)


def broadcastable(draw, shape):
    kept = shape[draw(st.sampled_from([0, 0, 0, 1, 2])) :]
    return [draw(st.sampled_from([size, size, size, 1])) for size in kept]


def used_strides(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride()) if size > 1]


@settings(max_examples=300)
@given(data=st.data(), shape=SHAPES.filter(lambda shape: math.prod(s + 8 for s in shape) < 2e6))
def test_any_strides(target, data, shape):
    draw = data.draw
    call = draw(st.sampled_from([DIV, FLOOR, FMA, UNARY[1], FORMULAS[1]]))
    dtypes = st.sampled_from(
        [*FLOATS, *([torch.int8, torch.int32, torch.int64] if call.arity < 3 else [])]
    )
    usual = draw(dtypes)
    operands = [
        laid_out(
            draw,
            broadcastable(draw, shape),
            draw(st.just(usual) | st.just(usual) | dtypes),
            target,
            k,
        )
        for k in range(call.arity)
    ]
    if not operands[-1].is_floating_point():
        operands[-1].bitwise_or_(1)  # nonzero in every narrower type too
    result = call.check(*operands)

    meta = call(
        *(torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta") for x in operands)
    )
    assert (meta.dtype, meta.shape, meta.stride()) == (result.dtype, result.shape, result.stride())
    if call is not FMA and all(x.dtype == result.dtype for x in operands):
        assert used_strides(result) == used_strides(call.in_torch(*operands))

    out = laid_out(
        draw, result.shape, draw(st.sampled_from([result.dtype] * 3 + [torch.float64])), target, 9
    )
    wanted = out._base.clone()
    wanted.as_strided(out.shape, out.stride(), out.storage_offset()).copy_(result)
    call(*operands, out=out)
    assert_same_bits(out._base, wanted, any_nan=out.dtype != result.dtype)


@each("dtype", [torch.bfloat16, torch.float32, torch.float64, torch.int8])
def test_every_short_length_at_every_offset(target, dtype):
    a, b = operands_for(FLOOR, [200], dtype, target)
    whole = FLOOR.check(a, b)
    for offset in range(9):
        for length in (*range(36), 63, 64, 65, 127, 128, 129, 161):
            part = slice(offset, offset + length)
            out = torch.zeros_like(whole)
            FLOOR(a[part], b[part], out=out[part])
            assert_same_bits(out[part], whole[part])
            assert_same_bits(FLOOR(a[part], b[part]), whole[part])
            assert out.count_nonzero() == out[part].count_nonzero()


@each("dtype", [torch.bfloat16, torch.float32])
@each("columns", [1024, 1031, 40000])
def test_layouts_that_span_many_tiles(target, dtype, columns):
    rows = 300_000 // columns
    a = ordinary([rows, columns], dtype, target)
    for b in ([rows, 1], [columns], [columns, rows], [rows, 2 * columns]):
        divisor = ordinary(b, dtype, target, seed=1)
        DIV.check(a, divisor.T if b == [columns, rows] else divisor[..., -columns:])


@each("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.int32])
def test_out_too_large_for_the_cache(target, dtype):
    rows = 4201 * 4 // dtype.itemsize
    a, b = operands_for(FLOOR, [2003], dtype, target)
    row = FLOOR.check(a, b)
    out = torch.empty(rows * 2003, dtype=dtype, device=target)
    assert_same_bits(FLOOR(a.repeat(rows), b.repeat(rows), out=out), row.repeat(rows))


@pytest.mark.parametrize(
    ("call", "dtype", "dividend", "divisor"),
    [
        (TRUNC, torch.float32, 1, 0.1),  # 9, though the quotient rounds to 10
        (TRUNC, torch.float64, 1, 0.1),
        (TRUNC, torch.bfloat16, 1, 0.1),
        (DIV, torch.int32, 1076172102, 1764289183),  # rounds twice through double
    ],
    ids=str,
)
def test_a_lone_hard_case_by_a_number_is_mended(target, call, dtype, dividend, divisor):
    a = ordinary([2003], dtype, target)
    a[::67] = dividend
    wanted = call.check(a, divisor).repeat((17 << 20) // a.nbytes)
    large = a.repeat(len(wanted) // len(a))
    assert_same_bits(call(large, divisor, out=torch.empty_like(wanted)), wanted)
    assert_same_bits(call(large, divisor, out=large.view(wanted.dtype)), wanted)


@each("dtype", [torch.bfloat16, torch.float32, torch.float64])
@each("columns", [300, 4099, 40_001])
def test_large_out_whose_rows_start_anywhere(target, dtype, columns):
    rows = (17 << 20) // (columns * dtype.itemsize)
    a, b = operands_for(DIV, [columns], dtype, target)
    wanted = torch.ones(rows, columns + 4, dtype=dtype, device=target)
    found = wanted.clone()
    wanted[:, 1:-3] = DIV.check(a, b)
    DIV(a.repeat(rows, 1), b, out=found[:, 1:-3])
    assert_same_bits(found, wanted)


@each("channels", [1, 3, 64])
@each("call", CALLS)
def test_channels_last_is_kept(device, call, channels):
    operands = [
        x.to(memory_format=torch.channels_last)
        for x in operands_for(call, [2, channels, 5, 7], device=device)
    ]
    assert call.check(*operands).stride() == operands[0].stride()
    if call.arity == 2:
        assert call.check(operands[0], ordinary([channels, 1, 1], device=device)).is_contiguous(
            memory_format=torch.channels_last
        )


@each("call", CALLS)
def test_empty_tensors(device, call):
    shapes = ([0, 3], [1, 3], [3])
    assert call(*(torch.empty(shape, device=device) for shape in shapes[: call.arity])).shape == (
        0,
        3,
    )


def test_empty_integer_division_meets_no_zero():
    assert FLOOR(torch.empty(0, 2, dtype=torch.int32), torch.tensor([0, 1])).shape == (0, 2)


def test_many_dimensions_that_do_not_merge(target):
    a, b = operands_for(DIV, [2] * 15, device=target)
    DIV.check(a, b.permute(*reversed(range(15))))


def test_lazily_negated_and_copy_on_write_tensors(device):
    a, b = operands_for(DIV, [9], device=device)
    assert_same_bits(DIV(torch._neg_view(a), b), DIV(-a, b))
    shared, before = torch._lazy_clone(a), a.clone()
    DIV(shared, b)
    assert torch._C._is_cow_tensor(shared)
    assert_same_bits(DIV(shared, b, out=shared), DIV(before, b))
    assert_same_bits(a, before)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["flat", "rows", "sparse strides"])
def test_more_than_2_to_the_31_elements(device, layout):
    period = torch.arange(1, 252, dtype=torch.uint8, device=device)
    rows = 2**31 // len(period) + 1000
    x = period.repeat(rows)
    if layout == "sparse strides":
        view = x.as_strided([2, 3], [2**31 + 7, 1])
        FLOOR.check(view, view.flip(1))
        return
    divisor = 7 if layout == "flat" else period.flip(0) // 16 + 1
    view = x if layout == "flat" else x.view(rows, -1)
    exact_ops.floor_divide(view, divisor, out=view)
    wanted = FLOOR.expected(period, divisor).to(device)
    assert all(
        torch.equal(part, wanted.expand_as(part)) for part in x.view(rows, -1).split(1 << 20)
    )
