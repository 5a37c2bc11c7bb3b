"""Products and attention"""

from __future__ import annotations

from functools import reduce
from typing import Any, Callable

import torch
from torch import Tensor

from ... import _defs
from ..._core.errors import Refusal
from ..._core.torch_private import composite_kernel
from ..._defs.grouped_products import ROUNDED
from ..._defs.products import MATMUL, result_dtype
from .table import (
    aten,
    decomposed,
    divert_float64,
    for_each,
    has_no_floats,
    replaced,
    require,
    rerouted,
)

_RANKS = {"mm": (2, 2), "bmm": (3, 3), "mv": (2, 1), "dot": (1, 1), "vdot": (1, 1)}


@for_each(replaced, "linear matmul scaled_dot_product_attention", unless=has_no_floats)
def _exact(name: str, *args: Any, **options: Any) -> Tensor:
    """The exact op, with its derivatives."""
    divert_float64(args[0])
    result = getattr(_defs, name)(*args, **options)
    return in_order_of(args[0], result) if name.endswith("attention") else result


def in_order_of(query: Tensor, result: Tensor) -> Tensor:
    """torch's attention keeps the order of the query's dimensions, and models go on to view it."""
    if query.dim() == 4 and query.stride(1) < query.stride(2):
        return result.transpose(1, 2).contiguous().transpose(1, 2)
    return result


@replaced("linalg_vecdot", unless=has_no_floats)
def _vecdot(a: Tensor, b: Tensor, dim: int = -1) -> Tensor:
    """`matmul`."""
    a, b = (x.movedim(dim, -1) for x in torch.broadcast_tensors(a, b))
    return (a.unsqueeze(-2) @ b.unsqueeze(-1))[..., 0, 0]


@replaced("tensordot", unless=has_no_floats)
def _tensordot(a: Tensor, b: Tensor, of_a: list[int], of_b: list[int]) -> Tensor:
    """`matmul`."""
    # For a single result, torch's steps depend on the layout. A copy of each keeps it to `dot`.
    a = a.movedim(of_a, list(range(-len(of_a), 0))).contiguous()
    b = b.movedim(of_b, list(range(len(of_b)))).contiguous()
    dims = list(range(a.dim() - len(of_a), a.dim())), list(range(len(of_b)))
    return composite_kernel(aten.tensordot.default)(a, b, *dims)


def _check_factors(name: str, a: Tensor, b: Tensor) -> None:
    divert_float64(a, b)
    check_ranks(name, a, b)


def check_ranks(name: str, a: Tensor, b: Tensor) -> None:
    if (a.dim(), b.dim()) != _RANKS[name] or (name == "bmm" and a.shape[0] != b.shape[0]):
        require(False, name, f"cannot multiply the shapes {list(a.shape)} and {list(b.shape)}")


