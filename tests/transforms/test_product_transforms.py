"""The products and attention under autograd, torch.func, torch.compile and export."""

import itertools
import math
import types
from functools import partial

import torch
from torch.func import grad, jvp, vmap

import exact_ops
from exact_ops.testing import expected
from line_support import gradients
from product_support import USES, factors, operands_of_uses
from support import assert_all_same, assert_same_bits, each, ordinary

EACH_USE = each("use", USES)


def plain_attention(q, k, v, mask=0, is_causal=False, scale=None, enable_gqa=False):
    """torch's own has no second derivatives."""
    if enable_gqa:
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5) + mask
    if is_causal:
        scores = scores + torch.full_like(scores, -math.inf).triu(1)
    return scores.softmax(-1) @ v


PLAIN = types.SimpleNamespace(
    matmul=torch.matmul,
    linear=lambda x, w, b: x @ w.t() + b,
    scaled_dot_product_attention=plain_attention,
)


@EACH_USE
def test_first_and_second_derivatives_are_near_those_in_float64(use):
    def derivatives(namespace, dtype):
        operands = tuple(x.to(dtype) for x in operands_of_uses())
        tangents = tuple(x.flip(-1) for x in operands)
        function = partial(USES[use], namespace)
        first = grad(lambda *x: function(*x).square().sum(), (0, 1, 2, 3))
        second = grad(lambda *x: sum(y.square().sum() for y in first(*x)), (0, 1, 2, 3))
        tangent, mixed = (jvp(f, operands, tangents)[1] for f in (function, first))
        return [tangent, *first(*operands), *second(*operands), *mixed]

    for ours, real in zip(derivatives(exact_ops, torch.float32), derivatives(PLAIN, torch.float64)):
        assert (ours - real).norm() <= 1e-5 * max(real.norm(), 1)


@EACH_USE
@each("dtype", [torch.bfloat16, torch.float32])
def test_derivatives_have_the_same_bits_on_every_device_and_route(device, use, dtype):
    function = partial(USES[use], exact_ops)

    def derivatives(operands, **options):
        _, tangent = jvp(function, tuple(operands), tuple(x.flip(-1) for x in operands))
        return [*gradients(function, operands, **options), tangent]

    wanted, operands = derivatives(operands_of_uses(dtype)), operands_of_uses(dtype, device)
    assert_all_same(derivatives(operands), wanted)
    assert_all_same(derivatives(operands, create_graph=True), wanted)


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
            whole = jvp(function, tuple(operands), tangents)[1]
            assert torch.equal(jvp(of_one, (x,), (x,))[1], whole)


@each("out_dtype", [None, torch.float32])
def test_gradients_and_tangents_are_rounded_once(device, out_dtype):
    x, g = (
        y.T.reshape(3, 40, -1) for y in factors("cancelling", (9, 120, 7), torch.bfloat16, device)
    )
    w, b = ordinary([7, 9], x.dtype, device), ordinary([7], x.dtype, device)
    g, linear = g.to(out_dtype), partial(exact_ops.linear, out_dtype=out_dtype)
    _, of_x, of_w, of_b = gradients(linear, [x, w, b], lambda _: g)
    once = {"result_dtype": x.dtype, "round_once": True}
    assert_same_bits(of_x, expected("matmul", g.float(), w.float(), **once))
    assert_same_bits(
        of_w, expected("matmul", g.view(-1, 7).T.float(), x.reshape(-1, 9).float(), **once)
    )
    assert_same_bits(of_b, expected("sum", g.float(), (0, 1), **once))
    tangent = jvp(linear, (x, w, b), (x.flip(0), w.flip(0), b))[1]
    joined = torch.cat([x.flip(0), x], -1), torch.cat([w, w.flip(0)], -1)
    assert_same_bits(tangent, expected("linear", *joined, b, out_dtype=out_dtype))


