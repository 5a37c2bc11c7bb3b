"""sum, mean, cumsum and index_add give the real result, rounded once."""

import itertools
import math
from fractions import Fraction

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import exact_ops
from exact_ops.testing import expected
from line_support import checked, layouts, summands
from support import (
    DTYPES,
    FLOATS,
    INTEGERS,
    assert_same_bits,
    each,
    flushing_subnormals,
    ordinary,
    read_reported_case,
    specials,
    thread_count,
)

ALONG = ("sum", "mean", "cumsum")
INF, NAN = math.inf, math.nan


def vector(values, dtype=torch.float32, device="cpu"):
    return torch.tensor(values, dtype=torch.float64).to(device, dtype)


@each("dtype", FLOATS)
def test_the_reference_gives_the_nearest_value_to_a_sum_of_fractions(dtype):
    for length in (2, 3, 7, 40):
        x = summands(52, length, dtype)
        x = x[x.isfinite().all(1)]
        for name, count in (("sum", 1), ("mean", length)):
            for row, result in zip(x.tolist(), expected(name, x, 1)):
                real = sum(map(Fraction, row)) / count
                if result.isinf():
                    assert abs(real) > torch.finfo(dtype).max
                    continue
                error = abs(Fraction(result.item()) - real)
                for side in (-INF, INF):
                    if (other := result.nextafter(vector(side, dtype))).isfinite():
                        further = abs(Fraction(other.item()) - real)
                        is_even = result[None].view(torch.uint8)[0] % 2 == 0
                        assert error < further or (error == further and is_even)


@pytest.mark.parametrize(
    ("terms", "total"),
    [
        ([2**24, 1], 2**24),
        ([2**24, 1, 2**-149], 2**24 + 2),
        ([2**24 + 2, 1, -(2**-149)], 2**24 + 2),
        ([2.0**127] * 4 + [-(2.0**127)] * 3, 2.0**127),
        ([2.0**127, 2**-149, -(2.0**127)], 2**-149),
        ([2.0**127, 2.0**127 - 2.0**104, 2.0**103], INF),
        ([2.0**127, 2.0**127 - 2.0**104, 2.0**103, -(2**-149)], 2.0**128 - 2.0**104),
        ([-0.0], 0.0),
        ([-0.0, -0.0], 0.0),
        ([-1.5, 1.5], 0.0),
        ([], 0.0),
        ([-INF, 2.0**127, 2.0**127], -INF),
        ([INF, 1, -INF], NAN),
        ([INF, NAN], NAN),
    ],
)
def test_known_sums(target, terms, total):
    x = vector(terms, device=target)
    assert_same_bits(checked("sum", x), vector(total), any_nan=True)
    assert_same_bits(checked("cumsum", x, 0)[-1:], vector([total][: len(x)]), any_nan=True)


def test_known_means(target):
    largest = torch.finfo(torch.float64).max
    assert checked("mean", vector([largest] * 5, torch.float64, target)) == largest
    assert_same_bits(checked("mean", vector([-(2**-149), 0, 0], device=target)), vector(-0.0))
    assert checked("mean", vector([], device=target)).isnan()
    # Through float32 this would be a tie, and go down.
    assert checked("mean", vector([4, 2**-6, 2**-40, 0], torch.bfloat16, target)) == 1 + 2**-7


def test_reported_case(target):
    x, total = read_reported_case("sum")
    for namespace in (exact_ops, torch.ops.exact):
        assert_same_bits(namespace.sum(x.to(target)), total)


@each("dtype", FLOATS)
@each("name", ALONG)
def test_hard_lines_in_any_layout(target, name, dtype):
    shapes = [(40, 1), (40, 2), (264, 7), (40, 64), (26, 257), (16, 1031), (13, 4608)]
    for rows, length in shapes:
        x = summands(rows, length, dtype)
        wanted = expected(name, x, 1)
        for laid in layouts(x.to(target)):
            assert_same_bits(getattr(exact_ops, name)(laid, 1), wanted)
            assert_same_bits(getattr(exact_ops, name)(laid.T, 0).t(), wanted)


