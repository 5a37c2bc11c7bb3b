"""Modes, transforms and dispatch keys: what is watching this thread, and how to stop it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import _C, Tensor
from torch._subclasses import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.overrides import _get_current_function_mode_stack, _pop_mode, _push_mode
from torch.utils._python_dispatch import TorchDispatchMode as _TorchDispatchMode
from torch.utils._python_dispatch import _disable_current_modes, _get_current_dispatch_mode_stack

from .compiler import skip_frames

# What is watching this thread.
function_mode_is_on = _C._is_torch_function_mode_enabled
function_modes = _get_current_function_mode_stack
dispatch_modes = _get_current_dispatch_mode_stack
dispatch_mode_count = _C._len_torch_dispatch_stack
dispatch_mode_at = _C._get_dispatch_stack_at
functorch_is_active = _C._are_functorch_transforms_active
functorch_interpreter = _C._functorch.peek_interpreter_stack
any_autocast_is_on = _C._is_any_autocast_enabled
is_jit_tracing = _C._is_tracing
included_keys = _C._dispatch_tls_local_include_set
is_key_excluded = _C._dispatch_tls_is_dispatch_key_excluded

# Ways to stop it from watching.
push_function_mode, pop_function_mode = _push_mode, _pop_mode
push_dispatch_mode = _C._push_on_torch_dispatch_stack
pop_dispatch_mode = partial(_C._pop_torch_dispatch_stack, None)
without_dispatch_modes = _disable_current_modes
without_functorch = _C._DisableFuncTorch
without_keys = _C._ExcludeDispatchKeyGuard
without_torch_dispatch = _C._DisableTorchDispatch
without_torch_function = _C.DisableTorchFunction
inference_mode = _C._InferenceMode

# `reproducible()` turns this key on. It comes before autocast and autograd, has no kernels of
# torch's, and so costs nothing for an op that we register none for.
BLOCK_KEY_NAME = "TESTING_ONLY_GenericMode"
BLOCK_KEY = _C._dispatch_key_parse(BLOCK_KEY_NAME)
in_reproducible_block = partial(_C._dispatch_tls_is_dispatch_key_included, BLOCK_KEY)
with_key = _C._IncludeDispatchKeyGuard


class TorchDispatchMode(_TorchDispatchMode):
    """One that is entered inside a mode that `stays_on_top` goes beneath it."""

    stays_on_top = False
    # Whether it runs the exact ops as they are, so that a call of one may go around it.
    passes_exact_ops = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """torch's wrapper for that imports Dynamo, and costs a microsecond on each op."""
        return not skip_frames(cls.__torch_dispatch__)

    @contextmanager
    def _beneath_those_on_top(self) -> Iterator[None]:
        lifted = []
        for mode in reversed(dispatch_modes()):
            if mode is self or not getattr(mode, "stays_on_top", False):
                break
            lifted.append(pop_dispatch_mode())
        try:
            yield
        finally:
            for mode in reversed(lifted):
                push_dispatch_mode(mode)

    def __enter__(self) -> Any:
        with self._beneath_those_on_top():
            return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        with self._beneath_those_on_top():
            super().__exit__(*exception)


def has_wrapper(types: Iterable[Any]) -> bool:
    """Of the types that a dispatch mode is given. A tracer's own do not count."""
    return any(
        kind not in (FakeTensor, FunctionalTensor)
        and kind.__torch_dispatch__ is not _C._disabled_torch_dispatch_impl
        for kind in types
    )


def is_wrapper(tensor: Tensor) -> bool:
    """Whether it is a subclass with `__torch_dispatch__`."""
    return _C._dispatch_keys(tensor).has(torch.DispatchKey.Python)
