"""What torch leaves to the device though nothing is rounded: ties, zeros, repeats and casts."""

import math

import pytest
import torch
from formulas import of_x
from torch.nn import functional
from torch.utils._pytree import tree_leaves

import exact_ops
from support import FLOATS, INTEGERS, assert_same_bits, each, ordinary, specials


@pytest.fixture(autouse=True)
def _in_the_block():
    with exact_ops.reproducible():
        yield


@each("dtype", FLOATS)
@each("length", [9, 40_000])
def test_ties_keep_their_order(device, dtype, length):
    x = torch.tensor([0.0, -0.0, 1, math.nan, -math.nan, -2], dtype=dtype)
    x = x[torch.randint(6, (length,))]
    keys = [math.inf if math.isnan(value) else value for value in x.tolist()]
    rising = sorted(range(length), key=keys.__getitem__)
    falling = sorted(range(length), key=lambda i: -keys[i])
    x = x.to(device)
    assert x.argsort().tolist() == rising
    assert_same_bits(x.sort(descending=True).values, x[falling])
    assert x.topk(length // 2).indices.tolist() == falling[: length // 2]
    assert x.topk(5, largest=False, sorted=False).indices.tolist() == rising[:5]
    assert x.kthvalue(4).indices.item() == rising[3]
    numbers = length - keys.count(math.inf)
    assert x.nanmedian(0).indices.item() == rising[(numbers - 1) // 2]


@each("dtype", FLOATS)
@each("largest", [False, True])
def test_topk_of_long_lines_is_the_start_of_the_sort(device, dtype, largest):
    values = torch.cat([specials(dtype), ordinary([3000], dtype)])
    x = values[torch.randint(len(values), (2, 5000, 3))].to(device)
    for y in (x, x.abs(), -x.abs()):
        for ours, wanted in zip(y.topk(200, -2, largest), y.sort(-2, largest)):
            assert_same_bits(ours, wanted[:, :200])
            assert ours.is_contiguous()


@each("dtype", FLOATS)
def test_an_extreme_of_zero_is_positive(device, dtype):
    x = torch.tensor([-0.0, 0.0, -0.0] * 33, dtype=dtype, device=device)
    y = x.roll(1)
    results = [x.maximum(y), x.minimum(y), x.fmax(y), x.relu(), x.clone().relu_(), x.clamp(0, 1)]
    results += [x.clamp(y), functional.hardtanh(x, -1, 0), x.amax(), x.min(), *x.aminmax()]
    results += [x.scatter_reduce(0, torch.zeros_like(x).long(), y, "amin")[0]]
    for result in results:
        assert_same_bits(result, torch.zeros_like(result))


def test_the_sign_of_a_nan_is_not_seen(device):
    x = torch.tensor([math.nan, -math.nan, -1], device=device)
    assert x.signbit().tolist() == [False, False, True]
    assert torch.ones_like(x).copysign(x).tolist() == [1, 1, -1]


@each("dtype", [torch.float32, torch.int64])
def test_the_last_write_wins(device, dtype):
    index = torch.randint(7, (50_000,), device=device)
    values, zeros = torch.arange(50_000, device=device).to(dtype), index.new_zeros(7, dtype=dtype)
    wanted = [value for _, value in sorted(dict(zip(index.tolist(), values.tolist())).items())]
    assert zeros.scatter(0, index, values).tolist() == wanted
    assert zeros.index_copy(0, index, values).tolist() == wanted
    assert zeros.put(index, values).tolist() == wanted
    wide = zeros.new_zeros(2, 7, 3)
    wide[:, index - 7] = values[:, None]
    assert wide[1, :, 2].tolist() == wanted
    wide[index * 0, :, index % 1] = values[:, None]
    assert wide[0, :, 0].tolist() == [49_999] * 7


def test_repeated_indices_add_exactly(device):
    values = torch.tensor([2.0**100, 1, -(2.0**100)] * 999, device=device)
    index, start = torch.ones_like(values).long(), values.new_full([2], 0.5)
    for result in (
        start.index_put((index,), values, accumulate=True),
        start.scatter_add(0, index, values),
        start.index_add(0, index, values),
        start.scatter_reduce(0, index, values, "sum"),
    ):
        assert result.tolist() == [0.5, 999.5]


@each("source", FLOATS)
@each("dtype", INTEGERS)
def test_casts_to_integers_saturate(device, source, dtype):
    limits = torch.iinfo(dtype)
    edges = torch.tensor([limits.min - 1.0, limits.max + 1.0, limits.max - 0.5, -300.7, 300.7])
    x = torch.cat([specials(source), edges.to(source)]).to(device)
    wanted = [
        0 if math.isnan(y) else min(int(min(max(y, limits.min), 2.0**64)), limits.max)
        for y in x.tolist()
    ]
    assert x.to(dtype).tolist() == wanted
    assert torch.empty(len(x), dtype=dtype).copy_(x).tolist() == wanted
    assert x[:, None].sum(1, dtype=dtype).tolist() == wanted


def test_a_cast_to_float8_saturates(device):
    x = torch.tensor([1000, -math.inf, 0.3, 465], device=device)
    assert x.to(torch.float8_e4m3fn).float().tolist() == [448, -448, 0.3125, 448]


@each("dtype", [torch.float16, torch.bfloat16, torch.float8_e5m2])
def test_a_cast_from_float64_goes_through_float32(device, dtype):
    above_a_tie = 1 + torch.finfo(dtype).eps / 2 + 2.0**-40
    x = torch.full([40], above_a_tie, dtype=torch.float64, device=device)
    like = torch.empty(40, dtype=dtype, device=device)
    results = [x.to(dtype), x.type_as(like), like.clone().copy_(x), like.clone().fill_(x[0])]
    if dtype.itemsize == 2:
        results.append(x.half() if dtype is torch.float16 else x.bfloat16())
        leaf = torch.ones_like(like, requires_grad=True)
        results += torch.autograd.grad(leaf.double(), leaf, x)
    for result in results:
        assert result.float().tolist() == [1] * 40


@each("dtype", FLOATS[:3])
def test_numbers_and_alpha_round_once(device, dtype):
    x, y = (ordinary([999], dtype, device, seed) for seed in (1, 2))
    third = torch.tensor(1 / 3, dtype=torch.float64)
    exact = exact_ops.testing.assert_exact
    exact(x + 0.1, "fma", x, 1, 0.1)
    exact(0.1 - x, "fma", x, -1, 0.1)
    exact(x * third, "fma", x, 1 / 3, -0.0)
    exact(torch.sub(x, y, alpha=0.3), "fma", y, -0.3, x)
    exact(torch._foreach_add([x], [y], alpha=0.3)[0], "fma", y, 0.3, x)
    exact(torch.add(x, y, alpha=0.3, out=x.new_empty(0)), "fma", y, 0.3, x)
    exact(3 / x, "div", 3, x)
    exact(x.exp(), "exp", x)
    exact(x.clone().pow_(3), "pow", x, 3)


def test_a_window_of_minus_infinity_has_its_first_index(device):
    x = torch.full([1, 2, 4, 4], -math.inf, device=device).to(memory_format=torch.channels_last)
    assert functional.max_pool2d_with_indices(x, 2)[1][0, 1].tolist() == [[0, 2], [8, 10]]


def test_an_unchanged_size_is_not_interpolated(device):
    x = ordinary([1, 1, 2, 2], device=device)
    assert_same_bits(functional.interpolate(x, scale_factor=1.4, mode="bilinear"), x)


def images(x):
    return x[:576].view(2, 2, 12, 12)


def along_both(function):
    return lambda x, y: [function(z.view(-1, 24), dim) for z in (x, y) for dim in (0, 1)]


# Of the ops that the table leaves to torch, those that look at floats' values.
KEPT = {
    **{
        name: of_x(getattr(torch, name))
        for name in [
            "abs",
            "all",
            "any",
            "ceil",
            "count_nonzero",
            "floor",
            "frac",
            "isinf",
            "isnan",
            "isneginf",
            "isposinf",
            "logical_not",
            "nan_to_num",
            "neg",
            "sgn",
            "sign",
            "trunc",
            "round",
            "frexp",
            "nonzero",
        ]
    },
    **{
        name: getattr(torch, name)
        for name in [
            "eq",
            "ge",
            "gt",
            "le",
            "lt",
            "ne",
            "heaviside",
            "isin",
            "logical_and",
            "logical_or",
            "logical_xor",
            "nextafter",
            "add",
            "sub",
            "mul",
        ]
    },
    **{
        name: along_both(getattr(torch, name))
        for name in ["argmax", "argmin", "cummax", "cummin", "max", "min"]
    },
    "numbers": lambda x, y: [x == 0.1, x < 0.1, x >= 1e-41, x * 0.1, x + 0.1, x - 3],
    "fills": lambda x, y: [x.masked_fill(y > 0, 0.1), torch.full_like(x, 1e-41)],
    "casts": lambda x, y: [*map(x.to, (*FLOATS, torch.bool)), x.to(torch.float8_e5m2).float()],
    "searchsorted": lambda x, y: [
        torch.searchsorted(x[x == x].sort().values, y, right=right) for right in (False, True)
    ],
    "bucketize": lambda x, y: torch.bucketize(y, x[x == x].sort().values),
    "max_pool2d": lambda x, y: functional.max_pool2d_with_indices(images(x), 3, 2, 1),
    "max_pool3d": lambda x, y: functional.max_pool3d_with_indices(images(x), 2),
    "adaptive_max_pool2d": lambda x, y: functional.adaptive_max_pool2d_with_indices(images(x), 5),
    "adaptive_max_pool3d": lambda x, y: functional.adaptive_max_pool3d_with_indices(images(x), 2),
}


@each("name", KEPT)
def test_the_kernels_that_stay_torchs_agree_on_special_values(name, device):
    """The CPU's vector loops are compared with its strided ones."""
    for dtype in FLOATS:
        values = specials(dtype)
        others = torch.stack([ordinary([2400], dtype, seed=seed) for seed in (1, 2)], 1)
        zeros = values[[0, 12]][torch.randint(2, (240, 2), generator=torch.Generator())]
        pairs = torch.cat([torch.cartesian_prod(values, values), zeros, others, others.round()])
        found = KEPT[name](*pairs.T.contiguous().to(device))
        for own, wanted in zip(*map(tree_leaves, (found, KEPT[name](*pairs.T))), strict=True):
            assert_same_bits(own, wanted, any_nan=True)
