"""Runs the code in the guides, and the C++ host on the package that one of them makes."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from filelock import FileLock

import exact_ops
from support import HAS_TORCHSCRIPT, ROOT, each, ordinary, run_python, structured


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(), re.S | re.M)


@each("page", ["quantize", "kernels", "deploy", "reproducible"])
def test_guide(page, tmp_path, monkeypatch, capsys):
    if page == "deploy":
        pytest.importorskip("onnxscript", reason="it comes with the test extra")
    monkeypatch.chdir(tmp_path)
    code = [x for x in blocks(f"docs/{page}.md", "python") if HAS_TORCHSCRIPT or "jit." not in x]
    Path("guide.py").write_text("\n".join(code))
    names = runpy.run_path("guide.py")
    if page == "quantize":
        assert names["codes"].unique().tolist() == list(range(16))
    elif page in ("kernels", "reproducible"):
        assert capsys.readouterr().out in (ROOT / f"docs/{page}.md").read_text()
    else:
        assert {path.name for path in tmp_path.iterdir()} >= {"model.pt2", "model.onnx"}
        if HAS_TORCHSCRIPT:
            x = ordinary((99,))
            exact_ops.testing.assert_exact(names["scaled"](x), "div", x, 0.1)


def test_libraries_are_listed_with_the_cpus_first():
    process = run_python("-m", "exact_ops", "libraries")
    assert process.stdout.splitlines() == exact_ops.libraries()
    assert Path(exact_ops.libraries()[0]).name == "libexact_cpu.so"
    assert len(exact_ops.libraries()) >= len(exact_ops.backends())


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("no g++")
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "host"
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "host").exists():
            shutil.copytree(ROOT / "examples", folder / "examples", dirs_exist_ok=True)
            (commands,) = blocks("docs/deploy.md", "sh")
            python = f'python() {{ "{sys.executable}" "$@"; }}\n'
            subprocess.run(["bash", "-ec", python + commands], cwd=folder, check=True)
    return folder / "host"


class Model(torch.nn.Module):
    """Has ops that Inductor fuses, and ops that it calls."""

    def forward(self, x):
        scale = exact_ops.div(x.flip(0), 127)
        return (
            exact_ops.quantize(x, scale, torch.int8),
            exact_ops.quantize(x, 0.1, torch.int32, zero_point=3, min=-(2**30)),
            exact_ops.quantize(exact_ops.fma(x, 3, -0.0).double(), scale, torch.float8_e5m2),
            exact_ops.rsqrt(x.double()),
            exact_ops.div(x.view(torch.int32), 7),
        )


def test_a_package_runs_from_cpp_without_python(host, device, tmp_path):
    (x,) = structured(5000, torch.float32, device, 1)
    shapes = ({0: torch.export.Dim.AUTO},)
    program = torch.export.export(Model(), (x[:100].clone(),), dynamic_shapes=shapes)
    package = str(tmp_path / "model.pt2")
    torch._inductor.aoti_compile_and_package(program, package_path=package)

    process = subprocess.run([host, package], input=x.cpu().numpy().tobytes(), capture_output=True)
    assert process.returncode == 0, process.stderr
    wanted = [result.cpu().view(torch.uint8).numpy().tobytes() for result in Model()(x)]
    assert process.stdout == b"".join(wanted)
    linked = subprocess.check_output(["ldd", host], text=True)
    assert "libexact_cpu" in linked
    assert not re.search("libpython|libtorch_python", linked)
