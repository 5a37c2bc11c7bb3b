"""build.toml against CMake, and the Python sources against the kernel hub's rules."""

import ast
import re
import shutil
import sys

import pytest

from support import ROOT, each, included_by, run_python

tomllib = pytest.importorskip("tomllib", reason="it comes with Python 3.11")
BUILD = tomllib.loads((ROOT / "build.toml").read_text())
SECTIONS = BUILD["kernel"] | {"cpu": BUILD["torch"]}
HOPPER = SECTIONS["cuda_hopper"]
SECTIONS["cuda"] = SECTIONS["cuda"] | {"src": SECTIONS["cuda"]["src"] + HOPPER["src"]}
CMAKE_FILES = {"cpu": "CMakeLists.txt", "cuda": "cmake/cuda.cmake", "xpu": "cmake/sycl.cmake"}


def cmake_text(backend):
    return re.sub("#.*", "", (ROOT / CMAKE_FILES[backend]).read_text())


def cmake_list(backend, variable):
    (value,) = re.findall(rf"set\({variable}\s([^)]*)\)", cmake_text(backend))
    return value.split()


def test_kernels_parses_build_toml(tmp_path):
    parser = pytest.importorskip("kernels._rust", reason="it comes with the test extra").Build
    assert [str(backend) for backend in parser.open(ROOT).general.backends] == list(CMAKE_FILES)
    # So the parser has read the keys that hold the flags, not skipped them.
    text = (ROOT / "build.toml").read_text()
    (tmp_path / "build.toml").write_text(text.replace("cuda-flags", "nvcc-flags"))
    with pytest.raises(ValueError, match="nvcc-flags"):
        parser.open(tmp_path)


@each("backend", CMAKE_FILES)
def test_the_sources_are_cmakes(backend):
    in_cmake = re.findall(r"\bcsrc/(?!referee/)[\w/]+\.(?:cpp|cu)\b", cmake_text(backend))
    listed = [name for name in SECTIONS[backend]["src"] if re.fullmatch(r"csrc/.*\.\w+", name)]
    assert sorted(listed) == sorted(set(in_cmake))


@each("backend", CMAKE_FILES)
def test_the_host_flags_are_cmakes(backend):
    no_bearing_on_bits = ("-fvisibility=hidden", "-fopenmp-simd")
    flags = [flag for flag in SECTIONS[backend]["cxx-flags"] if flag not in no_bearing_on_bits]
    assert flags == cmake_list("cpu", "EXACT_FLOAT_FLAGS")


def test_the_device_flags_are_cmakes():
    assert SECTIONS["cuda"]["cuda-flags"] == cmake_list("cuda", "EXACT_CUDA_FLOAT_FLAGS")
    assert HOPPER["cuda-flags"] == SECTIONS["cuda"]["cuda-flags"]
    assert SECTIONS["xpu"]["sycl-flags"] == cmake_list("xpu", "EXACT_SYCL_FLAGS")


@each("backend", CMAKE_FILES)
def test_the_builder_is_given_every_header(backend):
    listed = [ROOT / name for name in SECTIONS["cpu"]["src"] + SECTIONS[backend]["src"]]
    assert [path for path in listed if not path.exists()] == []
    needed = included_by(path for path in listed if path.is_file())
    assert [path for path in needed if not any(map(path.is_relative_to, listed))] == []


def test_the_package_imports_only_itself_torch_and_the_standard_library():
    imported = set()
    package = ROOT / "torch-ext" / "exact_ops"
    # That one is imported on request, by a caller who has onnxscript for torch's exporter.
    for path in set(package.rglob("*.py")) - {package / "_transforms/onnx.py"}:
        tree = ast.parse(path.read_text(), path, feature_version=(3, 9))
        # An integration imports its library when it is used, and only vLLM loads the plugin.
        is_integration = "integrations" in path.parts
        for node in (
            [] if "_vllm" in path.parts else tree.body if is_integration else ast.walk(tree)
        ):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                imported.add(node.module)
    # torch depends on mpmath, which only the referee imports, and on request.
    others = {name.split(".")[0] for name in imported} - sys.stdlib_module_names
    assert others == {"torch", "mpmath"}


@pytest.mark.parametrize(
    ("backend", "variables", "message"),
    [
        ("rocm", {}, "invalid choice: 'rocm'"),
        ("cuda", {"CUDACXX": "absent-nvcc"}, "the cuda variant needs absent-nvcc"),
        ("cuda", {"CUDACXX": shutil.which("true"), "TORCH_CUDA_ARCH_LIST": "Ada"}, "has 'Ada'"),
        ("cpu", {"CXX": shutil.which("false")}, "failed: "),
    ],
)
def test_staging_says_what_is_wrong(tmp_path, backend, variables, message):
    run = run_python(ROOT / "tools/stage_hub.py", tmp_path, "--backend", backend, env=variables)
    assert run.returncode != 0
    assert message in run.stderr
    assert not list(tmp_path.glob("build/*"))


def test_staging_refuses_a_back_end_without_a_section_as_the_builder_does(tmp_path):
    (tmp_path / "tools").mkdir()
    tool = shutil.copy(ROOT / "tools/stage_hub.py", tmp_path / "tools")
    text = (ROOT / "build.toml").read_text()
    (tmp_path / "build.toml").write_text(re.sub(r"\[kernel\.cpu\].*?\n\n", "", text, flags=re.S))
    run = run_python(tool, tmp_path / "staged", "--backend", "cpu")
    assert run.returncode != 0
    assert "no [kernel.X] for cpu" in run.stderr
    assert {part["backend"] for part in BUILD["kernel"].values()} == set(CMAKE_FILES)
