"""Outside reproducible(), the ops give the bits of one process for DTensors on two ranks."""

import itertools
from functools import partial

import torch
from mesh_support import mesh_on, spread

import exact_ops
from line_support import INDEX, USES, gradient_for, gradients, operands_of_uses, summands
from support import CALLS, DIV, FLOOR, assert_same_bits, ordinary


def check_pointwise(device):
    from torch.distributed.tensor import Partial, Replicate, Shard
    from torch.distributed.tensor.debug import CommDebugMode

    mesh, placements = mesh_on(device), (Shard(0), Shard(1), Replicate(), Partial())
    a, b, c = (ordinary([5, 6], seed=seed) for seed in range(3))  # five rows shard unevenly
    for call, first, rest in itertools.product(CALLS, placements, placements):
        whole = (a, b, c)[: call.arity]
        operands = [spread(x, mesh, rest if k else first) for k, x in enumerate(whole)]
        call.assert_exact(call(*operands).full_tensor(), *whole)

    for first, other in itertools.product(placements, (b[:, :1], b[0], b[0, 0], 0.1)):
        divisor = spread(other, mesh, Replicate()) if torch.is_tensor(other) else other
        DIV.assert_exact(DIV.operator(spread(a, mesh, first), divisor).full_tensor(), a, other)
        with torch.inference_mode():
            DIV.assert_exact(DIV.operator(divisor, spread(a, mesh, first)).full_tensor(), other, a)

    rows, scales = spread(a, mesh, Shard(0)), spread(b[:, :1], mesh, Shard(0))
    with CommDebugMode() as communication:
        assert exact_ops.lerp(DIV(rows, scales), rows, 0.1).placements == (Shard(0),)
    assert communication.get_total_counts() == 0

    integers = ordinary([5, 6], torch.int32)
    for call in (DIV, FLOOR):
        call.assert_exact(call(spread(integers, mesh, Shard(1)), 7).full_tensor(), integers, 7)

    for first, codes in itertools.product(placements, (torch.int8, torch.int32)):
        for scale, whole in ((scales, b[:, :1]), (0.01, 0.01)):
            result = exact_ops.quantize(spread(a, mesh, first), scale, codes, zero_point=2)
            assert_same_bits(
                result.full_tensor(), exact_ops.quantize(a, whole, codes, zero_point=2)
            )

    out = spread(c, mesh, Shard(1))
    assert DIV(rows, scales, out=out) is out
    DIV.assert_exact(out.full_tensor(), a, b[:, :1])

    def block(x, y):
        return exact_ops.rsqrt(DIV(x, y).abs())

    leaves = [x.clone().requires_grad_() for x in (a, b)]
    wanted = torch.autograd.grad(block(*leaves).sum(), leaves)
    for function in (block, torch.compile(block, fullgraph=True)):
        leaves = [spread(x, mesh, Shard(1)).requires_grad_() for x in (a, b)]
        result = function(*leaves)
        assert_same_bits(result.full_tensor(), block(a, b))
        for gradient, single in zip(torch.autograd.grad(result.sum(), leaves), wanted):
            assert_same_bits(gradient.full_tensor(), single)


def check_sums_and_rows(device):
    from torch.distributed.tensor import Partial, Replicate, Shard
    from torch.distributed.tensor.debug import CommDebugMode

    mesh, whole = mesh_on(device), operands_of_uses()
    index = spread(torch.tensor(INDEX), mesh, Replicate())
    uses = USES | {"index_add": lambda ops, x, y, w, b: ops.index_add(x, 1, index, y, alpha=0.75)}
    for name, placement in itertools.product(uses, (*map(Shard, range(3)), Replicate(), Partial())):
        result, *wanted = gradients(partial(USES[name], exact_ops), whole)
        placements = (placement, Shard(1), Shard(0), Replicate())
        leaves = [spread(x, mesh, own).requires_grad_() for x, own in zip(whole, placements)]
        found = uses[name](exact_ops, *leaves)
        assert_same_bits(found.full_tensor(), result)
        g = spread(gradient_for(result), mesh, Replicate())
        found = torch.autograd.grad(found, leaves, g, allow_unused=True)
        for gradient, single in zip([x for x in found if x is not None], wanted, strict=True):
            assert_same_bits(gradient.full_tensor(), single)

    hard = summands(13, 40, torch.float32)
    rows = spread(hard, mesh, Shard(0))
    for dim, keepdim in itertools.product((0, 1, None), (False, True)):
        assert_same_bits(
            exact_ops.sum(rows, dim, keepdim).full_tensor(), exact_ops.sum(hard, dim, keepdim)
        )
    with CommDebugMode() as communication:
        assert exact_ops.mean(exact_ops.softmax(rows, 1), 1).placements == (Shard(0),)
    assert communication.get_total_counts() == 0

    # A broadcast operand's gradient is a sum over the sharded rows.
    scale = spread(hard[0], mesh, Replicate()).requires_grad_()
    g = spread(hard.T[:, :13].contiguous(), mesh, Shard(0))
    (found,) = torch.autograd.grad(exact_ops.fma(g, 1, scale[:13]), scale, g)
    assert_same_bits(found.full_tensor()[:13], exact_ops.sum(hard, 1))
