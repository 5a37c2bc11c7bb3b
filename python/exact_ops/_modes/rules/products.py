"""Products and attention"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ... import _defs
from ..._core.promotion import Refusal
from ..._core.torch_private import composite_kernel
from .table import (
    aten,
    decomposed,
    for_each,
    has_no_floats,
    refuse_float64,
    replaced,
    require,
    rerouted,
)

_RANKS = {"mm": (2, 2), "bmm": (3, 3), "mv": (2, 1), "dot": (1, 1), "vdot": (1, 1)}


@for_each(replaced, "linear matmul scaled_dot_product_attention", unless=has_no_floats)
def _exact(name: str, *args: Any, **options: Any) -> Tensor:
    """The exact op, with its derivatives."""
    refuse_float64(args[0])
    return getattr(_defs, name)(*args, **options)


def _check_factors(name: str, a: Tensor, b: Tensor) -> None:
    refuse_float64(a, b)
    if (a.dim(), b.dim()) != _RANKS[name] or (name == "bmm" and len(a) != len(b)):
        require(False, name, f"cannot multiply the shapes {list(a.shape)} and {list(b.shape)}")


@for_each(rerouted, " ".join(_RANKS), unless=has_no_floats)
def _product(name: str, a: Tensor, b: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """The exact `matmul`."""
    _check_factors(name, a, b)
    return _defs.matmul(a, b, out_dtype=dtype)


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
    if name == "addr":
        a, b = a[:, None], b[None]
    elif name == "addbmm":
        _check_factors("bmm", a, b)
        a, b = a.transpose(0, 1).flatten(1), b.flatten(0, 1)
    _check_factors({"addmv": "mv", "baddbmm": "bmm"}.get(name, "mm"), a, b)
    if alpha == beta == 1 and name != "baddbmm":
        return _defs.linear(a, b.t(), x, out_dtype=dtype)
    product = _defs.matmul(a, b, out_dtype=torch.float32)
    added = x.expand(product.shape).float() * beta if beta else -0.0
    return _defs.fma(product, alpha, added).to(dtype or a.dtype)


@replaced("einsum")
def _einsum(equation: str, operands: list[Tensor], path: Any = None) -> Tensor:
    """torch's steps from left to right, whether or not opt_einsum is installed."""
    return composite_kernel(aten.einsum.default)(equation, operands)


@replaced("bilinear")
def _bilinear(a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`linear` of the outer product of the inputs."""
    return aten.linear((a[..., None] * b[..., None, :]).flatten(-2), weight.flatten(1), bias)


@replaced("cdist")
def _cdist(a: Tensor, b: Tensor, p: float = 2, compute_mode: Any = None) -> Tensor:
    """The norm of each difference, all of which it holds at once."""
    require(a.shape[-1] == b.shape[-1] and p >= 0, "cdist", "needs rows of one length, and p ≥ 0")
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)


@decomposed("_grouped_mm")
def _grouped_mm(
    a: Tensor, b: Tensor, ends: Any = None, bias: Any = None, dtype: Any = None
) -> Tensor:
    """The exact `matmul` of each group, and zeros after the last. It waits for the offsets."""
    if bias is not None:
        raise Refusal("a bias is not covered")
    if a.dim() == b.dim() == 3:
        return _defs.matmul(a, b, out_dtype=dtype)
    require(ends is not None, "grouped_mm", "a matrix needs offsets")
    ends = ends.tolist()
    groups = [slice(*bounds) for bounds in zip([0, *ends], ends)]
    if a.dim() == b.dim():
        return torch.stack([_defs.matmul(a[:, own], b[own], out_dtype=dtype) for own in groups])
    if a.dim() == 3:
        return _grouped_mm(b.mT, a.mT, torch.tensor(ends), None, dtype).mT
    require(len(b) == len(groups), "grouped_mm", "needs an offset for each matrix")
    result = a.new_zeros(len(a), b.shape[-1], dtype=dtype)
    for own, matrix in zip(groups, b):
        result[own] = _defs.matmul(a[own], matrix, out_dtype=dtype)
    return result


def _reflect(x: Tensor, v: Tensor) -> None:
    x -= v * (v * x).sum(-2, True)


@decomposed("linalg_qr")
def _qr(x: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """Householder reflections in float64, a column at a time. It is meant for `orthogonal_`."""
    require(x.dim() > 1 and mode in ("reduced", "complete", "r"), "qr", "needs a matrix and a mode")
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
