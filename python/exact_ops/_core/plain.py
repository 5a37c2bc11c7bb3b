"""The fast path, for an eager call on plain tensors and numbers with no mode or tracer active.

Each question put to torch costs a few percent of all of torch.div, so this asks as few as it can.
"""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter

from .call import resolve
from .numbers import RANGES, boxed_once
from .op import Op
from .out import check_out
from .promotion import INTEGERS
from .torch_private import (
    dispatch_mode_count,
    function_mode_is_on,
    functorch_is_active,
    in_forward_mode,
    included_keys,
    increment_versions,
    is_jit_tracing,
    is_key_excluded,
)

_AUTOGRAD = torch.DispatchKey.AutogradFunctionality
# A dispatch mode, a transform of torch.func or a legacy vmap each adds a key to these.
_USUAL_KEYS = torch.DispatchKeySet(torch.DispatchKey.BackendSelect).add(
    torch.DispatchKey.ADInplaceOrView
)


def may_meet_autograd(tensor: Any) -> bool:
    """Now, under a transform that hides it, or when a trace of this call is run."""
    if is_dynamo_compiling() or type(tensor) not in (Tensor, Parameter) or is_jit_tracing():
        return True
    is_watched = dispatch_mode_count() or functorch_is_active()
    return bool(is_watched or (tensor.requires_grad and torch.is_grad_enabled()))


def _result_dtype(op: Op, operands: tuple[Any, ...], shared: Any) -> torch.dtype:
    """`shared` is the dtype of the tensors, if all have the same. Index arithmetic is spared
    `resolve`, which takes as long as a small call."""
    if shared in INTEGERS:
        if op.makes_integers_float and (default := torch.get_default_dtype()) in op.floats:
            return default
        if op.divides_integers and type(operands[1]) is int:
            least, most = RANGES[shared]
            if least <= operands[1] <= most:
                return shared
    return resolve(op, operands)[1]


def call_plain(
    op: Op, operands: tuple[Any, ...], out: Any, otherwise: Callable[..., Tensor]
) -> Tensor:
    """Makes the call if it is a plain one, and else hands it to `otherwise`."""
    if is_dynamo_compiling() or function_mode_is_on() or is_jit_tracing() or in_forward_mode():
        return otherwise(op, operands, out)
    tensors: Any = operands
    dtype: Any = None
    mixed, requires_grad, position = False, False, 0
    for x in operands:
        if type(x) is Tensor or type(x) is Parameter:
            if x.requires_grad:
                requires_grad = True
            if dtype is None:
                dtype = x.dtype
            elif x.dtype is not dtype:
                mixed = True
        elif type(x) is float or type(x) is int:
            # The cache would take -0.0 for 0.0, and a tracer has to see a number being boxed.
            if not x or dispatch_mode_count():
                return otherwise(op, operands, out)
            tensors = [*tensors]
            tensors[position] = boxed_once(op, position, x)
        else:
            return otherwise(op, operands, out)
        position += 1  # noqa: SIM113 (enumerate is slower)
    # Floats of one dtype keep it beside any number.
    if mixed or dtype not in (op.kept_dtypes if tensors is operands else op.floats):
        dtype = _result_dtype(op, operands, None if mixed else dtype)
    if requires_grad and torch.is_grad_enabled():
        if out is None and is_key_excluded(_AUTOGRAD):  # as beneath it, in a dispatch mode
            return op.bare(*tensors, dtype)
        if out is None and included_keys() == _USUAL_KEYS:
            return op.with_gradient[dtype](*tensors)
        return otherwise(op, operands, out)
    if out is None:
        return op.bare(*tensors, dtype)

    if (
        not (type(out) is Tensor or type(out) is Parameter)
        or not out.numel()
        or (out.is_inference() and not torch.is_inference_mode_enabled())
    ):
        return otherwise(op, operands, out)
    if out.dtype is not dtype or out.requires_grad:
        check_out(op, out, (), dtype)
    op.into(*tensors, dtype, out)
    increment_versions((out,))
    return out
