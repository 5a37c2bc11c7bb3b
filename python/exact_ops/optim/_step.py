"""Gathers an Adam step's tensors by device, and hands them to the native operator."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from .._core.backends import LAST_RESORTS, why_no_kernel
from .._core.op import LIBRARY
from .._core.torch_private import direct, increment_versions, is_wrapper
from .._ops import ops

MOMENTS = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")
_STEP = ops._adam_step.default


class Options(NamedTuple):
    """A parameter group's options, in the order of the operator's arguments."""

    lr: float
    beta1: float
    beta2: float
    eps: float
    weight_decay: float
    decoupled_weight_decay: bool
    amsgrad: bool
    maximize: bool


class Batch:
    """The operator's arguments for the parameters on one device."""

    def __init__(self) -> None:
        self.params: list[Tensor] = []
        self.grads: list[Tensor] = []
        self.exp_avgs: list[Tensor] = []
        self.exp_avg_sqs: list[Tensor] = []
        self.max_exp_avg_sqs: list[Tensor] = []
        self.steps: list[Tensor] = []
        self.groups: list[int] = []

    def add(
        self, param: Tensor, grad: Tensor, state: dict[str, Tensor], group: int, amsgrad: bool
    ) -> None:
        self.params.append(param)
        self.grads.append(grad)
        self.exp_avgs.append(state["exp_avg"])
        self.exp_avg_sqs.append(state["exp_avg_sq"])
        if amsgrad:
            self.max_exp_avg_sqs.append(state["max_exp_avg_sq"])
        self.steps.append(state["step"])
        self.groups.append(group)

    def call(self, options: Sequence[Options], check_only: bool) -> None:
        state = (self.exp_avgs, self.exp_avg_sqs, self.max_exp_avg_sqs, self.steps)
        direct(_STEP)(self.params, self.grads, *state, self.groups, *zip(*options), check_only)
        if not check_only:
            for written in (self.params, *state):
                increment_versions(written)


def local_shards(
    param: Tensor, grad: Tensor, state: dict[str, Tensor]
) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """This process's part of a DTensor parameter, its gradient and its state."""
    if not _is_dtensor(param):
        if is_wrapper(param):
            raise RuntimeError(f"{type(param).__name__} parameters are not supported")
        return param, grad, state
    whole: Any = param
    if any(placement.is_partial() for placement in whole.placements):
        raise RuntimeError("a parameter with a Partial placement cannot be stepped shard by shard")

    def local(name: str, tensor: Any) -> Tensor:
        if not _is_dtensor(tensor) or tensor.device_mesh != whole.device_mesh:
            raise RuntimeError(f"the {name} of a DTensor must be a DTensor on the same mesh")
        if tensor.placements != whole.placements:
            if name != "grad":
                raise RuntimeError(f"the {name} of a DTensor must have the same placements")
            tensor = tensor.redistribute(placements=whole.placements)
        return tensor.to_local()

    shards = {name: local(name, x) if name in MOMENTS else x for name, x in state.items()}
    return whole.to_local(), local("grad", grad), shards


def _is_dtensor(tensor: Tensor) -> bool:
    # Importing it takes seconds, and whoever has a DTensor has done so.
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def _check_not_capturing(device: torch.device) -> None:
    # torch.xpu has graphs from 2.11 on.
    is_capturing = getattr(torch.get_device_module(device), "is_current_stream_capturing", None)
    if is_capturing is not None and is_capturing():
        raise RuntimeError("a step cannot be captured in a graph: its scalars come from the host")


def run(batches: dict[torch.device, Batch], options: Sequence[Options]) -> None:
    """Steps every batch, or raises and steps none."""
    for device in batches:
        if device.type in ("cuda", "xpu"):
            _check_not_capturing(device)
    for batch in list(batches.values())[1:]:
        batch.call(options, check_only=True)
    for batch in batches.values():
        batch.call(options, check_only=False)


def _refuse(*arguments: Any) -> NoReturn:
    raise RuntimeError(why_no_kernel([tensor for tensors in arguments[:6] for tensor in tensors]))


LIBRARY.impl(_STEP, torch.library.fallthrough_kernel, "Autograd")
for _key in LAST_RESORTS:
    LIBRARY.impl(_STEP, _refuse, _key)
