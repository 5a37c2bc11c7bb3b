"""The factorisations have their documented steps, LAPACK's accuracy, and torch's errors."""

import math
from fractions import Fraction

import pytest
import torch
from torch import linalg

import exact_ops
from support import assert_same_bits, each, ordinary


def fma(a, b, c):
    return float(Fraction(a) * Fraction(b) + Fraction(c))


def normal(*shape, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def test_elimination_takes_its_updates_in_order(target):
    """On more rows than a panel has. The pivots of the second half tie."""
    n, a = 37, ordinary([37, 37], torch.float64)
    a[:, 0] = a[:, 0].sign()
    rows, pivots = a.tolist(), []
    for k in range(n):
        pivots.append(max(range(k, n), key=lambda i: abs(rows[i][k])))
        rows[k], rows[pivots[k]] = rows[pivots[k]], rows[k]
        for row in rows[k + 1 :]:
            row[k] /= rows[k][k]
            row[k + 1 :] = [fma(-row[k], u, x) for u, x in zip(rows[k][k + 1 :], row[k + 1 :])]
    square = a + a.T + 20 * torch.eye(n)
    upper = square.tolist()
    for k in range(n):
        root = math.sqrt(upper[k][k])
        upper[k] = [0] * k + [root] + [x / root for x in upper[k][k + 1 :]]
        for i in range(k + 1, n):
            upper[i] = [fma(-upper[k][i], u, x) for u, x in zip(upper[k], upper[i])]
    solution = a[0].tolist()
    for i in reversed(range(n)):
        for k in reversed(range(i + 1, n)):
            solution[i] = fma(-upper[i][k], solution[k], solution[i])
        solution[i] /= upper[i][i]
    with exact_ops.reproducible():
        lu, found = linalg.lu_factor(a.to(target))
        factor = linalg.cholesky(square.to(target), upper=True)
        solved = linalg.solve_triangular(factor, a[0, :, None].to(target), upper=True)
    assert (found - 1).tolist() == pivots
    for own, wanted in ((lu, rows), (factor, upper), (solved[:, 0], solution)):
        assert_same_bits(own, torch.tensor(wanted, dtype=torch.float64))


@each("columns", [1, 3, 17])
@each("size", [64, 150])
def test_substitution_over_several_panels(target, size, columns):
    """A GPU has another schedule for few columns."""
    a, b = normal(size, size).tril() + 9 * torch.eye(size), normal(size, columns, seed=1)
    solution = b[:, -1].tolist()
    for i, row in enumerate(a.tolist()):
        for k in range(i):
            solution[i] = fma(-row[k], solution[k], solution[i])
        solution[i] /= row[i]
    a, b = a.to(target), b.to(target)
    with exact_ops.reproducible():
        found = [
            linalg.solve_triangular(a, b, upper=False),
            linalg.solve_triangular(a.T.contiguous().T, b.expand(2, -1, -1), upper=False)[1],
            linalg.solve_triangular(a.flip(0, 1), b.flip(0), upper=True).flip(0),
        ]
    for own in found:
        assert_same_bits(own[:, -1], torch.tensor(solution, dtype=torch.float64))


def with_spectrum(values, rows):
    left, right = (
        linalg.qr(normal(n, len(values), seed=n + k))[0] for k, n in enumerate([rows, len(values)])
    )
    return (left * values) @ right.T


N = 50
MATRICES = {
    "normal": lambda: normal(N + 9, N),
    "graded": lambda: with_spectrum(torch.logspace(0, -18, N).double(), N),
    "repeated": lambda: with_spectrum(torch.tensor([1.0, 2.0]).double().repeat(N // 2), N),
    "rank 3": lambda: normal(N, 3) @ normal(3, N, seed=1),
    "ones": lambda: torch.ones(N, N).double(),
    "zeros": lambda: torch.zeros(N, N).double(),
    "identity": lambda: torch.eye(N).double(),
    "shift": lambda: torch.eye(N).double().roll(1, 1).triu(),
    "wilkinson": lambda: (
        (torch.arange(N) - N / 2).abs().double().diag() + torch.ones(N - 1).diag(1)
    ),
    "huge": lambda: normal(N, N) * 1e300,
    "tiny": lambda: normal(N, N) * 1e-300,
    "scaled rows": lambda: normal(N, N) * torch.logspace(0, -200, N, dtype=torch.float64)[:, None],
    "long": lambda: normal(1500, 3),
    "one": lambda: -torch.ones(1, 1).double(),
}


def svd_errors(a, u, values, v):
    scale = a.abs().max().clamp(min=1e-305)
    identity = torch.eye(len(values))
    gaps = (u * (values / scale)) @ v - a / scale, u.T @ u - identity, v @ v.T - identity
    return torch.stack(
        [gaps[0].norm() / (a / scale).norm().clamp(min=1), gaps[1].norm(), gaps[2].norm()]
    )


@each("kind", MATRICES)
def test_svd_and_eigh_are_about_as_accurate_as_lapack(target, kind):
    a = MATRICES[kind]()
    square = a[: a.shape[1]] / 2 + a[: a.shape[1]].T / 2
    with exact_ops.reproducible():
        u, values, v = (x.cpu() for x in linalg.svd(a.to(target), full_matrices=False))
        eigenvalues, vectors = (x.cpu() for x in linalg.eigh(square.to(target)))
        assert_same_bits(linalg.svdvals(a.to(target)), values)
        assert_same_bits(linalg.eigvalsh(square.to(target)), eigenvalues)
    assert (svd_errors(a, u, values, v) <= 4 * svd_errors(a, *linalg.svd(a, False)) + 2e-14).all()
    theirs = linalg.eigh(square)
    allowed = 4 * svd_errors(square, theirs[1], theirs[0], theirs[1].T) + 2e-14
    assert (svd_errors(square, vectors, eigenvalues, vectors.T) <= allowed).all()
    assert (values.diff() <= 0).all() & (values >= 0).all() & (eigenvalues.diff() >= 0).all()
    for rows in (v, vectors.T):
        assert (rows.gather(1, rows.abs().argmax(1, True)) > 0).all()


def test_more_values_than_shared_memory_holds(device):
    n = 1500
    beside = torch.ones(n - 1, dtype=torch.float64, device=device)
    with exact_ops.reproducible():
        found = linalg.eigvalsh(beside.diag(-1)).cpu()
    assert (
        found + 2 * (torch.arange(1, n + 1).double() * math.pi / (n + 1)).cos()
    ).abs().max() < 1e-13


@each("driver", [None, "gelsd"])
def test_least_squares_of_any_rank_in_one_batch(device, driver):
    a = torch.stack([normal(12, 5), normal(12, 2) @ normal(2, 5)])
    for own in (a, a.mT):
        b = normal(2, own.shape[1], 3, seed=4)
        with exact_ops.reproducible():
            found = linalg.lstsq(own.to(device), b.to(device), 1e-10, driver=driver)
            alone = linalg.lstsq(own[0].to(device), b[0].to(device), 1e-10, driver=driver)
        assert found.rank.tolist() == [5, 2]
        assert (found.solution.cpu() - linalg.pinv(own, rtol=1e-10) @ b).abs().max() < 1e-13
        assert_same_bits(found.solution[0], alone.solution)


SINGULAR = torch.tensor([[[2.0, 1], [1, 2]], [[1, 2], [2, 4]]])


@each(
    "call",
    [
        linalg.inv,
        linalg.cholesky,
        linalg.lu_factor,
        lambda a: linalg.solve(a, a),
        lambda a: linalg.svd(a / 0 * 0),
    ],
)
def test_singular_input_raises_torchs_error(device, call):
    for a in (SINGULAR, SINGULAR[1]):
        with pytest.raises(RuntimeError) as theirs:
            call(a)
        with exact_ops.reproducible(), pytest.raises(type(theirs.value)) as ours:
            call(a.to(device))
        assert str(ours.value).split(".")[:3] == str(theirs.value).split(".")[:3] or "svd" in str(
            ours.value
        )


def test_the_forms_that_do_not_raise_report_the_pivot(device):
    with exact_ops.reproducible():
        a = SINGULAR.to(device)
        assert [call(a).info.tolist() for call in (linalg.inv_ex, linalg.cholesky_ex)] == [
            [0, 2]
        ] * 2
        assert linalg.det(a).tolist() == [3, 0]
        with pytest.raises(linalg.LinAlgError, match="eigh"):
            linalg.eigh(a / 0)


@each(
    "call",
    [
        linalg.inv,
        linalg.cholesky,
        linalg.eigh,
        linalg.det,
        lambda a: linalg.solve_triangular(a, a, upper=True),
    ],
)
def test_bad_input_is_named(call):
    with exact_ops.reproducible():
        for a, cause in (
            (torch.ones(2, 3), "square"),
            (torch.ones(3), "2 dimensions"),
            (torch.eye(2).half(), "float32|Half"),
        ):
            with pytest.raises(RuntimeError, match=f"linalg.*({cause})"):
                call(a)


def test_a_routine_checks_its_arguments():
    x = torch.ones(1, 3, 3)
    for name, operands, options in (
        ("solve_triangular", [x[:, :2, :2]], [0, 0]),
        ("solve_triangular", [x], []),
        ("lu", [], []),
        ("none", [], []),
    ):
        with pytest.raises(
            RuntimeError, match=f"exact_ops.{name}: the(re is no| arguments do not fit)"
        ):
            torch.ops.exact._routine_into(name, operands, [x], options)
