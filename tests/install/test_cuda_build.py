"""What the build does about GPUs and toolkits. It is configured, and never compiled."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pybind11
import pytest
import torch

from exact_ops._core import backends
from support import ROOT, each

NVCC = shutil.which("nvcc")
needs_nvcc = pytest.mark.skipif(not NVCC, reason="no nvcc")


def configure(folder, gpus="", nvcc="", setting="AUTO", **variables):
    """`gpus` is what nvidia-smi prints, and `nvcc` is shell code that runs before the real one."""
    for name, code in (("nvidia-smi", f"echo '{gpus}'"), ("nvcc", f'{nvcc}\nexec {NVCC} "$@"')):
        (folder / name).write_text(f"#!/bin/sh\n{code}\n")
        (folder / name).chmod(0o755)
    path = f"{folder}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    kept = {k: v for k, v in os.environ.items() if not re.match("TORCH_CUDA|CUDAARCHS|CUDACXX", k)}
    settings = {
        "EXACT_OPS_CUDA": setting,
        "EXACT_OPS_SYCL": "OFF",
        "CMAKE_CUDA_COMPILER": folder / "nvcc" if nvcc else NVCC,
        "Python_EXECUTABLE": sys.executable,
        "pybind11_DIR": pybind11.get_cmake_dir(),
    }
    run = subprocess.run(
        ["cmake", "-S", ROOT, "-B", folder / "build", *(f"-D{k}={v}" for k, v in settings.items())],
        env=kept | {"PATH": path} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    notice = folder / "build/cuda_notice.txt"
    return run.returncode, " ".join(run.stdout.split()), notice.exists() and notice.read_text()


OBSTACLES = {
    "old GPU": ({"gpus": "3.5"}, "cannot compile for this machine's GPU, sm_35"),
    "old GPU by name": ({"TORCH_CUDA_ARCH_LIST": "3.5"}, "Unsupported gpu architecture"),
    "old toolkit": ({"nvcc": "echo 'release 11.8, V11.8.89'; exit"}, "12.6 or later"),
    "unsupported host compiler": (
        {"nvcc": 'case "$*" in *.cu*) echo "error: unsupported GNU version" >&2; exit 1;; esac'},
        "unsupported GNU version",
    ),
}


@needs_nvcc
@each("obstacle", OBSTACLES)
@each("setting", ["AUTO", "ON"])
def test_what_nvcc_cannot_serve_gives_a_cpu_build_unless_cuda_is_asked_for(
    tmp_path, obstacle, setting
):
    options, cause = OBSTACLES[obstacle]
    status, output, notice = configure(tmp_path, setting=setting, **options)
    assert cause in output
    assert "Building exact-ops for CUDA" not in output
    assert (status == 0 and cause in notice) if setting == "AUTO" else status != 0


@needs_nvcc
def test_each_gpu_gets_ptx_that_it_can_run(tmp_path):
    newest = max(map(int, re.findall(r"\d+", subprocess.getoutput(f"{NVCC} --list-gpu-arch"))))
    status, output, notice = configure(tmp_path, gpus="3.5\n8.6\n8.6\n99.0")
    assert status == 0
    assert f"CUDA architectures 86;{newest} " in output
    assert "no kernels for sm_35" in notice


@needs_nvcc
def test_build_warns_of_a_torch_with_another_cuda(tmp_path):
    other = tmp_path / "site/torch"
    other.mkdir(parents=True)
    (other / "__init__.py").touch()
    (other / "version.py").write_text("cuda: Optional[str] = '11.8'\n")
    (other / "include").symlink_to(Path(torch.__file__).parent / "include")
    status, output, _ = configure(tmp_path, PYTHONPATH=str(other.parent))
    assert status == 0
    assert "but torch was built with CUDA 11" in output


@pytest.mark.parametrize(("torchs", "warns"), [("12.8", True), ("13.2", False), (None, False)])
def test_self_check_warns_of_a_torch_with_another_cuda(monkeypatch, torchs, warns):
    monkeypatch.setattr(backends, "_left_by_build", lambda name: "13.0" * ("version" in name))
    monkeypatch.setattr(torch.version, "cuda", torchs)
    assert ("built with CUDA 13.0 and torch with 12.8" in backends.cuda_notice()) == warns


def test_the_notice_is_found_in_an_editable_install(monkeypatch, tmp_path):
    (tmp_path / "cuda_notice.txt").write_text("CUDA was\nleft out.\n")
    monkeypatch.setattr(backends, "_FOLDERS", [tmp_path / "sources", tmp_path])
    assert backends.cuda_notice() == "CUDA was left out."
