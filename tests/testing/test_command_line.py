"""python -m exact_ops ends with one line and status 2 when it cannot do its job."""

import itertools
import os
import subprocess
import sys

import pytest

import exact_ops
from exact_ops import __main__
from support import each, run_python

VERIFY = ["verify", "--device", "cpu", "--family", "formulas"]


def assert_one_line(status, error, cause):
    assert (status, len(error.splitlines())) == (2, 1), error
    assert cause in error


@each("name", ["cpu:x", "cpu:-1", "", "gpu", "meta", "cuda:99", "cuda:256", "a\nb"])
def test_bad_device(name, capsys):
    with pytest.raises(SystemExit) as ending:
        __main__.main(["verify", "--device", name])
    assert_one_line(ending.value.code, capsys.readouterr().err, repr(name))


@each("command", [[], VERIFY, ["audit", __file__]])
def test_bad_instruction_set(command):
    process = run_python("-m", "exact_ops", *command, env=os.environ | {"EXACT_OPS_CPU_ISA": "x"})
    assert_one_line(process.returncode, process.stderr, "EXACT_OPS_CPU_ISA is 'x'")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["--json"], "No space left"),  # once, as the self-check is slow
        *itertools.product([VERIFY, ["audit", os.devnull]], ["Broken pipe", "No space left"]),
    ],
    ids=str,
)
def test_output_that_cannot_be_written(command, cause):
    if cause == "Broken pipe":
        reader, output = os.pipe()
        os.close(reader)
    else:
        output = os.open("/dev/full", os.O_WRONLY)
    process = subprocess.run(
        [sys.executable, "-m", "exact_ops", *command],
        stdout=output,
        stderr=subprocess.PIPE,
        text=True,
    )
    os.close(output)
    assert_one_line(process.returncode, process.stderr, cause)


def test_a_report_file_on_a_full_disk():
    process = run_python("-m", "exact_ops", "audit", "--output", "/dev/full", os.devnull)
    assert_one_line(process.returncode, process.stderr, "No space left")


@each("link", [None, os.link, os.symlink])
def test_the_report_never_replaces_the_script(link, tmp_path, capsys):
    script = output = tmp_path / "train.py"
    script.write_text("pass\n")
    if link:
        link(script, output := tmp_path / "report")
    with pytest.raises(SystemExit) as ending:
        __main__.main(["audit", "--output", str(output), str(script)])
    assert_one_line(ending.value.code, capsys.readouterr().err, "would overwrite")
    assert script.read_text() == "pass\n"


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        __main__.main(["--version"])
    assert capsys.readouterr().out.strip() == exact_ops.__version__
