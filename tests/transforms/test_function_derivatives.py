"""The functions' derivatives: the bits of their documented steps, and their accuracy."""

import itertools
import math

import torch
from torch import func

import exact_ops
from exact_ops.testing import expected
from support import FLOATS, FUNCTIONS, POW, assert_same_bits, each, each_call_in, ordinary

LINEAR = 2 * math.sqrt(2 / math.pi)
CUBIC = LINEAR * 0.044715


def fma(a, b, c):
    return expected("fma", a, b, c)


def silu(g, a, r):
    s = expected("sigmoid", a)
    return g * fma(fma(s, -s, s), a, s)


def gelu(g, a, r):
    distribution = fma(expected("erf", a * math.sqrt(0.5)), 0.5, 0.5)
    return g * fma(a * expected("exp", a * a * -0.5), 1 / math.sqrt(2 * math.pi), distribution)


def gelu_tanh(g, a, r):
    s = expected("sigmoid", a * fma(a * a, CUBIC, LINEAR))
    return g * fma(fma(s, -s, s) * a, fma(a * a, 3 * CUBIC, LINEAR), s)


# Of float32 tensors: the gradient, the operand and the result.
STEPS = {
    "exp": lambda g, a, r: g * r,
    "exp2": lambda g, a, r: g * r * math.log(2),
    "expm1": lambda g, a, r: g * expected("exp", a),
    "log": lambda g, a, r: g / a,
    "log2": lambda g, a, r: g / a * math.log2(math.e),
    "log10": lambda g, a, r: g / a * math.log10(math.e),
    "log1p": lambda g, a, r: g / (a + 1),
    "sin": lambda g, a, r: g * expected("cos", a),
    "cos": lambda g, a, r: -(g * expected("sin", a)),
    "tanh": lambda g, a, r: g * fma(r, -r, 1),
    "erf": lambda g, a, r: g * expected("exp", -(a * a)) * (2 / math.sqrt(math.pi)),
    "sigmoid": lambda g, a, r: g * fma(r, -r, r),
    "silu": silu,
    "gelu": gelu,
    "gelu-tanh": gelu_tanh,
}


def operands_and_gradient(call, dtype, device="cpu", count=4000):
    a, b, g = (ordinary([count], dtype, device, seed) * 2 for seed in range(3))
    return *(a.abs() if call.name[:3] in ("log", "pow") else a, b)[: call.arity], g


@each_call_in(FLOATS, FUNCTIONS)
def test_bits_follow_the_documented_steps(device, call, dtype):
    *operands, g = operands_and_gradient(call, dtype, device)
    result, pull_back = func.vjp(call, *operands)
    wide_g, a, *b, r = (x.cpu().float() for x in (g, *operands, result))
    if call == POW:
        (b,) = b
        wanted = wide_g * (b * expected("pow", a, b - 1)), wide_g * (r * expected("log", a))
    else:
        wanted = (STEPS[str(call)](wide_g, a, r),)
        assert_same_bits(func.jvp(call, (*operands,), (g,))[1], wanted[0].to(dtype))
    for ours, steps in zip(pull_back(g), wanted, strict=True):
        assert_same_bits(ours, steps.to(dtype))


def worst_error(found, true):
    """Relative to the true value, or to 1 if that is less: torch's own sums cancel in the tails."""
    return ((found.double() - true).abs() / true.abs().clamp(min=1)).max().item()


@each_call_in([torch.float32, torch.bfloat16], FUNCTIONS)
def test_they_are_about_as_accurate_as_torchs(call, dtype):
    *operands, g = operands_and_gradient(call, dtype)
    true = func.vjp(call.in_torch, *(x.double() for x in operands))[1](g.double())
    ours, theirs = (func.vjp(f, *operands)[1](g) for f in (call, call.in_torch))
    for own, other, right in zip(ours, theirs, true, strict=True):
        assert worst_error(own, right) <= 2 * max(worst_error(other, right), torch.finfo(dtype).eps)


@each("call", FUNCTIONS)
def test_second_derivatives_in_any_mix_of_modes(device, call):
    *operands, _ = operands_and_gradient(call, torch.float32, device, 8)
    every = tuple(range(call.arity))
    true = func.hessian(call.in_torch, every)(*(x.double() for x in operands))
    for outer, inner in itertools.product((func.jacrev, func.jacfwd), repeat=2):
        found = outer(inner(call, every), every)(*operands)
        for own, right in zip(sum(found, ()), sum(true, ()), strict=True):
            assert worst_error(own, right) < 2**-19


def test_pow_at_zeros_and_with_numbers(device):
    x = torch.tensor([0.0, 0.0, 0.0, 2.0, -2.0], device=device)
    y = torch.tensor([0.0, 1.0, 2.0, 0.0, 3.0], device=device)
    for operands in (
        (x, y),
        (x, y.long()),
        (x, y.byte()),
        (x, 0),
        (x, 3),
        (x, 2.0),
        (0, y),
        (1.0, y),
    ):
        learnt = [k for k, z in enumerate(operands) if torch.is_tensor(z) and z.is_floating_point()]
        ours, theirs = (
            func.grad(lambda *z, f=f: f(*z).sum(), tuple(learnt))(*operands)
            for f in (POW, torch.pow)
        )
        for own, other in zip(ours, theirs, strict=True):
            assert_same_bits(own + 0.0, other + 0.0, any_nan=True)


def test_the_derivative_keeps_an_integer_exponent_exact(device):
    x = torch.tensor(-1.0, device=device)
    for exponent, slope in ((2**30, -(2.0**30)), (2**63, -(2.0**63))):
        assert func.grad(POW)(x, exponent).item() == slope


def test_a_number_that_becomes_zero_counts_as_zero():
    assert func.grad(lambda y: POW(1e-60, y))(torch.tensor(2.0)).item() == 0
    assert func.grad(lambda x: POW(x, 1e-60))(torch.tensor(0.0)).item() == 0


@each("exponent", [2.0**24, 2.0**24 + 2, 2.0**40, -(2.0**24), -(2.0**30)])
def test_the_slope_of_a_power_has_its_sign_at_a_huge_exponent(exponent, device):
    x = torch.tensor([-1.0, 1.0], device=device, requires_grad=True)
    powers = [POW(x, exponent), POW(x, torch.full_like(x, exponent))]
    with exact_ops.reproducible():
        for y in (*powers, x**exponent):
            assert torch.autograd.grad(y.sum(), x)[0].tolist() == [-exponent, exponent]
