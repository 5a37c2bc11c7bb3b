"""The fast products under autograd, torch.func, torch.compile, export and `record`."""

import json
from functools import partial

import pytest
import torch
from fast_support import BFLOAT16, lines
from torch.func import grad, jvp, vmap
from torch.utils.flop_counter import FlopCounterMode

import exact_ops
from exact_ops import fast
from exact_ops.testing import expected
from line_support import gradients
from support import assert_all_same, assert_same_bits, each, ordinary

FLOAT32 = {"out_dtype": torch.float32}
ENDS = [5, 5, 140, 148]
# For x of shape [2, 150, 136], w of [4, 40, 136] and b of [40].
USES = {
    "linear": lambda ops, x, w, b: ops.linear(x, w[0], b),
    "linear of vectors": lambda ops, x, w, b: ops.linear(x, w[1, 0], b[0]),
    "matmul": lambda ops, x, w, b: ops.matmul(x[:, None], w.mT) * b,
    "vector by batch": lambda ops, x, w, b: ops.matmul(b, w) * x[0, 0],
    "grouped rows": lambda ops, x, w, b: ops.grouped_mm(x[0], w.mT, ends_on(x)) * b,
    "grouped terms": lambda ops, x, w, b: (
        ops.grouped_mm(x[0].T, x[1, :, :40] * w[0, :, 0], ends_on(x)) * b
    ),
}
EACH_USE = each("use", USES)


def ends_on(x):
    return torch.tensor(ENDS, dtype=torch.int32, device=x.device)


class InTorch:
    matmul = torch.matmul

    def linear(x, w, b):
        return x @ w.t() + b

    def grouped_mm(a, b, ends):
        position = torch.arange(150)
        within = [(start <= position) & (position < end) for start, end in zip([0, *ENDS], ENDS)]
        if b.dim() == 2:
            return torch.stack([a * own @ b for own in within])
        return sum(a * own[:, None] @ matrix for own, matrix in zip(within, b))


def operands(device="cpu", seed=0):
    shapes = [2, 150, 136], [4, 40, 136], [40]
    return tuple(ordinary(shape, BFLOAT16, device, seed + k) for k, shape in enumerate(shapes))


def test_the_gradients_of_linear_are_fast_products_along_all_rows(device):
    x, g = (lines(300, width, seed=width, device=device).view(2, 150, -1) for width in (136, 200))
    w, b = lines(200, 136, device=device), ordinary([200], BFLOAT16, device)
    _, of_x, of_w, of_b = gradients(fast.linear, [x, w, b], lambda _: g)
    assert_same_bits(of_x, expected("fast.matmul", g, w))
    assert_same_bits(of_w, expected("fast.matmul", g.flatten(0, 1).T, x.flatten(0, 1)))
    assert_same_bits(of_b, expected("sum", g, (0, 1)))


def test_a_broadcast_dimension_joins_the_line_in_row_major_order(device):
    a, b = ordinary([3, 1, 70, 9], BFLOAT16, device), ordinary([2, 9, 100], BFLOAT16, device, 1)
    g = ordinary([3, 2, 70, 100], BFLOAT16, device, 2)
    _, of_a, of_b = gradients(fast.matmul, [a, b], lambda _: g)
    by_a = expected("fast.matmul", g.transpose(1, 2).flatten(2), b.mT.flatten(0, 1))
    assert_same_bits(of_a, by_a[:, None])
    assert_same_bits(
        of_b, expected("fast.matmul", a.view(-1, 9).T, g.transpose(0, 1).flatten(1, 2))
    )


@each("out_dtype", [None, torch.float32])
@each("is_along", [True, False])
def test_grouped_gradients_are_those_of_each_group(out_dtype, is_along, device):
    x, w, _ = operands(device)
    w, groups = w.mT if is_along else w.mT.contiguous(), [*map(slice, [0, *ENDS], ENDS)]
    matmul = partial(fast.matmul, out_dtype=out_dtype)

    def of_rows(a, b):
        parts = [matmul(a[own], matrix) for own, matrix in zip(groups, b)]
        return torch.cat([*parts, parts[0].new_zeros(2, 40)])

    def of_terms(a, b):
        return torch.stack([matmul(a[:, own], b[own]) for own in groups])

    for one_by_one, given in ((of_rows, [x[0], w]), (of_terms, [x[0].T, x[1]])):
        found = gradients(
            lambda a, b: fast.grouped_mm(a, b, ends_on(a), out_dtype=out_dtype), given
        )
        assert_all_same(found, gradients(one_by_one, given))


