"""The part of out= that the native operators leave to Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .op import Op
from .promotion import FLOATS, INTEGERS
from .torch_private import increment_versions, is_wrapper


def common_device(op: Op, tensors: Sequence[Tensor | None], *outs: Tensor) -> torch.device:
    given = [x for x in tensors if x is not None]
    if op.shapes.is_pointwise:
        given = [x for x in given if x.dim() > 0 or x.device.type != "cpu"]
    devices = {x.device for x in (*given, *outs)}
    if len(devices) > 1:
        found = " and ".join(sorted(map(str, devices)))
        raise op.error(f"expected all tensors on one device, but found {found}")
    return devices.pop() if devices else torch.device("cpu")


def check_out_shape(op: Op, out: Tensor, shape: torch.Size) -> None:
    if out.shape != shape:
        raise op.error(f"out has shape {list(out.shape)}, but the result has shape {list(shape)}")


def check_out(op: Op, out: Any, operands: Sequence[Any], dtype: torch.dtype) -> None:
    if not isinstance(out, Tensor):
        raise op.error(f"out must be a tensor, not {type(out).__name__}", TypeError)
    if out.dtype is not dtype:
        if not op.casts_to_out:
            raise op.error(f"out must have the dtype {dtype}, not {out.dtype}")
        if out.dtype not in FLOATS and (dtype in FLOATS or out.dtype not in INTEGERS):
            raise op.error(f"the result's dtype {dtype} cannot be cast to out's dtype {out.dtype}")
    if torch.is_grad_enabled():
        for x in (*operands, out) if op.has_gradient else (out,):
            if isinstance(x, Tensor) and x.requires_grad:
                raise op.error(
                    "functions with out= don't support automatic differentiation, "
                    "but one of the arguments requires grad"
                )


def write_out(op: Op, tensors: Sequence[Tensor], settings: Sequence[Any], out: Tensor) -> Tensor:
    if out.is_inference() and not torch.is_inference_mode_enabled():
        raise op.error("out is an inference tensor, which only inference mode may write to")
    if out.numel() == 0 and not is_wrapper(out) and all(out is not x for x in tensors):
        _resize_and_write(op, tensors, settings, out)
    else:
        op.into(*tensors, *settings, out)
    increment_versions((out,))
    return out


def _resize_and_write(
    op: Op, tensors: Sequence[Tensor], settings: Sequence[Any], out: Tensor
) -> None:
    like = op.shapes.result_like(op, tensors, settings, torch.device("meta"))
    if like.shape == out.shape:
        op.into(*tensors, *settings, out)
        return
    # Through a second view of its storage, so that `out` stays as it is if the call is refused.
    resized = out.data.resize_(like.shape).as_strided(like.shape, like.stride())
    op.into(*tensors, *settings, resized)
    out.as_strided_(like.shape, like.stride())


def copy_to_out(op: Op, result: Tensor, out: Tensor) -> Tensor:
    """How out= reads to a tracer or a tensor subclass; a compiler removes the copy."""
    common_device(op, [result], out)
    if out.numel() == 0 and out.shape != result.shape:
        out.resize_(result.shape)
    check_out_shape(op, out, result.shape)
    return out.copy_(result)
