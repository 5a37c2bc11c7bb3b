"""Autograd's state, and the parts of a custom function."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import _C, Tensor
from torch._functorch.utils import enable_single_level_autograd_function as allow_single_level
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

SingleLevelFunction = _SingleLevelFunction
single_level_functions_allowed = allow_single_level
compiled_autograd_key = torch.autograd.Function._compiled_autograd_key
any_requires_grad = _C._any_requires_grad
increment_versions = _C._increment_version
below_autograd = _C._AutoDispatchBelowAutograd
KEYS_AFTER_AUTOGRAD = _C._after_autograd_keyset
is_forward_grad_enabled = _C._is_fwd_grad_enabled
set_forward_grad_enabled = forward_ad._set_fwd_grad_enabled
current_autograd_node = _C._current_autograd_node
next_node_number = _C._autograd._get_sequence_nr
saved_tensor_hooks = partial(_C._autograd._top_saved_tensors_default_hooks, True)
is_zero_tensor = Tensor._is_zerotensor


def node_number(node: Any) -> int:
    return node._sequence_nr()


def set_node_number(node: Any, number: int) -> None:
    node._set_sequence_nr(number)


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_in_custom_forward() -> bool:
    """Given that grad mode is off. Forward mode is off too in an autograd.Function's `forward`."""
    return not (is_forward_grad_enabled() or torch.is_inference_mode_enabled())


def view_base(tensor: Tensor) -> Tensor | None:
    return tensor._base


def version_of(tensor: Tensor) -> int:
    return tensor._version
