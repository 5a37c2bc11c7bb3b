"""Every way to write one of our ops in torch, for the mode and the audit.

Dynamo traces this module whenever a function is compiled under the mode.
"""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Sequence
from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import _defs
from .._core.numbers import is_float, is_numpy_bool
from .._core.op import OPS
from .._core.promotion import SUPPORTED
from .._core.torch_private import run_while_tracing

# For each op that is rerouted: torch's functions and methods, and Python's operators.
TORCH_NAMES: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "div": (("div", "divide", "true_divide"), ("div", "truediv")),
    "floor_divide": (("floor_divide",), ("floordiv",)),
    "remainder": (("remainder",), ("mod",)),
    **{
        name: ((name,), ())
        for name in ("fmod", "reciprocal", "sqrt", "rsqrt", "lerp", "addcdiv", "addcmul")
    },
}
_ROOTS = ((-1, "reciprocal"), (0.5, "sqrt"), (-0.5, "rsqrt"))
# What a GPU's autocast does to torch's op.
_AUTOCAST = {"reciprocal": "float32", "rsqrt": "float32", "addcdiv": "widest", "addcmul": "widest"}
_ROUNDING_MODES = (None, "floor", "trunc")
# All the keywords for operands, NumPy's included, in the order of the operands.
_KEYWORDS = (
    *("input", "self", "x", "a", "x1"),
    *("other", "x2", "scalar", "exponent", "end", "tensor1", "tensors1"),
    *("tensor2", "weight", "weights"),
    *("value", "scalars"),
)
_NUMBERS = (float, int, torch.SymFloat, torch.SymInt, torch.SymBool, numbers.Integral)


class Spelling(NamedTuple):
    op: str
    arity: int
    autocast: str = ""
    takes_value: bool = False
    is_power: bool = False
    in_place: bool = False
    foreach: bool = False
    reflected: bool = False
    # Dynamo shows arithmetic on symbolic numbers as tensor methods, and aten has such overloads.
    needs_tensor: bool = True


def _forms(
    plain: Spelling, stems: Sequence[str], operators: Sequence[str]
) -> Iterator[tuple[Any, Spelling]]:
    for stem in stems:
        for name in (stem, f"{stem}_", f"_foreach_{stem}", f"_foreach_{stem}_"):
            spelling = plain._replace(in_place=name.endswith("_"), foreach=name.startswith("_"))
            if hasattr(Tensor, name):
                yield getattr(Tensor, name), spelling
            if hasattr(torch, name):
                yield getattr(torch, name), spelling._replace(needs_tensor=False)
            if hasattr(Tensor, name) or hasattr(torch, name):
                packet = getattr(torch.ops.aten, name)  # what an exported program calls
                for function in (packet, *(getattr(packet, x) for x in packet.overloads())):
                    yield function, spelling
    for stem in operators:
        for prefix in ("", "i", "r"):
            method = getattr(Tensor, f"__{prefix}{stem}__")
            yield method, plain._replace(in_place=prefix == "i", reflected=prefix == "r")


def _spellings() -> Iterator[tuple[Any, Spelling]]:
    for name, (functions, operators) in TORCH_NAMES.items():
        plain = Spelling(name, OPS[name].arity, _AUTOCAST.get(name, ""), OPS[name].takes_value)
        yield from _forms(plain, functions, operators)
    yield from _forms(Spelling("pow", 2, "float32", is_power=True), ["pow"], ["pow"])
    yield from _forms(Spelling("float_power", 2, is_power=True), ["float_power"], [])


SPELLINGS = dict(_spellings())


@run_while_tracing  # Dynamo's own model of a dict misses the keys that are Tensor's Python methods
def spelling_of(function: Any) -> Spelling | None:
    return SPELLINGS.get(function)


class Call:
    """A call in the terms of the public function `op`.

    `target` is `out`, or the tensor changed in place. `widen` is what torch does to each operand
    first.
    """

    def __init__(
        self,
        op: str,
        operands: list[Any],
        rounding_mode: str | None,
        target: Tensor | None,
        widen: Callable[[Any], Any] | None,
    ) -> None:
        self.op = op
        self.operands = operands
        self.rounding_mode = rounding_mode
        self.target = target
        self.widen = widen

    def run(self, operands: Sequence[Any], out: Tensor | None = None) -> Tensor:
        if self.widen is not None:
            operands = [self.widen(x) for x in operands]
        function = getattr(_defs, self.op)
        if self.rounding_mode is not None:
            return function(*operands, rounding_mode=self.rounding_mode, out=out)
        if len(operands) == 4:
            return function(*operands[:3], value=operands[3], out=out)
        return function(*operands, out=out)


