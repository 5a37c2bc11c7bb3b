"""Fake and meta kernels. They follow csrc/layout/result.cpp, strides included."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ._integrations import join_those_in_use
from ._table import LIBRARY, OPS, Op


def _holds(condition: Any) -> bool:
    """False where a size that depends on data leaves the condition open."""
    if isinstance(condition, bool):
        return condition
    return condition.node.guard_or_false("", 0)


def _belongs_outside(shape: torch.Size, tensors: Sequence[Tensor], first: int, second: int) -> Any:
    """Whether dimension `first` goes outside `second`, or None; both count from the end."""
    for tensor in tensors:
        if tensor.dim() < -min(first, second) or any(
            _holds(tensor.stride(d) == 0) or _holds(tensor.shape[d] != shape[d])
            for d in (first, second)
        ):
            continue
        if _holds(tensor.stride(first) > tensor.stride(second)):
            return True
        if not _holds(tensor.stride(first) == tensor.stride(second)):
            return False
        if _holds(shape[first] > shape[second]):
            return True
    return None


def result_like(
    op: Op, tensors: Sequence[Tensor], dtype: torch.dtype, device: torch.device
) -> Tensor:
    try:
        shape = torch.broadcast_shapes(*(tensor.shape for tensor in tensors))
    except RuntimeError:
        shapes = ", ".join(str(list(tensor.shape)) for tensor in tensors)
        raise op.error(f"the shapes {shapes} do not broadcast") from None
    order = list(range(-1, -len(shape) - 1, -1))  # innermost first
    for moving in range(1, len(order)):
        for j in reversed(range(moving)):
            outside = _belongs_outside(shape, tensors, order[j], order[moving])
            if outside is False:
                break
            if outside:
                order[j], order[moving] = order[moving], order[j]
                moving = j
    strides, stride = [0] * len(shape), 1
    for d in order:
        strides[d] = stride
        stride = stride * torch.sym_max(shape[d], 1)
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


def common_device(op: Op, tensors: Sequence[Tensor], *outs: Tensor) -> torch.device:
    devices = {t.device for t in tensors if t.dim() > 0 or t.device.type != "cpu"}
    devices |= {out.device for out in outs}
    if len(devices) > 1:
        found = " and ".join(sorted(map(str, devices)))
        raise op.error(f"expected all tensors on one device, but found {found}")
    return devices.pop() if devices else torch.device("cpu")


def check_out_shape(op: Op, out: Tensor, shape: torch.Size) -> None:
    if out.shape != shape:
        raise op.error(f"out has shape {list(out.shape)}, but the result has shape {list(shape)}")


def _fake(op: Op, *arguments: Any) -> Tensor:
    join_those_in_use()
    *tensors, dtype = arguments
    return result_like(op, tensors, dtype, common_device(op, tensors))


def _fake_into(op: Op, *arguments: Any) -> None:
    *tensors, dtype, out = arguments
    check_out_shape(op, out, result_like(op, tensors, dtype, common_device(op, tensors, out)).shape)


for _op in OPS:
    for _form, _kernel in zip(_op.forms, (_fake, _fake, _fake_into)):
        torch.library.register_fake(_form, partial(_kernel, _op), lib=LIBRARY)
