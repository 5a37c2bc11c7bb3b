"""Python numbers as operands: their checks, and the 0-dim tensors that carry them to a kernel."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._ops import ops
from .compile_cache import note_boxed_float
from .op import LIBRARY, Op
from .promotion import INTEGERS, Number, Operand
from .torch_private import (
    check,
    dispatch_mode_count,
    function_mode_is_on,
    inference_mode,
    is_jit_tracing,
    without_functorch,
    without_keys,
)

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
RANGES = {dtype: (torch.iinfo(dtype).min, torch.iinfo(dtype).max) for dtype in INTEGERS}
_CPU = torch.device("cpu")
_FUNCTIONALIZE = torch.DispatchKeySet(torch.DispatchKey.Functionalize)


def is_float(operand: Any) -> bool:
    """NumPy's floats count. A Fraction does not, as converting it would round."""
    return isinstance(operand, float) or (
        isinstance(operand, numbers.Real) and not isinstance(operand, numbers.Rational)
    )


def is_numpy_bool(operand: Any) -> bool:
    return f"{type(operand).__module__}.{type(operand).__name__}" in ("numpy.bool", "numpy.bool_")


def as_number(value: Any) -> Number | None:
    """A real number as a built-in or symbolic one. NumPy's are converted."""
    if type(value) in (float, int, bool) or isinstance(value, _SYMBOLIC):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if is_float(value):
        return float(value)
    return bool(value) if is_numpy_bool(value) else None


def checked_number(op: Op, position: int, operand: Any) -> Number:
    """An operand that is no tensor."""
    if op.takes_number[position] and (number := as_number(operand)) is not None:
        return number
    wanted = "a tensor or a real number" if op.takes_number[position] else "a tensor"
    cause = f"{op.parameters[position]} must be {wanted}, not {type(operand).__name__}"
    raise op.error(cause, TypeError)


def holds(condition: Any) -> bool:
    """False where a size that depends on data leaves the condition open."""
    if isinstance(condition, bool):
        return condition
    return condition.node.guard_or_false("", 0)


def require(op: Op, condition: Any, cause: str) -> None:
    # For a symbolic int this is a guard, or an assertion at run time if its value depends on data.
    if condition is not True:
        message = f"{op.label}: {cause}"
        check(condition, lambda: message)


def check_integer_division(op: Op, operands: Sequence[Operand], dtype: torch.dtype) -> None:
    least, most = RANGES[dtype]
    for x in operands:
        if isinstance(x, (int, torch.SymInt)) and (fits := (x >= least) & (x <= most)) is not True:
            require(op, fits, f"the result's dtype {dtype} cannot hold {x}")
    if not isinstance(operands[1], Tensor):
        require(op, operands[1] != 0, "ZeroDivisionError: integer division by zero")


def box(op: Op, operands: Sequence[Any]) -> list[Tensor]:
    """The operands, with each number, exactly, as a 0-dim tensor."""
    if not op.shapes.is_pointwise:
        return list(operands)
    if not dispatch_mode_count():
        if is_dynamo_compiling() or is_jit_tracing() or function_mode_is_on():
            return [x if isinstance(x, Tensor) else _box(op, x, _CPU) for x in operands]
        return [x if isinstance(x, Tensor) else _reused_box(op, x) for x in operands]
    # A traced graph cannot become a CUDA graph if it holds a CPU tensor.
    device = next((x.device for x in operands if isinstance(x, Tensor) and x.is_cuda), _CPU)
    return [x if isinstance(x, Tensor) else _box_in_graph(op, x, device) for x in operands]


def _reused_box(op: Op, number: Any) -> Tensor:
    if type(number) not in (float, int):
        return _box(op, number, _CPU)
    return boxed_once(op, None, number, not number and math.copysign(1, number))


@lru_cache(maxsize=256, typed=True)
def boxed_once(op: Op, position: int | None, number: float, sign_of_zero: float = 0) -> Tensor:
    """With a position, it checks that the op takes a number there. `sign_of_zero` is for the
    cache, to which -0.0 equals 0.0."""
    if position is not None:
        checked_number(op, position, number)
    # It outlives the transform or inference mode that it is made in.
    with inference_mode(False), without_functorch(), without_keys(_FUNCTIONALIZE):
        return _box(op, number, _CPU)


def _box(op: Op, number: Any, device: torch.device) -> Tensor:
    if isinstance(number, float):
        return torch.scalar_tensor(number, dtype=torch.float64, device=device)
    if isinstance(number, int) and not -(2**63) <= number < 2**63:
        if not 0 <= number < 2**64:
            raise op.error("a Python int must lie in [-2**63, 2**64)", OverflowError)
        return _box(op, number - 2**64, device).view(torch.uint64)
    return torch.scalar_tensor(number, dtype=torch.int64, device=device)


def _box_in_graph(op: Op, number: Any, device: torch.device) -> Tensor:
    if isinstance(number, torch.SymFloat):
        note_boxed_float()
        # scalar_tensor would specialise the graph on the value.
        return torch.ones((), dtype=torch.float64, device=device) * number  # type: ignore[operator]
    if isinstance(number, float) and number == 0 and math.copysign(1, number) < 0:
        return NEGATIVE_ZERO(device)
    return _box(op, number, device)


def _negative_zero(device: torch.device) -> Tensor:
    return torch.full((), -0.0, dtype=torch.float32, device=device)


# Graph passes take the constants 0.0 and -0.0 for one, and would merge them.
LIBRARY.define("_negative_zero(Device device) -> Tensor")
LIBRARY.impl("_negative_zero", _negative_zero, "CompositeExplicitAutograd")
NEGATIVE_ZERO = ops._negative_zero.default
torch.library.register_fake(NEGATIVE_ZERO, _negative_zero, lib=LIBRARY)