def test_thousands_of_like_terms_cancel_at_every_exponent(target):
    sizes = [x * 2.0**e for e in range(-149, 128) for x in (1, 1.5, 2 - 2**-23)]
    far_apart = vector([2.0**127, 2.0**60, 1, 2.0**-60, 2.0**-120])  # so that no estimate will do
    half = torch.cat([vector(sizes).expand(4200, -1), far_apart[:, None].expand(-1, len(sizes))])
    least = torch.full([len(sizes)], 2**-149)
    x = torch.cat([half, least[None], -half]).to(target)
    for laid in (x, x.T.contiguous().T):
        assert_same_bits(exact_ops.sum(laid, 0), least)


@each("dtype", FLOATS)
def test_long_lines_that_are_cut_into_parts(target, dtype):
    """Zeros spread the terms out, so that the reference has little to do."""
    terms, spacing = summands(16, 1500, dtype), 97
    x = terms.new_zeros(16, 1500, spacing).to(target)
    x[:, :, 0] = terms
    x = x.flatten(1)
    totals = expected("sum", terms, 1)
    prefixes = expected("cumsum", terms, 1).repeat_interleave(spacing, 1)
    for laid in (x, x.T.contiguous().T):
        assert_same_bits(exact_ops.sum(laid, 1), totals)
        assert_same_bits(exact_ops.cumsum(laid, 1), prefixes)
    for row, total, prefix in zip(x, totals, prefixes):
        assert_same_bits(exact_ops.sum(row), total)
        assert_same_bits(exact_ops.cumsum(row, 0), prefix)
    checked("mean", x[1:4], 1)


@each("dtype", [torch.bfloat16, torch.float32])
def test_every_set_of_dimensions(target, dtype):
    x = summands(24, 5 * 8, dtype, target).view(3, 8, 5, 1, 8)
    for count in range(x.dim() + 1):
        for dims in itertools.combinations(range(x.dim()), count):
            keepdim = sum(dims) % 2 == 1
            wanted = expected("sum", x, dims, keepdim)
            for laid in layouts(x):
                assert_same_bits(exact_ops.sum(laid, dims, keepdim), wanted)
            checked("mean", x[:, :1].expand_as(x), [d - x.dim() for d in dims], keepdim)


def test_more_dimensions_than_the_kernels_have_loops(target):
    x = next(itertools.islice(layouts(ordinary([2] * 13, device=target)), 2, None))
    checked("sum", x, [*range(0, 13, 2)])
    checked("mean", x)
    checked("cumsum", x, 5)
    x = ordinary([2] + [1] * 62 + [3], device=target)
    assert_same_bits(exact_ops.sum(x, -1).flatten(), checked("sum", x.view(2, 3), 1))


@each("shape", [(), (0,), (3, 0), (0, 3), (1, 1)])
def test_empty_tensors_and_single_values(target, shape):
    x = torch.full(shape, -2.5, device=target)
    for name, dim in itertools.product(ALONG, (0, -1)):
        assert checked(name, x, dim).shape == getattr(torch, name)(x, dim).shape


@each("dtype", FLOATS)
def test_every_pair_and_triple_of_special_values(target, dtype):
    values = specials(dtype).to(target)
    for name, count in itertools.product(ALONG, (2, 3)):
        checked(name, torch.cartesian_prod(*[values[count - 2 :: count - 1]] * count), 1)


@settings(max_examples=25)
@given(st.sampled_from(FLOATS), st.integers(1, 3000), st.integers(0, 12), st.randoms())
def test_order_padding_and_shape_change_no_bit(device, dtype, length, kind, random):
    (x,) = summands(1, length, dtype, device, kind)
    total, prefixes = checked("sum", x), exact_ops.cumsum(x, 0)
    assert_same_bits(exact_ops.sum(x[random.sample(range(length), length)]), total)
    assert_same_bits(prefixes[-1], total)

    cut = random.randint(1, length)
    assert_same_bits(exact_ops.cumsum(x[:cut], 0), prefixes[:cut])
    assert_same_bits(exact_ops.sum(x[:cut]), prefixes[cut - 1])

    matrix = torch.nn.functional.pad(x, (random.randint(0, 3) * cut, -length % cut)).view(-1, cut)
    assert_same_bits(exact_ops.sum(matrix), total)
    assert_same_bits(exact_ops.sum(matrix.T), total)
    by_rows = exact_ops.sum(matrix, 1)
    assert_same_bits(exact_ops.sum(matrix.T.contiguous(), 0), by_rows)
    assert_same_bits(torch.cat([exact_ops.sum(part, 1) for part in matrix.split(7)]), by_rows)
    everywhere = torch.zeros(length, dtype=torch.int32, device=device)
    assert_same_bits(exact_ops.index_add(x.new_zeros(1), 0, everywhere, x)[0], total)


