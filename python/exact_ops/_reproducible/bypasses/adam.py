"""Gives torch's Adam and AdamW our one-pass kernel, where that has the bits of their own steps."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, Callable

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ..._core import torch_private
from ..._core.torch_private import direct, increment_versions, without_torch_dispatch
from ..._ops import ops
from .python_code import replace_in_block

_STEP = direct(ops._adam_step.default)
_NUMBERS = ("lr", "beta1", "beta2", "eps", "weight_decay")
_FLAGS = ("decoupled_weight_decay", "amsgrad", "maximize")
# In 16 bits, the kernel rounds through float32, as torch's on CUDA do, and the block rounds once.
_DTYPES = (torch.float32, torch.float64)


def _is_unobserved() -> bool:
    """Another mode, such as a recorder, has to see each step."""
    return (
        not (is_dynamo_compiling() or torch.is_grad_enabled())
        and torch_private.dispatch_mode_count() == 1
        and getattr(torch_private.dispatch_mode_at(0), "passes_exact_ops", False)
        and not (torch_private.functorch_is_active() or torch_private.in_forward_mode())
    )


def _step(torchs: Callable[..., None], *lists: list[Tensor], **options: Any) -> None:
    parameters, gradients, *state = lists
    if (
        _is_unobserved()
        and not (options["capturable"] or options["differentiable"])
        and options["grad_scale"] is options["found_inf"] is None
        and all(type(options[name]) in (int, float) for name in _NUMBERS)
        and all(x.dtype in _DTYPES for x in parameters)
        and {type(x) for own in lists for x in own} <= {Tensor, torch.nn.Parameter}
        and parameters
    ):
        groups, settings = [0] * len(parameters), [[options[x]] for x in (*_NUMBERS, *_FLAGS)]
        # The kernel refuses more than torch does, such as several devices, but before it writes.
        with suppress(RuntimeError), without_torch_dispatch():
            _STEP(parameters, gradients, *state, groups, *settings, False)
            for written in (parameters, *state):
                increment_versions(written)
            return
    torchs(*lists, **options)


def close() -> None:
    for name in torch_private.ADAM_STEPS:
        replace_in_block(name, _step)