def test_a_float32_result_has_correctly_rounded_gradients(device):
    x, w, b = operands(device)
    found, wanted = (
        gradients(partial(ops.linear, **FLOAT32), [x, w[0], b]) for ops in (fast, exact_ops)
    )
    assert_all_same(found[1:], wanted[1:])


def test_a_tangent_is_the_float32_sum_of_two_products(device):
    (x, w, b), (dx, dw, db) = operands(device), operands(device, 5)
    first, second = (expected("fast.linear", *pair, **FLOAT32) for pair in ((dx, w[0]), (x, dw[0])))
    found = jvp(fast.linear, (x, w[0], b), (dx, dw[0], db))[1]
    assert_same_bits(found, (first + second + db.cpu()).to(BFLOAT16))
    found = jvp(lambda bias: fast.linear(x, w[0], bias), (b,), (db,))[1]
    assert_same_bits(found, db.expand_as(found))


@EACH_USE
def test_derivatives_are_near_those_in_float64(use):
    def derivatives(ops, dtype):
        given, tangents = (tuple(x.to(dtype) for x in operands(seed=seed)) for seed in (0, 5))
        function = partial(USES[use], ops)
        first = grad(lambda *x: function(*x).square().sum(), (0, 1, 2))
        second = grad(lambda *x: first(*x)[1].square().sum())
        of_tangent = grad(lambda *x: jvp(function, x, tangents)[1].square().sum())
        tangent = jvp(function, given, tangents)[1]
        return [*first(*given), second(*given), of_tangent(*given), tangent]

    for found, real in zip(derivatives(fast, BFLOAT16), derivatives(InTorch, torch.float64)):
        assert (found - real).norm() <= 0.03 * real.norm()


@EACH_USE
@each("in_dims", [(0, None, None), (None, 0, None), (0, 0, 0)])
def test_vmap_has_the_bits_of_a_loop(use, in_dims, device):
    function, both = partial(USES[use], fast), [operands(device), operands(device, 5)]
    given = [torch.stack(own) if d == 0 else own[0] for own, d in zip(zip(*both), in_dims)]
    calls = ([x[i] if d == 0 else x for x, d in zip(given, in_dims)] for i in range(2))
    assert_same_bits(vmap(function, in_dims)(*given), torch.stack([function(*x) for x in calls]))


def every_op(x, w, b):
    hidden = fast.grouped_mm(x[0], w.mT, ends_on(x))
    return fast.linear(fast.matmul(hidden, w[0]), w[1].detach(), b)


@pytest.mark.parametrize(
    "backend",
    [
        "aot_eager",
        pytest.param("inductor", marks=pytest.mark.slow),
        pytest.param("exact_ops", marks=pytest.mark.slow),
    ],
)
def test_compiled_once_for_all_sizes(backend, device):
    compiled = torch.compile(every_op, backend=backend, fullgraph=True, dynamic=True)
    x, w, b = operands(device)
    for stance, own in (("default", x), ("fail_on_recompile", x.repeat(1, 2, 1))):
        with torch.compiler.set_stance(stance):
            assert_all_same(gradients(compiled, [own, w, b]), gradients(every_op, [own, w, b]))


def test_export_save_and_load(device, tmp_path):
    class Model(torch.nn.Module):
        forward = staticmethod(every_op)

    program = torch.export.export(Model(), operands(device))
    for own in (program, program.run_decompositions()):
        torch.export.save(own, tmp_path / "model.pt2")
        found = torch.export.load(tmp_path / "model.pt2").module()(*operands(device, 5))
        assert_same_bits(found, every_op(*operands(device, 5)))


def test_the_fake_kernels_agree_with_the_real_ones(device):
    (x, w, b), ops = operands(device), torch.ops.exact
    for operator, *arguments in (
        (ops._fast_matmul, x[:, None], w.mT, torch.float32),
        (ops._fast_linear, x, w[0], b, BFLOAT16),
        (ops._fast_grouped_mm, x[0], w.mT, ends_on(x), BFLOAT16),
        (ops._fast_grouped_mm, x[0].T, x[1], ends_on(x), torch.float32),
    ):
        torch.library.opcheck(operator, arguments, test_utils=("test_schema", "test_faketensor"))


def test_traces_and_flop_counts_show_them(tmp_path):
    given = operands()
    with exact_ops.record(tmp_path / "trace"), FlopCounterMode(display=False) as counter:
        every_op(*given)
    names = [json.loads(line).get("op") for line in (tmp_path / "trace").read_text().splitlines()]
    assert [x for x in names if x and "fast" in x] == [
        f"exact.fast_{op}" for op in ("grouped_mm", "matmul", "linear")
    ]
    assert counter.get_total_flops() == 3 * 2 * 150 * 136 * 40
