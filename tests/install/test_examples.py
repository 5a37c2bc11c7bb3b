"""Runs each file in examples/."""

import re

import pytest

from support import ROOT, run_python

ADAM_HASH = "734bf97290e2a5ed"
OUTPUTS = {
    "audit": r"audit\.py:\d+ +rsqrt +float32 +cpu +1 +\d+\.\d% +\d +\(.*\) gave",
    "mode": r"puts [1-9]\d* of 1048576 weights in another bin",
    "replay_adam": rf"\A(.* {ADAM_HASH}\n)+\Z",  # on every device
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(path, tmp_path):
    process = run_python(path, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert re.search(OUTPUTS[path.stem], process.stdout)


def test_the_docs_give_adams_hash():
    assert ADAM_HASH in (ROOT / "docs/optim.md").read_text()
