"""torch's Python code that takes other steps by device or version, or rounds twice."""

from __future__ import annotations

import math
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any, Callable

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ..._core import torch_private
from ..._core.torch_private import block_key_is_on, run_while_tracing, wrap_in_torch
from .. import autocast
from ..block import is_in_block, running_block
from ..rules.random import truncated_normal
from ..rules.table import aten

_Function = Callable[..., Any]


@run_while_tracing
def _is_in_block() -> bool:
    return is_in_block()


def _in_block(ours: _Function, torchs: _Function) -> _Function:
    """`ours` takes torch's function, and then its arguments."""

    @wraps(torchs)
    def either(*args: Any, **kwargs: Any) -> Any:
        return ours(torchs, *args, **kwargs) if _is_in_block() else torchs(*args, **kwargs)

    torch_private.skip_frames(either, with_callees=False)
    either.__prepare_scriptable__ = lambda: torchs  # type: ignore[attr-defined]
    return either


def replace_in_block(name: str, ours: _Function) -> None:
    wrap_in_torch(name, partial(_in_block, ours))


def _dividing_once(reciprocal_times: _Function) -> _Function:
    def divide(x: Tensor, other: Any) -> Any:
        if is_dynamo_compiling() or not (
            block_key_is_on() and isinstance(other, (int, float)) and running_block()
        ):
            return reciprocal_times(x, other)
        # Autocast gives torch's reciprocal and product a float32 result.
        x = x.float() if autocast.is_eligible(x) else x
        # The copy may be saved for backward, and torch's op lets `x` change afterwards.
        return torch.div(other, x.clone() if x.requires_grad else x)

    return torch_private.only_inlined(divide)


def _truncated_normal(torchs: _Function, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return (torchs if x.is_meta else truncated_normal)(x, *args, **kwargs)


def _upsample(_: _Function, x: Tensor, *options: Any) -> Tensor:
    kind = {3: "linear1d", 4: "bilinear2d", 5: "trilinear3d"}[x.dim()]
    return getattr(aten, f"upsample_{kind}").vec(x, *options)


def _lacks_cuda(torchs: _Function) -> bool:
    if (is_lacking := torchs()) and not is_dynamo_compiling() and (block := running_block()):
        block.refuse(
            "autocast or GradScaler for 'cuda'",
            "it turns itself off without a GPU; give it the type of the device in use",
        )
    return is_lacking


def _note_results(unwrap: _Function, results: Any, level: int | None = None) -> Any:
    """The graph of torch.func.vjp hangs on wrappers that no dispatch mode sees."""
    if not is_dynamo_compiling() and (block := running_block()):
        block.results.note(torch_private.tree_leaves(results))
    return unwrap(results, level)


def _cosine(_: _Function, angle: float) -> float:
    return torch.scalar_tensor(angle, dtype=torch.float64, device="cpu").cos().item()


def close() -> None:
    torch_private.wrap_reflected_division(_dividing_once)
    replace_in_block(torch_private.TRUNC_NORMAL, _truncated_normal)
    # Optimizers would take their `_foreach_` steps on a GPU alone, and some round otherwise.
    for name in torch_private.FOREACH_DEVICES:
        replace_in_block(name, lambda _: [])
    # The C library's cosine has other last bits without FMA.
    cosine = _in_block(_cosine, math.cos)
    wrap_in_torch(
        "torch.optim.lr_scheduler:math", lambda _: SimpleNamespace(**vars(math) | {"cos": cosine})
    )
    replace_in_block("torch.backends.mha:get_fastpath_enabled", lambda _: False)
    replace_in_block("torch.cuda.amp.common:amp_definitely_not_available", _lacks_cuda)
    replace_in_block(torch_private.UNWRAP_RESULTS_OF_TRANSFORM, _note_results)
    replace_in_block(torch_private.DETERMINISTIC_UPSAMPLING, _upsample)
    replace_in_block(
        torch_private.DETERMINISTIC_PADDING, lambda _, x, sides: aten.pad(x, sides, "replicate")
    )
    if torch.__version__ >= "2.13.0.dev0":
        replace_in_block(
            torch_private.DETERMINISTIC_POOLING,
            lambda _, *args: aten.max_pool3d_with_indices(*args),
        )
