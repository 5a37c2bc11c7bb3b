"""exp, log, pow and the activations, beyond the sweeps of `verify`."""

import math
from fractions import Fraction

import pytest
import torch

import exact_ops
from exact_ops._oracle.function_cases import powers
from exact_ops._oracle.samples import FORMATS, Sampler
from exact_ops.testing import expected, hard_cases
from support import (
    FLOATS,
    FUNCTIONS,
    INTEGERS,
    POW,
    assert_same_bits,
    each,
    each_call_in,
    flushing_subnormals,
    jit_traces,
    ordinary,
    read_reported_case,
    read_vectors,
    specials,
    structured,
)

INF, NAN = math.inf, math.nan
OF_ONE = [call for call in FUNCTIONS if call.arity == 1]
WITH_VECTORS = [call for call in FUNCTIONS if call.name not in ("sigmoid", "silu", "gelu")]


@each("call", WITH_VECTORS)
def test_public_vectors(target, call):
    operands, results = read_vectors(f"functions/{call.name}_f32")
    assert_same_bits(call(*(x.to(target) for x in operands)), results)
    assert_same_bits(call.expected(*operands), results)


@each("name", ["exp", "expm1", "tanh", "sigmoid", "pow", "gelu"])
def test_reported_cases(target, name):
    *operands, result = read_reported_case(name)
    operands = [x.to(target) if torch.is_tensor(x) else x for x in operands]
    for namespace in (exact_ops, torch.ops.exact):
        assert_same_bits(getattr(namespace, name)(*operands), result)


def by_mpfr(call, dtype, *operands):
    gmpy2 = pytest.importorskip("gmpy2", reason="it comes with the test extra")
    x, *rest = map(gmpy2.mpfr, operands)
    # Enough to tell silu and gelu of the least x from x / 2.
    with gmpy2.context(precision=400):
        inner = gmpy2.sqrt(2 / gmpy2.const_pi()) * (x + gmpy2.mpfr("0.044715") * x**3)
        value = {
            "pow": lambda: x ** rest[0],
            "sigmoid": lambda: 1 / (1 + gmpy2.exp(-x)),
            "silu": lambda: x / (1 + gmpy2.exp(-x)),
            "gelu": lambda: x * gmpy2.erfc(-x / gmpy2.sqrt(2)) / 2,
            "gelu-tanh": lambda: x / (1 + gmpy2.exp(-2 * inner)),
        }.get(str(call), lambda: getattr(gmpy2, call.name)(x))()
    precision, exponent_bits, _ = FORMATS[dtype]
    emax = 2 ** (exponent_bits - 1)
    with gmpy2.context(
        precision=precision, emin=4 - emax - precision, emax=emax, subnormalize=True
    ):
        return float(value * 1)


@each_call_in(FLOATS, FUNCTIONS)
def test_the_reference_agrees_with_mpfr(call, dtype):
    edges = structured(700, dtype, "cpu", call.arity)
    operands = [torch.cat(x) for x in zip(hard_cases(call.name, dtype, 700), edges)]
    operands = [x[operands[0].isfinite()] for x in operands]
    wanted = [by_mpfr(call, dtype, *case) for case in zip(*(x.tolist() for x in operands))]
    assert_same_bits(call.expected(*operands), torch.tensor(wanted, dtype=dtype), any_nan=True)


# At -inf, -0, +0 and +inf.
LIMITS = {
    **dict.fromkeys(["exp", "exp2"], (0.0, 1, 1, INF)),
    **dict.fromkeys(["log", "log2", "log10"], (NAN, -INF, -INF, INF)),
    **dict.fromkeys(["tanh", "erf"], (-1, -0.0, 0.0, 1)),
    **dict.fromkeys(["silu", "gelu"], (-0.0, -0.0, 0.0, INF)),
    "expm1": (-1, -0.0, 0.0, INF),
    "log1p": (NAN, -0.0, 0.0, INF),
    "sin": (NAN, -0.0, 0.0, NAN),
    "cos": (NAN, 1, 1, NAN),
    "sigmoid": (0.0, 0.5, 0.5, 1),
}


