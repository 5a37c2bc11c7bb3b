"""Runs the files in examples/, except those that test_guides.py runs as part of a guide."""

import re

import pytest

import exact_ops
from support import ROOT, each, run_python

OUTPUTS = {
    "audit": r"audit\.py:\d+ +rsqrt +float32 +cpu +1 +\d+\.\d% +\d +\(.*\) gave",
    "compile_model": r"\Aeager +(\w{16})\ncompiled +\1\n\Z",
    "find_divergence": r"(?s)gave different results for the same inputs.*The traces are equal",
    "mode": r"puts [1-9]\d* of 1048576 weights in another bin",
}
GUIDES = "".join(page.read_text() for page in ROOT.glob("docs/guides/*.md"))
IN_GUIDES = set(re.findall(r"^python examples/(\w+)\.py$", GUIDES, re.MULTILINE))


@pytest.mark.slow
@each("name", sorted({path.stem for path in ROOT.glob("examples/*.py")} - IN_GUIDES))
def test_example(name, tmp_path):
    process = run_python(ROOT / f"examples/{name}.py", cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert re.search(OUTPUTS[name], process.stdout)


@each("name", ["quantize_checkpoint", "replay_adam"])
def test_a_gpu_prints_the_hash_that_the_guide_shows_for_the_cpu(name, gpu):
    process = run_python(ROOT / f"examples/{name}.py")
    if re.search("cannot load the model|No module named 'transformers'", process.stderr):
        pytest.skip("it needs transformers, and SmolLM2-135M-Instruct from the hub")
    assert process.returncode == 0, process.stderr
    hashes = re.findall(r": (\w{16})$", process.stdout, re.MULTILINE)
    assert hashes == hashes[:1] * len(exact_ops.backends())
    assert hashes[0] in GUIDES
