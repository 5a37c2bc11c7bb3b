"""The sums and the row-wise ops under autograd, torch.func, torch.compile and export."""

import itertools
from functools import partial

import pytest
import torch
from torch.autograd import forward_ad
from torch.func import grad, jvp, vmap

import exact_ops
from exact_ops.testing import expected
from line_support import USES, gradients, operands_of_uses, summands
from support import FLOATS, assert_all_same, assert_same_bits, each, ordinary

EACH_USE = each("use", USES)
SUMS = [use for use in USES if "norm" not in use and "softmax" not in use]


@each("use", SUMS)
def test_sums_pass_gradcheck(use):
    leaves = [x.requires_grad_() for x in operands_of_uses(torch.float64, batch=1)]
    function = partial(USES[use], exact_ops)
    torch.autograd.gradcheck(function, leaves, check_forward_ad=True, check_batched_grad=True)
    torch.autograd.gradgradcheck(function, leaves, check_fwd_over_rev=True)


@EACH_USE
def test_first_and_second_derivatives_are_near_those_in_float64(use, monkeypatch):
    def layer_norm(x, shape, weight=1, bias=0, eps=1e-5):
        # torch's own fails on a second derivative with a bias and no weight.
        return (x - x.mean(-1, True)) / (x.var(-1, False, True) + eps).sqrt() * weight + bias

    monkeypatch.setattr(torch, "layer_norm", layer_norm)

    def derivatives(namespace, dtype):
        operands = tuple(x.to(dtype) for x in operands_of_uses())
        tangents = tuple(x.flip(-1) for x in operands)
        function = partial(USES[use], namespace)
        first = grad(lambda *x: function(*x).square().sum(), (0, 1, 2, 3))
        second = grad(lambda *x: sum(y.square().sum() for y in first(*x)), (0, 1, 2, 3))
        tangent, mixed = (jvp(f, operands, tangents)[1] for f in (function, first))
        return [tangent, *first(*operands), *second(*operands), *mixed]

    for ours, real in zip(derivatives(exact_ops, torch.float32), derivatives(torch, torch.float64)):
        assert (ours - real).norm() <= 1e-5 * max(real.norm(), 1)


@EACH_USE
@each("dtype", [torch.bfloat16, torch.float32])
def test_derivatives_have_the_same_bits_on_every_device_and_route(device, use, dtype):
    function = partial(USES[use], exact_ops)

    def derivatives(operands, **options):
        _, tangent = jvp(function, tuple(operands), tuple(x.flip(-1) for x in operands))
        return [*gradients(function, operands, **options), tangent]

    wanted = derivatives(operands_of_uses(dtype))
    operands = operands_of_uses(dtype, device)
    assert_all_same(derivatives(operands), wanted)
    assert_all_same(derivatives(operands, create_graph=True), wanted)
    with forward_ad.dual_level():
        result = function(*(forward_ad.make_dual(x, x.flip(-1)) for x in operands))
        assert_same_bits(forward_ad.unpack_dual(result).tangent, wanted[-1])


@EACH_USE
def test_each_operand_may_be_the_only_one_with_a_derivative(use):
    function, operands = partial(USES[use], exact_ops), operands_of_uses()
    everything = iter(gradients(function, operands)[1:])
    for k, x in enumerate(operands):

        def of_one(x, k=k):
            return function(*operands[:k], x, *operands[k + 1 :])

        if of_one(x.clone().requires_grad_()).requires_grad:
            assert_same_bits(gradients(of_one, [x])[1], next(everything))
            tangents = tuple(y if y is x else y * 0 for y in operands)
            assert torch.equal(
                jvp(of_one, (x,), (x,))[1], jvp(function, tuple(operands), tangents)[1]
            )


def test_second_derivatives_sum_exactly(device):
    x = summands(13, 200, torch.float32, device)
    index, rows = torch.zeros(200, dtype=torch.long, device=device), x.new_zeros(13, 1)
    for function in (
        lambda y: exact_ops.sum(y, 1, True),
        lambda y: exact_ops.index_add(rows, 1, index, y),
    ):
        y, g = torch.ones_like(x, requires_grad=True), torch.ones_like(rows, requires_grad=True)
        (first,) = torch.autograd.grad(function(y), y, g, create_graph=True)
        assert_same_bits(torch.autograd.grad(first, g, x)[0], expected("sum", x, 1, True))


@each("dtype", FLOATS)
def test_a_broadcast_operands_gradient_is_the_exact_sum(device, dtype):
    g = summands(26, 60, dtype, device).view(2, 13, 60)
    for shape, dims in (((13, 1), (0, 2)), ((60,), (0, 1)), ((), None), ((2, 1, 1), (1, 2))):
        for function in (exact_ops.fma, torch.compile(exact_ops.fma, backend="aot_eager")):
            c = torch.ones(shape, dtype=dtype, device=device, requires_grad=True)
            (found,) = torch.autograd.grad(function(torch.ones_like(g), 1, c), c, g)
            assert_same_bits(found, expected("sum", g, dims).view(shape))


def test_a_broadcast_gradient_is_rounded_once_to_its_operands_dtype(device):
    g = torch.tensor([1, 2**-8, 2**-40], device=device)
    narrow = torch.ones(1, dtype=torch.bfloat16, device=device, requires_grad=True)
    assert torch.autograd.grad(exact_ops.fma(g, 1, narrow), narrow, g)[0] == 1 + 2**-7
    wide, g = torch.ones((), requires_grad=True), g.bfloat16()
    assert torch.autograd.grad(exact_ops.fma(g, 1, wide), wide, g)[0] == 1 + 2**-8


