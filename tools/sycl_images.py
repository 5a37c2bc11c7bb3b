"""Reads the SPIR-V images, one for each kernel, out of a build of the SYCL back end."""

from __future__ import annotations

import re
import struct
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_HEADER = re.compile(rb"\x03\x02\x23\x07\x00.\x01\x00", re.DOTALL)  # the magic number, version 1.x
_ENTRY_POINT, _TYPE_FLOAT, _FUNCTION, _FUNCTION_END = 15, 22, 54, 56


@dataclass(frozen=True)
class Image:
    kernel: str  # such as "RunThreads<FlatThread<Div<float, float> > >"
    float_widths: frozenset[int]  # of the floating-point types that it names
    code: bytes


def _instructions(data: bytes, start: int) -> Iterator[tuple[int, bytes]]:
    """Opcodes and operands. A module has no length: it ends with its last function."""
    at, previous = start + 20, 0
    while True:
        opcode, words = struct.unpack_from("<HH", data, at)
        if previous == _FUNCTION_END and opcode != _FUNCTION:
            return
        yield opcode, data[at + 4 : at + 4 * words]
        at, previous = at + 4 * words, opcode


def _image(data: bytes, start: int) -> Image:
    instructions = list(_instructions(data, start))
    (symbol,) = (x[8:].split(b"\0")[0] for opcode, x in instructions if opcode == _ENTRY_POINT)
    name = subprocess.check_output(["c++filt", symbol], text=True).strip()
    return Image(
        re.sub(r"typeinfo name for |exact::(xpu::|gpu::)?", "", name),
        frozenset(x[4] for opcode, x in instructions if opcode == _TYPE_FLOAT),
        data[start : start + 20 + sum(4 + len(x) for _, x in instructions)],
    )


def read_images(binary: Path) -> list[Image]:
    data = binary.read_bytes()
    return [_image(data, header.start()) for header in _HEADER.finditer(data)]


def link_got_precision_flags(binary: Path) -> bool:
    """The device link leaves its options beside the images, for the driver's compiler."""
    options = re.findall(rb"-foffload-fp32-prec-(div|sqrt)", binary.read_bytes())
    return set(options) == {b"div", b"sqrt"}