@for_each(rerouted, " ".join(_RANKS), unless=has_no_floats)
def _product(name: str, a: Tensor, b: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """The exact `matmul`."""
    _check_factors(name, a, b)
    return _defs.matmul(a, b, out_dtype=dtype)


def factors_of(name: str, a: Tensor, b: Tensor) -> tuple[str, Tensor, Tensor]:
    """The plain product within `addmm` or its like."""
    if name == "addr":
        a, b = a[:, None], b[None]
    elif name == "addbmm":
        check_ranks("bmm", a, b)
        a, b = a.transpose(0, 1).flatten(1), b.flatten(0, 1)
    return {"addmv": "mv", "baddbmm": "bmm"}.get(name, "mm"), a, b


def plus_product(x: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    """The rest of `addmm` or its like, for a product that has been rounded."""
    if beta == 0:
        return product if alpha == 1 else product * alpha
    return (x if beta == 1 else x * beta).expand_as(product).add(product, alpha=alpha)


@for_each(rerouted, "addbmm addmm addmv addr baddbmm", unless=has_no_floats)
def _added_product(
    name: str,
    x: Tensor,
    a: Tensor,
    b: Tensor,
    dtype: Any = None,
    beta: float = 1,
    alpha: float = 1,
) -> Tensor:
    """The exact `linear` if alpha and beta are 1, but for `baddbmm`. Else fma(alpha, p, beta · x),
    with p the exact product in float32."""
    plain, a, b = factors_of(name, a, b)
    _check_factors(plain, a, b)
    if alpha == beta == 1 and name != "baddbmm":
        return _defs.linear(a, b.t(), x, out_dtype=dtype)
    product = _defs.matmul(a, b, out_dtype=torch.float32)
    added = x.expand(product.shape).float() * beta if beta else -0.0
    return _defs.fma(product, alpha, added).to(dtype or a.dtype)


@for_each(rerouted, "_int_mm", unless=lambda a, b: not a.is_cpu)
def _int_mm(name: str, a: Tensor, b: Tensor) -> Tensor:
    """The integer product. Without VNNI, the CPU's kernel would saturate pairs of terms."""
    _check_factors("mm", a, b)
    getattr(aten, name)(a[:1, :1], b[:1, :1])  # which checks the dtypes
    return (a.double() @ b.double()).long().int()


@for_each(replaced, "chain_matmul linalg_multi_dot", takes_out=True)
def _chain(name: str, factors: list[Tensor], out: Tensor | None = None) -> Tensor:
    """`matmul` from left to right. torch picks an order by the sizes, and so by the batch."""
    if len(factors) < 3:
        result = composite_kernel(getattr(aten, name).default)(factors)
    else:
        first, *middle, last = factors
        rows, columns = torch.atleast_2d(first), last[:, None] if last.dim() == 1 else last
        result = reduce(aten.mm, [*middle, columns], rows).view(first.shape[:-1] + last.shape[1:])
    return result if out is None else out.resize_(result.shape).copy_(result)


@replaced("einsum")
def _einsum(equation: str, operands: list[Tensor], path: Any = None) -> Tensor:
    """torch's steps from left to right, whether or not opt_einsum is installed."""
    return composite_kernel(aten.einsum.default)(equation, operands)


@replaced("bilinear")
def _bilinear(a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`linear` of the outer product of the inputs."""
    return aten.linear((a[..., None] * b[..., None, :]).flatten(-2), weight.flatten(1), bias)


def by_form_of_groups(
    of_batches: Callable[..., Tensor],
    of_groups: Callable[..., Tensor],
    a: Tensor,
    b: Tensor,
    ends: Any = None,
    bias: Any = None,
    dtype: Any = None,
) -> Tensor:
    """torch's grouped product, from one for two batches and one whose left operand is a matrix."""
    if bias is not None:
        raise Refusal("a bias is not covered")
    if a.dim() == b.dim() == 3:
        return of_batches(a, b, out_dtype=dtype)
    require(ends is not None, "grouped_mm", "a matrix needs offsets")
    if a.dim() == 3:
        return of_groups(b.mT, a.mT, ends, out_dtype=dtype).mT
    return of_groups(a, b, ends, out_dtype=dtype)


def _rounded_groups(a: Tensor, b: Tensor, ends: Tensor, out_dtype: Any) -> Tensor:
    require(b.dim() == 2 or len(b) == len(ends), "grouped_mm", "needs an offset for each matrix")
    return ROUNDED(a, b, ends, result_dtype(MATMUL, (a, b), out_dtype))


@rerouted("_grouped_mm")
def _grouped_mm(*args: Any) -> Tensor:
    """The exact `matmul` of each group, and zeros after the last. It waits for the offsets."""
    return by_form_of_groups(_defs.matmul, _rounded_groups, *args)


def _reflect(x: Tensor, v: Tensor) -> None:
    x -= v * (v * x).sum(-2, True)


@decomposed("linalg_qr")
def _qr(x: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """Householder reflections in float64, a column at a time. It is meant for `orthogonal_`."""
    require(x.dim() > 1 and mode in ("reduced", "complete", "r"), "qr", "needs a matrix and a mode")
    require(x.is_floating_point(), "qr", f"the input must be a float, not {x.dtype}")
    r, rows, steps = x.to(torch.float64, copy=True), x.shape[-2], min(x.shape[-2:])
    mirrors = []
    for k in range(steps):
        v = r[..., k:, k : k + 1].clone()
        is_done = (v[..., 1:, :] == 0).all(-2, True)
        v[..., :1, :] += v.norm(dim=-2, keepdim=True).copysign(v[..., :1, :])
        mirrors.append((v / ((v * v).sum(-2, True) / 2).sqrt()).masked_fill(is_done, 0))
        _reflect(r[..., k:, k:], mirrors[k])
    kept = rows if mode == "complete" else steps
    q = torch.eye(rows, kept, dtype=r.dtype, device=x.device).repeat(*x.shape[:-2], 1, 1)
    for k in reversed(range(steps)):
        _reflect(q[..., k:, k:], mirrors[k])
    return x.new_empty(0) if mode == "r" else q.to(x.dtype), r[..., :kept, :].triu().to(x.dtype)
