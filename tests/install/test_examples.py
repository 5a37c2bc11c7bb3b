"""Runs each file in examples/."""

import re

import pytest

import exact_ops
from support import ROOT, run_python

ADAM_HASH = "734bf97290e2a5ed"
OUTPUTS = {
    "audit": r"audit\.py:\d+ +rsqrt +float32 +cpu +1 +\d+\.\d% +\d +\(.*\) gave",
    "compile_model": r"\Aeager +(\w{16})\ncompiled +\1\n\Z",
    "match_generation": r"torch: [1-9]\d* of 64 .*\nreproducible\(\): 0 of 64",
    "find_divergence": r"(?s)gave different results for the same inputs.*The traces are equal",
    "many_devices": re.escape((ROOT / "docs/distributed.md").read_text().split("```\n")[1]),
    "mode": r"puts [1-9]\d* of 1048576 weights in another bin",
    "replay_adam": rf"\A(.* {ADAM_HASH}\n)+\Z",  # on every device
}


CHECKPOINT = ROOT / "examples/quantize_checkpoint.py"
SMALL = sorted(set(ROOT.glob("examples/*.py")) - {CHECKPOINT})


@pytest.mark.parametrize("path", SMALL, ids=lambda path: path.stem)
def test_example(path, tmp_path):
    process = run_python(path, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert re.search(OUTPUTS[path.stem], process.stdout)


def test_the_docs_give_adams_hash():
    assert ADAM_HASH in (ROOT / "docs/optim.md").read_text()


def test_a_checkpoint_has_the_guides_hash_on_every_device():
    pytest.importorskip("transformers", reason="it comes with the test extra")
    process = run_python(CHECKPOINT)
    if "cannot load the model" in process.stderr:
        pytest.skip("SmolLM2-135M-Instruct cannot be downloaded")
    assert process.returncode == 0, process.stderr
    on_the_cpu = "".join(process.stdout.splitlines(keepends=True)[:4])
    assert f"```\n{on_the_cpu}```" in (ROOT / "docs/quantize.md").read_text()
    hashes = re.findall(r"hash of all codes and scales: (\w+)", process.stdout)
    assert hashes == hashes[:1] * len(exact_ops.backends())
