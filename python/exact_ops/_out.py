"""The part of out= that the native operators leave to Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._fake import check_out_shape, common_device, result_like
from ._promotion import FLOATS, INTEGERS, Operand
from ._table import Op


def check_out(op: Op, out: Any, operands: Sequence[Operand], dtype: torch.dtype) -> None:
    if not isinstance(out, Tensor):
        raise op.error(f"out must be a tensor, not {type(out).__name__}", TypeError)
    if out.dtype not in FLOATS and (dtype in FLOATS or out.dtype not in INTEGERS):
        raise op.error(f"the result's dtype {dtype} cannot be cast to out's dtype {out.dtype}")
    if torch.is_grad_enabled():
        for x in (*operands, out):
            if isinstance(x, Tensor) and x.requires_grad:
                raise op.error(
                    "functions with out= don't support automatic differentiation, "
                    "but one of the arguments requires grad"
                )


def is_wrapper(tensor: Tensor) -> bool:
    return torch._C._dispatch_keys(tensor).has(torch.DispatchKey.Python)


def write_out(op: Op, tensors: Sequence[Tensor], dtype: torch.dtype, out: Tensor) -> Tensor:
    if out.is_inference() and not torch.is_inference_mode_enabled():
        raise op.error("out is an inference tensor, which only inference mode may write to")
    if out.numel() == 0 and not is_wrapper(out) and all(out is not x for x in tensors):
        _resize_and_write(op, tensors, dtype, out)
    else:
        op.into(*tensors, dtype, out)
    torch._C._increment_version((out,))
    return out


def _resize_and_write(op: Op, tensors: Sequence[Tensor], dtype: torch.dtype, out: Tensor) -> None:
    like = result_like(op, tensors, dtype, torch.device("meta"))
    if like.shape == out.shape:
        op.into(*tensors, dtype, out)
        return
    # Through a second view of its storage, so that `out` stays as it is if the call is refused.
    resized = out.data.resize_(like.shape).as_strided(like.shape, like.stride())
    op.into(*tensors, dtype, resized)
    out.as_strided_(like.shape, like.stride())


def copy_to_out(op: Op, result: Tensor, out: Tensor) -> Tensor:
    """How out= reads to a tracer or a tensor subclass; a compiler removes the copy."""
    common_device(op, [result], out)
    if out.numel() == 0 and out.shape != result.shape:
        out.resize_(result.shape)
    check_out_shape(op, out, result.shape)
    return out.copy_(result)
