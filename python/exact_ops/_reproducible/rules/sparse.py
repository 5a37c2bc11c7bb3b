"""Sparse tensors"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core.errors import Refusal
from ..._core.promotion import SUPPORTED
from ..._core.torch_private import coo_parts, coo_tensor
from ..._defs import routines
from .products import plus_product
from .table import SPARSE, TABLE, Rule, aten, decomposed, for_each, require, wide

# These round nothing, and leave repeated indices as they are.
_MOVES = """
    _coalesced_ _convert_indices_from_coo_to_csr _convert_indices_from_csr_to_coo _dimI _dimV _nnz
    _sparse_coo_tensor_with_dims _sparse_coo_tensor_with_dims_and_tensors
    _validate_compressed_sparse_indices copy_sparse_to_sparse_ dense_dim is_coalesced
    resize_as_sparse_ sparse_compressed_tensor sparse_coo_tensor sparse_dim sparse_resize_
    sparse_resize_and_clear_
"""
TABLE.update(dict.fromkeys(_MOVES.split(), Rule("unchanged", takes_any=True)))


def _entries(x: Tensor) -> tuple[Tensor, Tensor]:
    """The indices, which may repeat, and the values."""
    if x.dtype not in SUPPORTED:
        raise Refusal(f"sparse {x.dtype} tensors are not covered")
    return coo_parts(x if x.is_sparse else x.to_sparse())


def _places(indices: Tensor, shape: Sequence[int]) -> Tensor:
    places = indices.new_zeros(indices.shape[1])
    for row, size in zip(indices, shape):
        places = places * size + row
    return places


def _summed(indices: Tensor, values: Tensor, shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    places, owners = _places(indices, shape).unique(return_inverse=True)
    unique = indices.new_empty(len(indices), len(places))
    for dim in reversed(range(len(indices))):
        unique[dim], places = places % max(shape[dim], 1), places // max(shape[dim], 1)
    return unique, values.new_zeros(len(places), *values.shape[1:]).index_add(0, owners, values)


def _distinct(x: Tensor) -> tuple[Tensor, Tensor]:
    indices, values = _entries(x)
    return (
        (indices, values) if x.is_sparse and x.is_coalesced() else _summed(indices, values, x.shape)
    )


def _like(x: Tensor, indices: Tensor, values: Tensor) -> Tensor:
    result = coo_tensor(indices, values, x.shape)
    return result if x.is_sparse else result.to_sparse(layout=x.layout)


@decomposed("_coalesce", takes_any=True)
def _coalesce(x: Tensor) -> Tensor:
    """The exact sum of each index's values. The ops below start with that."""
    return coo_tensor(*_distinct(x), x.shape)


@decomposed("_to_dense", takes_any=True)
def _to_dense(x: Tensor, dtype: Any = None, *_: Any, **options: Any) -> Tensor:
    """Moves values."""
    indices, values = _distinct(x)
    rows = values.new_zeros(math.prod(x.shape[: len(indices)]), *values.shape[1:])
    return rows.index_copy(0, _places(indices, x.shape), values).view(x.shape).to(dtype)


def _has_no_repeats(x: Tensor, *args: Any, **options: Any) -> bool:
    return not x.is_sparse or x.is_coalesced()


@for_each(
    decomposed,
    "_to_sparse _to_sparse_bsc _to_sparse_bsr _to_sparse_csc _to_sparse_csr",
    unless=_has_no_repeats,
    takes_any=True,
)
def _converted(name: str, x: Tensor, *args: Any, **options: Any) -> Tensor:
    """Moves values."""
    return getattr(aten, name)(x.coalesce(), *args, **options)


@decomposed("sparse_mask", takes_any=True)
def _sparse_mask(x: Tensor, mask: Tensor) -> Tensor:
    """Moves values."""
    require(x.shape == mask.shape, "sparse_mask", f"{list(mask.shape)} is not {list(x.shape)}")
    indices, dense = _distinct(mask)[0], x.to_dense()
    return _like(mask, indices, dense[None][(indices.new_zeros(indices.shape[1]), *indices)])


@for_each(SPARSE.decomposed, "add add_ sub sub_")
def _add(name: str, a: Tensor, b: Tensor, alpha: Any = 1) -> Tensor:
    """`add` at each index of the second."""
    require(torch.is_tensor(b) and a.shape == b.shape, name, "sparse operands must have one shape")
    require(b.layout is not torch.strided, name, "the dense operand must come first")
    alpha, (indices, values) = alpha if "add" in name else -alpha, _distinct(b)
    if a.layout is torch.strided:
        a = a if name.endswith("_") else a.to(torch.result_type(a, values), copy=True)
        at = indices.new_zeros(indices.shape[1]), *indices
        a[None][at] = a[None][at].add_(values, alpha=alpha)
        return a
    own, old = _distinct(a)
    require(len(own) == len(indices), name, "the operands must have as many sparse dimensions")
    both = torch.cat([own, indices], 1)
    union, first = _summed(both, torch.cat([old, old.new_zeros(values.shape)]), a.shape)
    second = _summed(both, torch.cat([values.new_zeros(old.shape), values]), a.shape)[1]
    result = _like(a, union, first.add(second, alpha=alpha))
    return a.copy_(result) if name.endswith("_") else result


