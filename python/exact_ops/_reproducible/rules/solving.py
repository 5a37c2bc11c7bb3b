"""Linear systems and determinants"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core.errors import Refusal
from ..._core.torch_private import assert_on_device
from ..._defs import routines
from .table import TABLE, Rule, aten, decomposed, for_each, replaced, require, rerouted

TABLE["_linalg_check_errors"] = Rule("unchanged")


def check_matrices(name: str, a: Tensor, *others: Tensor, is_square: bool = True) -> None:
    for x in (a, *others):
        require(x.dim() > 1, name, f"a matrix needs 2 dimensions, but the shape is {list(x.shape)}")
        require(
            x.dtype is a.dtype, name, f"the operands must have one dtype, not {a.dtype}, {x.dtype}"
        )
    is_covered = a.dtype in (torch.float32, torch.float64)
    require(is_covered, name, f"the input must be float32 or float64, not {a.dtype}")
    fits = not is_square or a.shape[-2] == a.shape[-1]
    require(fits, name, f"needs square matrices, but the shape is {list(a.shape)}")


def as_batch(x: Tensor, batch: Sequence[int] | None = None, dims: int = 2) -> Tensor:
    own = x.shape[x.dim() - dims :]
    batch = x.shape[: x.dim() - dims] if batch is None else batch
    return x.expand((*batch, *own)).reshape(math.prod(batch), *own)


def _copy_of(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.new_empty(x.shape, dtype=dtype).copy_(x)


def substituted(name: str, a: Tensor, b: Tensor, is_upper: bool, is_unit: bool = False) -> Tensor:
    """In the dtype of `a`."""
    fits = a.shape[-1] == b.shape[-2]
    require(fits, name, f"the shapes {list(a.shape)} and {list(b.shape)} do not fit")
    batch = (
        a.shape[:-2]
        if a.shape[:-2] == b.shape[:-2]
        else torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    )
    x = _copy_of(b.expand(*batch, -1, -1), a.dtype)
    (solved,) = routines.run(
        "solve_triangular", [as_batch(a, batch)], [as_batch(x)], is_upper, is_unit
    )
    return solved.view(x.shape)


@rerouted("linalg_solve_triangular")
def _solve_triangular(
    a: Tensor, b: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """[Substitution](linear_algebra.md#elimination), in the operands' dtype."""
    check_matrices("linalg.solve_triangular", a, b)
    if left:
        return substituted("linalg.solve_triangular", a, b, upper, unitriangular)
    return substituted("linalg.solve_triangular", a.mT, b.mT, not upper, unitriangular).mT


@rerouted("triangular_solve")
def _triangular_solve(
    b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, is_unit: bool = False
) -> tuple[Tensor, Tensor]:
    """[Substitution](linear_algebra.md#elimination), in the operands' dtype."""
    check_matrices("triangular_solve", a, b)
    x = substituted("triangular_solve", a.mT if transpose else a, b, upper != transpose, is_unit)
    return x, a.expand(*x.shape[:-2], -1, -1).clone()


@for_each(rerouted, "cholesky linalg_cholesky_ex")
def _cholesky(name: str, a: Tensor, upper: bool = False, check_errors: bool = False) -> Any:
    """[Elimination](linear_algebra.md#elimination) in float64."""
    check_matrices("linalg.cholesky", a)
    work = as_batch(_copy_of(a if upper else a.mT, torch.float64))
    factor, info = routines.run("cholesky", [], [work, a.new_zeros(len(work), dtype=torch.int32)])
    factor, info = factor.to(a.dtype).triu().view(a.shape), info.view(a.shape[:-2])
    if check_errors or name == "cholesky":
        aten._linalg_check_errors(info, name.replace("_", ".", 1), is_matrix=a.dim() == 2)
    factor = factor if upper else factor.mT
    return factor if name == "cholesky" else (factor, info)


@rerouted("cholesky_solve")
def _cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    """Two substitutions in float64."""
    check_matrices("cholesky_solve", factor, b)
    lower = (factor.mT if upper else factor).double()
    half = substituted("cholesky_solve", lower, b, False)
    return substituted("cholesky_solve", lower.mT, half, True).to(b.dtype)


def _identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def _first_zero(diagonal: Tensor) -> Tensor:
    """Counted from 1, or 0 if there is none."""
    before = ((diagonal == 0).cumsum(-1) == 0).sum(-1)
    return (before + 1).masked_fill(before == diagonal.shape[-1], 0).int()


@rerouted("cholesky_inverse")
def _cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    """`cholesky_solve` of the identity, whose lower triangle is mirrored."""
    check_matrices("cholesky_inverse", factor)
    info = _first_zero(factor.diagonal(0, -2, -1))
    aten._linalg_check_errors(info, "cholesky_inverse", is_matrix=factor.dim() == 2)
    return mirrored(_cholesky_solve(_identity(factor), factor, upper))


def mirrored(a: Tensor) -> Tensor:
    """The symmetric matrix with this lower triangle."""
    return torch.where(a.new_ones(a.shape[-2:], dtype=torch.bool).tril(), a, a.mT)


def _factored(a: Tensor, pivot: bool = True) -> list[Tensor]:
    """LU in float64, the pivots, and the first that is zero."""
    if not pivot:
        raise Refusal("LU without pivoting is not covered")
    work, count = as_batch(_copy_of(a, torch.float64)), min(a.shape[-2:])
    pivots, info = (a.new_zeros(len(work), *own, dtype=torch.int32) for own in ([count], []))
    return [
        x.view((*a.shape[:-2], *x.shape[1:])) for x in routines.run("lu", [], [work, pivots, info])
    ]


def _order(name: str, pivots: Tensor, rows: int) -> Tensor:
    require(pivots.dtype is torch.int32, name, f"the pivots must be int32, not {pivots.dtype}")
    given = as_batch(pivots, dims=1).contiguous()
    (order,) = routines.run(
        "permutation", [given], [given.new_empty(len(given), rows, dtype=torch.int64)]
    )
    return order.view(*pivots.shape[:-1], rows)


def _check_pivots(name: str, lu: Tensor, pivots: Tensor) -> None:
    fits = pivots.shape == (*lu.shape[:-2], min(lu.shape[-2:]))
    require(fits, name, f"the pivots {list(pivots.shape)} do not fit {list(lu.shape)}")
    is_valid = ((pivots > 0) & (pivots <= lu.shape[-2])).all()
    assert_on_device(is_valid, f"{name}: the pivots must lie between 1 and the number of rows")


@rerouted("linalg_lu_factor_ex")
def _lu_factor(a: Tensor, pivot: bool = True, check_errors: bool = False) -> tuple[Tensor, ...]:
    """[Elimination](linear_algebra.md#elimination) in float64."""
    check_matrices("linalg.lu_factor", a, is_square=False)
    lu, pivots, info = _factored(a, pivot)
    if check_errors:
        aten._linalg_check_errors(info, "torch.linalg.lu_factor_ex", is_matrix=a.dim() == 2)
    return lu.to(a.dtype), pivots, info


@rerouted("lu_unpack")
def _lu_unpack(
    lu: Tensor, pivots: Tensor, with_data: bool = True, with_pivots: bool = True
) -> tuple[Tensor, ...]:
    """Moves values."""
    check_matrices("lu_unpack", lu, is_square=False)
    (rows, _), count = lu.shape[-2:], min(lu.shape[-2:])
    p, lower, upper = (lu.new_empty(0) for _ in range(3))
    if with_pivots:
        _check_pivots("lu_unpack", lu, pivots)
        order = _order("lu_unpack", pivots, rows)
        p = (torch.arange(rows, device=lu.device)[:, None] == order[..., None, :]).to(lu.dtype)
    if with_data:
        lower, upper = lu[..., :count].tril(), lu[..., :count, :].triu()
        lower.diagonal(0, -2, -1).fill_(1)
    return p, lower, upper


@rerouted("linalg_lu")
def _lu(a: Tensor, pivot: bool = True) -> tuple[Tensor, ...]:
    """[Elimination](linear_algebra.md#elimination) in float64."""
    lu, pivots, _ = _lu_factor(a, pivot)
    return _lu_unpack(lu, pivots)


def _solved(name: str, lu: Tensor, pivots: Tensor, b: Tensor, left: bool, adjoint: bool) -> Tensor:
    if not left:
        return _solved(name, lu, pivots, b.mT, True, not adjoint).mT
    fits = lu.shape[-1] == b.shape[-2]
    require(fits, name, f"the shapes {list(lu.shape)} and {list(b.shape)} do not fit")
    lu, order = lu.double(), _order(name, pivots, lu.shape[-1])[..., None]
    order, b = torch.broadcast_tensors(order, b)
    if adjoint:
        x = substituted(name, lu.mT, substituted(name, lu.mT, b, False), True, True)
        return b.new_empty(x.shape).scatter_(-2, order, x.to(b.dtype))
    half = substituted(name, lu, b.gather(-2, order), False, True)
    return substituted(name, lu, half, True).to(b.dtype)


@rerouted("linalg_lu_solve")
def _lu_solve(
    lu: Tensor, pivots: Tensor, b: Tensor, left: bool = True, adjoint: bool = False
) -> Tensor:
    """Two substitutions in float64."""
    check_matrices("linalg.lu_solve", lu, b)
    _check_pivots("linalg.lu_solve", lu, pivots)
    return _solved("linalg.lu_solve", lu, pivots, b, left, adjoint)


@for_each(replaced, "linalg_det linalg_slogdet linalg_solve_ex")
def _in_any_layout(name: str, a: Tensor, *args: Any, **options: Any) -> Any:
    """The op whose name starts with an underscore, on a column-major copy."""
    require(a.dim() > 1, name, f"a matrix needs 2 dimensions, but the shape is {list(a.shape)}")
    found = getattr(aten, f"_{name}")(a.mT.contiguous().mT, *args, **options)
    return {"linalg_det": found[0], "linalg_slogdet": found[:2]}.get(name, (found[0], found[-1]))


def _factored_for_gradient(name: str, a: Tensor) -> list[Tensor]:
    check_matrices(name, a)
    if a.requires_grad and a.is_contiguous() and a.shape[-1] > 1 and a.numel():
        raise Refusal("some versions of torch would take its factors for those of the transpose")
    return _factored(a)


def is_vector_case(a: Tensor, b: Tensor) -> bool:
    return b.dim() == 1 or b.shape == a.shape[:-1]


@rerouted("_linalg_solve_ex")
def _solve(
    a: Tensor, b: Tensor, left: bool = True, check_errors: bool = False
) -> tuple[Tensor, ...]:
    """LU and two substitutions, all in float64."""
    is_vector = is_vector_case(a, b)
    require(left or not is_vector, "linalg.solve", "left=False needs matrices on the right")
    b = b[..., None] if is_vector else b
    check_matrices("linalg.solve", a, b)
    lu, pivots, info = _factored_for_gradient("linalg.solve", a)
    if check_errors:
        aten._linalg_check_errors(info, "torch.linalg.solve_ex", is_matrix=a.dim() == 2)
    x = _solved("linalg.solve", lu, pivots, b, left, False)
    return x[..., 0] if is_vector else x, lu.to(a.dtype), pivots, info


@rerouted("linalg_inv_ex")
def _inverse(a: Tensor, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    """LU and two substitutions, all in float64."""
    check_matrices("linalg.inv", a)
    lu, pivots, info = _factored(a)
    if check_errors:
        aten._linalg_check_errors(info, "linalg.inv_ex", is_matrix=a.dim() == 2)
    return _solved("linalg.inv", lu, pivots, _identity(a), True, False), info


@for_each(decomposed, "_linalg_det _linalg_slogdet")
def _determinant(name: str, a: Tensor) -> tuple[Tensor, ...]:
    """The `prod` of LU's pivots, or the exact sum of their logarithms, in float64."""
    lu, pivots, _ = _factored_for_gradient(name[1:].replace("_", "."), a)
    is_swapped = pivots != torch.arange(1, a.shape[-1] + 1, device=a.device)
    diagonal = torch.where(is_swapped, -lu.diagonal(0, -2, -1), lu.diagonal(0, -2, -1))
    if name == "_linalg_det":
        found = [diagonal.prod(-1) + 0]
    else:
        logarithm = diagonal.abs().log().sum(-1)
        signs = (1 - (diagonal < 0).sum(-1) % 2 * 2).double().masked_fill(logarithm == -math.inf, 0)
        found = [signs.where(logarithm == logarithm, logarithm), logarithm]
    return *(x.to(a.dtype) for x in (*found, lu)), pivots
