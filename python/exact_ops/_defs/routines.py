"""Calls the algorithms of csrc/routines, which the rules of `reproducible()` are built on."""

from __future__ import annotations

import struct
from collections.abc import Sequence

import torch
from torch import Tensor

from .._core.op import LIBRARY, NAMESPACE
from .._core.torch_private import below_autograd, direct, is_in_compiler
from .._ops import ops

# For a tensor that a routine can do without.
ABSENT = torch.empty(0, device="cpu")
_INTO = direct(ops._routine_into.default)


def _on_copies(
    name: str, operands: list[Tensor], starts: list[Tensor], options: list[int]
) -> list[Tensor]:
    results = [x.clone(memory_format=torch.contiguous_format) for x in starts]
    # Inductor may have changed their strides.
    ops._routine_into.default(name, [x.contiguous() for x in operands], results, options)
    return results


# A traced graph writes to nothing.
LIBRARY.define(
    "_routine(str name, Tensor[] operands, Tensor[] starts, SymInt[] options) -> Tensor[]"
)
LIBRARY.impl("_routine", _on_copies, "CompositeExplicitAutograd")
torch.library.register_fake(
    f"{NAMESPACE}::_routine",
    lambda name, operands, starts, options: [x.new_empty(x.shape) for x in starts],
    lib=LIBRARY,
)


def run(
    name: str, operands: Sequence[Tensor], results: list[Tensor], *options: int
) -> list[Tensor]:
    """Returns the results: those given, or in a traced graph contiguous copies."""
    operands = [x.detach().resolve_neg() if x.is_neg() else x for x in operands]
    if not is_in_compiler():
        with below_autograd():
            _INTO(name, operands, results, options)
        return results
    operands, results = (
        [results[0].new_empty(0) if x is ABSENT else x.detach() for x in side]
        for side in (operands, results)
    )
    return ops._routine.default(
        name, operands, results, [int(x) if isinstance(x, bool) else x for x in options]
    )


def run_on(x: Tensor) -> bool:
    """Whether its device has float64, which routines need."""
    return not x.is_xpu or torch.xpu.get_device_properties(x.device).has_fp64


def bits_of(number: float) -> int:
    """A float as an option."""
    return struct.unpack("q", struct.pack("d", number))[0]


def _vectors(operands: Sequence[Tensor], count: int) -> tuple[torch.Size, list[Tensor]]:
    """The first stands in for those that a function does not read."""
    operands = torch.broadcast_tensors(*operands) if len(operands) > 1 else operands
    vectors = [x.contiguous().view(-1) for x in operands]
    return operands[0].shape, vectors + vectors[:1] * (count - len(vectors))


def function(name: str, dtype: torch.dtype, *operands: Tensor) -> Tensor:
    """Of float tensors on one device. csrc/routines/functions.h has the names."""
    shape, vectors = _vectors(operands, 3)
    return run(f"function.{name}", vectors, [torch.empty_like(vectors[0], dtype=dtype)])[0].view(
        shape
    )


def sample(name: str, dtype: torch.dtype, keys: Tensor, *parameters: Tensor) -> Tensor:
    """`keys` has a random int64 for each result."""
    shape, vectors = _vectors(parameters, 2)
    out = torch.empty_like(keys, dtype=dtype)
    return run(f"sample.{name}", [*vectors, keys], [out])[0].view(shape)