@EACH_USE
def test_autocast_changes_no_derivative(device, use):
    function, operands = partial(USES[use], exact_ops), tuple(operands_of_uses(torch.half, device))
    wanted = [*gradients(function, operands), *jvp(function, operands, operands)]
    with torch.autocast(device.type, torch.bfloat16):
        found = [*gradients(function, operands), *jvp(function, operands, operands)]
    assert_all_same(found, wanted)


@EACH_USE
def test_a_vectorised_hessian_equals_a_plain_one(use):
    x, y, w, b = operands_of_uses(batch=1)

    def loss(scales):
        return USES[use](exact_ops, x * scales[0], y * scales[1], w * scales[1], b).square().sum()

    both = [torch.autograd.functional.hessian(loss, b[:2], vectorize=own) for own in (True, False)]
    assert (both[0] - both[1]).norm() <= 1e-5 * both[1].norm()  # torch's own sums differ


def test_the_input_of_a_frozen_weight_is_not_saved():
    x, w, saved = ordinary([4, 5]).requires_grad_(), ordinary([3, 5]), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        exact_ops.linear(x, w)
    assert [y.shape for y in saved] == [w.shape]


@EACH_USE
def test_vmap_gives_the_bits_of_a_loop(device, use):
    function = partial(USES[use], exact_ops)
    per_sample = grad(lambda *x: (function(*x) * 3).square().sum(), (0, 1, 2, 3))
    shared = operands_of_uses(device=device)
    batched = [torch.stack([x, x.flip(-1)], 1) for x in shared]
    for dims in ((1, None, None, None), (None, 1, 1, None), (None, None, None, 1), (1, 1, 1, 1)):
        operands = [x if d is None else y for x, y, d in zip(shared, batched, dims)]
        found = vmap(function, dims)(*operands), *vmap(per_sample, dims)(*operands)
        for k in range(2):
            own = [x if d is None else x[:, k] for x, d in zip(operands, dims)]
            assert_same_bits(found[0][k], function(*own))
            for gradient, same in zip(found[1:], per_sample(*own)):
                assert torch.equal(gradient[k], same)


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


def test_attention_is_compiled_once_for_all_lengths():
    def function(q, k):
        return exact_ops.scaled_dot_product_attention(q, k, k, is_causal=True)

    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    for stance, length in (("default", 7), ("fail_on_recompile", 300)):
        operands = [ordinary([2, length, 8], seed=seed) for seed in range(2)]
        with torch.compiler.set_stance(stance):
            assert_all_same(gradients(compiled, operands), gradients(function, operands))


class AllUses(torch.nn.Module):
    def forward(self, x, y, w, b):
        return [use(exact_ops, x, y, w, b) for use in USES.values()]


def test_an_exported_program_takes_any_batch(tmp_path):
    batch = {0: torch.export.Dim("batch")}
    shapes = (batch, batch, None, None)
    program = torch.export.export(AllUses(), tuple(operands_of_uses()), dynamic_shapes=shapes)
    operands = operands_of_uses(batch=7)
    for saved in (program, program.run_decompositions()):
        torch.export.save(saved, tmp_path / "uses.pt2")
        loaded = torch.export.load(tmp_path / "uses.pt2").module()
        assert_all_same(loaded(*operands), AllUses()(*operands))


def test_the_fake_kernels_agree_with_the_real_ones(device):
    x, y, w, b = operands_of_uses(torch.bfloat16, device)
    x, ops, dtype = x.mT.contiguous().mT, torch.ops.exact, torch.bfloat16
    attention = x, y, y, b, True, None, False
    for operator, *arguments in (
        (ops._matmul, x.mT, b, False, torch.float32),
        (ops._matmul, w, y.mT, True, torch.float64),
        (ops._linear, x, w, b, dtype),
        (ops._scaled_dot_product_attention, *attention, dtype),
        (ops._scaled_dot_product_attention_backward, x, y, 0b1101, *attention),
    ):
        torch.library.opcheck(operator, arguments, test_utils=("test_schema", "test_faketensor"))
