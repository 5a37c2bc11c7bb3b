"""Eigenvalues, singular values and least squares"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..._core.batches import SHORT_FLOATS
from ..._defs import routines
from .solving import as_batch, check_matrices, is_vector_case, mirrored, substituted
from .table import aten, decomposed, require

_SLICES = 8  # of csrc/routines/householder.h
_NOT_FINITE = -4  # LAPACK's complaint about an SVD's input


def _padded(x: Tensor, dims: int = 2) -> Tensor:
    """A float64 copy."""
    sizes = [n + -n % _SLICES for n in x.shape[-dims:]]
    copy = x.new_zeros(*x.shape[:-dims], *sizes, dtype=torch.float64)
    copy[tuple(map(slice, x.shape))] = x
    return copy


class _Reflections(NamedTuple):
    vectors: Tensor  # padded rows
    taus: Tensor

    def times(self, x: Tensor, is_transposed: bool = False) -> Tensor:
        (found,) = routines.run("reflect", self, [_padded(x.mT, 1)], is_transposed)
        return found[..., : x.shape[1]].mT

    def first_columns(self, rows: int, count: int) -> Tensor:
        identity = torch.eye(rows, count, device=self.taus.device)
        return self.times(identity.expand(len(self.taus), -1, -1))


class _Reduced(NamedTuple):
    """A batch of matrices is unit · left · matrix · rightᵀ."""

    matrix: Tensor
    unit: Tensor
    left: _Reflections
    right: _Reflections

    @staticmethod
    def of(a: Tensor, left: int, right: int = 0, is_symmetric: bool = False) -> _Reduced:
        work = _padded(a)
        largest = work.abs().amax([1, 2], True) if work.numel() else work.new_ones(len(a), 1, 1)
        # Clearing the fraction leaves a power of two, and turns a NaN into an infinity.
        unit = (largest.view(torch.int64) & 2047 << 52).view(torch.float64).clamp(min=2.0**-1022)
        results = [work / unit]
        for count, length in zip((left, right), work.shape[1:]):
            results += [work.new_zeros(len(a), count, length), work.new_zeros(len(a), count)]
        matrix, *rest = routines.run("reduce", [], results, is_symmetric)
        matrix = matrix[:, : a.shape[1], : a.shape[2]]
        return _Reduced(matrix, unit, _Reflections(*rest[:2]), _Reflections(*rest[2:]))

    def diagonalised(self, name: str, shape: Any, *bases: Tensor) -> list[Tensor]:
        """The values, and for each basis of columns, the vectors as rows."""
        is_svd, diagonal = name == "svd", self.matrix.diagonal(0, 1, 2).contiguous()
        beside = self.matrix.diagonal(1 if is_svd else -1, 1, 2)
        beside = functional.pad(beside, (0, diagonal.shape[1] - beside.shape[1])).contiguous()
        vectors = [x.mT.contiguous() for x in bases]
        vectors += [diagonal.new_empty(*diagonal.shape, 0)] * (2 - len(bases))
        info = diagonal.new_zeros(len(diagonal), dtype=torch.int32)
        values = torch.empty_like(diagonal)
        if diagonal.numel():
            results = [values, *vectors, info]
            values, *vectors, info = routines.run(
                "diagonalise", [diagonal, beside], results, is_svd
            )
        info = info.masked_fill(self.unit.view(-1).isinf(), _NOT_FINITE if is_svd else 1)
        aten._linalg_check_errors(
            info.view(shape[:-2]), f"linalg.{name}", is_matrix=len(shape) == 2
        )
        return [values * self.unit[:, 0], *vectors[: len(bases)]]


def _in_order(rows: Tensor, order: Tensor) -> Tensor:
    return rows.gather(1, order[..., None].expand_as(rows))


def _signs(rows: Tensor) -> Tensor:
    """Those that make the first of each row's largest components positive."""
    return rows.gather(2, rows.abs().argmax(2, True)).sign() if rows.numel() else rows[..., :1]


def _unbatched(x: Tensor, like: Tensor) -> Tensor:
    return x.to(like.dtype).reshape((*like.shape[:-2], *x.shape[1:]))


@decomposed("_linalg_eigh")
def _eigh(a: Tensor, triangle: str = "L", with_vectors: bool = True) -> tuple[Tensor, Tensor]:
    """[Reflections and rotations](linear_algebra.md#eigenvalues-and-singular-values) in float64."""
    check_matrices("linalg.eigh", a)
    require(triangle.upper() in ("L", "U"), "linalg.eigh", f"UPLO must be L or U, not {triangle}")
    n, whole = a.shape[-1], as_batch(mirrored(a if triangle.upper() == "L" else a.mT))
    reduced = _Reduced.of(whole, max(n - 2, 0), is_symmetric=True)
    bases = [reduced.left.first_columns(n, n)] if with_vectors else []
    values, *vectors = reduced.diagonalised("eigh", a.shape, *bases)
    values, order = (values + 0).sort()
    if not with_vectors:
        return _unbatched(values, a), a.new_empty(0)
    rows = _in_order(vectors[0], order)
    return _unbatched(values, a), _unbatched(rows * _signs(rows) + 0, a).mT


