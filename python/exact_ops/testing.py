"""Judges any tensor against the referee, which works in integer arithmetic alone.

An op is given by name, or as the torch or exact_ops function, and is followed by its arguments:

>>> print(exact_ops.testing.judge(x * (1 / y), "div", x, y))
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Union

import torch
from torch import Tensor

from . import _reference
from ._ulps import bits, worst_error

__all__ = ["Offender", "Verdict", "assert_exact", "expected", "judge"]

_OpName = Union[str, Callable[..., Any]]


@dataclass(frozen=True)
class Offender:
    """One wrong result. Values are bit patterns in hex; a Python number's is 64 bits wide."""

    index: tuple[int, ...]
    operands: tuple[str, ...]
    result: str
    expected: str

    def __str__(self) -> str:
        operands = ", ".join(self.operands)
        return f"at {list(self.index)}: ({operands}) gave {self.result}, not {self.expected}"


@dataclass(frozen=True)
class Verdict:
    """True if no result is wrong.

    `max_ulps` counts steps between representable values. A zero of the wrong sign is wrong by 0,
    and a NaN in place of a number, or the reverse, by infinity.
    """

    op: str
    total: int
    wrong: int
    max_ulps: float
    first: Offender | None

    @property
    def share(self) -> float:
        return self.wrong / self.total if self.total else 0.0

    def __bool__(self) -> bool:
        return self.wrong == 0

    def __str__(self) -> str:
        if not self.wrong:
            return f"{self.op}: all {self.total} results are exact"
        return (
            f"{self.op}: {self.wrong} of {self.total} results are wrong ({self.share:.3%}), "
            f"by up to {self.max_ulps} ulps; first {self.first}"
        )


def _name(op: _OpName) -> str:
    return op if isinstance(op, str) else op.__name__


def _hex(element: Tensor) -> str:
    digits = 2 * element.element_size()
    return f"0x{int(bits(element)) % 16**digits:0{digits}x}"


def expected(op: _OpName, *operands: Any, **options: Any) -> Tensor:
    """The contract's result, on the CPU. An integer division by zero gives 0, as on a GPU."""
    return _reference.evaluate(*_reference.resolve(_name(op), operands, options))


def judge(
    result: Tensor, op: _OpName, *operands: Any, strict_nan: bool = False, **options: Any
) -> Verdict:
    """Compares the bits of `result`, on any device, with the contract's.

    Any NaN stands for any other, unless `strict_nan` asks for the contract's one NaN.
    """
    rule, tensors, dtype = _reference.resolve(_name(op), operands, options)
    reference = _reference.evaluate(rule, tensors, dtype)
    result = _reference.as_cpu_tensor(result)
    if (result.dtype, result.shape) != (dtype, reference.shape):
        raise ValueError(
            f"{_name(op)} of these operands is {dtype} {list(reference.shape)}, "
            f"but the result is {result.dtype} {list(result.shape)}"
        )
    wrong = bits(result) != bits(reference)
    if not strict_nan:
        wrong &= ~(result.isnan() & reference.isnan())
    count = int(wrong.count_nonzero())
    if count == 0:
        return Verdict(_name(op), result.numel(), 0, 0, None)
    index = tuple(int(i) for i in torch.unravel_index(wrong.flatten().byte().argmax(), wrong.shape))
    first = Offender(
        index,
        tuple(_hex(tensor.expand(wrong.shape)[index]) for tensor in tensors),
        _hex(result[index]),
        _hex(reference[index]),
    )
    return Verdict(
        _name(op), result.numel(), count, worst_error(result[wrong], reference[wrong])[0], first
    )


def assert_exact(result: Tensor, op: _OpName, *operands: Any, **options: Any) -> None:
    """As `judge`, but raises AssertionError with the verdict if a result is wrong."""
    verdict = judge(result, op, *operands, **options)
    if not verdict:
        raise AssertionError(str(verdict))
