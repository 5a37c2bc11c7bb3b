"""The wide functions against mpmath: within an ulp in float64, and the nearest in shorter types."""

import math
import random

import mpmath
import torch
from mpmath import mp, mpf
from torch import special
from torch.nn import functional

import exact_ops
from support import assert_same_bits, each

COUNT = 60


def spread(low, high, signs=(1, -1)):
    """Magnitudes from 2^low to 2^high."""
    return lambda draw: draw.choice(signs) * 2 ** draw.uniform(low, high)


def between(low, high):
    return lambda draw: draw.uniform(low, high)


def near(*centres):
    return lambda draw: draw.choice(centres) * (1 + spread(-53, -3)(draw))


def positive(low, high):
    return spread(low, high, [1])


ANY, USUAL, SMALL = spread(-1074, 1023.9), spread(-4, 5), spread(-1074, 0)
ABOVE_0, UNIT = [positive(-1074, 1023.9), positive(-4, 5), near(1)], between(-1, 1)
INSIDE = [UNIT, SMALL, lambda draw: draw.choice((1, -1)) * (1 - positive(-53, -1)(draw))]
EXPONENTS = [USUAL, SMALL, between(-745, 709.7), near(-745, -708.4)]
ANGLES = [USUAL, ANY, spread(25, 35), lambda draw: draw.randrange(10**6) * math.pi / 2]
POLES = near(-1, -2, -7, -30)


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def erfcx(x):
    return mp.erfc(x) * mp.exp(x * x) if x < 1e20 else 1 / (x * mp.sqrt(mp.pi))


def ndtri(p):
    guess = special.ndtri(torch.tensor(float(p), dtype=torch.float64)).item()
    return mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), (guess, guess + 1e-9))


def scaled_bessel(order):
    return lambda x: mp.besseli(order, x) * mp.exp(-abs(x))


def incomplete_gamma(is_upper):
    def real(a, x):
        if a < 1e4:
            return mp.gammainc(a, *((x, mp.inf) if is_upper else (0, x)), regularized=True)
        edges = [x + (1 if x > a else -1) * k * mp.sqrt(a) for k in (0, 0.1, 0.5, 2, 6, 20)]
        peak = (a - 1) * mp.log(x) - x
        tail = abs(mp.quad(lambda t: mp.exp((a - 1) * mp.log(t) - t - peak), edges))
        tail *= mp.exp(peak - mp.loggamma(a))
        return tail if (x > a) == is_upper else 1 - tail

    return real


def shapes(low, high):
    def pair(draw):
        a = positive(low, high)(draw)
        return a, a + draw.uniform(-3, 6) * math.sqrt(a) if a > 10 else positive(-9, 5)(draw)

    return pair


def both(first, second):
    return lambda draw: (first(draw), second(draw))


def power_in_range(draw):
    x = draw.choice(ABOVE_0)(draw)
    return x, draw.uniform(-1070, 1020) / (math.log2(x) or 1)


SHAPES = [shapes(-3, 6), shapes(-70, 0), shapes(6, 12)]
# Each has its call, its real value, and where its operands are drawn.
ELEMENTARY = {
    "exp": (torch.exp, mp.exp, EXPONENTS),
    "exp2": (torch.exp2, lambda x: 2**x, [USUAL, SMALL, between(-1075, 1023.9)]),
    "expm1": (torch.expm1, mp.expm1, EXPONENTS),
    "log": (torch.log, mp.log, ABOVE_0),
    "log2": (torch.log2, lambda x: mp.log(x, 2), ABOVE_0),
    "log10": (torch.log10, mp.log10, ABOVE_0),
    "log1p": (torch.log1p, mp.log1p, ABOVE_0 + INSIDE),
    "pow": (torch.pow, mp.power, [power_in_range, both(USUAL, lambda draw: draw.randint(-9, 9))]),
    "sin": (torch.sin, mp.sin, ANGLES),
    "cos": (torch.cos, mp.cos, [*ANGLES, lambda _: 6381956970095103 * 2.0**797]),
    "tan": (torch.tan, mp.tan, ANGLES),
    "asin": (torch.asin, mp.asin, INSIDE),
    "acos": (torch.acos, mp.acos, INSIDE),
    "atan": (torch.atan, mp.atan, [USUAL, ANY]),
    "atan2": (torch.atan2, mp.atan2, [both(x, x) for x in (USUAL, ANY, spread(-1074, -1000))]),
    "hypot": (torch.hypot, mp.hypot, [both(x, x) for x in (USUAL, ANY, spread(-1074, -1000))]),
    "sinh": (torch.sinh, mp.sinh, [USUAL, spread(-50, 0), between(-710.4, 710.4)]),
    "cosh": (torch.cosh, mp.cosh, [USUAL, spread(-50, 0), between(-710.4, 710.4)]),
    "tanh": (torch.tanh, mp.tanh, [USUAL, ANY, spread(-50, 0)]),
    "asinh": (torch.asinh, mp.asinh, [USUAL, ANY, spread(-50, 50)]),
    "acosh": (torch.acosh, mp.acosh, [lambda d: 1 + positive(-52, 60)(d), positive(0, 1023)]),
    "atanh": (torch.atanh, mp.atanh, [*INSIDE, spread(-50, 0)]),
    "sigmoid": (torch.sigmoid, sigmoid, EXPONENTS),
    "silu": (functional.silu, lambda x: x * sigmoid(x), EXPONENTS),
    "gelu_tanh": (
        lambda x: functional.gelu(x, approximate="tanh"),
        lambda x: x * sigmoid(2 * mp.sqrt(2 / mp.pi) * (x + mpf("0.044715") * x**3)),
        [USUAL, SMALL, between(-22, 9)],
    ),
    "gelu": (functional.gelu, lambda x: x * mp.ncdf(x), [USUAL, SMALL, between(-39, 9)]),
    "erf": (torch.erf, mp.erf, [USUAL, SMALL, UNIT]),
    "erfc": (torch.erfc, mp.erfc, [USUAL, SMALL, between(-6, 27.5)]),
    "erfinv": (torch.erfinv, mp.erfinv, INSIDE),
}
SPECIAL = {
    "erfcx": (special.erfcx, erfcx, [between(-26, 30), SMALL, ABOVE_0[0]]),
    "log_ndtr": (
        special.log_ndtr,
        lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)),
        [USUAL, between(-40, 38), spread(0, 60, [-1])],
    ),
    "ndtri": (special.ndtri, ndtri, [between(0, 1), positive(-1070, -1), near(0.5)]),
    "lgamma": (
        torch.lgamma,
        lambda x: mp.loggamma(x).real,
        [USUAL, SMALL, positive(0, 1000), near(1, 2), POLES, lambda d: d.uniform(-2.4571, -2.457)],
    ),
    "digamma": (
        torch.digamma,
        mp.digamma,
        [
            USUAL,
            spread(-1000, 0),
            ABOVE_0[0],
            near(1.4616321449683622),
            POLES,
            between(-0.51, -0.5),
        ],
    ),
    "trigamma": (lambda x: x.polygamma(1), lambda x: mp.psi(1, x), [USUAL, positive(-400, 1000)]),
    "polygamma": (lambda x: x.polygamma(40), lambda x: mp.psi(40, x), [positive(-9, 20)]),
    "zeta": (special.zeta, mp.zeta, [both(lambda d: 1 + positive(-30, 5)(d), positive(-9, 6))]),
    "i0": (torch.i0, lambda x: mp.besseli(0, x), [USUAL, SMALL, between(-713, 713)]),
    "i1": (special.i1, lambda x: mp.besseli(1, x), [USUAL, SMALL, between(-713, 713)]),
    "i0e": (special.i0e, scaled_bessel(0), [USUAL, spread(-99, 99)]),
    "i1e": (special.i1e, scaled_bessel(1), [USUAL, spread(-99, 99)]),
    "igamma": (torch.igamma, incomplete_gamma(False), SHAPES),
    "igammac": (torch.igammac, incomplete_gamma(True), SHAPES),
}
ALL = ELEMENTARY | SPECIAL