@EACH_USE
def test_vmap_gives_the_bits_of_a_loop(device, use):
    function = partial(USES[use], exact_ops)
    per_sample = grad(lambda *x: (function(*x) * 3).sin().sum(), (0, 1, 2, 3))
    shared = operands_of_uses(device=device)
    batched = [torch.stack([x, x.flip(-1)], 1) for x in shared]
    for dims in ((1, None, None, None), (None, 1, 1, None), (1, 1, 1, 1)):
        operands = [x if d is None else y for x, y, d in zip(shared, batched, dims)]
        found = vmap(function, dims)(*operands), *vmap(per_sample, dims)(*operands)
        for k in range(2):
            own = [x if d is None else x[:, k] for x, d in zip(operands, dims)]
            assert_same_bits(found[0][k], function(*own))
            for gradient, same in zip(found[1:], per_sample(*own)):
                assert torch.equal(gradient[k], same)


def test_vmap_of_single_values_indices_and_empty_batches():
    x = ordinary([4])
    for name in ("sum", "mean", "cumsum", "softmax", "log_softmax"):
        function = partial(getattr(exact_ops, name), dim=0)
        assert_same_bits(vmap(function)(x), torch.stack([function(y) for y in x]))
    indices = torch.tensor([[0, 0, 3, 0], [1, 2, 1, 1]])
    add = vmap(lambda index: exact_ops.index_add(x, 0, index, x))
    assert_same_bits(
        add(indices), torch.stack([expected("index_add", x, 0, i, x) for i in indices])
    )
    assert add(indices[:0]).shape == (0, 4)


def all_uses(namespace, *operands):
    return [use(namespace, *operands) for use in USES.values()]


@each("namespace", ["exact_ops", "operators"])
def test_compiled_once_for_all_sizes(device, namespace):
    def function(*operands):
        # Each use has leaves of its own, as a compiler may add gradients up in another order.
        ops = exact_ops if namespace == "exact_ops" else torch.ops.exact
        return [use(ops, *operands[4 * k : 4 * k + 4]) for k, use in enumerate(USES.values())]

    def run(function, batch):
        groups = (operands_of_uses(device=device, batch=batch) for _ in USES)
        leaves = [x.requires_grad_() for x in itertools.chain(*groups)]
        results = function(*leaves)
        found = torch.autograd.grad(results, leaves, results, allow_unused=True)
        return [*results, *(x for x in found if x is not None)]

    backend = "inductor" if namespace == "exact_ops" else "aot_eager"
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=backend)
    assert_all_same(run(compiled, 3), run(function, 3))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_all_same(run(compiled, 11), run(function, 11))


def test_compiled_with_a_size_that_depends_on_data_and_with_integers(device):
    def function(x, counts):
        (index,) = (x[:, 0] > 0).nonzero(as_tuple=True)
        rows = exact_ops.softmax(x[index], 1)
        added = exact_ops.index_add(x, 0, index, rows)
        return (
            added,
            exact_ops.mean(rows, 0),
            exact_ops.cumsum(counts, 0),
            exact_ops.sum(counts > 0),
        )

    operands = ordinary([9, 4], device=device), ordinary([5], torch.int8, device)
    assert_all_same(torch.compile(function, fullgraph=True)(*operands), function(*operands))


class AllUses(torch.nn.Module):
    def forward(self, x, y, w, b):
        return all_uses(exact_ops, x, y, w, b)


def test_an_exported_program_takes_any_batch(tmp_path):
    batch = {0: torch.export.Dim("batch")}
    shapes = (batch, batch, None, None)
    program = torch.export.export(AllUses(), tuple(operands_of_uses()), dynamic_shapes=shapes)
    operands = operands_of_uses(batch=7)
    for saved in (program, program.run_decompositions()):
        torch.export.save(saved, tmp_path / "uses.pt2")
        loaded = torch.export.load(tmp_path / "uses.pt2").module()
        assert_all_same(loaded(*operands), all_uses(exact_ops, *operands))


def test_the_fake_kernels_agree_with_the_real_ones(device):
    x, g, w, b = operands_of_uses(torch.bfloat16, device)
    x, ops, dtype = x.mT.contiguous().mT, torch.ops.exact, torch.bfloat16
    for operator, *arguments in (
        (ops._sum, x, 0b101, False, torch.float32),
        (ops._mean, x, 0b010, True, dtype),
        (ops._cumsum, x, 1, dtype),
        (ops._index_add, x, torch.tensor([1, 1, 0], device=device), g, 0, 2.0, dtype),
        (ops._softmax, x, 0, dtype),
        (ops._layer_norm, x, None, b, 1, 0.1, dtype),
        (ops._softmax_backward, x, g, 1),
        (ops._rms_norm_backward, x, g, w.float(), 1, 0.1, True),
        (ops._layer_norm_backward, x, g, w, 1, 0.1, False),
        (ops._layer_norm_backward, x, g, None, 2, 0.1, True),
    ):
        torch.library.opcheck(operator, arguments, test_utils=("test_schema", "test_faketensor"))


def test_onnx_refuses_them_by_name():
    pytest.importorskip("onnxscript", reason="it comes with the test extra")
    options = {"custom_translation_table": exact_ops.onnx.translations(), "verbose": False}
    with pytest.raises(
        torch.onnx.OnnxExporterError, match=r"exact_ops.sum: ONNX cannot express it"
    ):
        torch.onnx.export(AllUses().eval(), tuple(operands_of_uses()), dynamo=True, **options)
