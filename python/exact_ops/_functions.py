"""The public functions. docs/contract.md says what each gives for every type and special value."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function, is_tensor_like

from . import _table
from ._call import call
from ._numbers import checked_number
from ._operators import call_operator
from ._out import check_out, copy_to_out
from ._plain import call_plain
from ._promotion import Operand


def _call_any(op: _table.Op, operands: tuple[Any, ...], out: Tensor | None) -> Tensor:
    if not (is_dynamo_compiling() or has_torch_function((*operands, out))):
        return call(op, operands, out)
    # Dynamo, torch.export and tensor subclasses get to see the public operator.
    checked = [x if is_tensor_like(x) else checked_number(op, i, x) for i, x in enumerate(operands)]
    if out is None:
        return call_operator(op, checked)
    if not is_dynamo_compiling():
        return call_operator(op, checked, out=out)
    # Dynamo would break the graph at an `out` that is not contiguous.
    result = call_operator(op, checked)
    check_out(op, out, checked, result.dtype)
    return copy_to_out(op, result, out)


def div(
    input: Operand, other: Operand, *, rounding_mode: str | None = None, out: Tensor | None = None
) -> Tensor:
    """input / other, rounded once.

    With rounding_mode "floor" or "trunc", the floor or the integer part of the real quotient.
    """
    op = _table.DIV if rounding_mode is None else _table.division(rounding_mode)
    return call_plain(op, (input, other), out, _call_any)


def floor_divide(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The floor of the real quotient input / other."""
    return call_plain(_table.FLOOR_DIVIDE, (input, other), out, _call_any)


def remainder(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input - other * floor(input / other), rounded once; it has the sign of `other`."""
    return call_plain(_table.REMAINDER, (input, other), out, _call_any)


def fmod(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input - other * trunc(input / other); it has the sign of `input`."""
    return call_plain(_table.FMOD, (input, other), out, _call_any)


def reciprocal(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """1 / input, rounded once."""
    return call_plain(_table.RECIPROCAL, (input,), out, _call_any)


def sqrt(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The square root, rounded once."""
    return call_plain(_table.SQRT, (input,), out, _call_any)


def rsqrt(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """1 / sqrt(input), rounded once."""
    return call_plain(_table.RSQRT, (input,), out, _call_any)


def fma(a: Operand, b: Operand, c: Operand, *, out: Tensor | None = None) -> Tensor:
    """a * b + c, rounded once."""
    return call_plain(_table.FMA, (a, b, c), out, _call_any)


def lerp(input: Tensor, end: Tensor, weight: Operand, *, out: Tensor | None = None) -> Tensor:
    """fma(weight, d, input) if |weight| < 0.5, else fma(-d, 1 - weight, end); d = end - input."""
    return call_plain(_table.LERP, (input, end, weight), out, _call_any)


def addcdiv(
    input: Tensor,
    tensor1: Tensor,
    tensor2: Tensor,
    *,
    value: Operand = 1,
    out: Tensor | None = None,
) -> Tensor:
    """fma(value, tensor1 / tensor2, input)."""
    return call_plain(_table.ADDCDIV, (input, tensor1, tensor2, value), out, _call_any)


def addcmul(
    input: Tensor,
    tensor1: Tensor,
    tensor2: Tensor,
    *,
    value: Operand = 1,
    out: Tensor | None = None,
) -> Tensor:
    """fma(value, tensor1 * tensor2, input), or fma(tensor1, tensor2, input) if value is 1."""
    return call_plain(_table.ADDCMUL, (input, tensor1, tensor2, value), out, _call_any)