@each("threads", [1, 2, 3, 7])
def test_threads_change_no_bit(threads):
    x = summands(13, 30_000, torch.float32)
    index = torch.arange(30_000) ** 2 % 11

    def results():
        lines = [(x, 1), (x.T.contiguous(), 0), (x[:6].flatten(), 0)]
        added = exact_ops.index_add(x[:, :11].T, 0, index, x.T.contiguous())
        return [added, *(getattr(exact_ops, name)(*line) for name in ALONG for line in lines)]

    wanted = results()
    with thread_count(threads):
        for result, same in zip(results(), wanted):
            assert_same_bits(result, same)


def test_flushing_subnormals_changes_no_bit():
    x = summands(13, 100, torch.float32)
    calls = [(name, x) for name in (*ALONG, "softmax")] + [("sum", x.double() / 3)]
    wanted = [expected(name, y, 1, dtype=torch.float32) for name, y in calls]
    with flushing_subnormals():
        results = [getattr(exact_ops, name)(y, 1, dtype=torch.float32) for name, y in calls]
    for result, same in zip(results, wanted):
        assert_same_bits(result, same)


def test_more_than_2_31_terms(device):
    row = torch.zeros(1 << 16, device=device)
    row[0], row[777], row[-1] = 3, 2.0**100, -(2.0**100)
    count = (1 << 15) + 5
    assert exact_ops.sum(row.expand(count, -1)) == 3 * count
    assert exact_ops.mean(torch.tensor(0.1, device=device).expand(2**31 + 3)) == torch.tensor(0.1)


def test_offsets_past_2_31(device):
    """On the CPU, the pages that are not written take no memory."""
    x = torch.empty(2**31 + 2**20, dtype=torch.bfloat16, device=device)
    x = x.as_strided((3, 100), (2**30 + 8, 1)).copy_(ordinary([3, 100]))
    for name, dim in itertools.product((*ALONG, "softmax"), (0, 1)):
        checked(name, x, dim)
    checked("index_add", x, 0, torch.tensor([2, 0, 2], device=device), x)


def test_a_dense_tensor_past_2_31(gpu):
    if torch.get_device_module(gpu).get_device_properties(gpu).total_memory < 20 << 30:
        pytest.skip("it needs 20 GB")
    x = torch.zeros(2**31 + 2**20, dtype=torch.bfloat16, device=gpu)
    x[5], x[2**31 - 1], x[2**31 + 7], x[-1] = 1, 2.0**100, -(2.0**100), 2
    assert exact_ops.sum(x) == 3
    places = [4, 5, 2**31 - 1, 2**31 + 7, -1]
    assert exact_ops.cumsum(x, 0)[places].tolist() == [0, 1, 2.0**100, 1, 3]
    matrix = x.view(-1, 1024)
    assert exact_ops.sum(matrix, 1)[-1] == 2
    assert exact_ops.sum(matrix, 0)[7] == -(2.0**100)
    assert_same_bits(exact_ops.softmax(matrix, 1)[-2:], checked("softmax", matrix[-2:], 1))


@each("dtype", DTYPES)
def test_dtype_casts_first_and_the_result_has_torchs_type(device, dtype):
    x = ordinary([5, 70], dtype, device)
    wider = [*FLOATS] if dtype in FLOATS else DTYPES
    for name, to in itertools.product(ALONG, (None, *wider)):
        if name == "mean" and (to or dtype) not in FLOATS:
            with pytest.raises(RuntimeError, match=r"exact_ops.mean: the result must be a float"):
                exact_ops.mean(x, 1, dtype=to)
        elif (name, to) != ("cumsum", torch.bool):
            result = getattr(exact_ops, name)(x, 1, dtype=to)
            assert result.dtype is getattr(torch, name)(x, 1, dtype=to).dtype
            wanted = expected(name, x.cpu().to(to or dtype), 1, dtype=to)
            assert_same_bits(result, wanted, any_nan=True)


