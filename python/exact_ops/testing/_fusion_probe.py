"""Compiles every lowering on hard operands, and compares its bits with the native kernel's."""

from __future__ import annotations

import re
import sys
from typing import Any

import torch
from torch import Tensor

from .._core.op import Op
from .._core.torch_private import run_and_get_code
from .._defs.arithmetic import DIV, FLOOR_DIVIDE, FMA, REMAINDER
from .._defs.quantization import QUANTIZE
from .._oracle.checks import CHECKS
from .._oracle.samples import Sampler
from .._oracle.sweeps import hard_and_structured
from .._oracle.ulps import differs
from .._transforms import fusion
from .._transforms.inductor.formulas import OF_FLOATS

# The op, the dtype, and a last argument if there is one. Every op appears once in float32; the
# other calls reach code that only their dtype or argument uses.
_CALLS: tuple[tuple[Op, torch.dtype, Any], ...] = (
    *((op, torch.float32, 0.3 if op.takes_value else None) for op in OF_FLOATS),
    (DIV, torch.float32, 0.1),
    (FMA, torch.float32, -0.0),
    (DIV, torch.float16, None),
    (DIV, torch.bfloat16, None),
    (FMA, torch.bfloat16, None),
    (FLOOR_DIVIDE, torch.float64, None),
    (REMAINDER, torch.int32, -7),
    (QUANTIZE, torch.float32, torch.int8),
    (QUANTIZE, torch.float32, torch.float8_e4m3fn),
)
_DRAWS = 2048


def _results(operands: list[list[Tensor]]) -> list[Tensor]:
    results = []
    for (op, _, last), tensors in zip(_CALLS, operands):
        given = tensors if last is None else [*tensors[: op.arity - 1], last]
        args, kwargs = (given, {}) if op is QUANTIZE else op.unbind(given, {})
        results.append(op.function(*args, **kwargs))
    return results


def _why_it_fails(device: str) -> str | None:
    operands = [
        [
            x.to(device)
            for x in hard_and_structured(CHECKS[op.name].hard_cases, dtype, Sampler(_DRAWS))
        ]
        for op, dtype, _ in _CALLS
    ]
    compiled, sources = run_and_get_code(torch.compile(_results, fullgraph=True), operands)
    if not sources or re.search(r"= torch\.ops\.\w+\._div_compiled\.", "".join(sources)):
        return "Inductor did not use the lowerings"
    for (op, dtype, _), fused, native in zip(_CALLS, compiled, _results(operands)):
        if differs(fused, native).any():
            return f"fused {op.name} of {dtype} gave other bits than the native kernel"
    return None


def main(device: str) -> None:
    """Exits with status 0, or else prints the cause as its last line."""
    fusion.is_probing = True
    try:
        cause = _why_it_fails(device)
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        cause = f"the probe did not compile ({type(error).__name__}: {first_line})"
    print(cause or "")
    sys.exit(bool(cause))