@for_each(SPARSE.decomposed, "abs div isinf isnan mul neg pow relu sqrt tanh")
def _on_values(name: str, x: Any, *args: Any, **options: Any) -> Tensor:
    """The dense op on the values. The other factor of `mul` is read at their indices."""
    if name == "mul" and x.layout is torch.strided:
        x, args = args[0], (x,)
    is_number = not args or not torch.is_tensor(args[0]) or args[0].dim() == 0
    require(is_number or name == "mul", name, "the second operand must be a number")
    require(name != "pow" or args[0] != 0, name, "a sparse tensor's zeros have no power 0")
    indices, values = _distinct(x)
    if not is_number:
        args = (
            _sparse_mask(
                args[0].to_dense().expand(x.shape), coo_tensor(indices, values, x.shape)
            ).values(),
        )
    return _like(x, indices, getattr(aten, name)(values, *args, **options))


@for_each(SPARSE.decomposed, "linalg_vector_norm norm sum")
def _reduced(name: str, x: Tensor, *args: Any, **options: Any) -> Tensor:
    """The dense op on the values, over all dimensions."""
    order, dims, keeps = (
        (*args, None, None, None)[:3] if name != "sum" else (1, *args, None, None)[:3]
    )
    if dims or keeps or (order is not None and order <= 0):
        raise Refusal("only a sum or a positive norm of a whole sparse tensor is covered")
    return getattr(aten, name)(_distinct(x)[1], *args, **options)


def _product(name: str, a: Tensor, b: Tensor) -> Tensor:
    if a.layout is torch.strided and b.layout is not torch.strided:
        return _product(name, b.t(), a.t()).t().contiguous()
    if a.layout is torch.strided or b.layout is not torch.strided or not a.is_floating_point():
        raise Refusal("only a sparse float matrix times a dense one is covered")
    fits = a.dim() == b.dim() and a.shape[:-2] == b.shape[:-2] and a.shape[-1] == b.shape[-2]
    require(fits, name, f"cannot multiply the shapes {list(a.shape)} and {list(b.shape)}")
    require(a.dtype is b.dtype, name, f"the operands must have one dtype, not {a.dtype}, {b.dtype}")
    indices, values = _entries(a)
    require(values.dim() == 1, name, "the sparse operand must have no dense dimension")
    batch = indices[0] if a.dim() == 3 else 0
    places, sources = batch * a.shape[-2] + indices[-2], batch * a.shape[-1] + indices[-1]
    operands = [
        x.contiguous()[None] for x in (places, sources, wide(values), wide(b).flatten(0, -2))
    ]
    out = b.new_empty(1, math.prod(a.shape[:-1]), b.shape[-1])
    return routines.run("scattered_product", operands, [out], 1)[0].view(*a.shape[:-1], b.shape[-1])


@for_each(SPARSE.decomposed, "bmm mm mv")
def _times_dense(name: str, a: Tensor, b: Tensor) -> Tensor:
    """The real product of a sparse matrix and a dense one, rounded once."""
    return _product(name, a, b[:, None])[:, 0] if name == "mv" else _product(name, a, b)


@for_each(SPARSE.decomposed, "addmm")
@for_each(decomposed, "_sparse_addmm", takes_any=True)
def _added_product(
    name: str, x: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    """That product, and then `add`."""
    if a.layout is b.layout is x.layout is torch.strided:
        return aten.addmm(x, a, b, beta=beta, alpha=alpha)
    return plus_product(x, _product(name, a, b), beta, alpha)


@for_each(SPARSE.replaced, "linear matmul")
def _matmul(name: str, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """That product."""
    b = b.t() if name == "linear" else b
    if a.layout is torch.strided:
        result = torch.atleast_2d(a).flatten(0, -2).mm(b).view(*a.shape[:-1], b.shape[1])
    elif b.dim() == 1 or a.dim() == 3:
        result = a.mv(b) if b.dim() == 1 else a.bmm(b)
    else:
        columns = b.movedim(-2, 0)
        result = a.mm(columns.flatten(1)).view(len(a), *columns.shape[1:]).movedim(0, -2)
    return result if bias is None else result + bias


@decomposed("sparse_sampled_addmm", takes_any=True)
def _sampled_product(x: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """`baddbmm` of the row and the column of each index, all of which it holds at once."""
    fits = a.shape[:-1] + b.shape[-1:] == x.shape and a.shape[-1] == b.shape[-2]
    if x.dim() != 2 or not fits:
        raise Refusal("only matrices whose shapes fit are covered")
    indices, values = _distinct(x)
    factors = a[indices[0], None], b.t()[indices[1], :, None]
    return _like(
        x, indices, values[:, None, None].baddbmm(*factors, beta=beta, alpha=alpha).flatten()
    )
