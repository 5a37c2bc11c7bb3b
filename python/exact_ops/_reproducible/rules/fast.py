"""The calls that `fast=True` changes. They are judged as written, above autograd."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ... import fast
from ..._defs.attention import LARGEST_FAST_HEAD
from .fast_convolution import convolution, has_few_channels
from .products import by_form_of_groups, in_order_of
from .table import Rule


def _are_not_bfloat16(a: Tensor, b: Tensor, *_: Any, **options: Any) -> bool:
    return a.dtype is not torch.bfloat16 or b.dtype is not torch.bfloat16


def _is_no_layer(
    bias: Tensor, a: Tensor, b: Tensor, *_: Any, beta: Any = 1, alpha: Any = 1, out: Any = None
) -> bool:
    is_layer = bias.dim() == 1 and a.dim() == b.dim() == 2 and alpha == beta == 1
    return not is_layer or _are_not_bfloat16(a, b)


def _is_not_for_fast_attention(q: Tensor, k: Tensor, v: Tensor, *_: Any, **options: Any) -> bool:
    is_too_wide = any(x.dim() and x.shape[-1] > LARGEST_FAST_HEAD for x in (k, v))
    return _are_not_bfloat16(q, k) or is_too_wide


def _attention(query: Tensor, *args: Any, **options: Any) -> Tensor:
    return in_order_of(query, fast.scaled_dot_product_attention(query, *args, **options))


def _stored(result: Tensor, out: Tensor | None) -> Tensor:
    return result if out is None else out.resize_(result.shape).copy_(result)


def _linear(x: Tensor, weight: Tensor, bias: Any = None, out: Tensor | None = None) -> Tensor:
    return _stored(fast.linear(x, weight, bias), out)


def _convolution(*args: Any, out: Tensor | None = None) -> Tensor:
    return _stored(convolution(*args), out)


def _addmm(
    bias: Tensor, a: Tensor, b: Tensor, dtype: Any = None, out: Tensor | None = None, **ones: Any
) -> Tensor:
    return _stored(fast.linear(a, b.t(), bias, out_dtype=dtype), out)


FAST = {
    "convolution": Rule("replaced", _convolution, has_few_channels),
    "_convolution": Rule("replaced", _convolution, has_few_channels),
    "linear": Rule("replaced", _linear, _are_not_bfloat16),
    "addmm": Rule("replaced", _addmm, _is_no_layer),
    "scaled_dot_product_attention": Rule("replaced", _attention, _is_not_for_fast_attention),
    "_grouped_mm": Rule(
        "replaced", partial(by_form_of_groups, fast.matmul, fast.grouped_mm), _are_not_bfloat16
    ),
}
# In inference mode these would reach the block whole, and their `convolution` would not come here.
for _name in [
    "_convolution_mode",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
]:
    FAST[_name] = Rule("composite", NotImplemented, _are_not_bfloat16)