def drawn(ways, dtype, count=COUNT):
    draw = random.Random(0)
    rows = torch.tensor([way(draw) for way in ways for _ in range(count)], dtype=torch.float64)
    return rows.view(len(rows), -1).T.to(dtype)


@mpmath.workprec(200)
def errors_in_ulps(call, real, operands):
    with exact_ops.reproducible():
        results = call(*operands).tolist()
    limits, errors = torch.finfo(operands.dtype), []
    for own, given in zip(results, operands.T.tolist()):
        if not all(0 < abs(x) < math.inf for x in given) or (given[0] < 0 and own in (math.inf,)):
            continue
        try:
            wanted = real(*map(mpf, given))
        except (ValueError, ZeroDivisionError):  # a pole
            continue
        if abs(wanted) > limits.max:
            errors.append((0 if own == mp.sign(wanted) * math.inf else math.inf, given))
        else:
            ulp = mp.ldexp(limits.eps, mp.frexp(max(abs(wanted), limits.tiny))[1] - 1)
            errors.append((float(abs(own - wanted) / ulp) if own == own else math.inf, given))
    assert len(errors) > len(results) / 4
    return errors


@each("name", ALL)
def test_float64_results_are_within_an_ulp(name):
    call, real, ways = ALL[name]
    errors = errors_in_ulps(call, real, drawn(ways, torch.float64))
    assert max(errors)[0] < 0.76, max(errors)
    # Only a result near underflow is rounded twice.
    assert sum(error > 0.502 for error, _ in errors) < len(errors) / 10


@each("dtype", [torch.float32, torch.bfloat16])
@each("name", SPECIAL)
def test_shorter_results_are_the_nearest(name, dtype):
    call, real, ways = SPECIAL[name]
    assert max(errors_in_ulps(call, real, drawn(ways, dtype, COUNT // 3)))[0] <= 0.5


@each("is_upper", [False, True])
def test_the_incomplete_gamma_functions_of_large_shapes(is_upper):
    call, real, _ = SPECIAL["igammac" if is_upper else "igamma"]
    operands = drawn([shapes(19, 21), shapes(21, 60)], torch.float64, 4)
    assert max(errors_in_ulps(call, real, operands))[0] < 0.6


@each("name", ALL)
def test_special_values_are_torchs(name):
    call, _, ways = ALL[name]
    values = torch.tensor([0, -0.0, 1, -1, 2, -2, -3, math.inf, -math.inf, math.nan]).double()
    operands = (
        torch.cartesian_prod(values, values).T if len(drawn(ways, values.dtype)) > 1 else [values]
    )
    with exact_ops.reproducible():
        ours = call(*operands)
    theirs = call(*operands)
    is_special = (theirs == 0) | ~theirs.isfinite()
    if name in SPECIAL:  # where torch drops a NaN, has one for a limit, or loses a zero's sign
        has_nan = torch.stack([*operands]).isnan().any(0)
        assert ours[has_nan].isnan().all()
        is_special &= ~has_nan & ~(theirs.isnan() & torch.stack([*operands]).isinf().any(0))
        ours, theirs = ours + 0, theirs + 0
    elif len(operands) == 1:
        is_special &= ~(theirs.isnan() & operands[0].isinf() & ~ours.isnan())
    assert_same_bits(ours[is_special], theirs[is_special], any_nan=True)
