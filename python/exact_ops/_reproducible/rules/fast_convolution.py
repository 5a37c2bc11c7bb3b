"""A convolution as a fast product. It is an operator of its own, so that its derivatives and
recomputation keep that arithmetic in any block."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils.flop_counter import register_flop_formula

from ... import _defs
from ..._core import batches, torch_private
from ..._core.call import mode_to_go_around
from ..._core.numbers import holds
from ..._core.op import LIBRARY
from ..._ops import ops
from .convolution import IMAGE, RESULT, WEIGHT, find, options_of, result_shape

# Of each group, in and out. With several taps, each pads its channels to a whole segment.
_LEAST_CHANNELS, _LEAST_CHANNELS_OF_TAP = 64, 128


def has_few_channels(x: Tensor, weight: Tensor, bias: Any, *rest: Any, out: Any = None) -> bool:
    if weight.dim() < 3 or x.dtype is not torch.bfloat16 or (groups := rest[5]) < 1:
        return True
    least = _LEAST_CHANNELS if holds(math.prod(weight.shape[2:]) == 1) else _LEAST_CHANNELS_OF_TAP
    return bool(min(weight.shape[0] // groups, weight.shape[1]) < least)


def _has_channels_last(x: Tensor) -> bool:
    """vmap cannot tell a memory format."""
    return x.dim() > 3 and holds(x.stride(1) == 1) and not x.is_contiguous()


def convolution(x: Tensor, weight: Tensor, bias: Any, *rest: Any) -> Tensor:
    stride, padding, dilation, transposed, _, groups = rest = rest[:6]
    shape = result_shape(x, weight, bias, *rest)
    if hasattr(x, "device_mesh"):
        _register_sharding()
    is_last = _has_channels_last(weight if x.is_contiguous() else x)
    options = options_of(stride, padding, dilation, groups)
    if transposed:
        return _call(weight, x, bias, IMAGE, shape[2:], is_last, options)
    return _call(x, weight, bias, RESULT, shape[2:], is_last, options)


def _call(a: Tensor, b: Tensor, bias: Any, *settings: Any) -> Tensor:
    """The operator, or where only a block would see it, its kernel."""
    mode = mode_to_go_around([a, b, bias])
    is_plain = mode and torch_private.has_storage(a) and torch_private.has_storage(b)
    if not is_plain or torch_private.is_in_compiler() or torch_private.is_in_custom_forward():
        return _OPERATOR(a, b, bias, *settings)
    if not torch.is_grad_enabled():
        return torch_private.run_around(mode, _kernel, a, b, bias, *settings)
    kernel = partial(torch_private.run_around, mode, _kernel)
    result = _Derivatives.apply((kernel, settings), a, b, bias)  # type: ignore[attr-defined]
    mode.results.note(result)
    return result


def _empty(
    a: Tensor,
    b: Tensor,
    bias: Any,
    which: int,
    sides: Sequence[int],
    is_last: bool,
    options: Sequence[int],
) -> Tensor:
    """`a` and `b` are the others of an image, a weight and a result, in that order."""
    groups = options[-1]
    front = [
        (b.shape[0], a.shape[1] * groups),
        (b.shape[1], a.shape[1] // groups),
        (a.shape[0], b.shape[0]),
    ][which]
    layout = (torch.channels_last, torch.channels_last_3d)[len(sides) - 2] if is_last else None
    return torch.empty([*front, *sides], dtype=a.dtype, device=a.device, memory_format=layout)


def _kernel(a: Tensor, b: Tensor, bias: Any, which: int, *rest: Any) -> Tensor:
    return find(which, (a, b), bias, _empty(a, b, bias, which, *rest), rest[-1], is_fast=True)


class _Derivatives(torch_private.SingleLevelFunction):
    """Each of the three is linear in the other two, and its gradients are those."""

    _compiled_autograd_key = staticmethod(torch_private.compiled_autograd_key)

    @staticmethod
    def forward(ctx: Any, call: Any, a: Tensor, b: Tensor, bias: Any) -> Tensor:
        run, ctx.settings = call
        ctx.save_for_backward(a, b)
        ctx.save_for_forward(a, b)
        ctx.set_materialize_grads(False)
        return run(a, b, bias, *ctx.settings)

    @staticmethod
    def backward(ctx: Any, g: Tensor | None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        if g is None:
            return (None,) * 4
        (which, *_, options), wanted = ctx.settings, ctx.needs_input_grad[1:]
        known = [*ctx.saved_tensors]
        known.insert(which, g)

        def gradient(k: int) -> Tensor:
            is_last = _has_channels_last(known[k])
            return _call(*known[:k], *known[k + 1 :], None, k, known[k].shape[2:], is_last, options)

        others = [k for k in (IMAGE, WEIGHT, RESULT) if k != which]
        found = [gradient(k) if used else None for k, used in zip(others, wanted)]
        has_bias = len(wanted) > 2 and wanted[2]
        return None, *found, _defs.sum(g, [0, *range(2, g.dim())]) if has_bias else None

    @staticmethod
    def jvp(ctx: Any, _: None, of_a: Any, of_b: Any, of_bias: Any) -> Tensor:  # type: ignore[override]
        with torch_private.set_forward_grad_enabled(True):
            a, b = (forward_ad.unpack_dual(x, level=0).primal for x in ctx.saved_tensors)
            pairs = [own for own in ((of_a, b), (a, of_b)) if all(x is not None for x in own)]
            parts = [
                _OPERATOR(*own, None if k else of_bias, *ctx.settings)
                for k, own in enumerate(pairs or [(torch.zeros_like(a), torch.zeros_like(b))])
            ]
            return reduce(torch.add, parts)


def _differentiated(keys: Any, a: Tensor, b: Tensor, bias: Any, *settings: Any) -> Tensor:
    reverse, forward = torch.is_grad_enabled(), torch_private.is_forward_grad_enabled()

    def run(*arguments: Any) -> Tensor:
        # `apply` turns both modes off, but outer torch.func levels are yet to see this call.
        with (
            torch.set_grad_enabled(reverse),
            torch_private.set_forward_grad_enabled(forward),
            torch_private.below_autograd(),
        ):
            return _OPERATOR.redispatch(keys & torch_private.KEYS_AFTER_AUTOGRAD, *arguments)

    with torch_private.single_level_functions_allowed():
        return _Derivatives.apply((run, settings), a, b, bias)  # type: ignore[attr-defined]


def _batched(info: Any, dimensions: Sequence[Any], *given: Any) -> tuple[Tensor, int]:
    """Under vmap, each element of the batch takes a call."""
    tensors: list[Any] = [
        x if x is None else batches.with_batch_first(x, d) for x, d in zip(given[:3], dimensions)
    ]
    if not info.batch_size:
        a, b = (x.new_empty(x.shape[1:]) for x in tensors[:2])
        return _empty(a, b, *given[2:])[None][:0], 0
    calls = ([x if x is None else x[k % len(x)] for x in tensors] for k in range(info.batch_size))
    return torch.stack([_OPERATOR(*own, *given[3:]) for own in calls]), 0


def _flops(a: Any, b: Any, bias: Any, which: int, *_: Any, out_shape: Sequence[int]) -> int:
    weight, result = [(a, b), (out_shape, b), (b, out_shape)][which]
    return 2 * math.prod(weight[1:]) * math.prod(result)


@cache
def _register_sharding() -> None:
    """Only samples stay apart, and not for a weight's gradient, which runs along them."""
    from torch.distributed.tensor import Replicate, Shard
    from torch.distributed.tensor.experimental import register_sharding

    def placements(a: Any, b: Any, bias: Any, which: int, *settings: Any) -> list[Any]:
        whole, rest = Replicate(), [bias and Replicate(), None, None, None, None]
        pairs = {IMAGE: [[whole, Shard(0)]], RESULT: [[Shard(0), whole]]}.get(which, [])
        return [([whole], [whole, whole, *rest]), *(([Shard(0)], own + rest) for own in pairs)]

    register_sharding(_OPERATOR)(placements)


_name = LIBRARY.define(
    "_fast_convolution(Tensor a, Tensor b, Tensor? bias, int which, SymInt[] sides, bool is_last, "
    "SymInt[] options) -> Tensor"
)
_OPERATOR = ops._fast_convolution.default
LIBRARY.impl(_name, _kernel, "CompositeExplicitAutograd")
LIBRARY.impl(_name, _differentiated, "Autograd", with_keyset=True)
torch.library.register_fake(_OPERATOR, _empty, lib=LIBRARY)
torch.library.register_vmap(_OPERATOR, _batched, lib=LIBRARY)
register_flop_formula(ops._fast_convolution)(_flops)  # type: ignore[arg-type]
