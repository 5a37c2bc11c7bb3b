"""The comparison of results with their references, and its report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .._core.op import Op
from .._oracle.referee import as_cpu_tensor
from .._oracle.ulps import bits, differs, exceeds, worst_error


@dataclass(frozen=True)
class Offender:
    """One wrong result, as bit patterns in hex. A Python number's is 64 bits wide.

    Only a pointwise op's operands are listed.
    """

    index: tuple[int, ...]
    operands: tuple[str, ...]
    result: str
    expected: str
    # The same, as Python numbers.
    operand_values: tuple[float, ...] = field(default=(), compare=False)
    result_value: float | None = field(default=None, compare=False)
    expected_value: float | None = field(default=None, compare=False)

    def __str__(self) -> str:
        def sentence(operands: Sequence[Any], result: Any, expected: Any) -> str:
            given = f"({', '.join(map(str, operands))}) " if operands else ""
            return f"{given}gave {result}, not {expected}"

        text = f"at {list(self.index)}: {sentence(self.operands, self.result, self.expected)}"
        if self.result_value is not None:
            decimal = sentence(self.operand_values, self.result_value, self.expected_value)
            text += f"; in decimal, {decimal}"
        return text


@dataclass(frozen=True)
class Verdict:
    """True if no result is wrong. With a `tolerance`, results within that many ulps are not wrong.

    `max_ulps` is the largest error, tolerated or not, in steps between representable values. A zero
    of the wrong sign is wrong by 0, and a NaN in place of a number, or the reverse, by infinity.
    """

    op: str
    total: int
    wrong: int
    max_ulps: float
    first: Offender | None
    tolerance: int = 0

    @property
    def share(self) -> float:
        return self.wrong / self.total if self.total else 0.0

    def __bool__(self) -> bool:
        return self.wrong == 0

    def __str__(self) -> str:
        if not self.wrong:
            quality = f"within {self.max_ulps} ulps" if self.tolerance else "exact"
            return f"{self.op}: all {self.total} results are {quality}"
        fault = f"off by more than {self.tolerance} ulps" if self.tolerance else "wrong"
        return (
            f"{self.op}: {self.wrong} of {self.total} results are {fault} ({self.share:.3%}), "
            f"by up to {self.max_ulps} ulps; first {self.first}"
        )


def _hex(element: Tensor) -> str:
    digits = 2 * element.element_size()
    return f"0x{int(bits(element)) % 16**digits:0{digits}x}"


def operands_to_show(op: Op, operands: Sequence[Any]) -> Sequence[Any]:
    """The operands that an Offender lists: none for a sum or a product, which has too many."""
    return operands if op.shapes.is_pointwise else ()


def _first(wrong: Tensor, operands: Sequence[Any], result: Tensor, reference: Tensor) -> Offender:
    index = tuple(int(i) for i in torch.unravel_index(wrong.flatten().byte().argmax(), wrong.shape))
    given = [as_cpu_tensor(x).expand(wrong.shape)[index] for x in operands]
    got, wanted = result[index], reference[index]
    in_hex = tuple(map(_hex, given)), _hex(got), _hex(wanted)
    return Offender(index, *in_hex, tuple(x.item() for x in given), got.item(), wanted.item())


def compare(
    name: str,
    result: Tensor,
    reference: Tensor,
    operands: Sequence[Any],
    strict_nan: bool,
    tolerance: int = 0,
) -> Verdict:
    """`result` has the reference's dtype and shape."""
    wrong = bits(result) != bits(reference) if strict_nan else differs(result, reference)
    if not wrong.any():
        return Verdict(name, result.numel(), 0, 0, None, tolerance)
    got, wanted = (bits(x)[wrong].view(x.dtype) for x in (result, reference))
    max_ulps, _ = worst_error(got, wanted)
    if tolerance:
        wrong[wrong.clone()] = exceeds(got, wanted, tolerance) | wanted.isnan()
    count = int(wrong.count_nonzero())
    first = _first(wrong, operands, result, reference) if count else None
    return Verdict(name, result.numel(), count, max_ulps, first, tolerance)
