"""The calls that the block leaves to torch's kernels, and those that only look as if it could."""

import itertools
import math
import os
import warnings

import pytest
import torch
from torch.nn import functional

import exact_ops
from exact_ops import NotReproducibleError, reproducible
from exact_ops._reproducible.rules.table import TABLE
from support import (
    DTYPES,
    FLOATS,
    assert_all_same,
    assert_same_bits,
    each,
    ordinary,
    run_python,
    specials,
    thread_count,
)

INF, NAN = math.inf, math.nan


@pytest.fixture
def T(device):
    """Makes a tensor. The test runs in the block."""
    with reproducible():
        yield lambda values, dtype=None: torch.tensor(values, dtype=dtype, device=device)


def test_scatters_cast_as_an_assignment_does(T):
    source, zeros = T([3e9, INF, NAN, -1e20]), T([0] * 4, torch.int32)
    for result in (
        torch.slice_scatter(zeros, source),
        torch.select_scatter(zeros[None], source, 0, 0)[0],
        torch.diagonal_scatter(zeros.diag(), source).diagonal(),
        torch.as_strided_scatter(zeros, source, (4,), (1,)),
        torch.complex(source, source).to(torch.int32),
    ):
        assert result.tolist() == [2**31 - 1, 2**31 - 1, 0, -(2**31)]


@each("channels", [1, 20])
@each("dims", [2, 3])
def test_a_window_of_minus_infinity_has_its_first_index(dims, channels, T):
    pool = getattr(functional, f"max_pool{dims}d")
    x = T(-INF).expand(1, 4, *[2] * (dims - 1), channels).clone().movedim(-1, 1)
    assert pool(x, 2, return_indices=True)[1].flatten().tolist() == [0, 2**dims] * channels


