"""The fast product built without torch: for Arm, with planted bugs, and the probe of units."""

import shutil
import subprocess

import pytest
import torch

from exact_ops.testing import _verify
from support import ROOT, each

pytestmark = pytest.mark.slow

# Each is a file, a piece of it and what replaces that.
FORMULA = "math/fast_product.h"
BUGS = {
    "a quantum one bit too fine": [(FORMULA, "top_ - 7 - (spare", "top_ - 8 - (spare")],
    "a bound that is off by a bit": [(FORMULA, "spare_bits = 23", "spare_bits = 24")],
    "float sums of segments": [
        (
            "cpu/fast/strip.inc",
            "+= fast::on_grid(values[j], shares[row + i] * b.shares[j]);",
            "= bits_of(bit_cast<float>(sums[row + i][j]) + "
            "values[j] * shares[row + i] * b.shares[j]);",
        ),
        (
            "cpu/fast/tiles.inc",
            "int32_t(own[j] - segments * fast::kGridBits)",
            "std::llrint(bit_cast<float>(own[j]) / 4)",
        ),
    ],
    "squares that are not rounded up": [(FORMULA, " + (sum - bias < size)", "")],
    "segments that are dropped too soon": [(FORMULA, "kNegligible = -30", "kNegligible = -12")],
    "subnormal results that are rounded twice": [
        (FORMULA, "larger(-149 - exponent, 0)", "larger(-252 - exponent, 0)")
    ],
    "sums that outgrow an int32": [
        ("cpu/fast/tiles.inc", "kSegmentsInInt32 * fast::kSegment", "kSegmentsInInt32 * 1000")
    ],
}


def built(folder, compiler="g++", changes=(), options=()):
    if not shutil.which(compiler):
        pytest.skip(f"no {compiler}")
    csrc = shutil.copytree(ROOT / "csrc", folder / "csrc")
    for name, right, wrong in changes:
        source = (csrc / name).read_text()
        assert source.count(right) == 1, right
        (csrc / name).write_text(source.replace(right, wrong))
    names = "cpu/fast_products", "cpu/isa", "layout/fast_probe", "layout/products"
    sources = [ROOT / "tests/fast/runner.cpp", *(csrc / f"{name}.cpp" for name in names)]
    flags = ["-std=c++17", "-ffp-contract=off", "-DEXACT_HAS_WIDER_SETS=0", f"-I{csrc}", *options]
    subprocess.run([compiler, *flags, *sources, "-o", folder / "runner"], check=True)
    return folder / "runner"


def wrong_results(*command):
    """In the quick tier of `verify`."""

    def run(names, operands, out_dtype):
        a, b = operands
        data = torch.cat([a, b.T]).contiguous().view(torch.int16).numpy().tobytes()
        sizes = map(str, (*a.shape, b.shape[1]))
        output = subprocess.run([*command, *sizes], input=data, stdout=subprocess.PIPE, check=True)
        result = torch.frombuffer(bytearray(output.stdout), dtype=torch.float32).view(len(a), -1)
        nan = torch.tensor(0x7FFF, dtype=torch.int16).view(torch.bfloat16)
        yield result if out_dtype else torch.where(result.isnan(), nan, result.bfloat16())

    ((row,),) = _verify.verify([run], list(_verify.sweeps("fast_matmul", full=False)))
    return row.wrong


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    return built(tmp_path_factory.mktemp("fast"))


def test_without_a_bug_no_result_is_wrong(runner):
    assert wrong_results(runner) == 0


@each("bug", BUGS)
def test_planted_bug_is_caught(bug, tmp_path):
    assert wrong_results(built(tmp_path, changes=BUGS[bug])) > 0


def test_on_arm(tmp_path):
    if not shutil.which("qemu-aarch64"):
        pytest.skip("no qemu-aarch64")
    options = "-O3", "-static", "-fopenmp-simd"
    assert wrong_results("qemu-aarch64", built(tmp_path, "aarch64-linux-gnu-g++", (), options)) == 0


def test_the_probe_passes_a_unit_that_truncates_to_24_bits(runner):
    assert subprocess.check_output([runner, "24 bits"], text=True).split() == ["1", "1"]


@each("unit", ["23 bits", "23 bits if negative", "narrow adder"])
def test_the_probe_fails_a_lesser_unit_and_warns_once(unit, runner):
    warning, *verdicts = subprocess.check_output([runner, unit], text=True).splitlines()
    assert f"{unit} does not add exactly" in warning
    assert verdicts == ["0", "0"]
