"""float64 tensors, where the exact op has no such result"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ..._defs import routines
from .products import check_ranks, factors_of, in_order_of
from .special import native_function
from .table import FLOAT64, aten, for_each, require

_CUBIC, _ROOT_OF_2_OVER_PI = 0.044715, 0.7978845608028654


@for_each(
    FLOAT64.decomposed,
    "acos acosh asin asinh atan atan2 atanh cos cosh erf erfc erfinv exp exp2 expm1 hypot log "
    "log10 log1p log2 pow sigmoid silu sin sinh tan tanh",
)
def _function(name: str, *operands: Any) -> Tensor:
    """The [wide function](wide_functions.md), rounded once."""
    return native_function(name, *operands)


@FLOAT64.decomposed("gelu")
def _gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """The [wide function](wide_functions.md), rounded once."""
    require(approximate in ("none", "tanh"), "gelu", "approximate must be 'none' or 'tanh'")
    return native_function("gelu_tanh" if approximate == "tanh" else "gelu", x)


@FLOAT64.decomposed("ldexp")
def _ldexp(x: Tensor, n: Tensor) -> Tensor:
    """x · exp2(n - 2h) · exp2(h) · exp2(h), with h = trunc(n / 3)."""
    n = n.double().clamp(-2400, 2400)
    part = (n / 3).trunc()
    return x * (n - 2 * part).exp2() * part.exp2() * part.exp2()


@for_each(FLOAT64.decomposed, "sigmoid_backward tanh_backward")
def _backward_from_result(name: str, g: Tensor, y: Tensor) -> Tensor:
    """g · ((1 - y) · y), or g · ((1 - y) · (1 + y))."""
    return g * ((1 - y) * (y if name == "sigmoid_backward" else 1 + y))


@for_each(FLOAT64.decomposed, "gelu_backward silu_backward")
def _backward_of_gate(name: str, g: Tensor, x: Tensor, approximate: str = "none") -> Tensor:
    """g · (s + x · s'), where the op is x · s."""
    x = x.clamp(-1000, 1000)
    if name == "silu_backward":
        t, slope = x, 1
    elif approximate == "tanh":
        t = 2 * _ROOT_OF_2_OVER_PI * x * (1 + _CUBIC * x * x)
        slope = 2 * _ROOT_OF_2_OVER_PI * (1 + 3 * _CUBIC * x * x)  # type: ignore[assignment]
    else:
        bell = (x * x * -0.5).exp() * (_ROOT_OF_2_OVER_PI / 2)
        return g * ((x * -math.sqrt(0.5)).erfc() / 2 + x * bell)
    return g * (t.sigmoid() * (1 + x * slope * (-t).sigmoid()))


@for_each(FLOAT64.decomposed, "_log_softmax _softmax")
def _softmax(name: str, x: Tensor, dim: int, to_float32: bool) -> Tensor:
    """With d = x - max(x): exp(d) / sum(exp(d)), or d - log(sum(exp(d)))."""
    shifted = x - x.amax(dim, True) if x.numel() else x
    terms = shifted.exp()
    total = terms.sum(dim, True)
    return (terms / total if name == "_softmax" else shifted - total.log()).contiguous()


@for_each(FLOAT64.decomposed, "_log_softmax_backward_data _softmax_backward_data")
def _softmax_backward(name: str, g: Tensor, y: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    """(g - sum(g · y)) · y, or g - exp(y) · sum(g)."""
    if name.startswith("_log"):
        return (g - y.exp() * g.sum(dim, True)).to(dtype)
    return ((g - (g * y).sum(dim, True)) * y).to(dtype)


@for_each(FLOAT64.replaced, "layer_norm rms_norm")
def _norm(name: str, x: Tensor, shape: list[int], weight: Any = None, *rest: Any) -> Tensor:
    """d · rsqrt(mean(d²) + eps) · weight + bias, with d = x - mean(x) or x. The derivative is that
    of those steps."""
    is_centred = name == "layer_norm"
    given: Any = (*rest, *(None, 1e-5)[len(rest) :]) if is_centred else (None, *rest, None)
    bias, eps = given[:2]
    shapes = [x.shape[-len(shape) :], *(y.shape for y in (weight, bias) if y is not None)]
    require(
        shape and all(list(y) == shape for y in shapes), name, f"the operands must end in {shape}"
    )
    dims = list(range(-len(shape), 0))
    x = x - x.mean(dims, True) if is_centred else x
    y = x * ((x * x).mean(dims, True) + (2.0**-52 if eps is None else eps)).rsqrt()
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def batched_product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """Of batches of float64 matrices, rounded once."""
    shape = a.shape[0], a.shape[1], b.shape[2]
    bias = (a.new_zeros(()) if bias is None else bias).expand(shape)
    # The kernel wants the long side along memory, and few columns are read where they lie.
    if shape[2] < min(shape[1], 8) and a.stride(1) == 1:
        return batched_product(b.mT, a.mT, bias.mT).mT.contiguous()
    b = b if b.stride(2) == 1 or (shape[1] < 4 and b.stride(1) == 1) else b.contiguous()
    return routines.run("float64_product", [a, b, bias], [a.new_empty(shape)])[0]


def _product_of(name: str, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    check_ranks(name, a, b)
    fits = a.shape[-1] == b.shape[max(b.dim() - 2, 0)]
    require(fits, name, f"cannot multiply the shapes {list(a.shape)} and {list(b.shape)}")
    dtypes = {x.dtype for x in (a, b, bias) if x is not None}
    require(len(dtypes) == 1, name, f"the operands must have one dtype, not {dtypes}")
    shape = (*a.shape[:-1], *b.shape[-1:][: b.dim() - 1])
    left = a[(None,) * (3 - a.dim())]
    right = b[None, :, None] if b.dim() == 1 else b[(None,) * (3 - b.dim())]
    if bias is not None:
        bias = bias.expand(shape)[(None,) * (3 - a.dim()) + (..., *[None] * (b.dim() == 1))]
    return batched_product(left, right, bias).view(shape)


@for_each(FLOAT64.rerouted, "bmm dot mm mv vdot")
def _product(name: str, a: Tensor, b: Tensor) -> Tensor:
    """The real product, rounded once."""
    return _product_of(name, a, b)


@for_each(FLOAT64.decomposed, "addbmm addmm addmv addr baddbmm")
def _added_product(
    name: str, x: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1
) -> Tensor:
    """The real product plus beta · x, rounded once, if alpha is 1. Else fma(alpha, p, beta · x)."""
    added = x if beta == 1 else x * beta if beta else None
    if alpha == 1:
        return _product_of(*factors_of(name, a, b), added)
    product = _product_of(*factors_of(name, a, b))
    return product * alpha if added is None else added.expand_as(product).add(product, alpha=alpha)


@FLOAT64.replaced("matmul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`mm` if either is a matrix or a vector, and else `bmm`, whatever their layouts."""
    require(a.dim() and b.dim(), "matmul", "the operands need at least one dimension")
    if a.dim() == 1 or b.dim() == 1:
        result = matmul(a[None] if a.dim() == 1 else a, b[:, None] if b.dim() == 1 else b)
        return result.squeeze([d for d, x in ((-2, a), (-1, b)) if x.dim() == 1])
    if b.dim() == 2:
        return a.flatten(0, -2).mm(b).view(*a.shape[:-1], b.shape[1])
    if a.dim() == 2:
        return matmul(b.mT, a.mT).mT.contiguous()
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    left, right = (x.expand(*batch, -1, -1).flatten(0, -3) for x in (a, b))
    return left.bmm(right).view(*batch, a.shape[-2], b.shape[-1])


@FLOAT64.replaced("linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`addmm`."""
    if bias is None or weight.dim() != 2:
        return matmul(x, weight.t()) if bias is None else matmul(x, weight.t()) + bias
    shape = *x.shape[:-1], len(weight)
    bias = bias if bias.dim() < 2 else bias.expand(shape).flatten(0, -2)
    return aten.addmm(bias, torch.atleast_2d(x).flatten(0, -2), weight.t()).view(shape)


@FLOAT64.replaced("scaled_dot_product_attention")
def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """dropout(softmax(q @ kᵀ · scale + mask)) @ v, which holds all the scores."""
    if enable_gqa:
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = matmul(q, k.mT) * (1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else scale)
    if mask is not None and mask.is_floating_point():
        scores, mask = scores + mask, mask != -math.inf
    if is_causal:
        causal = q.new_ones(scores.shape[-2:], dtype=torch.bool).tril()
        mask = causal if mask is None else mask & causal
    weights = aten._safe_softmax(scores if mask is None else scores.where(mask, -math.inf), -1)
    return in_order_of(q, matmul(aten.dropout(weights, dropout, True), v))