def operands_of(spelling: Spelling, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """The operands in the order of the public function's, `value` last."""
    operands = list(args)
    if kwargs:
        operands += [kwargs[name] for name in _KEYWORDS if name in kwargs]
    if is_dynamo_compiling():  # which has NumPy's numbers as arrays
        operands = [torch.as_tensor(x) if type(x).__name__ == "ndarray" else x for x in operands]
    if spelling.reflected:
        return operands[::-1]
    if spelling.takes_value:
        if len(operands) == 3:
            return [*operands, 1]
        if len(operands) == 4 and not spelling.foreach and "value" not in kwargs:
            return [operands[0], *operands[2:], operands[1]]  # the deprecated order
    return operands


def has_one_for_each(spelling: Spelling, operand: Any) -> bool:
    """Whether an operand of a `_foreach_` function is a list, or a tensor packed with values."""
    if isinstance(operand, Tensor):
        return spelling.takes_value and operand.dim() == 1
    return isinstance(operand, (list, tuple))


def _is_strided(tensor: Tensor) -> bool:
    if is_dynamo_compiling():
        # It bans reading the layout in a custom backward, and traces no other layout but this one.
        return not tensor.is_sparse
    return tensor.layout is torch.strided


def _is_served(operand: Any) -> bool:
    if isinstance(operand, Tensor):
        return operand.dtype in SUPPORTED and _is_strided(operand) and not operand.is_nested
    return isinstance(operand, _NUMBERS) or is_float(operand) or is_numpy_bool(operand)


def _is_known(condition: Any) -> bool:
    """False for a condition that depends on data which the compiler does not have."""
    if torch.compiler.is_dynamo_compiling() or isinstance(condition, torch.SymBool):
        from torch.fx.experimental.symbolic_shapes import guard_or_false

        return guard_or_false(condition)
    return bool(condition)


def _root(spelling: Spelling, base: Any, exponent: Any, target: Tensor | None) -> str | None:
    """The op that a power comes to, if it is one of ours and torch allows it."""
    if not isinstance(base, Tensor) or isinstance(exponent, Tensor):
        return None
    if spelling.op == "float_power":
        if target is not None and target.dtype is not torch.float64:
            return None
    elif not base.is_floating_point() and isinstance(exponent, numbers.Integral):
        return None
    for power, op in _ROOTS:
        if _is_known(exponent == power):
            return op
    return None


def _to_float64(operand: Tensor) -> Tensor:
    return operand.double()


def _autocast(operand: Any) -> Any:
    return operand.float() if _is_autocast(operand) else operand


def _is_autocast(operand: Any) -> bool:
    """On a GPU autocast runs some of these ops in float32. On the CPU it leaves them all."""
    return (
        isinstance(operand, Tensor)
        and (operand.is_cuda or operand.is_xpu)
        and operand.dtype in (torch.float16, torch.bfloat16, torch.float32)
        and torch.is_autocast_enabled(operand.device.type)
    )


def _autocast_widens(spelling: Spelling, operands: list[Any]) -> bool:
    if spelling.autocast == "widest":
        return any(_is_autocast(x) and x.dtype is torch.float32 for x in operands[:3])
    if spelling.op == "div":
        return spelling.reflected  # which torch has as a reciprocal and a multiplication
    return spelling.autocast == "float32"


def _call(spelling: Spelling, operands: list[Any], rounding_mode: Any, out: Any) -> Call | None:
    target = operands[0] if spelling.in_place else out
    if not all(_is_served(x) for x in operands) or not (target is None or _is_served(target)):
        return None
    if spelling.needs_tensor and not any(isinstance(x, Tensor) for x in operands):
        return None
    if spelling.op == "addcmul" and not any(x.is_floating_point() for x in operands[:3]):
        return None
    widen = _to_float64 if spelling.op == "float_power" else None
    if target is None and not spelling.foreach and _autocast_widens(spelling, operands):
        widen = _autocast
    if not spelling.is_power:
        return Call(spelling.op, operands, rounding_mode, target, widen)
    op = _root(spelling, operands[0], operands[1], target)
    return None if op is None else Call(op, operands[:1], None, target, widen)


def read(spelling: Spelling, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Call | None]:
    """A call for each result, or None for one that is torch's to compute.

    Arguments that torch refuses give an empty list, so that it can say what is wrong with them.
    """
    operands = operands_of(spelling, args, kwargs)
    rounding_mode = kwargs.get("rounding_mode")
    out: Any = kwargs.get("out")
    if len(operands) != spelling.arity or rounding_mode not in _ROUNDING_MODES:
        return []
    if not spelling.foreach:
        return [_call(spelling, operands, rounding_mode, out)]
    if not isinstance(operands[0], (list, tuple)):
        return []
    count, columns = len(operands[0]), []
    for x in (*operands, out):
        if has_one_for_each(spelling, x):
            columns.append(list(x))
        elif isinstance(x, Tensor) and (x.dim() > 0 or len(operands) == 4):
            return []
        else:
            columns.append([x] * count)
    if any(len(column) != count for column in columns):
        return []
    return [_call(spelling, list(row[:-1]), None, row[-1]) for row in zip(*columns)]
