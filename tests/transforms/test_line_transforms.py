"""The sums and the row-wise ops under transforms; test_uses.py has the rest."""

from functools import partial

import torch
from torch.func import grad, jacfwd, vmap

import exact_ops
from exact_ops.testing import expected
from line_support import USES, operands_of_uses, summands
from support import FLOATS, assert_all_same, assert_same_bits, each, ordinary

SUMS = [use for use in USES if "norm" not in use and "softmax" not in use]


@each("use", SUMS)
def test_sums_pass_gradcheck(use):
    leaves = [x.requires_grad_() for x in operands_of_uses(torch.float64, batch=1)]
    function = partial(USES[use], exact_ops)
    torch.autograd.gradcheck(function, leaves, check_forward_ad=True, check_batched_grad=True)
    torch.autograd.gradgradcheck(function, leaves, check_fwd_over_rev=True)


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


def test_two_forward_derivatives_of_index_adds_gradient(device):
    index = torch.tensor([0, 1, 1], device=device)

    def fourth_powers(x):
        return exact_ops.index_add(x.new_zeros(2), 0, index, x).square().square().sum()

    third = jacfwd(jacfwd(grad(fourth_powers)))(torch.tensor([1.0, 2.0, 3.0], device=device))
    assert third[:, 0, 0].tolist() == [24, 0, 0]
    assert third[:, 1, 2].tolist() == [0, 120, 120]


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
