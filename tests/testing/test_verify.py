"""The quick tier of `verify`: its digests on every back end and on Arm, and that it can fail."""

import csv
import dataclasses
import re
import shutil
import subprocess

import pytest
import torch

from exact_ops import __main__
from exact_ops._core.op import OPS
from exact_ops._oracle.checks import FAMILIES
from exact_ops.testing import _verify
from exact_ops.testing._verify import sweeps
from support import ROOT, NoDirectNarrowing, assert_all_same, each

QUICK = list(sweeps("arithmetic", full=False))
# The sweeps of the other families vary their own shapes and layouts.
ELEMENTWISE = [name for name, ops in FAMILIES.items() if OPS[ops[0]].shapes.is_pointwise]
FLOAT_FLAGS = ["-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fopenmp-simd"]
ARITHMETIC_ON_CPU = ["verify", "--device", "cpu", "--family", "arithmetic"]


def documented(family="arithmetic"):
    """For each op and dtype: the quick digest, and the number of cases in the full tier."""
    with open(ROOT / "docs/digests.csv") as file:
        rows = [(op, own, (digest, cases)) for op, own, digest, cases, _ in csv.reader(file)]
    return {
        ("all", "") if own == "all" else (op, own): (digest, int(cases))
        for op, own, (digest, cases) in rows
        if (op == family if own == "all" else op in FAMILIES.get(family, [family]))
    }


def rows_of(candidate, chosen):
    return [row for (row,) in _verify.verify([candidate], chosen)]


def assert_has_documented_digests(candidate, family="arithmetic"):
    rows = rows_of(candidate, list(sweeps(family, full=False)))
    assert [row.first for row in rows if row.wrong] == []
    assert {(row.op, row.dtype): row.digest for row in (*rows, _verify.total(rows))} == {
        key: row[0] for key, row in documented(family).items()
    }


@each("family", _verify.groups())
def test_quick_digests(target, family):
    assert_has_documented_digests(_verify.on_device(target), family)


@each("family", _verify.groups())
def test_no_operand_rests_on_a_cast_from_float64(family):
    with NoDirectNarrowing():
        for sweep in sweeps(family, full=False):
            for chunk in range(sweep.chunks):
                sweep.operands(chunk)


def test_the_first_release_keeps_its_digest_on_the_last_line(monkeypatch, capsys):
    # test_quick_digests runs the other families.
    monkeypatch.setattr(_verify, "sweeps", lambda family, full: QUICK * (family == "arithmetic"))
    assert __main__.main(["verify", "--device", "cpu"]) == 0
    printed = capsys.readouterr().out
    assert re.findall(r"quick tier, (\w+)", printed) == _verify.groups()
    assert printed.split()[-1] == "c25a0533112ed162"


def test_an_op_alone_has_the_rows_that_it_has_in_its_family(capsys):
    assert __main__.main(["verify", "--device", "cpu", "--op", "addcdiv"]) == 0
    rows = re.findall(r"^(\w+) +(\w+) +[\d,]+ +0  (\w+)$", capsys.readouterr().out, re.MULTILINE)
    wanted = [(*key, own[0]) for key, own in documented("formulas").items() if key[0] == "addcdiv"]
    assert rows == wanted


def test_a_row_is_printed_before_the_next_sweep_begins(monkeypatch, capsys):
    printed = []

    def operands(chunk):
        printed.append(capsys.readouterr().out)
        return QUICK[3].operands(chunk)

    sweep = _verify.Sweep(("div",), torch.uint8, 1, operands)
    monkeypatch.setattr(_verify, "sweeps", lambda family, full: [sweep, sweep])
    assert __main__.main(ARITHMETIC_ON_CPU) == 0
    assert [text.count("uint8") for text in printed] == [0, 1]


