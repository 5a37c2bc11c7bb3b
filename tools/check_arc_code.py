"""Builds the SYCL kernels for Arc B-series cards, and checks their machine code. Needs no card.

Every floating-point divide and root must be the correctly rounded sequence, with subnormals kept,
and the fast product must have `dpas`.
Needs icpx, ocloc 26.27 or later, CMake, Ninja and pybind11.
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pybind11
from sycl_images import Image, link_got_precision_flags, read_images

ROOT = Path(__file__).resolve().parents[1]

# What icpx, or the runtime, makes of the two flags at the device link.
_ROUND_CORRECTLY = "-ze-fp32-correctly-rounded-divide-sqrt"

# A correctly rounded divide is `math.invm` and a root `math.rsqtm`, each refined by `madm` steps.
# The groups are the instruction, its type (f for float32, df for float64) and the steps.
# One that all lanes share has no branch, and so no `join`.
_SEQUENCE = re.compile(
    r"math\.(invm|rsqtm)\b[^:]*:(\w+)(.*?)(?=\bjoin\b|math\.(?:invm|rsqtm)|\Z)", re.DOTALL
)
_REFINEMENTS = {"f": 7, "df": 10}
_APPROXIMATE = re.compile(r"math\.(?:inv|fdiv|sqt|rsqt)\b")
_KEEPS_SUBNORMALS = 0xC0  # the control register's bits for float32 and float64

# The rest match kernels' names. Arc divides wide integers, such as indices, by correcting the
# approximate `math.inv`, which is exact. Attention's and the routines also have float32 divides,
# which get the link's flags as those of the others do.
_DIVIDES_INTEGERS = re.compile(
    r"RoundedDivision<\(Part\)\d, (int|long),|<(Fingerprint|Sums|PrefixSums|Tiles|MergeParts)"
    r"|<(RoundFactors|AddPlanes|PortableFastTiles|RefineParts|SingleRow|RoutineTeams)|XmxTiles"
    r"|<(Each|RoundedRows|RoundOperands|FastForward|Fast\w+Gradients)<"
)
_DIVIDES_FLOATS = re.compile(
    r"<(Div|Reciprocal|Addcdiv|Rsqrt|Rsqrt16|RoundedDivision|\w+Ratio|QuantizeThread)<"
    r"|Adam<|rows::(Softmax>|Norm|AttentionShares)"
)
_TAKES_ROOT = re.compile(r"Sqrt<|Rsqrt|HalfPower<|Adam<|rows::Norm")


def build(folder: Path) -> Path:
    settings = {
        "EXACT_OPS_SYCL": "ON",
        "EXACT_OPS_CUDA": "OFF",
        "Python_EXECUTABLE": sys.executable,
        "pybind11_DIR": pybind11.get_cmake_dir(),
    }
    defines = [f"-D{name}={value}" for name, value in settings.items()]
    subprocess.run(["cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", *defines], check=True)
    subprocess.run(["cmake", "--build", folder, "--target", "exact_sycl_kernels"], check=True)
    return folder / "sycl_images.o"


def compile_for_arc(image: Image, options: str) -> tuple[str, str]:
    """The assembly and the resource list. icpx runs the same command to build ahead of time."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "kernel.spv").write_bytes(image.code)
        for arguments in (
            [*["-file", "kernel.spv", "-spirv_input", "-output_no_suffix", "-options"], options],
            ["disasm", "-file", "kernel.bin", "-dump", "."],
        ):
            command = ["ocloc", *arguments, "-device", "bmg"]
            result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if result.returncode:
                sys.exit(f"ocloc failed on {image.kernel}:\n{result.stdout}{result.stderr}")
        assembly = "".join(path.read_text() for path in folder.glob(".text.*.asm"))
        return assembly, (folder / ".ze_info").read_text()


def find_slow_code(image: Image, assembly: str, resources: str) -> Iterator[str]:
    """Only for Adam and the pointwise kernels without float64. The others need scratch memory."""
    if not image.kernel.startswith("RunThreads") or 64 in image.float_widths:
        return
    if re.search("private_size|spill_size", resources):
        yield "uses scratch memory"
    if re.search(r"Packing<(?!1,)|FlatThread|DenseAdam", image.kernel) and not re.search(
        r"load\.ugm\.(d32x[24]|d64|d64x2)\.a64", assembly
    ):
        yield "has no vector load"


def find_faults(image: Image, assembly: str) -> Iterator[str]:
    divides_integers = _DIVIDES_INTEGERS.search(image.kernel)
    for instruction in sorted(set(_APPROXIMATE.findall(assembly))):
        if not (divides_integers and instruction == "math.inv"):
            yield f"has the approximate {instruction}"
    sequences = _SEQUENCE.findall(assembly)
    if any(steps.count("madm") != _REFINEMENTS.get(dtype) for _, dtype, steps in sequences):
        yield "has a divide or root that is not fully refined"
    found = {instruction for instruction, _, _ in sequences}
    if "invm" not in found and _DIVIDES_FLOATS.search(image.kernel) and not divides_integers:
        yield "has no correctly rounded divide"
    if "rsqtm" not in found and _TAKES_ROOT.search(image.kernel):
        yield "has no correctly rounded root"
    if "XmxTiles" in image.kernel and "dpas" not in assembly:
        yield "does not use the XMX units"
    mode = re.search(r"\bor \S+ +cr0\.0\S+ +cr0\.0\S+ +(0x\w+)", assembly)
    if not mode or int(mode[1], 16) & _KEEPS_SUBNORMALS != _KEEPS_SUBNORMALS:
        yield "flushes subnormals"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build/arc", help="CMake's folder")
    parser.add_argument("--library", type=Path, help="check this libexact_xpu, and build nothing")
    arguments = parser.parse_args()
    binary = arguments.library or build(arguments.build)
    if not binary.is_file():
        parser.error(f"{binary} is not a file")
    images = read_images(binary)
    options = _ROUND_CORRECTLY if link_got_precision_flags(binary) else ""
    failed = sequences = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        compiled = pool.map(lambda image: compile_for_arc(image, options), images)
        for image, (assembly, resources) in zip(images, compiled):
            sequences += len(_SEQUENCE.findall(assembly))
            faults = [*find_faults(image, assembly), *find_slow_code(image, assembly, resources)]
            if faults:
                failed += 1
                print(f"{image.kernel} {'; '.join(faults)}", flush=True)
    print(
        f"{len(images)} kernels, {sequences} correctly rounded sequences, {failed} kernels failed"
    )
    return 1 if failed or not images else 0


if __name__ == "__main__":
    sys.exit(main())