def test_int_mm_is_the_integer_product_without_vnni():
    script = """if True:
        import torch, exact_ops
        a, b = torch.randint(-128, 128, (2, 64, 64), dtype=torch.int8)
        print(exact_ops.reproducible()(torch._int_mm)(a, b).equal(a.int() @ b.int()))
    """
    process = run_python("-c", script, env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"})
    assert process.stdout == "True\n", process.stderr


def test_a_nan_equals_nothing_and_has_no_sign(T):
    x, signalling = T([NAN]), T([0x7F800001], torch.int32).view(torch.float32)
    assert not torch.equal(x, x)
    assert T([2.0]).copysign(-NAN).item() == 2
    assert torch.fmax(signalling, T([1.0])).item() == 1


@each("count", [1, 99])
def test_isin_compares_as_eq_does(count, T):
    assert torch.isin(0.1, T([0.1] * count))
    assert torch.isin(T([1, 1, 2]), T([2] * count), assume_unique=True).tolist() == [0, 0, 1]


def test_integers_are_computed_in_the_promoted_dtype_wherever_they_are_stored(T):
    assert T([5], torch.uint8).clamp_(min=T([-1])).item() == 5
    assert T([5], torch.int32).clamp_max_(T([2**32])).item() == 5
    assert T([64], torch.int8).bitwise_right_shift_(T([256])).item() == 0
    assert torch.bitwise_left_shift(T([1], torch.uint8), 8, out=T([9], torch.int32)).item() == 0
    assert torch.add(T([2**24 + 1]), T([0]), out=T([0], torch.float64)).item() == 2**24 + 1


def test_a_float_bound_gives_integers_a_positive_zero(T):
    assert_same_bits(T([0, 1]).clamp(max=-0.0), T([0.0, 0.0]))


def test_a_large_float64_gradient_is_finite(T):
    g, found = T([1e300], torch.float64), T([0.0])
    torch._amp_foreach_non_finite_check_and_unscale_([g], found, T([0.5]))
    assert (g.item(), found.item()) == (5e299, 0)
    torch._amp_foreach_non_finite_check_and_unscale_([g * INF], found, T([0.5]))
    assert found.item() == 1


def test_integers_do_not_pass_through_floats(T, device):
    big = 2**60 + 1
    window = T([[[203, 127, 38], [218, 80, 215], [241, 213, 33]]])
    assert functional.avg_pool2d(window, 3).item() == 152
    assert functional.avg_pool1d(T([[big, big + 1, -7, -8]]), 2).tolist() == [[big, -7]]
    assert torch.arange(big, big + 512, 1.0, dtype=torch.int64, device=device)[0].item() == big
    assert torch.ops.aten.threshold_backward(T([5]), T([2**24 + 1]), 2**24).item() == 5
    with pytest.raises(NotReproducibleError, match="median"):
        T([], torch.int32).median()


@each("dtype", [torch.float32, torch.float64])
def test_a_product_does_not_overflow_on_its_way(dtype, T):
    x = T([0.0] + [2.0] * 3000, dtype).requires_grad_()
    assert not x.cumprod(0).any()
    assert x.prod() == 0
    assert not torch.autograd.grad(x.cumprod(0).sum(), x)[0][1:].any()
    there_and_back = T([2.0**-100] * 16 + [2.0**100] * 16 + [3], dtype)
    assert there_and_back.prod() == there_and_back.cumprod(0)[-1] == 3


@each("name", ["prod", "cumprod"])
def test_a_line_at_risk_changes_no_other_lines_product(name, T, device):
    def with_gradient(x):
        y = getattr(x.requires_grad_(), name)(1)
        return y[0], torch.autograd.grad(y[0].sum(), x)[0][0]

    x = torch.stack([ordinary([99], device=device), T([1e30] * 99)])
    assert_all_same(with_gradient(x.clone()), with_gradient(x[:1].clone()))
    assert_same_bits(torch.vmap(getattr(torch, name), (0, None))(x, 0), getattr(x, name)(1))


@pytest.mark.filterwarnings("ignore:.*chain_matmul")
def test_a_chain_of_products_goes_from_left_to_right(T, device):
    x, a, b = (ordinary(shape, device=device) for shape in ([64, 257], [257, 64], [64, 8]))
    wanted = exact_ops.matmul(exact_ops.matmul(x, a), b)
    assert_same_bits(torch.linalg.multi_dot([x, a, b]), wanted)
    assert_same_bits(torch.linalg.multi_dot([x[0], a, b[:, 0]]), wanted[0, 0])
    assert_same_bits(torch.chain_matmul(x, a, b, out=T([])), wanted)


def test_a_write_reads_all_its_operands_first(T, device):
    x = torch.arange(2.0**20, device=device).view(1024, 1024)
    moved, added = x.clone(), x.clone()
    with thread_count(4):
        moved[1:, :1000] = moved[:-1, :1000]
        added[1:, :1000] += added[:-1, :1000]
        last = torch.as_strided_scatter(x.new_zeros(2047), x, (1024, 1024), (1, 1))
    assert_same_bits(moved[1:, :1000], x[:-1, :1000])
    assert_same_bits(added[1:, :1000], x[1:, :1000] + x[:-1, :1000])
    assert_same_bits(last, torch.cat([x[:, 0], x[-1, 1:]]))


def test_a_write_to_elements_that_share_memory_is_refused(T):
    x = T([0.0] * 9)
    with pytest.raises(NotReproducibleError, match="share memory"):
        x.unfold(0, 3, 1).add_(1)
    x.unfold(0, 3, 1).fill_(2)
    x.as_strided((2, 3), (3, 2)).add_(1)  # interleaved
    assert x.tolist() == [3, 2, 3, 3, 3, 3, 2, 3, 2]


def edge_values(dtype):
    if dtype in FLOATS:
        return specials(dtype)
    if dtype is torch.bool:
        return torch.tensor([False, True])
    limits = torch.iinfo(dtype)
    small = torch.tensor([0, 1, 2, 3, 6, 7, 8, 31, 32, 63, 64, 100, -1, -2, -7]).to(dtype)
    return torch.cat([small, torch.tensor([limits.min + 1, limits.max], dtype=dtype)])


def calls_on_edge_values(name, dtype, device):
    """Good ones for each op that rounds nothing, which are bad ones for most others."""
    a, b = torch.cartesian_prod(edge_values(dtype), edge_values(dtype)).T.to(device)
    rows, wider = b.view(len(edge_values(dtype)), -1), edge_values(torch.int64)[:1].to(device) + 300
    calls = [(a,), (a, b), (a, 3), (a, -0.0), (a, 0.1), (a, wider), (a, b.double()), (rows, 1)]
    calls += [(rows.T, 0), (a, b, a), (a, b.sort()[0]), (b.sort()[0], a), (rows[None], [2, 2])]
    for form, arguments in itertools.product((name, f"{name}_"), calls):
        try:
            first = arguments[0].clone()
            yield getattr(torch.ops.aten, form)(first, *arguments[1:])
        except (AttributeError, IndexError, RuntimeError, TypeError):
            yield None


KEPT = [name for name, rule in TABLE.items() if rule.run is None and not rule.takes_any]
KEPT += [
    "amax",
    "amin",
    "clamp",
    "clamp_max",
    "clamp_min",
    "copysign",
    "fmax",
    "fmin",
    "max",
    "maximum",
    "min",
    "minimum",
]
KEPT += ["add", "mul", "neg", "relu", "round", "signbit", "sort", "sub", "sum", "isin"]


@each("dtype", DTYPES)
def test_the_kept_kernels_agree_on_edge_values(dtype, gpu):
    differing, compared = [], 0
    with reproducible(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in KEPT:
            results = zip(*(calls_on_edge_values(name, dtype, own) for own in ("cpu", gpu)))
            for k, pair in enumerate(results):
                if pair[0] is not None and pair[1] is not None:
                    compared += 1
                    if exact_ops.digest(pair[0]) != exact_ops.digest(pair[1]):
                        differing.append((name, k))
    assert differing == []
    assert compared > 200
