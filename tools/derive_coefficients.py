"""Derives the constants of csrc/math/functions with mpmath, and prints coefficients.h.

Each approximation has the least relative error of its degree (Remez's algorithm, on a grid). The
error that is printed beside it is measured after the coefficients are rounded, on a finer grid.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Callable

from mpmath import mp, mpf

mp.prec = 320
Real = Any  # mpmath has no annotations

# Significant bits of a coefficient's parts, by what the kernels compute in.
FORMATS = {"float": (24,), "double": (53,), "pair": (53, 53)}
POINTS_PER_COEFFICIENT = 24
ROUNDS = 12


@dataclass(frozen=True)
class Curve:
    name: str
    meaning: str
    function: Callable[[Real], Real]
    interval: tuple[float, float]


@dataclass(frozen=True)
class Target(Curve):
    # For each format, the degrees of the numerator and of the denominator.
    degrees: dict[str, tuple[int, int]]


def over(function: Callable[[Real], Real], squared: bool = False) -> Callable[[Real], Real]:
    """f(x) / x, as a function of x or of its square."""

    def quotient(z: Real) -> Real:
        x = (mp.sqrt(z) if squared else z) or mpf(2) ** -200
        return function(x) / x

    return quotient


TARGETS = (
    Target(
        "Exp2",
        "(2^r - 1) / r",
        over(lambda r: mp.expm1(r * mp.ln2)),
        (-0.5001, 0.5001),
        {"double": (7, 0), "pair": (18, 0)},
    ),
    Target(
        "Exp2Full",
        "The same, for an exponential that needs no rounding test",
        over(lambda r: mp.expm1(r * mp.ln2)),
        (-0.5001, 0.5001),
        {"double": (9, 0)},
    ),
    Target("Expm1", "(e^x - 1) / x", over(mp.expm1), (-0.5, 0.5), {"float": (5, 0)}),
    Target(
        "Log2",
        "log2((1 + s) / (1 - s)) / s, in s^2",
        over(lambda s: 2 * mp.atanh(s) / mp.ln2, squared=True),
        (0, 0.0295),
        {"float": (2, 0), "double": (5, 0), "pair": (14, 0)},
    ),
    Target(
        "Sine",
        "sin(pi r) / r, in r^2",
        over(mp.sinpi, squared=True),
        (0, 0.2502),
        {"float": (4, 0), "double": (6, 0), "pair": (10, 0)},
    ),
    Target(
        "Erf",
        "erf(x) / x, in x^2",
        over(mp.erf, squared=True),
        (0, 16),
        {"float": (5, 5), "double": (7, 8), "pair": (13, 13)},
    ),
    Target(
        "Tail",
        "Phi(-a) e^(a^2 / 2)",
        lambda a: mp.ncdf(-a) * mp.exp(a * a / 2),
        (0, 15),
        {"float": (4, 5), "double": (6, 7), "pair": (12, 13)},
    ),
)

CONSTANTS = {
    "Ln2": mp.ln2,
    "Log2OfE": 1 / mp.ln2,
    "Log10Of2": mp.ln2 / mp.ln10,
    # 0.5 (1 + tanh(u)) is 1 / (1 + 2^(-2 u log2(e))).
    "GeluLinear": -2 * mp.sqrt(2 / mp.pi) / mp.ln2,
    "GeluCubic": -2 * mp.sqrt(2 / mp.pi) / mp.ln2 * mpf("0.044715"),
}


def grid(target: Target, count: int) -> list[Real]:
    """Closer together near the ends, as the error's extremes are."""
    low, high = map(mpf, target.interval)
    return [low + (high - low) * mp.sinpi(mpf(i) / (2 * count)) ** 2 for i in range(count + 1)]


def ratio(numerator: Sequence[Real], denominator: Sequence[Real], x: Real) -> Real:
    return mp.polyval(numerator[::-1], x) / mp.polyval(denominator[::-1], x)


def alternating_extremes(errors: Sequence[Real], count: int) -> list[int]:
    runs = itertools.groupby(range(len(errors)), key=lambda i: errors[i] > 0)
    extremes = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(extremes) > count:
        extremes.pop(0 if abs(errors[extremes[0]]) < abs(errors[extremes[-1]]) else -1)
    assert len(extremes) == count
    return extremes


