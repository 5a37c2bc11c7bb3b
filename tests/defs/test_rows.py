"""softmax and the norms have the bits of their formulas, forward and backward."""

import math
from functools import partial

import pytest
import torch

import exact_ops
from exact_ops.testing import expected
from line_support import SHORT_FLOATS, activations, checked, gradients, layouts
from support import assert_same_bits, each, ordinary, specials

SOFTMAXES = ("softmax", "log_softmax")
NORMS = ("rms_norm", "layer_norm")
SHAPES = [(33, 1), (33, 2), (132, 7), (33, 64), (22, 257), (11, 1032), (11, 4608)]


def arguments_for(name, x, weights_dtype=None):
    """For the last dimension."""
    if name in SOFTMAXES:
        return [-1]
    seeds = range(1 + (name == "layer_norm"))
    weights = (ordinary(x.shape[-1:], weights_dtype or x.dtype, x.device, seed) for seed in seeds)
    return [x.shape[-1:], *weights]


@each("dtype", SHORT_FLOATS)
@each("name", SOFTMAXES + NORMS)
def test_hard_rows_in_any_layout(target, name, dtype):
    function = getattr(exact_ops, name)
    for rows, length in SHAPES:
        x = activations(rows, length, dtype, target)
        rest = arguments_for(name, x)
        wanted = expected(name, x, *rest)
        for laid in layouts(x):
            assert_same_bits(function(laid, *rest), wanted)
            if name in SOFTMAXES:
                assert_same_bits(function(laid.T, 0).T, wanted)
        assert_same_bits(function(x[3], *rest), wanted[3])


@each("name", SOFTMAXES + NORMS)
def test_a_vocabulary(target, name):
    for length, dtype, kind in ((256_000, torch.float32, 1), (50_257, torch.bfloat16, 2)):
        x = activations(2, length, dtype, target, kind)
        checked(name, x, *arguments_for(name, x))


@each("dtype", [torch.bfloat16, torch.float16])
def test_a_long_16_bit_softmax_is_the_float32_one_cast(gpu, dtype):
    """Enough results for thousands to lie too near a midpoint for CUDA's float32 estimate."""
    x = torch.randn(256, 100_000, generator=torch.Generator().manual_seed(0)).to(gpu)
    x = (x * torch.logspace(-1, 1.3, 256, device=gpu)[:, None]).to(dtype)
    x[::3, ::2], x[5, 7], x[6], x[7, 0] = -math.inf, math.nan, -math.inf, math.inf
    wanted = exact_ops.softmax(x.float(), 1).to(dtype)
    assert_same_bits(exact_ops.softmax(x, 1), wanted, any_nan=True)


@each("name", SOFTMAXES)
def test_along_any_dimension(target, name):
    x = activations(12, 70, torch.float32, target).view(3, 4, 7, 10)
    for dim in range(-4, 4):
        wanted = expected(name, x, dim)
        for laid in layouts(x):
            assert_same_bits(getattr(exact_ops, name)(laid, dim), wanted)
    for shape in ((), (0,), (3, 0), (0, 3)):
        checked(name, torch.ones(shape, device=target), -1)
    for dtype in (torch.int32, torch.bfloat16, torch.float64):
        checked(name, ordinary([3, 9], dtype, target), 1, torch.float32)


@each("dtype", SHORT_FLOATS)
def test_the_norms_options(target, dtype):
    x = activations(22, 24, dtype, target).view(2, 11, 4, 6)
    for weights_dtype in (dtype, torch.float32):
        weight, bias = (ordinary([4, 6], weights_dtype, target, seed) for seed in range(2))
        for laid, w in zip(layouts(x), reversed([*layouts(weight)])):
            checked("rms_norm", laid, (4, 6), w)
            checked("layer_norm", laid, [4, 6], w, bias, 0.0)
        checked("layer_norm", x, (4, 6), bias=bias, eps=1e-50)
        checked("layer_norm", x, (4, 6), weight, None, 3, False)
    for name in NORMS:
        checked(name, x, x.shape, eps=0.1)
        checked(name, x[:0], [6])
        checked(name, x[..., :0], [4, 0])
    assert_same_bits(exact_ops.rms_norm(x, [6]), exact_ops.rms_norm(x, [6], eps=2**-23))


@each("dtype", SHORT_FLOATS)
@each("name", SOFTMAXES + NORMS)
def test_every_pair_of_special_values(target, name, dtype):
    x = torch.cartesian_prod(*[specials(dtype).to(target)] * 2)
    checked(name, x, *arguments_for(name, x))


