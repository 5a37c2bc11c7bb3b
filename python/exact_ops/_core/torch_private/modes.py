"""Modes, transforms and dispatch keys: what is watching this thread, and how to stop it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial, wraps
from typing import Any, Callable, TypeVar

import torch
from torch import _C, Tensor
from torch._subclasses import FakeTensor
from torch._subclasses.fake_tensor import is_fake as is_fake
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.overrides import _get_current_function_mode_stack, _pop_mode, _push_mode
from torch.utils._python_dispatch import TorchDispatchMode as _TorchDispatchMode
from torch.utils._python_dispatch import _disable_current_modes, _get_current_dispatch_mode_stack

from .compiler import skip_frames

_Function = TypeVar("_Function", bound=Callable[..., Any])

# What is watching this thread.
function_mode_is_on = _C._is_torch_function_mode_enabled
function_modes = _get_current_function_mode_stack
dispatch_modes = _get_current_dispatch_mode_stack
dispatch_mode_count = _C._len_torch_dispatch_stack
dispatch_mode_at = _C._get_dispatch_stack_at
functorch_is_active = _C._are_functorch_transforms_active
functorch_interpreter = _C._functorch.peek_interpreter_stack
is_batched = _C._functorch.is_batchedtensor
has_storage = _C._has_storage  # which no batched tensor has
unwrapped = _C._functorch.get_unwrapped
is_functorch_wrapper = _C._functorch.is_functorch_wrapped_tensor
any_autocast_is_on = _C._is_any_autocast_enabled
is_jit_tracing = _C._is_tracing
included_keys = _C._dispatch_tls_local_include_set
excluded_keys = _C._dispatch_tls_local_exclude_set
is_key_excluded = _C._dispatch_tls_is_dispatch_key_excluded

# Ways to stop it from watching.
push_function_mode, pop_function_mode = _push_mode, _pop_mode
push_dispatch_mode = _C._push_on_torch_dispatch_stack
pop_dispatch_mode = partial(_C._pop_torch_dispatch_stack, None)
without_dispatch_modes = _disable_current_modes
without_functorch = _C._DisableFuncTorch
without_keys = _C._ExcludeDispatchKeyGuard
with_keys = _C._ForceDispatchKeyGuard
with_callers_keys = _C._RestorePythonTLSSnapshot  # type: ignore[attr-defined]
without_torch_dispatch = _C._DisableTorchDispatch
without_torch_function = _C.DisableTorchFunction
inference_mode = _C._InferenceMode

# `reproducible()` turns this key on. It comes before torch.func, autocast and autograd, and has no
# kernels of torch's. A kernel on one of their own keys would slow every thread outside the block.
BLOCK_KEY_NAME = "TESTING_ONLY_GenericMode"
BLOCK_KEY = _C._dispatch_key_parse(BLOCK_KEY_NAME)
BLOCK_KEYS = torch.DispatchKeySet(BLOCK_KEY)
block_key_is_on = partial(_C._dispatch_tls_is_dispatch_key_included, BLOCK_KEY)
set_block_key = partial(_C._dispatch_tls_set_dispatch_key_included, BLOCK_KEY)
has_fallback = _C._dispatch_has_backend_fallback
is_multithreading_enabled = _C._is_multithreading_enabled
set_multithreading_enabled = _C._set_multithreading_enabled


class TorchDispatchMode(_TorchDispatchMode):
    """Put on the stack with `set_dispatch_modes` or `run_under`. torch's `with` keeps flags for the
    whole process, which threads would restore in the wrong order."""

    # Whether it runs the exact ops as they are, so that a call of one may go around it.
    passes_exact_ops = False

    def __init_subclass__(cls) -> None:
        """Keeps Dynamo out of the mode. torch's wrapper for that imports Dynamo, costs a
        microsecond on each op, and is missing from 2.10."""
        skip_frames(cls.__torch_dispatch__)

    def switch_off(self) -> None:
        """Takes it off this thread's stack, wherever it stands there."""
        set_dispatch_modes([mode for mode in dispatch_modes() if mode is not self])


def set_dispatch_modes(modes: Sequence[Any]) -> None:
    try:
        while dispatch_mode_count():
            pop_dispatch_mode()
        for mode in modes:
            push_dispatch_mode(mode)
    except KeyboardInterrupt:
        set_dispatch_modes(modes)
        raise


def outside_modes(function: _Function) -> _Function:
    """Runs it with no mode on, and not in a block. torch's `_disable_current_modes` would leave the
    modes off if it were interrupted."""

    @wraps(function)
    def unobserved(*args: Any, **kwargs: Any) -> Any:
        modes = dispatch_modes()
        try:
            set_dispatch_modes([])
            with without_torch_function(), without_keys(BLOCK_KEYS):
                return function(*args, **kwargs)
        finally:
            try:
                set_dispatch_modes(modes)
            except KeyboardInterrupt:
                set_dispatch_modes(modes)
                raise

    return unobserved  # type: ignore[return-value]


def run_under(mode: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    # Python raises KeyboardInterrupt after a built-in's call, never before it.
    try:
        push_dispatch_mode(mode)
        return function(*args, **kwargs)
    finally:
        pop_dispatch_mode()


def run_around(mode: Any, function: Callable[..., Any], *args: Any) -> Any:
    """With `mode`, which is on top, off the stack."""
    try:
        pop_dispatch_mode()
        return function(*args)
    finally:
        push_dispatch_mode(mode)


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
