"""Runs of a recurrent layer's steps in one native call, with the bits of recurrent.py's ops.

Autograd adds a weight's gradients one step at a time, to whatever other uses have given it. To keep
that order, a run takes the weight once for each step, and gives back each step's gradient.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor

from ... import _defs
from ..._core.batches import SHORT_FLOATS
from ..._core.call import mode_to_go_around, unwatched
from ..._core.torch_private import is_in_compiler
from ..._defs import routines
from ..._defs.products import MATMUL
from .table import are_plain, aten

_MOST_GRADIENT_BYTES, _MOST_STEPS = 40 << 20, 256  # of a run


def has_kernel(rows: int, inputs: Tensor, weight: Tensor, bias: Any, *state: Tensor) -> bool:
    """Whether the dtypes are plain or autocast's, and nothing has to see the steps."""
    if not torch.backends.cudnn.enabled:  # torch's own switch for second derivatives
        return False
    tensors = [inputs, weight, *state, *([] if bias is None else [bias])]
    if is_in_compiler() or not mode_to_go_around(tensors) or inputs.dtype not in SHORT_FLOATS:
        return False
    if state[0].dim() != 2 or len(state[0]) != rows:
        return False
    allowed = (
        {inputs.dtype, torch.float32}
        if torch.is_autocast_enabled(inputs.device.type)
        else {inputs.dtype}
    )
    fits = (
        weight.shape == (inputs.shape[-1], state[0].shape[-1]) and state[0].shape == state[-1].shape
    )
    return (
        fits
        and state[0].dtype is state[-1].dtype
        and inputs.numel() > 0
        and all(x.dtype in allowed for x in tensors)
    )


