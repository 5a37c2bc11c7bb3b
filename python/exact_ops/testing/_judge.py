"""Compares a result with the reference of its op."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Callable, Union

import torch
from torch import Tensor

from .._core.op import OPS, Op
from .._oracle.referee import as_cpu_tensor
from .._oracle.ulps import bits, differs, worst_error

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


def _bind(
    name: str, args: Sequence[Any], options: dict[str, Any]
) -> tuple[Op, tuple[Any, ...], dict[str, Any]]:
    known = {op.name: op for op in OPS.values() if op.name == op.public_name}
    if name not in known:
        raise ValueError(f"the referee knows no op {name!r}, only {', '.join(known)}")
    op = known[name]
    if len(args) != len(op.positional):
        raise TypeError(f"{name} takes {len(op.positional)} operands, not {len(args)}")
    for option in options:
        if option not in op.defaults:
            raise TypeError(f"{name} takes no option {option!r}")
    try:
        return op.bind(args, options)
    except RuntimeError as error:
        raise ValueError(error) from None


def expected(op: _OpName, *operands: Any, **options: Any) -> Tensor:
    """The contract's result, on the CPU. An integer division by zero gives 0, as on a GPU."""
    chosen, operands, options = _bind(_name(op), operands, options)
    return chosen.reference(*operands, **options)


def compare(
    name: str, result: Tensor, reference: Tensor, operands: Sequence[Any], strict_nan: bool
) -> Verdict:
    if (result.dtype, result.shape) != (reference.dtype, reference.shape):
        raise ValueError(
            f"{name} of these operands is {reference.dtype} {list(reference.shape)}, "
            f"but the result is {result.dtype} {list(result.shape)}"
        )
    wrong = bits(result) != bits(reference) if strict_nan else differs(result, reference)
    count = int(wrong.count_nonzero())
    if count == 0:
        return Verdict(name, result.numel(), 0, 0, None)
    index = tuple(int(i) for i in torch.unravel_index(wrong.flatten().byte().argmax(), wrong.shape))
    first = Offender(
        index,
        tuple(_hex(as_cpu_tensor(x).expand(wrong.shape)[index]) for x in operands),
        _hex(result[index]),
        _hex(reference[index]),
    )
    max_ulps, _ = worst_error(result[wrong], reference[wrong])
    return Verdict(name, result.numel(), count, max_ulps, first)


def judge(
    result: Tensor, op: _OpName, *operands: Any, strict_nan: bool = False, **options: Any
) -> Verdict:
    """Compares the bits of `result`, on any device, with the contract's.

    Any NaN stands for any other, unless `strict_nan` asks for the contract's one NaN.
    """
    chosen, operands, options = _bind(_name(op), operands, options)
    reference = chosen.reference(*operands, **options)
    return compare(_name(op), as_cpu_tensor(result), reference, operands, strict_nan)


def assert_exact(result: Tensor, op: _OpName, *operands: Any, **options: Any) -> None:
    """As `judge`, but raises AssertionError with the verdict if a result is wrong."""
    verdict = judge(result, op, *operands, **options)
    if not verdict:
        raise AssertionError(str(verdict))