def index_with_runs(lengths, device, dtype=torch.int64):
    """Row k is sent lengths[k] rows, from all over the source."""
    index = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))
    order = torch.randperm(len(index), generator=torch.Generator().manual_seed(0))
    return index[order].to(device, dtype)


@each("dtype", FLOATS)
@each("width", [1, 13, 40])
def test_index_add_with_runs_of_any_length(target, dtype, width):
    lengths = [0, 1, 2, 3, 0, 64, 65, 130, 1, 700, 0]
    index = index_with_runs(lengths, target, torch.int32 if width == 13 else torch.int64)
    x = torch.empty(len(lengths), width, dtype=dtype, device=target)
    source = x.new_empty(len(index), width)
    for row, length in enumerate(lengths):
        terms = summands(width, length + 1, dtype, target, row).T
        x[row], source[index == row] = terms[0], terms[1:]
    wanted = expected("index_add", x, 0, index, source)
    for own, added, indices in zip(layouts(x), layouts(source), itertools.cycle(layouts(index))):
        assert_same_bits(exact_ops.index_add(own, 0, indices, added), wanted)
        assert_same_bits(exact_ops.index_add(x.T, 1, index, added.T).T, wanted)
    for alpha in (0, -0.3, 2**-140, 1e30, 1e300, INF, NAN, 2**60 + 2**36 + 1):
        checked("index_add", x, 0, index, source, alpha=alpha)


def test_index_add_of_wide_rows_and_along_a_middle_dimension(target):
    index = index_with_runs([70, 0, 2], target)
    for shape in ((1, 72, 1100), (3, 72, 8), (2, 72, 0)):
        source = ordinary(shape, device=target)
        checked("index_add", source[:, :3], -2, index, source)
    checked("index_add", source.new_ones(3, 2), 0, index[:0], source.new_ones(0, 2))
    one, first = source.new_ones(()), index.new_zeros(())
    assert checked("index_add", one, 0, first, one, alpha=2) == 3
    assert checked("index_add", one.expand(2), 0, first, one[None]).tolist() == [2, 1]


def test_index_add_keeps_the_bits_of_other_rows(target):
    x = torch.tensor([-(2**31), -1, 0x7F800001, -(2**31)], dtype=torch.int32).view(torch.float32)
    index = torch.tensor([3], device=target)
    result = exact_ops.index_add(x.to(target), 0, index, x[:1].to(target), alpha=NAN)
    assert_same_bits(result[:3], x[:3])
    assert_same_bits(exact_ops.index_add(x.to(target), 0, index, x[:1].to(target))[3], vector(0.0))


@each("dtype", [*INTEGERS, torch.bool])
def test_index_add_of_integers_wraps(device, dtype):
    x, source = ordinary([3, 4], dtype, device), ordinary([9, 4], dtype, device, seed=1)
    index = index_with_runs([7, 0, 2], device)
    checked("index_add", x, 0, index, source, alpha=1 if dtype is torch.bool else 3)


@each("dtype", [torch.float32, torch.int32])
@each("wrong", [-1, 3, 2**40])
def test_an_index_out_of_range_raises_on_the_cpu(dtype, wrong):
    x, out = torch.ones(3, 2, dtype=dtype), torch.zeros(3, 2, dtype=dtype)
    with pytest.raises(RuntimeError, match=r"exact_ops.index_add: .*out of (range|bounds)"):
        exact_ops.index_add(x, 0, torch.tensor([0, wrong, 1]), x, out=out)
    assert not out.any()


@each("dtype", [torch.uint8, torch.int32, torch.int64])
def test_terms_that_are_cast_to_integers_saturate(dtype, device):
    limits, x = torch.iinfo(dtype), torch.tensor([[1e30, -math.inf, math.nan, 2.9]], device=device)
    for name in ("sum", "cumsum"):
        result = getattr(exact_ops, name)(x, 0, dtype=dtype)
        assert result.flatten().tolist() == [limits.max, limits.min, 0, 2]
        exact_ops.testing.assert_exact(result, name, x, 0, dtype=dtype)