def longest_run(weight: Tensor) -> int:
    return min(max(_MOST_GRADIENT_BYTES // weight.nbytes, 1), _MOST_STEPS)


class Recipe(NamedTuple):
    """To take a run again op by op, for a batch of gradients. Its inputs are too large to keep."""

    step: Callable[..., Any]
    name: str
    is_reversed: bool
    linear: Sequence[Any]  # the operands that gave the inputs


def run_fused(
    recipe: Recipe, inputs: Tensor, state: Sequence[Tensor], weight: Tensor, bias: Any
) -> tuple[Tensor, list[Tensor]]:
    """Gives each step's output, and the last state."""
    if recipe.name.startswith("rnn"):
        state = [state[0].to(inputs.dtype)]
    outputs, *last = _Run.apply(recipe, inputs, *[*state, None][:2], *[weight, bias] * len(inputs))
    return outputs, last


def _forward(
    name: str, inputs: Tensor, first: Sequence[Any], weight: Tensor, bias: Any
) -> list[Tensor]:
    """The states, those in the dtype of the gates, the cells and the gates."""
    (count, rows, width), hidden, low = inputs.shape, weight.shape[1], inputs.dtype
    none = inputs.new_empty(0)

    def starting_with(x: Any, dtype: torch.dtype) -> Tensor:
        all_steps = x.new_empty(count + 1, rows, hidden, dtype=dtype)
        all_steps[0] = x
        return all_steps

    results = [
        starting_with(first[0], first[0].dtype),
        none if first[0].dtype is low else starting_with(first[0], low),
        none if first[1] is None else starting_with(first[1], first[1].dtype),
        inputs.new_empty(count, rows, 4 * hidden if name == "gru" else width),
    ]
    operands = [none if x is None else x.to(low).contiguous() for x in (inputs, weight, bias)]
    return routines.run(f"recur.{name}", operands, results)


def _backward(
    name: str, slopes: Sequence[Any], saved: Sequence[Any], wanted: Sequence[bool]
) -> list[Any]:
    weight, bias, states, narrowed, cells, gates = saved
    (count, rows, _), low, none = gates.shape, gates.dtype, gates.new_empty(0)
    of_inputs = gates.new_empty(count, rows, len(weight))
    of_own = torch.empty_like(of_inputs) if name == "gru" else none
    of_state = [x.clone(memory_format=torch.contiguous_format) for x in slopes[1:]]
    operands = slopes[0].contiguous(), weight.to(low).contiguous(), states, cells, gates
    routines.run(f"recur_backward.{name}", operands, [of_inputs, of_own, *of_state, none][:4])
    of_own = of_own if name == "gru" else of_inputs
    of_weight: Sequence[Any] = [None] * count
    of_bias = of_weight
    if wanted[0]:
        read = (narrowed if narrowed.numel() else states)[:-1]
        of_weight = MATMUL.bare(of_own.mT, read, False, low).to(weight.dtype).unbind()[::-1]
    if wanted[1]:
        of_bias = _defs.sum(of_own, 1).to(bias.dtype).unbind()[::-1]
    return [
        of_inputs,
        *[*of_state, None][:2],
        *(x for pair in zip(of_weight, of_bias) for x in pair),
    ]


def _alias(x: Any) -> Any:
    return x if x is None else x.view_as(x)


def _backward_in_steps(ctx: Any, slopes: Sequence[Any], given: Sequence[Any]) -> list[Any]:
    """The same in ops that vmap can see."""
    from ..context import with_arithmetic  # which needs the rules

    linear, state, recipe = given[:3], [*map(_alias, given[3:5])], ctx.recipe
    pairs, outputs = [[*map(_alias, given[5:])] for _ in linear[0]], []
    with with_arithmetic(False), torch.autocast(linear[0].device.type, *ctx.autocast):
        inputs = aten.linear(*linear)
        inputs = inputs.flip(0) if recipe.is_reversed else inputs
        leaves = [inputs, *state, *(x for pair in pairs[::-1] for x in pair)]
        state = [x for x in state if x is not None]
        for own, pair in zip(inputs.unbind(), pairs):
            state = recipe.step(recipe.name, own, state, *pair)
            outputs.append(state[0])
            state = [x.view_as(x) for x in state]
    tracked = [x for x in leaves if x is not None and x.requires_grad]
    found = iter(torch.autograd.grad([torch.stack(outputs), *state], tracked, slopes))
    return [next(found) if x is not None and x.requires_grad else None for x in leaves]


class _Run(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recipe: Recipe, inputs: Tensor, *rest: Any) -> tuple[Tensor, ...]:
        ctx.recipe = recipe._replace(linear=())
        ctx.autocast = inputs.dtype, torch.is_autocast_enabled(inputs.device.type)

        def run() -> tuple[Tensor, ...]:
            states, _, cells, _ = kept = _forward(recipe.name, inputs, rest[:2], *rest[2:4])
            results = states[1:], *(x[-1].clone() for x in (states, cells) if x.numel())
            ctx.save_for_backward(results[0], *recipe.linear, *rest[:4], *kept)
            return results

        return unwatched(run)

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Any, ...]:
        (outputs, *saved), wanted = ctx.saved_tensors, ctx.needs_input_grad[4:6]
        is_plain = are_plain(*slopes)
        with torch.set_grad_enabled(not is_plain):
            found = (
                unwatched(_backward, ctx.recipe.name, slopes, saved[5:], wanted)
                if is_plain
                else _backward_in_steps(ctx, slopes, saved[:7])
            )
        if torch.is_grad_enabled():
            found = [x if x is None else _NoDerivative.apply(x, outputs, *slopes) for x in found]
        return None, *found


class _NoDerivative(torch.autograd.Function):
    """Second derivatives would have to join the first ones at each step."""

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *sources: Any) -> Tensor:
        return gradient.view_as(gradient)

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> Any:  # type: ignore[override]
        raise RuntimeError(
            "exact_ops.reproducible: to differentiate the gradient of a recurrent layer, as a "
            "second derivative or autograd.functional.jvp does, run the layer under "
            "torch.backends.cudnn.flags(enabled=False), as torch asks on a GPU"
        )
