"""Convolutions"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from torch import Tensor

from ... import _defs
from ..._core.torch_private import is_in_compiler
from ..._defs import routines
from .table import aten, empty_in_layout_of, for_each, in_layout_of, per_axis, require, rerouted

# A convolution relates an image, a weight and a result. Each routine finds one from the other two.
IMAGE, WEIGHT, RESULT = range(3)
_ROUTINES = "convolve_transposed", "convolution_weight", "convolve"


def options_of(stride: Any, padding: Any, dilation: Any, groups: int) -> list[int]:
    """As csrc/routines/convolution/convolution.h takes them. It reads the last of each three."""
    return [*(stride * 3)[-3:], *(dilation * 3)[-3:], *(padding * 3)[-3:], groups]


def find(
    which: int,
    known: Sequence[Any],
    bias: Any,
    out: Tensor,
    options: Sequence[int],
    is_fast: bool = False,
) -> Tensor:
    """Fills `out` from `known`, the two others of an image, a weight and a result."""
    operands = known[::-1] if which == IMAGE else known
    if which != WEIGHT:
        operands = *operands, routines.ABSENT if bias is None else bias.contiguous()
    (found,) = routines.run(_ROUTINES[which], operands, [out], *options, is_fast)
    return out if found is out else in_layout_of(out, found)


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
    kinds = x.dtype, weight.dtype, None if bias is None else (bias.shape, bias.dtype)
    options = (*stride,), (*padding,), (*dilation,), (*extra,) if transposed else (0,)
    find_shape = _shape.__wrapped__ if is_in_compiler() else _shape  # a symbolic size has no hash
    return find_shape(x.shape, weight.shape, kinds, options, transposed, groups)


@lru_cache(1024)
def _shape(
    x: Sequence[int], weight: Sequence[int], kinds: Any, given: Any, transposed: bool, groups: int
) -> list[int]:
    def check(fits: Any, cause: str) -> None:
        if not fits:
            shapes = f"the input {kinds[0]} {list(x)} and the weight {kinds[1]} {list(weight)}"
            require(False, "convolution", cause.format(shapes))

    check(2 < len(x) == len(weight) <= 5 and groups > 0, f"{{}} do not fit in {groups} groups")
    inputs, outputs = (
        (weight[0], weight[1] * groups) if transposed else (weight[1] * groups, weight[0])
    )
    check(weight[0] % groups == 0 and x[1] == inputs, f"{{}} do not fit in {groups} groups")
    check(kinds[0] is kinds[1], "{} must have one dtype")
    options = [per_axis(own, len(x) - 2) for own in given]
    fits = all(len(own) == len(x) - 2 for own in options)
    fits = fits and min(given[0] + given[2]) > 0 <= min(given[1] + given[3])
    check(fits, "stride, padding or dilation is out of range")
    shape = [x[0], outputs]
    for n, k, s, p, d, more in zip(x[2:], weight[2:], *options):
        check(more < max(s, d), "output_padding must be less than the stride or the dilation")
        reach = (k - 1) * d + 1 - 2 * p
        shape.append((n - 1) * s + reach + more if transposed else (n - reach) // s + 1)
        check(k > 0 and shape[-1] > 0, "{} give an empty result")
    if kinds[2] not in (None, ((outputs,), kinds[0])):
        check(False, f"the bias must be {kinds[0]} [{outputs}]")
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
    options = options_of(stride, padding, dilation, groups)
    which, known = (IMAGE, (weight, x)) if transposed else (RESULT, (x, weight))
    return find(which, known, bias, out, options)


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
    options, of_x, of_weight = options_of(stride, padding, dilation, groups), None, None
    if wanted[0]:
        which, known = (RESULT, (g, weight)) if transposed else (IMAGE, (weight, g))
        of_x = find(which, known, None, empty_in_layout_of(x, x.shape), options)
    if wanted[1]:
        known = (g, x) if transposed else (x, g)
        of_weight = find(WEIGHT, known, None, empty_in_layout_of(weight, weight.shape), options)
    return of_x, of_weight, _defs.sum(g, [0, *range(2, g.dim())]) if wanted[2] else None
