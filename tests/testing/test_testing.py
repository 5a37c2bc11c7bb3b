"""exact_ops.testing and python -m exact_ops."""

import json
import math

import pytest
import torch

import exact_ops
from exact_ops import __main__
from exact_ops._core.op import OPS
from exact_ops.testing import Offender, assert_exact, expected, judge
from support import bits, ordinary, run_python


def test_verdict_counts_and_locates_wrong_results(device):
    a, b = torch.tensor([[1.0, 2.0], [4.0, 8.0]], device=device), torch.tensor([3.0], device=device)
    result = exact_ops.div(a, b)
    result.view(torch.int32)[1] += torch.tensor([1, -3], dtype=torch.int32, device=device)
    verdict = judge(result, torch.div, a, b)
    assert (bool(verdict), verdict.total, verdict.wrong, verdict.share, verdict.max_ulps) == (
        False,
        4,
        2,
        0.5,
        3,
    )
    assert verdict.first == Offender(
        (1, 0), ("0x40800000", "0x40400000"), "0x3faaaaac", "0x3faaaaab"
    )
    with pytest.raises(AssertionError, match=r"2 of 4 .* 3 ulps; first at \[1, 0\]: \(0x40800000"):
        assert_exact(result, "div", a, b)


def test_reciprocal_multiply_is_caught():
    a, b = ordinary([10000]), ordinary([10000], seed=1)
    assert judge(a / b, "div", a, b)
    verdict = judge(a * (1 / b), "div", a, b)
    assert 0.2 < verdict.share < 0.35
    assert verdict.max_ulps == 1


@pytest.mark.parametrize(
    ("result", "operand", "ulps"),
    [
        (-0.0, 0.0, 0),
        (math.nan, 1.0, math.inf),
        (1.0, math.nan, math.inf),
        (-5e-324, 5e-324, 2),
        (-math.inf, math.inf, 0xFFE << 52),
    ],
)
def test_distances(result, operand, ulps):
    result, operand = (torch.tensor(x, dtype=torch.float64) for x in (result, operand))
    verdict = judge(result, "div", operand, 1)
    assert (verdict.wrong, verdict.max_ulps, verdict.first.index) == (1, ulps, ())


def test_any_nan_is_right_unless_strict():
    x, other_nan = torch.tensor([-1.0]), torch.tensor([math.nan])
    assert bits(expected("sqrt", x)).item() == 0x7FFFFFFF
    assert judge(other_nan, "sqrt", x)
    assert not judge(other_nan, "sqrt", x, strict_nan=True)


def test_integer_and_empty_results():
    x = torch.tensor([-7, 7], dtype=torch.int8)
    verdict = judge(x.div(2, rounding_mode="trunc"), "div", x, 2, rounding_mode="floor")
    assert (verdict.wrong, verdict.max_ulps, verdict.first.result, verdict.first.expected) == (
        1,
        1,
        "0xfd",
        "0xfc",
    )
    assert str(judge(torch.empty(0), "sqrt", torch.empty(0))) == "sqrt: all 0 results are exact"


def test_misuse():
    x = torch.ones(2)
    with pytest.raises(ValueError, match="knows no op 'zeta'"):
        judge(x, "zeta", x)
    with pytest.raises(TypeError, match="takes 2 operands"):
        judge(x, "div", x)
    with pytest.raises(TypeError, match="no option 'value'"):
        judge(x, "div", x, x, value=2)
    with pytest.raises(TypeError, match="complex64"):
        judge(x, "sqrt", x.cfloat())
    with pytest.raises(
        ValueError, match=r"is torch.float32 \[2\], but the result is torch.float16"
    ):
        judge(x.half(), "sqrt", x)


def test_self_check_prints_json(tmp_path):
    process = run_python("-m", "exact_ops", "--json", cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    report = json.loads(process.stdout)
    assert report["ok"]
    assert {row["device"] for row in report["results"]} == set(exact_ops.backends())
    assert all(row["exact_ops"]["wrong"] == 0 for row in report["results"])
    assert all(row["torch"]["share"] > 0.1 for row in report["results"] if row["op"] == "fma")


def test_self_check_fails_for_a_wrong_training_digest(monkeypatch, capsys):
    monkeypatch.setattr(OPS["gelu"], "function", exact_ops.silu)
    monkeypatch.setattr(exact_ops.testing._selfcheck, "_rows", lambda device: [])
    assert __main__.main([]) == 1
    assert "WRONG: the training digest, cpu" in capsys.readouterr().out


def test_self_check_fails_for_a_wrong_op(monkeypatch, capsys):
    monkeypatch.setattr(OPS["rsqrt"], "function", lambda x: exact_ops.reciprocal(exact_ops.sqrt(x)))
    assert __main__.main([]) == 1
    printed = capsys.readouterr().out
    assert f"cpu ({exact_ops.backends()['cpu']})" in printed
    assert "WRONG: rsqrt, float32, cpu" in printed
    assert "WRONG: div" not in printed
