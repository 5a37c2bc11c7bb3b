"""Fused optimizers, and GradScaler"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from .table import aten, decomposed, for_each, rerouted


def _unscale(gradients: list[Tensor], scale: Tensor | None, found_inf: Tensor | None) -> bool:
    """As GradScaler does for an optimizer that is not fused. False if the step is skipped."""
    if found_inf is not None and found_inf.item():
        return False
    if scale is not None:
        inverse = scale.double().reciprocal().float()
        for g in gradients:
            g.copy_(g.to(torch.promote_types(g.dtype, inverse.dtype)) * inverse)
    return True


@for_each(decomposed, "_fused_adam_ _fused_adamw_")
def _adam(
    name: str,
    *lists: Any,
    lr: Any,
    grad_scale: Any = None,
    found_inf: Any = None,
    **options: Any,
) -> None:
    """The steps, and so the bits, of the optimizer that is not fused. It waits for the device."""
    if _unscale(lists[1], grad_scale, found_inf):
        steps_before = [*(torch.stack(lists[5]).cpu() - 1).unbind()]
        options.update(lr=float(lr), foreach=False, decoupled_weight_decay=name == "_fused_adamw_")
        parameters, gradients, means, squares, largest_squares, _ = lists
        adam(parameters, gradients, means, squares, largest_squares, steps_before, **options)


@for_each(
    rerouted,
    "_amp_foreach_non_finite_check_and_unscale_",
    unless=lambda gradients, *_: all(g.dtype is not torch.float64 for g in gradients),
)
def _check_and_unscale(name: str, gradients: list[Tensor], found_inf: Tensor, inverse: Any) -> None:
    """torch's on the CPU. On CUDA it would take a float64 beyond float32's range for infinite."""
    for g in gradients:
        if g.dtype is torch.float64:
            found_inf.masked_fill_(~g.isfinite().all(), 1)
            g.mul_(inverse.reshape(()))
        else:
            getattr(aten, name)([g], found_inf, inverse)


@decomposed("_fused_sgd_")
def _sgd(
    parameters: list[Tensor],
    gradients: list[Tensor],
    buffers: list[Tensor],
    lr: Any,
    is_first_step: bool,
    grad_scale: Any = None,
    found_inf: Any = None,
    **options: Any,
) -> None:
    """The steps, and so the bits, of the optimizer that is not fused. It waits for the device."""
    if not _unscale(gradients, grad_scale, found_inf):
        for buffer in buffers if is_first_step else ():
            buffer.zero_()  # torch goes on to use it, though it was never written
        return
    momenta: list[Any] = [None] * len(parameters) if is_first_step or not buffers else buffers
    sgd(parameters, gradients, momenta, lr=float(lr), foreach=False, **options)
    for buffer, momentum in zip(buffers if is_first_step else (), momenta):
        buffer.copy_(momentum)
