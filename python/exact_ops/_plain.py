"""The short way for an eager call that nothing watches and that needs no derivative.

Each question put to torch costs a twentieth of all of torch.div, so this asks as few as it can.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Callable

import torch
from torch import Tensor
from torch._C import (
    _DisableFuncTorch,
    _dispatch_call_boxed,
    _ExcludeDispatchKeyGuard,
    _increment_version,
    _InferenceMode,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter

from ._call import resolve
from ._numbers import RANGES, box, checked_number
from ._out import check_out
from ._promotion import FLOATS, INTEGERS
from ._table import Op

_FUNCTIONALIZE = torch.DispatchKeySet(torch.DispatchKey.Functionalize)


@lru_cache(maxsize=256, typed=True)
def _boxed(op: Op, position: int, number: float) -> Tensor:
    # It outlives the transform or inference mode that it is made in.
    with _InferenceMode(False), _DisableFuncTorch(), _ExcludeDispatchKeyGuard(_FUNCTIONALIZE):
        return box(op, [checked_number(op, position, number)])[0]


def _result_dtype(op: Op, operands: tuple[Any, ...], shared: Any) -> torch.dtype:
    """`shared` is the dtype of the tensors, if all have the same. Index arithmetic is spared
    `resolve`, which takes as long as a small call."""
    if shared in INTEGERS:
        if op.makes_integers_float:
            return torch.get_default_dtype()
        if shared in op.kept_dtypes and type(operands[1]) is int:
            least, most = RANGES[shared]
            if least <= operands[1] <= most:
                return shared
    return resolve(op, operands)[1]


def call_plain(
    op: Op, operands: tuple[Any, ...], out: Any, otherwise: Callable[..., Tensor]
) -> Tensor:
    """Makes the call if it is a plain one, and else hands it to `otherwise`."""
    if is_dynamo_compiling() or _is_torch_function_mode_enabled() or forward_ad._current_level >= 0:
        return otherwise(op, operands, out)
    tensors: Any = operands
    dtype: Any = None
    mixed, position = False, 0
    for x in operands:
        if type(x) is Tensor or type(x) is Parameter:
            if x.requires_grad and torch.is_grad_enabled():
                return otherwise(op, operands, out)
            if dtype is None:
                dtype = x.dtype
            elif x.dtype is not dtype:
                mixed = True
        elif type(x) is float or type(x) is int:
            # The cache would take -0.0 for 0.0, and a tracer has to see a number being boxed.
            if not x or _len_torch_dispatch_stack() or _is_tracing():
                return otherwise(op, operands, out)
            tensors = [*tensors]
            tensors[position] = _boxed(op, position, x)
        else:
            return otherwise(op, operands, out)
        position += 1  # noqa: SIM113 (enumerate is slower)
    # Floats of one dtype keep it beside any number.
    if mixed or dtype not in (op.kept_dtypes if tensors is operands else FLOATS):
        dtype = _result_dtype(op, operands, None if mixed else dtype)
    if out is None:
        return _dispatch_call_boxed(op.bare_handle, *tensors, dtype)

    if (
        not (type(out) is Tensor or type(out) is Parameter)
        or not out.numel()
        or (out.is_inference() and not torch.is_inference_mode_enabled())
    ):
        return otherwise(op, operands, out)
    if out.dtype is not dtype or out.requires_grad:
        check_out(op, out, (), dtype)
    _dispatch_call_boxed(op.into_handle, *tensors, dtype, out)
    _increment_version((out,))
    return out