@each_call_in(FLOATS, OF_ONE)
def test_zeros_and_infinities(target, call, dtype):
    x = torch.tensor([-INF, -0.0, 0.0, INF], dtype=dtype, device=target)
    assert_same_bits(call(x), torch.tensor(LIMITS[call.name], dtype=dtype), any_nan=True)


POWERS = [
    (-0.0, 0.5, 0.0),
    (-INF, 0.5, INF),
    (-0.0, 3, -0.0),
    (-0.0, -3, -INF),
    (-0.0, -2, INF),
    (-INF, -3, -0.0),
    (-8, 0.25, NAN),
    (-2, 3, -8),
    (-1, INF, 1),
    (-1, NAN, NAN),
    (1, NAN, 1),
    (NAN, 0.0, 1),
    (0.5, -INF, INF),
    (-0.5, INF, 0.0),
    (6561, 0.375, 27),
]


@each("dtype", FLOATS[:3])
def test_special_powers(target, dtype):
    for x, y, power in POWERS:
        base, wanted = (torch.full([70], float(z), dtype=dtype) for z in (x, power))
        for exponent in (y, torch.full([70], float(y), dtype=dtype, device=target)):
            assert_same_bits(POW(base.to(target), exponent), wanted, any_nan=True)


def test_powers_that_are_ties_go_to_even(target):
    cases = [(4097, 2, 4097**2), (11, 7, 11**7), (259**2, 1.5, 259**3), (29**4, 1.25, 29**5)]
    cases += [(2.0**-75, 2, Fraction(1, 2**150)), (3 * 2.0**-50, 3, Fraction(27, 2**150))]
    x, y, exact = (
        torch.tensor(list(map(float, column)), dtype=torch.float64) for column in zip(*cases)
    )
    assert (exact.float() != exact).all()
    assert_same_bits(POW(x.float().to(target), y.float().to(target)), exact.float())


@each("dtype", FLOATS[:3])
def test_hard_powers(target, dtype):
    POW.check(*(x.to(target) for x in powers(Sampler(20_000), dtype)))


@each("dtype", FLOATS[:2])
def test_a_16_bit_power_is_rounded_straight_from_wider_operands(target, dtype):
    base = torch.ones(70, dtype=dtype, device=target)
    midpoint = 1 + torch.finfo(dtype).eps / 2
    # The float32 result is the midpoint each time.
    for exponent, wanted in ((1, 1), (1 + 2**-23, 1 + torch.finfo(dtype).eps)):
        tensors = torch.tensor(midpoint), torch.tensor(float(exponent)).expand(70).to(target)
        result = torch.ops.exact._pow(*tensors, dtype)
        assert_same_bits(result, base * wanted)
    POW.check(midpoint, ordinary([5000], dtype, target).round())


@each("exponent", [2**24 + 1, 2**53 + 1, 2**63 - 1, -(2**62) - 1, 2**64 - 1])
def test_an_integer_exponent_is_exact(target, exponent):
    x = torch.cat([specials(torch.float32), torch.tensor([-1 - 2**-23])]).to(target)
    assert POW.check(x, exponent)[x == -1].tolist() == [-1]
    if exponent < 2**63:
        exponents = torch.tensor([exponent, exponent - 1], device=target).repeat(40)[::3, None]
        assert POW.check(x, exponents)[:2, x == -1].tolist() == [[-1], [1]]
    if exponent == 2**24 + 1:
        assert POW(x, exponent)[-1] != -POW(x, exponent - 1)[-1]


@each("dtype", INTEGERS)
def test_integer_powers_are_torchs(target, dtype):
    x, y = powers(Sampler(5000), dtype)
    assert_same_bits(POW.check(x.to(target), y.to(target)), torch.pow(x, y))
    assert_same_bits(POW.check(x.to(target), 5), x * x * x * x * x)
    assert_same_bits(POW.check(3, y.to(target)), torch.pow(3, y))


