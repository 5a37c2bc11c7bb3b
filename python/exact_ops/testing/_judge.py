"""Compares a result with the reference of its op."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, Callable, Union

import torch
from torch import Tensor

from .._core.op import OPS, Op
from .._core.promotion import FLOATS
from .._core.torch_private import outside_modes
from .._mode.spellings import TORCH_NAMES
from .._oracle.checks import CHECKS
from .._oracle.referee import as_cpu_tensor, converted
from ._verdict import Verdict, compare, operands_to_show

OpName = Union[str, Callable[..., Any]]

_PUBLIC = {op.name: op for op in OPS.values() if op.name == op.public_name}
_BY_ANY_NAME = {
    **_PUBLIC,
    **{name: OPS[op] for op, kinds in TORCH_NAMES.items() for names in kinds for name in names},
    "expit": OPS["sigmoid"],
}


def find(op: OpName) -> Op:
    """The op of this name, or of one of torch's: true_divide, div_, aten.div.Tensor, and so on."""
    name = op if isinstance(op, str) else getattr(op, "__name__", repr(op))
    name = next((own.name for own in _PUBLIC.values() if own.function is op), name)
    for word in re.split("[.:]", name.replace("fast.", "fast_")):
        if found := _BY_ANY_NAME.get(word.strip("_").removeprefix("special_")):
            return found
    raise ValueError(f"the referee knows no op {name!r}, only {', '.join(_PUBLIC)}")


def _from_numpy_scalar(argument: Any) -> Any:
    is_numpy_scalar = type(argument).__module__ == "numpy" and not argument.ndim
    return argument.item() if is_numpy_scalar else argument


def bind(
    op: Op, args: Sequence[Any], options: dict[str, Any]
) -> tuple[Op, tuple[Any, ...], dict[str, Any]]:
    by_name = [name for name in op.positional[len(args) :] if name in options]
    missing = set(op.positional[len(args) :]) - {*by_name, *op.defaults}
    if missing or len(args) > len(op.positional):
        raise TypeError(f"{op.name} takes {len(op.positional)} operands, not {len(args)}")
    for option in options:
        if option not in (*op.defaults, *by_name):
            raise TypeError(f"{op.name} takes no option {option!r}")
    try:
        return op.bind(
            [*map(_from_numpy_scalar, args)], {k: _from_numpy_scalar(x) for k, x in options.items()}
        )
    except RuntimeError as error:
        raise ValueError(error) from None


def _is_narrower(dtype: Any, own: torch.dtype) -> bool:
    return dtype in FLOATS and own in FLOATS and dtype.itemsize < own.itemsize


@outside_modes  # reproducible() would refuse the references' float64 steps
def _reference(
    op: Op,
    operands: Sequence[Any],
    options: dict[str, Any],
    result_dtype: torch.dtype | None,
    round_once: bool,
) -> Tensor:
    own = CHECKS[op.name].reference(*operands, **options)
    if result_dtype in (None, own.dtype):
        return own
    if result_dtype is None or not _is_narrower(result_dtype, own.dtype):
        raise ValueError(
            f"result_dtype must be float16, bfloat16 or float32, and narrower than "
            f"{op.public_name}'s own {own.dtype}, not {result_dtype}"
        )
    if round_once and not op.is_fast:  # whose formula ends in float32
        return CHECKS[op.name].reference(*operands, **options, straight_to=result_dtype)
    return converted(own, result_dtype)  # as `out=` casts


def expected(
    op: OpName,
    *operands: Any,
    result_dtype: torch.dtype | None = None,
    round_once: bool = False,
    **options: Any,
) -> Tensor:
    """The correct result, on the CPU. An integer division by zero gives 0, as on a GPU.

    With a narrower `result_dtype`, the op's result is cast to it, as `out=` does. With `round_once`
    as well, the real result is rounded straight to it.
    """
    return _reference(*bind(find(op), operands, options), result_dtype, round_once)


def judge(
    result: Tensor,
    op: OpName,
    *operands: Any,
    strict_nan: bool = False,
    max_ulps: int = 0,
    result_dtype: torch.dtype | None = None,
    round_once: bool = False,
    **options: Any,
) -> Verdict:
    """Compares the bits of `result`, on any device, with those of `expected`.

    All NaNs count as equal, unless `strict_nan` asks for the very NaN that the ops return. A
    `max_ulps` above 0 lets results be that many representable values away.
    """
    if not isinstance(result, Tensor):
        raise TypeError(f"the result must be a tensor, not {type(result).__name__}")
    if not (0 <= max_ulps < 2**63 and max_ulps % 1 == 0):
        raise ValueError(f"max_ulps must be a whole number from 0 up, not {max_ulps}")
    public = find(op)
    chosen, operands, options = bind(public, operands, options)
    reference = _reference(chosen, operands, options, result_dtype, round_once)
    return verdict_on(result, reference, public, operands, strict_nan, int(max_ulps))


def verdict_on(
    result: Tensor,
    reference: Tensor,
    public: Op,
    operands: Sequence[Any],
    strict_nan: bool,
    max_ulps: int = 0,
) -> Verdict:
    if result.dtype is not reference.dtype:
        as_cpu_tensor(result)  # a dtype that no op has is a TypeError
    if (result.dtype, result.shape) != (reference.dtype, reference.shape):
        is_narrower = _is_narrower(result.dtype, reference.dtype)
        advice = f"; pass result_dtype={result.dtype} if that is meant" if is_narrower else ""
        raise ValueError(
            f"{public.name} of these operands is {reference.dtype} {list(reference.shape)}, "
            f"but the result is {result.dtype} {list(result.shape)}{advice}"
        )
    result = as_cpu_tensor(result, float8=True)
    return compare(
        public.name, result, reference, operands_to_show(public, operands), strict_nan, max_ulps
    )


def assert_exact(result: Tensor, op: OpName, *operands: Any, **options: Any) -> None:
    """As `judge`, but raises AssertionError with the verdict if a result is wrong."""
    verdict = judge(result, op, *operands, **options)
    if not verdict:
        raise AssertionError(str(verdict))