@decomposed("_linalg_svd")
def _svd(
    a: Tensor, is_full: bool = False, with_vectors: bool = True, driver: Any = None
) -> tuple[Tensor, ...]:
    """[Reflections and rotations](linear_algebra.md#eigenvalues-and-singular-values) in float64."""
    check_matrices("linalg.svd", a, is_square=False)
    is_wide = a.shape[-2] < a.shape[-1]
    tall = as_batch(a.mT if is_wide else a)
    m, n = tall.shape[1:]
    reduced, bases = _Reduced.of(tall, n, max(n - 2, 0)), []
    if with_vectors:
        all_left = reduced.left.first_columns(m, m if is_full else n)
        bases = [all_left[..., :n], reduced.right.first_columns(n, n)]
    signed, *vectors = reduced.diagonalised("svd", a.shape, *bases)
    values, order = signed.abs().sort(descending=True)
    if not with_vectors:
        return a.new_empty(0), _unbatched(values, a), a.new_empty(0)
    left = _in_order(torch.where(signed[..., None] < 0, -vectors[0], vectors[0]), order)
    right = _in_order(vectors[1], order)
    signs = _signs(left if is_wide else right)
    left, right = (
        torch.cat([left * signs if n else left, all_left[..., n:].mT], 1) + 0,
        right * signs + 0,
    )
    u, v = (right, left) if is_wide else (left, right)
    return _unbatched(u, a).mT, _unbatched(values, a), _unbatched(v, a)


def _default_tolerance(a: Tensor) -> float:
    return torch.finfo(a.dtype).eps * max(a.shape[-2:])


def _inverted(values: Tensor, absolute: Any, relative: Any) -> Tensor:
    """Zeros for those that are too small."""
    largest = values.abs().amax(-1, True) if values.numel() else values
    return values.reciprocal().where(values.abs() > (relative * largest).clamp(min=absolute), 0)


@decomposed("linalg_pinv")
def _pinv(a: Tensor, atol: Any = None, rtol: Any = None, hermitian: bool = False) -> Tensor:
    """From `svd` or `eigh`, in float64."""
    check_matrices("linalg.pinv", a, is_square=hermitian)
    absolute = a.new_zeros((), dtype=torch.float64) if atol is None else atol.to(a.device).double()
    if rtol is None:
        rtol = torch.full_like(absolute, _default_tolerance(a)).masked_fill(absolute > 0, 0)
    if hermitian:
        values, u = _eigh(a.double())
        v = u.mT
    else:
        u, values, v = _svd(a.double())
    inverse = _inverted(values, absolute[..., None], rtol.to(a.device)[..., None])
    return ((v.mT * inverse[..., None, :]) @ u.mT).to(a.dtype)


