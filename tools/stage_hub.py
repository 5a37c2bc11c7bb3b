"""Builds the kernel hub's variants from build.toml without Nix, for kernels.get_local_kernel."""

from __future__ import annotations

import argparse
import base64
import hashlib
import importlib.util
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomllib

ROOT = Path(__file__).resolve().parents[1]
BUILD = tomllib.loads((ROOT / "build.toml").read_text())
MODULE = BUILD["general"]["name"].replace("-", "_")

CXX = shlex.split(os.environ.get("CXX", "c++"))
COMPILERS = {"cpu": CXX, "cuda": shlex.split(os.environ.get("CUDACXX", "nvcc")), "xpu": ["icpx"]}

# The builder's own flags. Those that the contract needs beyond them must come from build.toml.
BUILDER_CXX_FLAGS = ["-O3", "-DNDEBUG", "-std=gnu++20", "-fPIC"]
BUILDER_CUDA_FLAGS = ["-O3", "-DNDEBUG", "-std=c++17", "-Xcompiler=-fPIC"]
BUILDER_SYCL_FLAGS = ["-fsycl", "-foffload-fp32-prec-div", "-foffload-fp32-prec-sqrt"]

OPS_MODULE = """\
import torch

from . import {name}

ops = torch.ops.{name}


def add_op_namespace_prefix(op_name: str) -> str:
    return f"{name}::{{op_name}}"
"""


@dataclass
class Toolchain:
    label: str  # its part of a variant's name, such as cu130
    cxx: list[str]
    link: list[str]
    nvcc: list[str] = field(default_factory=list)
    architectures: list[str] = field(default_factory=list)


def release_of(compiler: list[str]) -> str:
    """Such as 130 for CUDA 13.0, or 20253 for oneAPI 2025.3."""
    banner = subprocess.check_output([*compiler, "--version"], text=True)
    return "".join(re.findall(r"(\d+)\.(\d+)", banner)[0])


def generate_code(architecture: str) -> str:
    match = re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", architecture)
    if not match:
        sys.exit(f"TORCH_CUDA_ARCH_LIST has '{architecture}'; write it as 8.0 or 9.0+PTX")
    number = match[1] + match[2]
    ptx = f",compute_{number}" if match[3] else ""
    return f"--generate-code=arch=compute_{number},code=[sm_{number}{ptx}]"


def toolchain_for(backend: str) -> Toolchain:
    compiler = COMPILERS[backend]
    if backend == "cuda":
        listed = re.findall(r"[^ ;,]+", os.environ.get("TORCH_CUDA_ARCH_LIST", "")) or ["8.0+PTX"]
        nvcc = [*compiler, *map(generate_code, listed)]
        return Toolchain(
            f"cu{release_of(compiler)}", CXX, [*nvcc, "-cudart=shared"], compiler, listed
        )
    if backend == "xpu":
        return Toolchain(f"xpu{release_of(compiler)}", compiler, [*compiler, *BUILDER_SYCL_FLAGS])
    return Toolchain("cpu", compiler, compiler)


def sections_of(backend: str) -> list[dict[str, Any]]:
    own = [section for section in BUILD["kernel"].values() if section["backend"] == backend]
    if not own:
        sys.exit(f"build.toml has no [kernel.X] for {backend}, so the builder compiles nothing")
    return [BUILD["torch"], *own]


def copy_sources(backend: str, tree: Path) -> None:
    """Only what build.toml names, as in the builder, so that a header left out fails here too."""
    for name in ["build.toml", *(name for part in sections_of(backend) for name in part["src"])]:
        source, copy = ROOT / name, tree / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir() and not source.is_symlink():
            built = shutil.ignore_patterns("__pycache__", "*.so")
            shutil.copytree(source, copy, ignore=built, dirs_exist_ok=True)
        else:
            shutil.copy(source, copy, follow_symlinks=False)


def digests(folder: Path) -> dict[str, str]:
    return {
        str(path.relative_to(folder)): base64.b64encode(
            hashlib.sha256(path.read_bytes()).digest()
        ).decode()
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }


def compile_commands(backend: str, toolchain: Toolchain) -> dict[str, list[str]]:
    commands: dict[str, list[str]] = {}
    for part in sections_of(backend):
        flags = [*part.get("cxx-flags", []), *part.get("sycl-flags", [])]
        for source in part["src"]:
            if source.endswith(".cpp"):  # one that is in two sections gets the flags of both
                commands.setdefault(source, [*toolchain.cxx, *BUILDER_CXX_FLAGS]).extend(flags)
            elif source.endswith(".cu"):
                codes = map(generate_code, part.get("cuda-capabilities", toolchain.architectures))
                commands[source] = [
                    *toolchain.nvcc,
                    *codes,
                    *BUILDER_CUDA_FLAGS,
                    *part["cuda-flags"],
                ]
    return commands


def build_library(backend: str, toolchain: Toolchain, tree: Path, name: str, torch: Path) -> Path:
    def run(*command: str) -> None:
        if subprocess.run(command, cwd=tree, check=False).returncode:
            sys.exit(f"failed: {shlex.join(command)}")

    def compile_one(source: str, command: list[str]) -> str:
        headers = ["-isystem", f"{torch}/include", "-isystem", sysconfig.get_path("include")]
        macros = [f"-DTORCH_EXTENSION_NAME={name}", "-DPy_LIMITED_API=0x03090000"]
        run(*command, *headers, *macros, "-c", source, "-o", f"{source}.o")
        return f"{source}.o"

    commands = compile_commands(backend, toolchain)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(pool.map(compile_one, commands, commands.values()))
    # libtorch has no symbols of its own, but brings in those of the user's devices.
    libraries = [f"-L{torch}/lib", "-Xlinker", "--no-as-needed", "-ltorch", "-ltorch_cpu"]
    run(*toolchain.link, "-shared", *objects, *libraries, "-o", f"{name}.abi3.so")
    return tree / f"{name}.abi3.so"


def write_metadata(variant: Path, name: str, backend: str, architectures: list[str]) -> None:
    metadata = {key: BUILD["general"][key] for key in ("name", "version", "license")} | {
        "id": name,
        "python-depends": [],
        "backend": {"type": backend} | ({"archs": architectures} if architectures else {}),
        "digest": {"algorithm": "sha256", "files": digests(variant)},
    }
    (variant / "metadata.json").write_text(json.dumps(metadata, indent=2) + "\n")


def stage(backend: str, folder: Path, torch: Path) -> Path:
    toolchain = toolchain_for(backend)
    abi = BUILD["torch"]["stable-abi"][backend].replace(".", "")
    variant = folder / f"build/torch-stable-abi{abi}-{toolchain.label}-{platform.machine()}-linux"
    variant.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch)
        copy_sources(backend, tree)
        # The operators' namespace. Builds that differ can then share a process.
        revision = hashlib.sha256(repr((toolchain, digests(tree))).encode()).hexdigest()[:7]
        name = f"_{MODULE}_{backend}_{revision}"
        library = build_library(backend, toolchain, tree, name, torch)

        shutil.rmtree(variant, ignore_errors=True)
        types = shutil.ignore_patterns("*.pyi", "py.typed")
        shutil.copytree(tree / "torch-ext" / MODULE, variant, ignore=types)
        shutil.copy(library, variant)
    (variant / "_ops.py").write_text(OPS_MODULE.format(name=name))
    write_metadata(variant, name, backend, toolchain.architectures)
    return variant


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR", help="the variants go in DIR/build")
    parser.add_argument(
        "--backend",
        action="append",
        choices=BUILD["general"]["backends"],
        help="may be repeated; by default, the CPU and each back end whose compiler is in PATH",
    )
    options = parser.parse_args()
    if options.folder.is_file():
        parser.error(f"{options.folder} is not a folder")
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        parser.error(f"torch's headers are needed, but {sys.executable} has no torch")
    for backend in options.backend or BUILD["general"]["backends"]:
        compiler = COMPILERS[backend][0]
        if shutil.which(compiler):
            print(stage(backend, options.folder, Path(torch.origin).parent), flush=True)
        elif options.backend or backend == "cpu":
            parser.error(f"the {backend} variant needs {compiler}, which is not in PATH")
        else:
            print(f"no {compiler} in PATH: leaving out the {backend} variant", file=sys.stderr)


if __name__ == "__main__":
    main()
