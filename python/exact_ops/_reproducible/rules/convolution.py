"""Convolutions"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ... import _defs
from ..._defs import routines
from .table import aten, empty_in_layout_of, for_each, in_layout_of, per_axis, require, rerouted

# A convolution relates an image, a weight and a result. Each routine finds one from the other two.
IMAGE, WEIGHT, RESULT = range(3)
_ROUTINES = "convolve_transposed", "convolution_weight", "convolve"


def options_of(weight: Tensor, stride: Any, padding: Any, dilation: Any, groups: int) -> list[int]:
    """As csrc/routines/convolution/convolution.h takes them."""
    count = weight.dim() - 2
    triples = ((stride, 1), (dilation, 1), (padding, 0))
    return [*(x for own, usual in triples for x in [usual] * (3 - count) + per_axis(own, count)), groups]


def find(which: int, known: Sequence[Any], bias: Any, out: Tensor, options: Sequence[int], is_fast: bool = False) -> Tensor:
    """Fills `out` from the two others of `known`, an image, a weight and a result."""
    in_3d = (slice(None),) * 2 + (None,) * (5 - out.dim())
    image, weight, result = ((out if k == which else x)[in_3d] for k, x in enumerate(known))
    if which == WEIGHT:
        operands, target = [image, result], weight
    else:
        bias = out.new_empty(0) if bias is None else bias.contiguous()
        operands, target = ([image, weight, bias], result) if which == RESULT else ([result, weight, bias], image)
    (found,) = routines.run(_ROUTINES[which], operands, [target], *options, is_fast)
    return out if found is target else in_layout_of(out, found.flatten(1, 6 - out.dim()))


def result_shape(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    extra: list[int],
    groups: int,
) -> list[int]:
    def check(fits: Any, cause: str) -> None:
        if not fits:
            shapes = f"the input {x.dtype} {list(x.shape)} and the weight {weight.dtype} {list(weight.shape)}"
            require(False, "convolution", cause.format(shapes))

    count, (first, second, *kernel) = x.dim() - 2, (*weight.shape, 0, 0)[: max(weight.dim(), 2)]
    fits = 0 < count == len(kernel) <= 3 and groups > 0 and first % groups == 0
    inputs, outputs = (first, second * groups) if transposed else (second * groups, first)
    check(fits and x.shape[1] == inputs, f"{{}} do not fit in {groups} groups")
    check(x.dtype is weight.dtype, "{} must have one dtype")
    options = [per_axis(own, count) for own in (stride, padding, dilation, extra if transposed else [0])]
    fits = all(len(own) == count for own in options)
    check(fits and min(stride + dilation) > 0 <= min(padding + extra), "stride, padding or dilation is out of range")
    shape = [x.shape[0], outputs]
    for n, k, s, p, d, more in zip(x.shape[2:], kernel, *options):
        check(more < max(s, d), "output_padding must be less than the stride or the dilation")
        reach = (k - 1) * d + 1 - 2 * p
        shape.append((n - 1) * s + reach + more if transposed else (n - reach) // s + 1)
        check(k > 0 and shape[-1] > 0, "{} give an empty result")
    if bias is not None and (bias.shape != (outputs,) or bias.dtype is not x.dtype):
        require(False, "convolution", f"the bias must be {x.dtype} [{outputs}]")
    return shape


@for_each(rerouted, "convolution _convolution")
def _convolution(name: str, x: Tensor, weight: Tensor, bias: Any, *rest: Any) -> Tensor:
    """Each real result, with its bias, rounded once. Padding is terms of zero, which an infinite
    weight turns into NaN; a transposed convolution has none."""
    stride, padding, dilation, transposed, _, groups = rest = rest[:6]
    shape = result_shape(x, weight, bias, *rest)
    if not x.is_floating_point():  # integers add exactly, and torch has every kernel for int64
        wide = (y if y is None else y.long() for y in (x, weight, bias))
        return aten.convolution(*wide, *rest).to(x.dtype)
    out = empty_in_layout_of(weight if x.is_contiguous() else x, shape)
    options = options_of(weight, stride, padding, dilation, groups)
    return find(IMAGE if transposed else RESULT, [x, weight, x], bias, out, options)


@rerouted("convolution_backward")
def _convolution_backward(
    g: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_shape: Any,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    extra: list[int],
    groups: int,
    wanted: list[bool],
) -> tuple[Tensor | None, ...]:
    """Each real gradient, rounded once."""
    known = (g, weight, x) if transposed else (x, weight, g)
    options = options_of(weight, stride, padding, dilation, groups)
    found = (
        find(which, known, None, empty_in_layout_of(like, like.shape), options) if used else None
        for which, like, used in zip((RESULT if transposed else IMAGE, WEIGHT), (x, weight), wanted)
    )
    return *found, _defs.sum(g, [0, *range(2, g.dim())]) if wanted[2] else None
