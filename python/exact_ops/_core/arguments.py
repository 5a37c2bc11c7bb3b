"""Checks of the arguments that the sums and the row-wise ops share."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .numbers import as_number, require
from .op import Op
from .promotion import SUPPORTED


def _wrong_type(op: Op, name: str, wanted: str, value: Any) -> Exception:
    return op.error(f"{name} must be {wanted}, not {type(value).__name__}", TypeError)


def check_tensor(op: Op, name: str, x: Any) -> None:
    if not isinstance(x, Tensor):
        raise _wrong_type(op, name, "a tensor", x)
    if x.is_nested or x.layout is not torch.strided:
        raise op.error(f"{'nested' if x.is_nested else x.layout} tensors are not supported")
    if x.dtype not in SUPPORTED:
        raise op.error(f"{x.dtype} tensors are not supported")


def check_flag(op: Op, name: str, value: Any) -> None:
    if not isinstance(value, bool):
        raise _wrong_type(op, name, "a bool", value)


def checked_real(op: Op, name: str, value: Any) -> Any:
    if (number := as_number(value)) is None:
        raise _wrong_type(op, name, "a real number", value)
    return number


def checked_dtype(op: Op, dtype: Any, default: torch.dtype) -> torch.dtype:
    if dtype is None:
        return default
    if not isinstance(dtype, torch.dtype):
        raise _wrong_type(op, "dtype", "a torch.dtype", dtype)
    if dtype not in SUPPORTED:
        raise op.error(f"{dtype} results are not supported")
    return dtype


def checked_dim(op: Op, dim: Any, rank: int) -> int:
    """Counted from the first. As in torch, a tensor without dimensions counts as having one."""
    if type(dim) is not int:
        if isinstance(dim, bool) or not hasattr(dim, "__index__"):
            raise _wrong_type(op, "dim", "an int", dim)
        dim = operator.index(dim)
    count = rank or 1
    if not -count <= dim < count:
        raise op.error(f"dim must lie in [{-count}, {count - 1}], but is {dim}")
    return dim % count


def check_shape(op: Op, name: str, shape: Sequence[int], wanted: Sequence[int]) -> None:
    same = [a == b for a, b in zip(shape, wanted)]
    for condition in (len(shape) == len(wanted), *same):
        if condition is not True:
            condition = condition if isinstance(condition, torch.SymBool) else bool(condition)
            require(op, condition, f"{name} must be {list(wanted)}, but is {list(shape)}")
