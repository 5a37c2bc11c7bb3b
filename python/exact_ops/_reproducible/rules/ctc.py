"""Connectionist temporal classification"""

from __future__ import annotations

import itertools
import math
from typing import Any

import torch
from torch import Tensor

from ..._core.torch_private import assert_on_device
from ..._defs import routines
from .losses import MEAN, reduced
from .table import aten, replaced, require, rerouted


def _as_list(lengths: Any) -> list[int]:
    if not isinstance(lengths, Tensor):
        return lengths
    require(not lengths.is_floating_point(), "ctc_loss", "the lengths must be integers")
    return lengths.flatten().tolist()


@replaced("ctc_loss")
def _ctc_loss_anywhere(
    logs: Tensor,
    targets: Tensor,
    times: Any,
    labels: Any,
    blank: int = 0,
    reduction: int = MEAN,
    zero_infinity: bool = False,
) -> Tensor:
    """`_ctc_loss`. For a mean, each is first divided by its target's length."""
    is_single, labels = logs.dim() == 2, _as_list(labels)
    logs, targets = logs[:, None] if is_single else logs, targets.to(logs.device, torch.int64)
    losses = aten._ctc_loss(logs, targets, _as_list(times), labels, blank, zero_infinity)[0]
    losses = losses.masked_fill(losses == math.inf, 0) if zero_infinity else losses
    if reduction == MEAN:
        losses = losses / torch.tensor(labels, device=logs.device).clamp(min=1)
    return reduced(losses[0] if is_single else losses, reduction)


def _operands(logs: Tensor, targets: Tensor, times: Any, labels: Any, blank: int) -> list[Tensor]:
    """With a row of the longest length for each target."""
    times, labels = _as_list(times), _as_list(labels)
    fits = logs.dim() == 3 and logs.numel() > 0 and logs.dtype in (torch.float32, torch.float64)
    require(fits, "ctc_loss", "log_probs must be float32 or float64, of time, batch and classes")
    require(
        len(times) == len(labels) == logs.shape[1], "ctc_loss", "needs lengths for each sequence"
    )
    require(0 <= blank < logs.shape[2], "ctc_loss", "the blank must be one of the classes")
    require(min(times + labels) >= 0, "ctc_loss", "a length must not be negative")
    require(max(times) <= len(logs), "ctc_loss", f"an input length exceeds the {len(logs)} steps")
    starts = [0, *itertools.accumulate(labels)]
    if targets.dim() == 1:
        fits = len(targets) == starts[-1]
    else:
        fits = (
            targets.dim() == 2 and len(targets) == len(labels) and targets.shape[1] >= max(labels)
        )
    require(fits, "ctc_loss", f"the targets {list(targets.shape)} do not fit their lengths")
    counts = torch.tensor([times, labels, starts[:-1]], device=logs.device)
    places, targets = torch.arange(max(labels), device=logs.device), targets.to(counts)
    if targets.dim() == 1:
        targets = targets[(counts[2, :, None] + places).clamp(max=len(targets) - 1)]
    targets = targets[:, : len(places)].where(places < counts[1, :, None], blank).contiguous()
    return [logs, targets, counts[0], counts[1]]


@rerouted("_ctc_loss")
def _ctc_loss(
    logs: Tensor, targets: Tensor, times: Any, labels: Any, blank: int = 0, *_: Any
) -> tuple[Tensor, Tensor]:
    """The forward recursion, on float64 logarithms. Three terms add as the largest, plus the
    logarithm of 1 and the others' shares."""
    operands = _operands(logs, targets, times, labels, blank)
    targets = operands[1]
    is_valid = ((targets >= 0) & (targets < logs.shape[2])).all()
    assert_on_device(is_valid, "ctc_loss: each label must be one of the classes")
    # What the gradient needs: the paths, and after them the unrounded losses.
    count = len(targets) * (len(logs) * (2 * targets.shape[1] + 1) + 1)
    (kept,) = routines.run(
        "ctc_paths", operands, [logs.new_empty(count, dtype=torch.float64)], blank
    )
    return kept[-len(targets) :].to(logs.dtype, copy=True), kept


@rerouted("_ctc_loss_backward")
def _ctc_loss_backward(
    g: Tensor,
    logs: Tensor,
    targets: Tensor,
    times: Any,
    labels: Any,
    losses: Tensor,
    kept: Tensor,
    blank: int,
    zero_infinity: bool = False,
) -> Tensor:
    """(exp(log_probs) - the shares of the class's states, added in order) · g, in float64."""
    operands = [*_operands(logs, targets, times, labels, blank), kept, g.contiguous()]
    return routines.run(
        "ctc_gradient", operands, [logs.new_empty(logs.shape)], blank, zero_infinity
    )[0]
