"""Fake and meta kernels."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._core.op import DTYPE_NUMBERS, LIBRARY, Op
from .._core.out import check_out_shape, common_device
from .integrations import join_those_in_use


def _fake(op: Op, *arguments: Any) -> Tensor:
    join_those_in_use()
    tensors, settings = arguments[: op.arity], arguments[op.arity :]
    return op.shapes.result_like(op, tensors, settings, common_device(op, tensors))


def _fake_into(op: Op, *arguments: Any) -> None:
    tensors, (*settings, out) = arguments[: op.arity], arguments[op.arity :]
    like = op.shapes.result_like(op, tensors, settings, common_device(op, tensors, out))
    check_out_shape(op, out, like.shape)


def _fake_compiled(op: Op, *arguments: Any) -> Tensor:
    (dtype,) = (dtype for dtype, number in DTYPE_NUMBERS.items() if number == arguments[-1])
    return _fake(op, *arguments[:-1], dtype)


def register(op: Op) -> None:
    for form, kernel in zip(op.forms, (_fake, _fake, _fake_into, _fake_compiled)):
        torch.library.register_fake(form, partial(kernel, op), lib=LIBRARY)
    if op.derivatives and op.derivatives.fused:
        torch.library.register_fake(*op.derivatives.fused, lib=LIBRARY)
