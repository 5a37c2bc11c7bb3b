"""Takes each micro-batch's gradients from a model, and gives it their totals."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from .._core.batches import SHORT_FLOATS
from .._core.torch_private import rebuild_buckets
from .._reproducible.dtensors import is_dtensor
from . import NAME
from .sums import Sum


def local(x: Any) -> Tensor:
    return x.detach().to_local() if is_dtensor(x) else x.detach()


def check_parameter(name: str, parameter: Tensor, gradient_dtype: torch.dtype) -> None:
    if gradient_dtype not in SHORT_FLOATS or parameter.layout is not torch.strided:
        kind = gradient_dtype if parameter.layout is torch.strided else parameter.layout
        raise TypeError(f"{NAME}: {name} is {kind}; it takes float32, bfloat16 and float16")
    if parameter.device.type not in ("cpu", "cuda", "xpu"):
        raise TypeError(f"{NAME}: {name} is on {parameter.device}, which is not supported")


class Gradient:
    """That of a parameter of which every rank has the same part."""

    def __init__(self, name: str, parameter: Any, *, count: int, own_count: int) -> None:
        self.name, self.parameter, self.is_used = name, parameter, False
        dtype = parameter.grad_dtype or parameter.dtype
        check_parameter(name, parameter, dtype)
        self.sum = Sum(local(parameter), dtype, count=count, own_count=own_count)
        self.sum.dtype = dtype

    def collect(self) -> None:
        gradient, self.parameter.grad = self.parameter.grad, None
        if gradient is None:
            return
        if gradient.layout is not torch.strided:
            gradient = gradient.to_dense()
        if is_dtensor(gradient):
            gradient = gradient.redistribute(placements=self.parameter.placements)
        self.sum.add(local(gradient).contiguous().view(1, self.sum.length))
        self.is_used = True

    def unflattened(self, total: Tensor) -> Tensor:
        return total.view(local(self.parameter).shape)

    def gain(self, total: Tensor) -> None:
        parameter, own = self.parameter, local(self.parameter)
        total = self.unflattened(total)
        if total.stride() != own.stride() or total.device != own.device:
            total = torch.empty_like(own, dtype=total.dtype).copy_(total)
        if is_dtensor(parameter):
            from torch.distributed.tensor import DTensor

            whole = {"shape": parameter.shape, "stride": parameter.stride()}
            total = DTensor.from_local(total, parameter.device_mesh, parameter.placements, **whole)
        if parameter.grad is None:
            parameter.grad = total
        else:
            parameter.grad += total

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        before, self.parameter.grad = self.parameter.grad, None
        try:
            yield
        finally:
            self.parameter.grad = before


@contextmanager
def silenced(ddp: Any) -> Iterator[None]:
    """`no_sync`, and without the collectives that a rank with no micro-batch would miss."""
    rebuild_buckets(ddp)
    with ddp.no_sync(), patch.multiple(ddp, require_forward_param_sync=False, static_graph=False):
        yield