def minimax(target: Target, above: int, below: int) -> tuple[list[Real], list[Real]]:
    """The numerator's and the denominator's coefficients, from the constant term up."""
    count = above + below + 2
    points = grid(target, (count - 1) * POINTS_PER_COEFFICIENT)
    values = [target.function(x) for x in points]
    nodes = list(range(0, len(points), POINTS_PER_COEFFICIENT))
    denominator = [mpf(1)]
    for _ in range(ROUNDS):
        # P - f Q = ±E f Q is linear if the last Q is that of the round before.
        for _ in range(3 if below else 1):
            rows = []
            for sign, i in zip(itertools.cycle((1, -1)), nodes):
                x, f = points[i], values[i]
                rows.append(
                    [x**k for k in range(above + 1)]
                    + [-f * x**k for k in range(1, below + 1)]
                    + [sign * f * mp.polyval(denominator[::-1], x)]
                )
            *solution, level = mp.lu_solve(mp.matrix(rows), [values[i] for i in nodes])
            numerator, denominator = solution[: above + 1], [mpf(1), *solution[above + 1 :]]
        errors = [ratio(numerator, denominator, x) / f - 1 for x, f in zip(points, values)]
        if max(map(abs, errors)) < 1.02 * abs(level):
            break
        nodes = alternating_extremes(errors, count)
    return numerator, denominator


def split(value: Real, precisions: Sequence[int], rounding: str = "n") -> list[Real]:
    parts: list[Real] = []
    for precision in precisions:
        parts.append(mp.fsub(value, sum(parts), prec=precision, rounding=rounding))
    return parts


def literal(parts: Sequence[Real]) -> str:
    words = []
    for part in parts:
        digits, exponent = float(part).hex().split("p")
        words.append(f"{digits.rstrip('0').rstrip('.')}p{exponent}")
    return words[0] if len(words) == 1 else f"{{{', '.join(words)}}}"


def table(kind: str, name: str, rows: Sequence[Sequence[Real]]) -> Iterator[str]:
    yield f"EXACT_TABLE {'DoubleDouble' if kind == 'pair' else kind} k{name}[] = {{"
    words = [literal(row) + "," for row in rows]
    per_line = 1 if kind == "pair" else 4
    for start in range(0, len(words), per_line):
        yield "    " + " ".join(words[start : start + per_line])
    yield "};"


def approximations(target: Target) -> Iterator[str]:
    yield f"\n// {target.meaning}, on [{target.interval[0]}, {target.interval[1]}]."
    for kind, (above, below) in target.degrees.items():
        exact = minimax(target, above, below)
        rounded = [[split(c, FORMATS[kind]) for c in part] for part in exact]
        numerator, denominator = ([sum(parts) for parts in part] for part in rounded)
        error = max(
            abs(ratio(numerator, denominator, x) / target.function(x) - 1)
            for x in grid(target, 1000)
        )
        yield f"// Error 2^{float(mp.log(error, 2)):.1f}"
        for ending, rows in zip(("Above", "Below") if below else ("",), rounded):
            yield from table(kind, f"{target.name}{kind.title()}{ending}", rows)


def header() -> Iterator[str]:
    yield "// Written by tools/derive_coefficients.py."
    yield "// Coefficients start at the constant term, and errors are relative."
    yield '#pragma once\n\n#include "../portable.h"\n\n// clang-format off'
    yield "namespace exact {\n\nstruct DoubleDouble {\n  double high, low;\n};\n"
    for name, value in CONSTANTS.items():
        high, low = (literal([part]) for part in split(value, FORMATS["pair"]))
        yield f"inline constexpr double k{name} = {high}, k{name}Low = {low};"
    for target in TARGETS:
        yield from approximations(target)

    yield "\n// Entry i is 1 / pi modulo 2^(1 - 8 i), in three parts, none of them negative."
    residues = [mp.fmod(1 / mp.pi, mpf(2) ** (1 - 8 * i)) for i in range(16)]
    columns = zip(*(split(residue, (53, 53, 53), rounding="d") for residue in residues))
    for ending, column in zip(("High", "Middle", "Low"), columns):
        yield from table("double", f"InversePi{ending}", [[part] for part in column])
    yield from table("float", "InversePiFloat", [[x] for x in split(1 / mp.pi, (24, 24), "d")])
    yield "\n}  // namespace exact\n// clang-format on"


if __name__ == "__main__":
    print(*header(), sep="\n")