@each_call_in([torch.int32], OF_ONE)
@each("default", FLOATS[:3])
def test_integers_become_float32_first(target, call, dtype, default, default_dtype):
    x = torch.cat([torch.arange(-3000, 3000), *structured(3000, dtype, "cpu", 1)]).to(target, dtype)
    default_dtype(default)
    assert call.check(x).dtype == default


def test_going_through_float32_would_be_wrong_in_float16(target):
    x = torch.arange(2**16).short().view(torch.float16)
    x = x[x.isfinite()].to(target)
    wrong = [int((f(x) != f(x.float()).half()).sum()) for f in (exact_ops.exp, exact_ops.sigmoid)]
    assert wrong == [2, 7]


@each("call", FUNCTIONS)
def test_float64_is_refused_with_the_reason(device, call, default_dtype):
    operands = [torch.ones(3, dtype=torch.float64, device=device)] * call.arity
    out = torch.zeros(3, dtype=torch.float64, device=device)
    message = rf"exact_ops\.{call.name}.*float64 results are not supported, as"
    for function in (call, call.operator):
        with pytest.raises(RuntimeError, match=message):
            function(*operands, out=out)
    assert not out.any()
    if call.arity == 1 and call.takes(torch.int64):
        default_dtype(torch.float64)
        with pytest.raises(RuntimeError, match=message):
            call(torch.arange(3))


def test_bad_arguments():
    x, n = torch.ones(3), torch.arange(3)
    for call, message in (
        (lambda: exact_ops.gelu(x, approximate="erf"), "gelu: approximate must be 'none' or"),
        (lambda: exact_ops.silu(x, True, out=x), "silu: out cannot go with inplace"),
        (lambda: exact_ops.silu(n), "silu: the result must be a float"),
        (lambda: exact_ops.pow(n, -1), "pow: an integer cannot be raised to a negative"),
        (lambda: exact_ops.pow(n, 2**63), "pow: the exponent of an integer must be below"),
    ):
        with pytest.raises(RuntimeError, match=message):
            call()
    with pytest.raises(TypeError, match="no reference for exp in float64"):
        expected("exp", x.double())


def test_silu_in_place(device):
    leaf = ordinary([99], device=device).requires_grad_()
    x, plain = leaf * 1, leaf.detach().clone()
    assert exact_ops.silu(x, inplace=True) is x
    with torch.no_grad():
        assert exact_ops.silu(plain, True) is plain
    for result in (x, plain):
        assert_same_bits(result, expected("silu", leaf))
    assert_same_bits(*(torch.autograd.grad(y.sum(), leaf)[0] for y in (x, exact_ops.silu(leaf))))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_silu_in_place_can_be_differentiated_after_any_trace():
    class Model(torch.nn.Module):
        def forward(self, x):
            return exact_ops.silu(x * 1, inplace=True)

    x = ordinary([9])
    with torch.no_grad():
        exported = torch.export.export(Model(), (x,)).module()
        traces = [exported, torch.fx.symbolic_trace(Model()), *jit_traces(Model(), x)]
    x.requires_grad_()
    for traced in (*traces, torch.vmap(Model())):
        assert_same_bits(*(torch.autograd.grad(f(x).sum(), x)[0] for f in (traced, exact_ops.silu)))


def test_the_referee_knows_torchs_special_functions():
    x = ordinary([9])
    for name, function in (("sigmoid", torch.special.expit), ("erf", torch.special.erf)):
        assert_same_bits(expected(function, x), expected(name, x))


def test_the_mode_leaves_them_to_torch():
    x = ordinary([5000])
    with exact_ops.mode():
        inside = [call.in_torch(*[x.abs()] * call.arity) for call in FUNCTIONS]
    for call, result in zip(FUNCTIONS, inside):
        assert_same_bits(result, call.in_torch(*[x.abs()] * call.arity))


def test_the_reference_ignores_flush_denormal():
    x = structured(300_000, torch.float32, "cpu", 1)[0]
    wanted = expected("silu", x)
    with flushing_subnormals():
        assert_same_bits(expected("silu", x), wanted)
