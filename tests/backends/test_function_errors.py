"""The error bounds that csrc/math/functions states, and the script that derives its constants."""

import re
import subprocess

import pytest
import torch

from exact_ops._oracle.function_cases import powers
from exact_ops._oracle.functions import FORMULAS, mpmath_context
from exact_ops._oracle.samples import Sampler
from support import ROOT, each, run_python

SOURCES = ROOT / "csrc/math/functions"
NAMES = re.findall(r"^  (\w+),$", (SOURCES / "names.h").read_text(), re.MULTILINE)
M = mpmath_context()


@pytest.fixture(scope="module")
def unrounded(tmp_path_factory):
    program = tmp_path_factory.mktemp("functions") / "errors"
    flags = ["-std=c++17", "-O1", "-ffp-contract=off", f"-I{ROOT / 'csrc'}"]
    source = ROOT / "tests/backends/function_errors.cpp"
    subprocess.run(["g++", *flags, source, "-o", program], check=True)

    def run(name, cases):
        rows = (" ".join([str(NAMES.index(name)), *(x.hex() for x in case)]) for case in cases)
        printed = subprocess.check_output([program], input="\n".join(rows), text=True)
        return [[M.mpf(float.fromhex(x)) for x in line.split()] for line in printed.splitlines()]

    return run


def in_range(name, operands):
    size = FORMULAS[name][0](*(x.double() for x in operands)).abs()
    return list(zip(*(x[(size > 2.0**-150) & (size < 2.0**128)].tolist() for x in operands)))


@each("name", [name for name in NAMES if name != "pow"])
def test_bounds_with_one_operand(unrounded, name):
    draw = Sampler(1500)
    x = draw.one_of(
        *(draw.normal(torch.float32) * scale for scale in (0.3, 3, 30)),
        draw.patterns(torch.float32),
    )
    # Beyond these the result is constant, or x itself.
    limit = {"erf": 4, "tanh": 20, "gelu_tanh": 8, "expm1": 88, "gelu": 15}.get(name, 1e39)
    x = x[(x.abs() > 2.0**-100) & (x.abs() < (50 if name[:2] == "si" and name != "sin" else limit))]
    cases = in_range(name, [x])
    assert len(cases) > 400
    rows = unrounded(name, [(x, 0.0, 0.0) for (x,) in cases])
    for (x,), (bound, estimate, high, low, _) in zip(cases, rows, strict=True):
        true = FORMULAS[name][1](M, M.mpf(x))
        assert abs(estimate / true - 1) < bound, x
        assert abs((high + low) / true - 1) < 2.0**-77, x


def test_bounds_and_last_resort_of_pow(unrounded):
    x, y = powers(Sampler(3000), torch.float32, rare=2)
    cases = [(x, y) for x, y in in_range("pow", [x.abs(), y]) if x != 1 and y != 0]
    trues = [M.power(x, y) for x, y in cases]
    # A double stands in for the midpoint, so that each case is within 2^-53 of it.
    rows = unrounded("pow", [(*case, float(true)) for case, true in zip(cases, trues)])
    sides = []
    for case, true, (bound, estimate, high, low, side) in zip(cases, trues, rows, strict=True):
        assert abs(estimate / true - 1) < bound, case
        assert abs((high + low) / true - 1) < 2.0**-92, case
        if abs(float(true) / true - 1) > 2.0**-180 and abs(true - 1) > 2.0**-25:
            assert side == M.sign(true - float(true)), case
            sides.append(side)
    assert min(sides.count(1), sides.count(-1)) > 300


@pytest.mark.thorough
def test_the_exponential_for_cards_with_little_float64(tmp_path):
    flags = ["-std=c++17", "-O2", "-march=native", "-ffp-contract=off", f"-I{ROOT / 'csrc'}"]
    source = ROOT / "tests/backends/exp_in_float32.cpp"
    subprocess.run(["g++", *flags, source, "-o", tmp_path / "sweep"], check=True)
    wrong, open_share = subprocess.check_output([tmp_path / "sweep"]).split()
    assert int(wrong) == 0
    assert 0 < float(open_share) < 0.002


def test_the_script_gives_the_coefficients():
    process = run_python(ROOT / "tools/derive_coefficients.py")
    assert process.stdout == (SOURCES / "coefficients.h").read_text(), process.stderr


def test_the_script_gives_the_wide_functions_coefficients():
    process = run_python(ROOT / "tools/derive_wide_coefficients.py")
    assert process.stdout == (SOURCES / "../wide/coefficients.h").read_text(), process.stderr
