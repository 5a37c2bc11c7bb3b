"""The checks that let Inductor fuse the ops, and the key of its caches."""

import json
import os
import shutil

import pytest
import torch
from torch._inductor.utils import run_and_get_code

import exact_ops
from exact_ops._transforms.inductor import formulas
from support import assert_same_bits, has_lowerings, ordinary, run_python

pytestmark = pytest.mark.skipif(
    not has_lowerings(torch.device("cpu")), reason="there are no lowerings for this processor"
)

COMPILE_ROOTS = """if True:
    import json, warnings, torch, exact_ops
    from torch._inductor import config
    from torch._inductor.utils import run_and_get_code
    from exact_ops._transforms import fusion
    torch.compile(torch.neg)(torch.ones(1))  # torch now keeps a copy of its settings
    {prepare}
    before = config.get_config_copy()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        runs = [
            run_and_get_code(torch.compile(function), torch.tensor([4.0]))
            for function in (exact_ops.sqrt, exact_ops.reciprocal)
        ]
    print(json.dumps(dict(
        root=runs[0][0].item(),
        fused="= torch.ops.exact" not in runs[0][1][0],
        warnings=[str(x.message) for x in caught if "exact_ops" in str(x.message)],
        changed=[k for k, v in config.get_config_copy().items() if v != before[k]],
        state=fusion.state("cpu"),
    )))
"""
SKIP_THE_PROBE = "fusion.is_probing = True"


def compile_roots(prepare="", folder=None):
    paths = os.pathsep.join(filter(None, [folder and str(folder), os.getenv("PYTHONPATH")]))
    script = COMPILE_ROOTS.format(prepare=prepare)
    process = run_python("-c", script, env=os.environ | {"PYTHONPATH": paths})
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@pytest.mark.thorough
@pytest.mark.skipif(len(exact_ops.__path__) > 1, reason="an editable install would hide the copy")
def test_a_changed_lowering_is_not_served_from_the_cache_and_the_probe_finds_it(tmp_path):
    package = tmp_path / "exact_ops"
    shutil.copytree(exact_ops.__path__[0], package)
    assert compile_roots(folder=tmp_path) == {
        "root": 2.0,
        "fused": True,
        "warnings": [],
        "changed": ["unsafe_marked_cacheable_functions"],
        "state": "on",
    }

    path = package / "_transforms/inductor/formulas.py"
    spoilt = path.read_text().replace("x.sqrt(a)", "x.neg(x.sqrt(a))")
    path.write_text(spoilt)
    assert compile_roots(SKIP_THE_PROBE, tmp_path)["root"] == -2.0

    path.write_text(spoilt + "\n")
    for _ in range(2):  # the caches must not hide the warning from a second run
        outcome = compile_roots(folder=tmp_path)
        cause = "fused sqrt of torch.float32 gave other bits than the native kernel"
        assert (outcome["root"], outcome["fused"]) == (2.0, False)
        assert outcome["state"] == f"off, because {cause}"
        (warning,) = outcome["warnings"]
        assert cause in warning


@pytest.mark.slow
def test_a_renamed_hook_gives_one_warning_and_the_native_operator():
    outcome = compile_roots(
        "import torch._inductor.lowering as hooks; del hooks.maybe_copy_cpu_scalar; "
        "config.force_disable_caches = True"
    )
    assert (outcome["root"], outcome["fused"]) == (2.0, False)
    assert outcome["state"].startswith("off, because Inductor's hooks have changed")
    (warning,) = outcome["warnings"]
    assert "maybe_copy_cpu_scalar" in warning


def test_an_op_without_a_lowering_compiles_to_its_native_operator(device, monkeypatch):
    monkeypatch.delitem(formulas.OF_FLOATS, formulas.SQRT)
    x = ordinary([99], device=device).abs()
    with torch._inductor.config.patch(fx_graph_cache=False):
        result, (code,) = run_and_get_code(torch.compile(exact_ops.sqrt, fullgraph=True), x)
    assert "= torch.ops.exact._sqrt" in code
    assert_same_bits(result, exact_ops.testing.expected("sqrt", x))
