"""What is particular to the products and attention under transforms; test_uses.py has the rest."""

from functools import partial

import torch
from torch.func import jvp

import exact_ops
from exact_ops.testing import expected
from line_support import gradients
from product_support import USES, factors, operands_of_uses
from support import assert_all_same, assert_same_bits, each, ordinary

EACH_USE = each("use", USES)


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


def test_attention_is_compiled_once_for_all_lengths():
    def function(q, k):
        return exact_ops.scaled_dot_product_attention(q, k, k, is_causal=True)

    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    for stance, length in (("default", 7), ("fail_on_recompile", 300)):
        operands = [ordinary([2, length, 8], seed=seed) for seed in range(2)]
        with torch.compiler.set_stance(stance):
            assert_all_same(gradients(compiled, operands), gradients(function, operands))


def test_the_fake_kernels_agree_with_the_real_ones(device):
    x, y, w, b = operands_of_uses(torch.bfloat16, device)
    x, ops, dtype = x.mT.contiguous().mT, torch.ops.exact, torch.bfloat16
    attention = x, y, y, b, True, None, False, 0.5, torch.tensor(7)
    for operator, *arguments in (
        (ops._matmul, x.mT, b, False, torch.float32),
        (ops._matmul, w, y.mT, True, torch.float64),
        (ops._linear, x, w, b, dtype),
        (ops._scaled_dot_product_attention, *attention, dtype),
        (ops._scaled_dot_product_attention_backward, x, y, 0b1101, *attention),
    ):
        torch.library.opcheck(operator, arguments, test_utils=("test_schema", "test_faketensor"))