@each("name", SOFTMAXES)
def test_masked_padding_changes_no_bit(device, name):
    function, x = getattr(exact_ops, name), ordinary([5, 100], device=device) * 9
    padded = torch.nn.functional.pad(x, (3, 4000), value=-math.inf)
    for result, same in zip(
        gradients(lambda x: function(x, 1), [x]),
        gradients(lambda x: function(x, 1)[:, 3:103], [padded]),
    ):
        assert_same_bits(same if same.shape == x.shape else same[:, 3:103], result)


def test_the_exponential_of_softmax_is_right_for_every_operand(device):
    """The kernel does not check its rounding, so this tries every operand.

    If the incoming gradient sums to -1, log_softmax's backward returns the exponential itself.
    """
    count = 1 << (18 if device.type == "cpu" else 26)
    gradient = torch.zeros(count // 1024, 1025, device=device)
    gradient[:, -1] = -1
    x, steps = torch.zeros_like(gradient), torch.arange(count, device=device).int().view(-1, 1024)
    # From -0 to -128, and on to -inf in strides: all those exponentials are 0.
    for first in (*range(0, 0x43000000, count), *range(0x7F800001 - count, 0x43000000, -(1 << 26))):
        torch.add(steps, first - 2**31, out=x.view(torch.int32)[:, :-1])
        found = torch.ops.exact._log_softmax_backward(x, gradient, 1)
        assert torch.equal(found[:, :-1], exact_ops.exp(x)[:, :-1])


def backward_by_formula(name, x, y, g, weight=None, bias=None):
    """The steps of docs/contract.md, each from a reference."""

    def fma(a, b, c):
        return expected("fma", a.float(), b, c)

    def times(a, b):
        return fma(a, b, -0.0)

    def minus(a, b):
        return fma(b, -1, a)

    def mean(terms):
        return expected("mean", terms.float(), -1, True)

    if name == "softmax":
        return [times(minus(g, expected("sum", times(g, y), -1, True)), y)]
    if name == "log_softmax":
        return [fma(expected("exp", y.float()), -expected("sum", g.float(), -1, True), g)]
    d, h = (x if name == "rms_norm" else minus(x, mean(x))), times(g, weight)
    scale = expected("rsqrt", fma(mean(times(d, d)), 1, 2**-23 if name == "rms_norm" else 1e-5))
    n = times(d, scale)
    of_x = times(fma(n, -mean(times(h, n)), h if name == "rms_norm" else minus(h, mean(h))), scale)
    once = {"result_dtype": weight.dtype, "round_once": True}
    of_weights = [expected("sum", terms, 0, **once) for terms in (times(g, n), g.float())]
    return [of_x, *of_weights[: 1 + (bias is not None)]]


@each("dtype", SHORT_FLOATS)
@each("name", SOFTMAXES + NORMS)
def test_gradients_have_the_bits_of_their_formulas_fused_or_not(target, name, dtype):
    for rows, length in ((33, 1), (2100, 8), (22, 257), (11, 2056)):
        hard = activations(rows, length, dtype, target), activations(rows, length, dtype, target, 4)
        usual = [ordinary([rows, length], dtype, target, seed) for seed in range(2)]
        for (x, g), weights_dtype in ((hard, dtype), (usual, torch.float32), (usual, dtype)):
            shape, *weights = arguments_for(name, x, weights_dtype)
            y = expected(name, x, shape, *weights)
            wanted = backward_by_formula(name, *(t.cpu() for t in (x, y, g, *weights)))
            for k, (own, laid) in enumerate(zip(layouts(x), [g, *layouts(g)])):
                leaves = [t.detach().requires_grad_() for t in (own, *weights)]
                result = getattr(exact_ops, name)(leaves[0], shape, *leaves[1:])
                found = torch.autograd.grad(result, leaves, laid, create_graph=k == 1)
                for gradient, same in zip(found, wanted, strict=True):
                    assert_same_bits(gradient, same.to(gradient.dtype), any_nan=True)


@each("dtype", [torch.bfloat16, torch.float32])
@each("name", SOFTMAXES + NORMS)
def test_as_close_to_float64_as_torch(name, dtype):
    x = ordinary([64, 1000], dtype) * 3 + 1
    shape, *weights = arguments_for(name, x)
    options = {"eps": 1e-5} if name in NORMS else {}

    def run(module, to):
        function = partial(getattr(module, name), **options)
        return gradients(lambda x, *w: function(x, shape, *w), [t.to(to) for t in (x, *weights)])

    for ours, theirs, real in zip(
        run(exact_ops, dtype), run(torch, dtype), run(torch, torch.float64)
    ):
        assert (ours - real).norm() <= 1.25 * (theirs - real).norm()


def test_a_row_has_a_limit(device):
    with pytest.raises(
        RuntimeError, match=r"exact_ops.softmax: a row must have fewer than 2\*\*31"
    ):
        exact_ops.softmax(torch.ones((), device=device).expand(2**31), 0)
