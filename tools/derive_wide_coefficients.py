"""Derives the constants of csrc/math/wide with mpmath, and prints coefficients.h.

Each polynomial interpolates at Chebyshev's nodes, with as few terms as its error allows. Only the
terms that are too large for a double's roundings are pairs. Results rest on every bit of these.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Callable

from derive_coefficients import Curve, Real, literal, over, split
from mpmath import mp, mpf

USUAL, FINE = 68, 102  # bits
NODES = 72
DIGAMMA_ZERO = mp.findroot(mp.digamma, 1.46)
LOG_ROOT_2_PI = mp.log(2 * mp.pi) / 2


@dataclass(frozen=True)
class Target(Curve):
    bits: tuple[int, ...] = (USUAL,)  # a second is for the table Fine<name>


def of_inverse_square(function: Callable[[Real], Real]) -> Callable[[Real], Real]:
    return lambda z: function(1 / mp.sqrt(z))


def scaled_erfc(q: Real) -> Real:
    a = 4 * (1 + q) / (1 - q)
    return (a + 0.5) * mp.erfc(a) * mp.exp(a * a)


def far_bessel(order: int) -> Callable[[Real], Real]:
    def function(q: Real) -> Real:
        x = 32 / (q + 1)
        return mp.besseli(order, x) * mp.exp(-x) * mp.sqrt(x)

    return function


TARGETS = (
    Target("Exp2", "(2^r - 1) / r", over(lambda r: mp.expm1(r * mp.ln2)), (-0.5001, 0.5001)),
    Target(
        "Log2",
        "log2((1 + s) / (1 - s)) / s, in s^2",
        over(lambda s: 2 * mp.atanh(s) / mp.ln2, squared=True),
        (0, 0.0295),
        (74, FINE),  # pow magnifies the error by up to 2^10
    ),
    Target("Sine", "sin(pi r) / r, in r^2", over(mp.sinpi, True), (0, 0.2502), (USUAL, FINE)),
    Target("Atan", "atan(t) / t, in t^2", over(mp.atan, squared=True), (0, 0.1717)),
    Target("Erf", "erf(x) / x, in x^2", over(mp.erf, squared=True), (0, 0.57)),
    Target("Erfcx", "(a + 1/2) erfcx(a), in (a - 4) / (a + 4)", scaled_erfc, (-1, 1)),
    Target(
        "LogGamma",
        "lgamma(x) / ((x - 1) (x - 2)), in x - 3/2",
        lambda t: mp.loggamma(t + 1.5) / (t * t - 0.25),
        (-0.5, 0.5),
        (USUAL, FINE),
    ),
    Target(
        "Stirling",
        "x (lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2), in 1 / x^2",
        of_inverse_square(
            lambda x: x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - LOG_ROOT_2_PI)
        ),
        (0, 0.01),
        (USUAL, FINE),
    ),
    Target(
        "Digamma",
        "digamma(x) / (x - its zero), in x - 3/2",
        lambda t: mp.digamma(t + 1.5) / (t + 1.5 - DIGAMMA_ZERO),
        (-0.5, 0.5),
        (USUAL, FINE),
    ),
    Target(
        "FarDigamma",
        "x^2 (log(x) - 1 / (2 x) - digamma(x)), in 1 / x^2",
        of_inverse_square(lambda x: x * x * (mp.log(x) - 0.5 / x - mp.digamma(x))),
        (0, 0.01),
        (USUAL, FINE),
    ),
    Target("I0", "I0(x), in x^2", lambda z: mp.besseli(0, mp.sqrt(z)), (0, 256)),
    Target("I1", "I1(x) / x, in x^2", over(lambda x: mp.besseli(1, x), squared=True), (0, 256)),
    Target("FarI0", "I0(x) e^-x sqrt(x), in 32 / x - 1", far_bessel(0), (-1, 1)),
    Target("FarI1", "I1(x) e^-x sqrt(x), in 32 / x - 1", far_bessel(1), (-1, 1)),
)

CONSTANTS = {
    "Pi": +mp.pi,
    "Ln2": +mp.ln2,
    "Log2OfE": 1 / mp.ln2,
    "Log10Of2": mp.ln2 / mp.ln10,
    "Root2": mp.sqrt(2),
    "ErfSlope": 2 / mp.sqrt(mp.pi),
    "LogRoot2Pi": LOG_ROOT_2_PI,
    "GeluLinear": 2 * mp.sqrt(2 / mp.pi),
    "GeluCubic": 2 * mp.sqrt(2 / mp.pi) * mpf("0.044715"),
}


def fitted(target: Target, bits: int) -> tuple[list[Real], int]:
    """The coefficients from the constant term up, and how many of them must be pairs."""
    low, high = map(mpf, target.interval)
    angles = [(i + mpf(0.5)) / NODES for i in range(NODES)]
    points = [(low + high + (high - low) * mp.cospi(a)) / 2 for a in angles]
    values = [target.function(x) for x in points]
    series = [
        mp.fdot(values, [mp.cospi(k * a) for a in angles]) * (2 if k else 1) / NODES
        for k in range(NODES)
    ]
    allowed = min(map(abs, values)) * mpf(2) ** -(bits + 1)
    count = next(n for n in range(NODES - 8) if sum(map(abs, series[n:])) < allowed)

    # Chebyshev's recurrence, on polynomials in x.
    slope, offset = 2 / (high - low), -(high + low) / (high - low)
    coefficients, before, own = [mpf(0)] * count, [mpf(0)] * count, [mpf(1)] + [0] * (count - 1)
    for k in range(count):
        coefficients = [c + series[k] * t for c, t in zip(coefficients, own)]
        moved = (slope * a + offset * b for a, b in zip([0, *own], own))
        before, own = own, [(2 if k else 1) * a - b for a, b in zip(moved, before)]

    def share_from(first: int) -> Real:
        sizes = [abs(c) * (k >= first) for k, c in enumerate(coefficients)][::-1]
        return max(mp.polyval(sizes, abs(x)) / abs(y) for x, y in zip(points, values))

    return coefficients, next(n for n in range(1, count) if share_from(n) < 2.0 ** (51 - bits))


def rows(words: list[str], per_line: int) -> Iterator[str]:
    for start in range(0, len(words), per_line):
        yield "    " + " ".join(f"{word}," for word in words[start : start + per_line])


def pair(value: Real) -> str:
    return literal(split(value, (53, 53)))


def header() -> Iterator[str]:
    yield "// Written by tools/derive_wide_coefficients.py."
    yield "// Coefficients start at the constant term, and errors are relative."
    yield '#pragma once\n\n#include "pair.h"\n\n// clang-format off\nnamespace exact::wide {\n'
    for name, value in CONSTANTS.items():
        yield f"EXACT_TABLE Pair k{name} = {pair(value)};"
    for name, value in ("DigammaZero", DIGAMMA_ZERO), ("InversePi", 1 / mp.pi):
        yield f"EXACT_TABLE double k{name}[] = {literal(split(value, (53, 53, 53)))};"

    for target in TARGETS:
        yield f"\n// {target.meaning}, on [{target.interval[0]}, {target.interval[1]}]."
        for prefix, bits in zip(("", "Fine"), target.bits):
            coefficients, pairs = fitted(target, bits)
            kind = f"Polynomial<{pairs}, {len(coefficients) - pairs}>"
            yield f"EXACT_TABLE {kind} k{prefix}{target.name} = {{{{  // to 2^-{bits}"
            yield from rows([pair(c) for c in coefficients[:pairs]], 1)
            yield "  }, {"
            yield from rows([literal([c]) for c in coefficients[pairs:]], 3)
            yield "}};"

    yield "\n// B(2 j) / (2 j)!, from j = 1.\nEXACT_TABLE Pair kBernoulli[] = {"
    yield from rows([pair(mp.bernoulli(2 * j) / mp.factorial(2 * j)) for j in range(1, 16)], 1)
    yield "};\n\n// The binary digits of 1 / pi, after 32 zeros."
    with mp.workprec(1400):
        words = [int(mp.ldexp(1 / mp.pi, 32 * i)) % 2**32 for i in range(39)]
    yield "EXACT_TABLE uint32_t kInversePiWords[] = {"
    yield from rows([f"{word:#010x}" for word in words], 8)
    yield "};\n\n}  // namespace exact::wide\n// clang-format on"


if __name__ == "__main__":
    print(*header(), sep="\n")
