"""Python numbers as operands: their checks, and the 0-dim tensors that carry them to a kernel."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._promotion import Number, Operand
from ._table import Op

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_CPU = torch.device("cpu")


def checked_number(op: Op, position: int, operand: Any) -> Number:
    """An operand that is no tensor, as a built-in or symbolic number. NumPy's are converted."""
    if op.takes_number[position]:
        if type(operand) in (float, int, bool) or isinstance(operand, _SYMBOLIC):
            return operand
        if isinstance(operand, numbers.Integral):
            return int(operand)
        if isinstance(operand, float) or (
            isinstance(operand, numbers.Real) and not isinstance(operand, numbers.Rational)
        ):
            return float(operand)
    wanted = "a tensor or a real number" if op.takes_number[position] else "a tensor"
    cause = f"{op.parameters[position]} must be {wanted}, not {type(operand).__name__}"
    raise op.error(cause, TypeError)


def _require(op: Op, condition: Any, cause: str) -> None:
    # For a symbolic int this is a guard, or an assertion at run time if its value depends on data.
    if condition is not True:
        message = f"{op.label}: {cause}"
        torch._check(condition, lambda: message)


def check_integer_division(op: Op, operands: Sequence[Operand], dtype: torch.dtype) -> None:
    limits = torch.iinfo(dtype)
    for operand in operands:
        if isinstance(operand, (int, torch.SymInt)):
            fits = (operand >= limits.min) & (operand <= limits.max)
            _require(op, fits, f"the result's dtype {dtype} cannot hold {operand}")
    if not isinstance(operands[1], Tensor):
        _require(op, operands[1] != 0, "ZeroDivisionError: integer division by zero")


def box(op: Op, number: Any) -> Tensor:
    """The number, exactly, as a 0-dim CPU tensor."""
    if isinstance(number, float):
        return torch.scalar_tensor(number, dtype=torch.float64, device=_CPU)
    if isinstance(number, torch.SymFloat):
        # scalar_tensor would specialise the graph on the value.
        return torch.ones((), dtype=torch.float64, device=_CPU) * number  # type: ignore[operator]
    if isinstance(number, int) and not -(2**63) <= number < 2**63:
        if not 0 <= number < 2**64:
            raise op.error("a Python int must lie in [-2**63, 2**64)", OverflowError)
        return torch.scalar_tensor(number - 2**64, dtype=torch.int64, device=_CPU).view(
            torch.uint64
        )
    return torch.scalar_tensor(number, dtype=torch.int64, device=_CPU)
