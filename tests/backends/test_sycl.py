"""What is particular to the SYCL back end: its build, its images and its refusals."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from exact_ops._core.op import OPS
from support import ROOT, each, run_python

sys.path.append(str(ROOT / "tools"))
from sycl_images import link_got_precision_flags, read_images

USE_DOUBLE = r"double|\(Name\)|FloatPow|WholePower|SquareOrCube<float|RunBlock"
OF_FAST_OPS = (
    "RoundFactors|PortableFastTiles|AddPlanes|RoundOperands|PortableUnit|"
    r"<Each<(?!\w*(FindDoubts|Estimates)>)"
)
# The exact passes of the sums, and the sorting of indices.
INTEGER_ONLY = (
    r"Fingerprint|GroupRows|(Totals|Starts)<\w+, true>|StoredTerms, (?!double)\w+, 1, false"
)


@pytest.fixture(scope="module")
def library(sycl_build):
    (path,) = sycl_build.glob("libexact_xpu_*.so")
    return path


@pytest.fixture(scope="module")
def images(library):
    return read_images(library)


def run_on_sycl(sycl_build, script, **variables):
    """In a new process, as the runtime reads its variables once, and checks a device once."""
    start = f"""if True:
        import pytest, torch, exact_ops.optim
        from exact_ops.testing import assert_exact
        torch.ops.load_library("{sycl_build}/libexact_sycl_cpu_device.so")
        torch.ops.exact_sycl_test.serve_cpu_tensors(True)"""
    result = run_python("-c", start + script, env=os.environ | variables)
    assert result.returncode == 0, result.stderr


def test_device_link_got_both_precision_flags(library):
    assert link_got_precision_flags(library)


def test_only_the_expected_kernels_use_double(images):
    assert len(images) > 200
    images = [x for x in images if "RoutineTeams" not in x.kernel]  # which all ask for float64
    assert {image.kernel for image in images if 64 in image.float_widths} == {
        image.kernel
        for image in images
        if re.search(USE_DOUBLE, image.kernel)
        and not re.search(f"{INTEGER_ONLY}|{OF_FAST_OPS}", image.kernel)
    }


def test_no_kernel_uses_half(images):
    # Intel's compiler narrows half(float(a) / float(b)) to an approximate half divide.
    assert set().union(*(image.float_widths for image in images)) == {32, 64}


@each("option", ["-cl-fast-relaxed-math", "-cl-denorms-are-zero"])
def test_device_that_rounds_wrongly_is_refused(sycl_build, option):
    script = """
        x, out = torch.ones(4), torch.zeros(4)
        for name in ("div", "fmod"):
            with pytest.raises(RuntimeError, match=f"exact_ops.{name}: .* not round correctly"):
                getattr(exact_ops, name)(x, 3, out=out)
        assert not out.any()
    """
    run_on_sycl(sycl_build, script, SYCL_PROGRAM_APPEND_COMPILE_OPTIONS=option)


def test_device_without_float64_refuses_float64_results_alone(sycl_build):
    script = """
        x = torch.arange(1.0, 101.0)
        with pytest.raises(RuntimeError, match="exact_ops.sqrt: .* is float64, which .* not have"):
            exact_ops.sqrt(x.double())
        for call in (lambda: exact_ops.exp(x.half()), lambda: exact_ops.pow(x, 2)):
            with pytest.raises(RuntimeError, match="exact_ops.(exp|pow): .* float64, which .* not"):
                call()
        assert_exact(exact_ops.pow(x.long(), 9), "pow", x.long(), 9)
        for operands in ((x, 0.1), (x.half(), x), (x.long() << 40, x.long().flip(0))):
            assert_exact(exact_ops.div(*operands), "div", *operands)
        params = [x.clone(), x.double()]
        for param in params:
            param.grad = param.clone()
        with pytest.raises(RuntimeError, match="is float64, which .* not have"):
            exact_ops.optim.Adam(params).step()
        assert torch.equal(params[0], x)
        # As for the second device of a step.
        batch, wide = exact_ops.optim._step.Batch(), params[1]
        batch.add(wide, wide.grad, exact_ops.optim._first_state(wide, False), 0, False)
        with pytest.raises(RuntimeError, match="is float64, which .* not have"):
            batch.call([(0.1, 0.9, 0.9, 0.1, 0.0, False, False, False)], check_only=True)
        exact_ops.optim.Adam(params[:1]).step()
        assert (params[0] < x).all()
        wide = exact_ops.div(x, 3, out=torch.empty(100, dtype=torch.float64))
        assert torch.equal(wide, exact_ops.div(x, 3).double())
    """
    preload = f"{os.environ.get('LD_PRELOAD', '')} {sycl_build}/libexact_hide_float64.so"
    run_on_sycl(sycl_build, script, LD_PRELOAD=preload)


@pytest.mark.parametrize("same_release", [True, False])
def test_xpu_library_registers_every_op_in_a_torch_of_its_release(library, same_release, tmp_path):
    # Stands in for the one function that a torch without XPU lacks.
    source = "int aoti_torch_get_current_xpu_stream() { return 1; }"
    getter = tmp_path / "getter.so"
    subprocess.run(
        ["gcc", "-shared", "-xc", "-", "-o", getter], input=source, text=True, check=True
    )
    year, minor = map(int, library.stem.split("_")[-2:])
    script = f"""if True:
        import ctypes, importlib.util, sys, torch
        ctypes.CDLL("{getter}", ctypes.RTLD_GLOBAL)
        torch.version.xpu = "{year}{minor + (not same_release):02}01"
        spec = importlib.util.find_spec("exact_ops")
        spec.submodule_search_locations.append("{library.parent}")
        sys.modules["exact_ops"] = package = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(package)
        forms = [form for op in package._core.op.OPS.values() for form in op.forms]
        forms += [form for op in package._core.op.OPS.values() for form in op.backward_forms]
        forms.append(torch.ops.exact._adam_step.default)
        print(sum(form.has_kernel_for_dispatch_key("XPU") for form in forms))
    """
    result = run_python("-c", script)
    count = 1 + sum(4 + len(op.backward_forms) for op in OPS.values())
    assert result.stdout.strip() == str(count if same_release else 0), result.stderr


@pytest.mark.parametrize("same_release", [True, False])
def test_build_needs_the_compiler_of_an_xpu_torch(library, same_release, tmp_path):
    import pybind11  # .ci/sycl installs it

    year, minor = map(int, library.stem.split("_")[-2:])
    minor += not same_release
    xpu_torch = tmp_path / "torch"
    xpu_torch.mkdir()
    (xpu_torch / "__init__.py").touch()
    (xpu_torch / "version.py").write_text(f"xpu: Optional[str] = '{year}{minor:02}01'\n")
    (xpu_torch / "include").symlink_to(Path(torch.__file__).parent / "include")
    result = subprocess.run(
        [
            *("cmake", "-S", ROOT, "-B", tmp_path / "build", "-G", "Ninja", "-DEXACT_OPS_CUDA=OFF"),
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
        ],
        env=os.environ | {"PYTHONPATH": str(tmp_path), "EXACT_OPS_SYCL": "AUTO"},
        capture_output=True,
        text=True,
    )
    assert (result.returncode == 0) == same_release, result.stderr
    assert (f"This torch needs icpx {year}.{minor}," in result.stderr) != same_release