def _fitted_by_reflections(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The solution, and the magnitudes on R's diagonal."""
    (m, n), count = a.shape[1:], min(a.shape[1:])
    reduced = _Reduced.of(a if m >= n else a.mT, count)
    r = reduced.matrix[:, :count]
    if m >= n:
        x = substituted("linalg.lstsq", r, reduced.left.times(b, True)[:, :n], True)
    else:
        x = reduced.left.times(
            functional.pad(substituted("linalg.lstsq", r.mT, b, False), (0, 0, 0, n - m))
        )
    return x / reduced.unit, r.diagonal(0, 1, 2).abs()


@decomposed("linalg_lstsq")
def _lstsq(a: Tensor, b: Tensor, rcond: Any = None, driver: Any = None) -> tuple[Tensor, ...]:
    """By [reflections](linear_algebra.md#least-squares) in float64, or where the rank is in doubt
    by `svd`."""
    driver, is_vector = (driver or "gelsy").lower(), is_vector_case(a, b)
    require(
        driver in ("gels", "gelsy", "gelsd", "gelss"), "linalg.lstsq", f"unknown driver {driver}"
    )
    b = b[..., None] if is_vector else b
    check_matrices("linalg.lstsq", a, b, is_square=False)
    (m, n), batch = a.shape[-2:], torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    require(
        b.shape[-2] == m,
        "linalg.lstsq",
        f"the shapes {list(a.shape)} and {list(b.shape)} do not fit",
    )
    rcond = (
        _default_tolerance(a)
        if rcond is None
        else rcond
        if rcond >= 0
        else torch.finfo(a.dtype).eps
    )
    left, right = as_batch(a, batch).double(), as_batch(b, batch).double()
    x, sizes = _fitted_by_reflections(left, right)
    rank = sizes.new_full([len(x)], min(m, n), dtype=torch.int64)
    is_doubtful = (_inverted(sizes, 0, 16 * rcond) == 0).any(1) | (driver in ("gelsd", "gelss"))
    if driver == "gels":
        info = (sizes == 0).any(1).int().view(batch)
        aten._linalg_check_errors(info, "torch.linalg.lstsq", is_matrix=not batch)
    elif is_doubtful.any():
        u, values, v = _svd(left[is_doubtful])
        inverse = _inverted(values, 0, rcond)
        x[is_doubtful] = v.mT @ (inverse[..., None] * (u.mT @ right[is_doubtful]))
        rank[is_doubtful], sizes[is_doubtful] = (inverse != 0).sum(1), values
    has_residuals = m > n and driver != "gelsy" and bool((rank == n).all())
    residuals = (left @ x - right).square().sum(1) if has_residuals else None
    found = (
        x[..., 0] if is_vector else x,
        residuals,
        None if driver == "gels" else rank,
        sizes if driver in ("gelsd", "gelss") else None,
    )
    dtypes = a.dtype, a.dtype, torch.int64, a.dtype
    return tuple(
        a.new_empty(0, dtype=dtype) if y is None else y.to(dtype).reshape((*batch, *y.shape[1:]))
        for y, dtype in zip(found, dtypes)
    )


@decomposed("geqrf")
def _geqrf(a: Tensor) -> tuple[Tensor, Tensor]:
    """Householder's reflections in float64."""
    check_matrices("geqrf", a, is_square=False)
    (m, n), count = a.shape[-2:], min(a.shape[-2:])
    reduced = _Reduced.of(as_batch(a), count)
    below = functional.pad(reduced.left.vectors[..., :m].mT.tril(-1), (0, n - count))
    return _unbatched((reduced.matrix * reduced.unit).triu() + below, a), _unbatched(
        reduced.left.taus, a
    )


def _stored_reflections(name: str, a: Tensor, taus: Tensor) -> _Reflections:
    check_matrices(name, a, taus[..., None], is_square=False)
    fits = taus.shape[:-1] == a.shape[:-2] and taus.shape[-1] <= min(a.shape[-2:])
    require(fits, name, f"tau {list(taus.shape)} does not fit {list(a.shape)}")
    vectors = as_batch(a)[..., : taus.shape[-1]].tril(-1)
    vectors.diagonal(0, 1, 2).fill_(1)
    return _Reflections(_padded(vectors.mT, 1), as_batch(taus, dims=1).double().contiguous())


@decomposed("linalg_householder_product")
def _householder_product(a: Tensor, taus: Tensor) -> Tensor:
    """Householder's reflections in float64."""
    reflections = _stored_reflections("linalg.householder_product", a, taus)
    require(a.shape[-2] >= a.shape[-1], "linalg.householder_product", "the input must not be wide")
    return _unbatched(reflections.first_columns(*a.shape[-2:]), a)


@decomposed("ormqr")
def _ormqr(
    a: Tensor, taus: Tensor, x: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    """Householder's reflections in float64."""
    check_matrices("ormqr", a, x, is_square=False)
    if not left:
        return _ormqr(a, taus, x.mT, True, not transpose).mT
    require(x.shape[:-1] == a.shape[:-1], "ormqr", f"{list(x.shape)} does not fit {list(a.shape)}")
    return _unbatched(_stored_reflections("ormqr", a, taus).times(as_batch(x), transpose), a)


@decomposed("linalg_matrix_exp")
def _matrix_exp(a: Tensor) -> Tensor:
    """In float64, 18 terms of the series of a / 2^s, whose 1-norm is below 1, squared s times. It
    waits for s."""
    check_matrices("linalg.matrix_exp", a.float() if a.dtype in SHORT_FLOATS else a)
    if not a.numel():
        return a.clone()
    x = a.double()
    norm = x.abs().sum(-2, True).amax(-1, True)
    steps = norm.nan_to_num(0, 0).frexp().exponent.clamp(min=0)
    powers = [torch.eye(a.shape[-1], dtype=x.dtype, device=x.device), x * (-steps.double()).exp2()]
    for _ in range(3):
        powers.append(powers[-1] @ powers[1])
    y: Any = None
    for first in range(16, -1, -4):  # Paterson and Stockmeyer's grouping
        terms = [powers[k] / math.factorial(first + k) for k in range(min(4, 19 - first))]
        y = sum(reversed(terms), 0 if y is None else y @ powers[4])
    for k in range(int(steps.max())):
        y = torch.where(k < steps, y @ y, y)
    return y.to(a.dtype)