def in_rows(device, columns, pitch):
    """The operands as rows of `columns` elements, whose starts are `pitch` elements apart."""

    def lay_out(x):
        rows = x.new_ones(-(-len(x) // columns), pitch, device=device)[:, :columns]
        return rows.copy_(torch.cat([x, x[: rows.numel() - len(x)]]).view(rows.shape))

    def run(names, operands, **options):
        if operands[0].dim() > 1:  # in rows already
            return _verify.on_device(device)(names, operands, **options)
        laid_out = [lay_out(x) if torch.is_tensor(x) else x for x in operands]
        results = _verify.on_device(device)(names, laid_out, **options)
        return (result.flatten()[: len(operands[0])] for result in results)

    return run


# The command's operands are contiguous. These reach a GPU's other kernels, and the CPU's buffers.
ROWS = {"whole packs": (256, 264), "ragged packs": (301, 302), "single elements": (1, 2)}


@each("family", ELEMENTWISE)
def test_other_layouts_give_the_bits_of_contiguous_operands(target, family):
    for sweep in sweeps(family, full=False):
        for chunk in range(sweep.chunks):
            arguments = sweep.ops, sweep.operands(chunk)
            options = sweep.options | sweep.chunk_options(chunk)
            wanted = list(_verify.on_device(target)(*arguments, **options))
            for columns, pitch in ROWS.values():
                assert_all_same(in_rows(target, columns, pitch)(*arguments, **options), wanted)


@each("family", ELEMENTWISE)
def test_full_tier_has_the_documented_size_and_covers_every_pattern(family):
    for sweep in sweeps(family, full=True):
        first, last = sweep.operands(0), sweep.operands(sweep.chunks - 1)
        cases = sweep.chunks * first[0].numel()
        assert {documented(family)[op, sweep.name][1] for op in sweep.ops} == {cases}
        if cases == 2**32 and family == "quantize":
            scales = torch.cat([first[1], last[1]]).view(torch.int16).flatten()
            assert scales.tolist() == [*range(8), *range(-8, 0)]
            assert len(first[0][0].view(torch.int16).unique()) == 2**16
        elif cases == 2**32:
            tensors = ([x for x in part if torch.is_tensor(x)] for part in (first, last))
            patterns = torch.cat([torch.stack(part, 1).view(torch.int32) for part in tensors])
            assert torch.equal(
                patterns.flatten().sort().values, torch.arange(-(2**20), 2**20).int()
            )


def test_command_prints_digests_and_fails_for_a_wrong_result(monkeypatch, capsys):
    monkeypatch.setattr(_verify, "sweeps", lambda family, full: QUICK[3:4])
    assert __main__.main(ARITHMETIC_ON_CPU) == 0
    assert re.search(
        rf"div +uint8 +65,536 +0  {documented()['div', 'uint8'][0]}", capsys.readouterr().out
    )
    monkeypatch.setattr(_verify, "call", lambda op, x, out: x[0] * (1 / x[1]))
    assert __main__.main(ARITHMETIC_ON_CPU) == 1
    printed = capsys.readouterr().out
    assert "WRONG: uint8 div" in printed
    assert documented()["div", "uint8"][0] not in printed


def test_command_leaves_out_float64_for_a_device_without_it(monkeypatch, capsys):
    monkeypatch.setattr(
        _verify, "sweeps", lambda family, full: [s for s in QUICK if s.ops == ("fma",)]
    )
    monkeypatch.setattr(_verify, "has_float64", lambda device: False)
    assert __main__.main(ARITHMETIC_ON_CPU) == 0
    printed = capsys.readouterr().out
    assert "cpu has no float64" in printed
    assert re.findall(r"^fma +(\w+)", printed, re.MULTILINE) == ["float16", "bfloat16", "float32"]


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def build_core(compiler, csrc, program, families, *flags):
    runner = "runner"
    shared = "cpu/isa", "cpu/run", "cpu/staging", "layout/kernel_choice", "layout/plan"
    if families == ["products"]:
        runner, shared = "product_runner", ("cpu/isa", "layout/products")
    sources = [path for family in families for path in csrc.glob(f"cpu/{family}*.cpp")]
    sources += [csrc / f"{name}.cpp" for name in shared]
    command = [
        compiler,
        "-std=c++17",
        *flags,
        *FLOAT_FLAGS,
        "-DEXACT_HAS_WIDER_SETS=0",  # it compiles three times as fast
        f"-I{csrc}",
        ROOT / f"tests/backends/{runner}.cpp",
    ]
    subprocess.run([*command, *sources, "-o", program], check=True)


def as_candidate(*command):
    def run(names, operands):
        dtype = operands[0].dtype
        data = torch.stack(operands).view(torch.uint8).numpy().tobytes()
        for name in names:
            result = torch.float32 if name == "div" and not dtype.is_floating_point else dtype
            arguments = [
                name,
                str(dtype)[6:],
                str(result)[6:],
                str(len(operands)),
                str(len(operands[0])),
            ]
            output = subprocess.run(
                [*command, *arguments], input=data, stdout=subprocess.PIPE, check=True
            )
            yield torch.frombuffer(bytearray(output.stdout), dtype=result)

    return run


def wrong_products(*command):
    """How many results the program gets wrong in the quick tier's float32 sweep of matmul."""

    def run(names, operands, out_dtype):
        a, b = operands
        data = torch.cat([a, b.T]).contiguous().numpy().tobytes()
        sizes = map(str, (*a.shape, b.shape[1]))
        output = subprocess.run([*command, *sizes], input=data, stdout=subprocess.PIPE, check=True)
        yield torch.frombuffer(bytearray(output.stdout), dtype=a.dtype).view(len(a), -1)

    chosen = [
        s for s in sweeps("products", full=False) if (s.ops, s.name) == (("matmul",), "float32")
    ]
    (row,) = rows_of(run, chosen)
    return row.wrong


@pytest.mark.slow
def test_quick_digests_on_arm(tmp_path):
    compiler = "aarch64-linux-gnu-g++"
    require(compiler, "qemu-aarch64")
    build_core(
        compiler, ROOT / "csrc", tmp_path / "runner", ["arithmetic", "functions"], "-O3", "-static"
    )
    on_arm = as_candidate("qemu-aarch64", tmp_path / "runner")
    assert_has_documented_digests(on_arm)
    # The runner takes operands of one dtype.
    chosen = [
        s for s in sweeps("functions", full=False) if not re.search("cube|numbers|/int", s.name)
    ]
    for row in rows_of(on_arm, chosen):
        assert row.digest == documented("functions")[row.op, row.dtype][0], row.first
    build_core(compiler, ROOT / "csrc", tmp_path / "products", ["products"], "-O3", "-static")
    assert wrong_products("qemu-aarch64", tmp_path / "products") == 0
    # The rest of the CPU library compiles for Arm too.
    sources = (path for name in ("cpu", "layout") for path in (ROOT / "csrc" / name).glob("*.cpp"))
    rest = [x for x in sources if not re.search("/cpu/(arithmetic|functions|products)", str(x))]
    subprocess.run([compiler, "-std=c++17", "-fsyntax-only", *rest], check=True)


# A file, a piece of it and what replaces that; and the op and dtypes that must then be wrong.
BUGS = {
    "multiplies by the reciprocal": (
        "math/portable.h",
        "return a / b;",
        "return a * (1 / b);",
        "div",
        {"float32", "float64"},
    ),
    "splits the fma": (
        "math/arithmetic/fma.h",
        "return {fused};",
        "return {a * b + c};",
        "fma",
        {"float32", "float64"},
    ),
    "flushes subnormals": (
        "math/float_mode.h",
        "kDefault = 0x1f80",
        "kDefault = 0x9fc0",
        "sqrt",
        {"float32", "float64"},
    ),
    "rounds a 16-bit fma twice": (
        "math/formats.h",
        "return bit_cast<float>(truncated | (libm::fabs(error) > 0 ? 1 : 0));",
        "return nearest;",
        "fma",
        {"float16", "bfloat16"},
    ),
}


def planted(folder, name, right, wrong):
    csrc = shutil.copytree(ROOT / "csrc", folder / "csrc")
    source = (csrc / name).read_text()
    assert source.count(right) == 1
    (csrc / name).write_text(source.replace(right, wrong))
    return csrc


@pytest.mark.thorough
@pytest.mark.parametrize("bug", BUGS)
def test_planted_bug_is_caught(bug, tmp_path):
    require("x86_64-linux-gnu-g++")
    name, right, wrong, op, dtypes = BUGS[bug]
    csrc = planted(tmp_path, name, right, wrong)
    build_core("x86_64-linux-gnu-g++", csrc, tmp_path / "runner", ["arithmetic"], "-O0")
    chosen = [type(s)((op,), s.dtype, 1, s.operands) for s in QUICK if op in s.ops]
    rows = rows_of(as_candidate(tmp_path / "runner"), chosen)
    caught = {row.dtype for row in rows if row.wrong}
    assert dtypes <= caught
    assert op != "fma" or dtypes == caught


@pytest.mark.slow
def test_functions_that_cast_from_float64_are_caught(tmp_path):
    require("x86_64-linux-gnu-g++")
    # The accurate path keeps only the nearest double.
    csrc = planted(
        tmp_path, "math/functions/pair.inc", "  a = normalised(a);", "a = {a.high + a.low, 0};"
    )
    build_core("x86_64-linux-gnu-g++", csrc, tmp_path / "runner", ["functions"], "-O0")
    every, closest, *others = sweeps("functions", full=False)
    # silu goes wrong for subnormals. The rest take long without optimisation.
    chosen = [dataclasses.replace(every, ops=("silu",)), closest]
    chosen += [s for s in others if s.name == "float32"]
    caught = {row.op for row in rows_of(as_candidate(tmp_path / "runner"), chosen) if row.wrong}
    assert caught >= {"log", "log1p", "exp2", "sin", "cos", "sigmoid", "silu", "pow"}


PRODUCT_BUGS = {
    "none": ("math/products/estimate.h", "(depth + 2)", "(depth + 2)"),
    "too small a bound": ("math/products/estimate.h", "(depth + 2)", "0x1p-4"),
    "a bit too many is taken for exact": (
        "math/products/estimate.h",
        "last_bit + 53",
        "last_bit + 54",
    ),
    "no repair": ("cpu/products/tile.inc", "repair(product, row, column);", ";"),
    "no exact sum": ("cpu/products/repair.inc", "store_exact(sum, 1, product.out.dtype, to);", ""),
}


@pytest.mark.thorough
@pytest.mark.parametrize("bug", PRODUCT_BUGS)
def test_planted_bug_in_the_products_is_caught(bug, tmp_path):
    require("x86_64-linux-gnu-g++")
    csrc = planted(tmp_path, *PRODUCT_BUGS[bug])
    build_core("x86_64-linux-gnu-g++", csrc, tmp_path / "runner", ["products"], "-O0")
    assert (wrong_products(tmp_path / "runner") == 0) == (bug == "none")
