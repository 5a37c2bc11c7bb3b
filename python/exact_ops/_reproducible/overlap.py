"""Writes whose tensors overlap. torch notices that only in dense ones, and races in others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.errors import Refusal
from .._core.torch_private import is_wrapper, share_storage
from .rules.table import layout_of

# These write one value, so the order is of no account.
_FILLS = ("fill_", "index_fill_", "masked_fill_", "zero_")


def _has_memory(x: Any) -> bool:
    return isinstance(x, Tensor) and x.layout is torch.strided and not x.is_nested


def byte_range(x: Tensor) -> range:
    last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride()))
    start = int(x.storage_offset()) * x.itemsize
    return range(start, start + (last + 1) * x.itemsize * (x.numel() > 0))


def overlaps_itself(shape: Sequence[int], strides: Sequence[int]) -> bool:
    reach, is_tiled = 0, True
    for stride, size in sorted(zip(strides, shape)):
        if not size:
            return False
        is_tiled &= size == 1 or stride > reach
        reach += (size - 1) * stride
    if is_tiled:
        return False
    places = torch.arange(reach + 1, device="cpu").as_strided(shape, strides)
    return places.numel() > reach + 1 or len(places.unique()) < places.numel()


def _may_share(target: Tensor, others: Sequence[Any]) -> bool:
    for x in others:
        if (
            _may_share(target, x)
            if type(x) is list
            else _has_memory(x) and share_storage(target, x)
        ):
            return True
    return False


def _apart_from(target: Tensor, x: Any, is_pointwise: bool) -> Any:
    """`x`, or a copy if writing to `target` could change it before it is read."""
    if type(x) is list:
        return [_apart_from(target, y, is_pointwise) for y in x]
    if not _may_share(target, [x]):
        return x
    own, written = byte_range(x), byte_range(target)
    if is_pointwise and (own, x.shape, x.stride()) == (written, target.shape, target.stride()):
        return x
    return x.clone() if max(own.start, written.start) < min(own.stop, written.stop) else x


def separated(
    operator: Any, writes: Sequence[tuple[int, str]], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Sequence[Any], dict[str, Any]]:
    """The arguments of a call that reads all its operands before it writes."""
    for position, name in writes:
        target: Any = args[position] if position < len(args) else kwargs.get(name)
        if not _has_memory(target):
            continue
        others = (*args[:position], *args[position + 1 :])
        is_dense = target.is_contiguous(memory_format=layout_of(target))
        if (is_dense and not _may_share(target, others)) or is_wrapper(target):
            continue
        op = operator.overloadpacket.__name__
        if op not in _FILLS and overlaps_itself(target.shape, target.stride()):
            raise Refusal("it writes to elements that share memory; clone the tensor first")
        is_pointwise = op == "copy_" or torch.Tag.pointwise in operator.tags  # else a spare copy
        args = [
            x if k == position else _apart_from(target, x, is_pointwise) for k, x in enumerate(args)
        ]
    return args, kwargs
