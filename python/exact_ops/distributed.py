"""Sums over ranks that have no order. docs/guides/distributed.md is the guide."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from . import _accumulating, _defs
from ._accumulating.loop import Share
from ._core.promotion import FLOATS, INTEGERS
from ._core.torch_private import is_coalescing
from ._transforms import sharded_sums

__all__ = ["accumulate", "all_reduce"]

_Batch = TypeVar("_Batch")

_NAME = "exact_ops.distributed.all_reduce"


def _check_tensor(x: Any) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"{_NAME}: takes a tensor, not {type(x).__name__}")
    if hasattr(x, "device_mesh"):
        raise TypeError(f"{_NAME}: takes this rank's own tensor, not a DTensor; use to_local()")
    if x.dtype not in (*FLOATS, *INTEGERS) or x.layout is not torch.strided or x.is_nested:
        kind = "nested" if x.is_nested else x.dtype if x.layout is torch.strided else x.layout
        raise TypeError(f"{_NAME}: {kind} tensors are not supported")
    if not (x.is_cpu or x.is_cuda or x.is_xpu):
        raise TypeError(f"{_NAME}: {x.device.type} tensors are not supported")
    if x.numel() and any(size > 1 and not step for size, step in zip(x.shape, x.stride())):
        raise RuntimeError(f"{_NAME}: the tensor's elements share memory; clone it first")


def all_reduce(tensor: Tensor, group: dist.ProcessGroup | None = None) -> None:
    """Replaces `tensor` with the real sum of every rank's, rounded once.

    As with torch's, every rank of the group calls it with one shape and dtype, integers wrap, and
    autograd does not see it.
    """
    _check_tensor(tensor)
    if not (dist.is_available() and dist.is_initialized()):
        raise RuntimeError(f"{_NAME}: call torch.distributed.init_process_group first")
    if isinstance(group, int) and group == dist.GroupMember.NON_GROUP_MEMBER:
        warnings.warn(f"{_NAME}: this rank is not in the group, so nothing is done", stacklevel=2)
        return
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, dist.ProcessGroup):
        raise TypeError(f"{_NAME}: group must be a ProcessGroup, not {type(group).__name__}")
    if is_coalescing(group):
        raise RuntimeError(f"{_NAME}: its steps depend on each other, and cannot be coalesced")
    with torch.no_grad():
        if tensor.dtype in FLOATS:
            total = sharded_sums.all_reduce(tensor, _defs.sum, group)
        else:  # integers add exactly in any order, but no back end reduces int16
            dtype = torch.int32 if tensor.dtype is torch.int16 else tensor.dtype
            total = tensor.to(dtype, memory_format=torch.contiguous_format, copy=True)
            dist.all_reduce(total, group=group)
        tensor.copy_(total)


def accumulate(
    model: torch.nn.Module, micro_batches: Sequence[_Batch], group: dist.ProcessGroup | None = None
) -> Iterator[_Batch]:
    """Yields this rank's share of `micro_batches`, which is the same sequence on every rank.

    When the loop ends, each `.grad` has gained the sum over all of them, with the same bits on any
    number of ranks. After a `break` or an exception, the gradients are as they were.

    >>> for batch in exact_ops.distributed.accumulate(model, micro_batches):
    ...     loss_of(model, batch).backward()
    >>> optimizer.step()
    """
    name = _accumulating.NAME
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"{name}: model must be a Module, not {type(model).__name__}")
    is_indexed = all(hasattr(micro_batches, x) for x in ("__len__", "__getitem__"))
    if not is_indexed or isinstance(micro_batches, Mapping):
        kind = type(micro_batches).__name__
        raise TypeError(f"{name}: micro_batches must be a sequence, such as a list, not {kind}")
    return Share(model, micro_batches, group)
