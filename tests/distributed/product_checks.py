"""Products and attention of DTensors have the bits of one process, outside reproducible()."""

import itertools
from functools import partial

import torch
import torch.distributed as dist
from mesh_support import mesh_on, spread

import exact_ops
from exact_ops import fast
from exact_ops._oracle import fast_cases
from line_support import gradient_for, gradients
from product_support import KINDS, USES, factors, operands_of_uses
from support import assert_same_bits


def check_split_terms(device):
    from torch.distributed.tensor import Replicate, Shard

    mesh, terms = mesh_on(device), Shard(1)
    for kind, dtype in itertools.product(KINDS, (torch.float32, torch.bfloat16)):
        a, b = factors(kind, (13, 101, 7), dtype)
        operands = spread(a, mesh, terms), spread(b, mesh, terms), spread(b[:, 0], mesh, Shard(0))
        with torch.inference_mode():
            result = exact_ops.linear(*operands)
        assert result.placements == (Replicate(),)
        assert_same_bits(result.to_local(), exact_ops.linear(a, b, b[:, 0]))

    a, b = factors("bell", (1, 1, 2), torch.float32)  # some ranks have no terms, and no results
    result = exact_ops.linear(spread(a, mesh, terms), spread(b, mesh, terms))
    assert_same_bits(result.to_local(), exact_ops.linear(a, b))


def check_traffic(device):
    from torch.distributed.tensor import Replicate, Shard
    from torch.distributed.tensor.debug import CommDebugMode

    mesh = mesh_on(device)
    a, b = factors("bell", (3, 600, 50), torch.float32)
    with CommDebugMode() as communication:
        result = exact_ops.linear(spread(a, mesh, Replicate()), spread(b, mesh, Shard(0)))
    assert (result.placements, communication.get_total_counts()) == ((Shard(1),), 0)

    with torch.profiler.profile(record_shapes=True) as profile:
        exact_ops.linear(spread(a, mesh, Replicate()), spread(b, mesh, Shard(1)))
    sent = [event.input_shapes[0] for event in profile.events() if event.name.startswith("gloo:")]
    assert 0 < sum(torch.Size(shape).numel() for shape in sent) < 4 * 3 * 50


def check_split_fast_products(device):
    """Shards that end on a segment, within one, or hold less than one."""
    from torch.distributed.tensor import Replicate, Shard

    mesh, kinds = mesh_on(device), range(len(fast_cases.KINDS))
    lengths = itertools.cycle([1536, 1001, 300, 130, 1])
    for kind, terms in zip([*kinds, *kinds], lengths):
        a, b = (fast_cases.lines_of_kind(count, terms, kind, count) for count in (6, 9))
        bias, linear = b[:, 0], partial(fast.linear, out_dtype=torch.float32 if kind % 2 else None)
        operands = (
            spread(a, mesh, Shard(1)),
            spread(b, mesh, Shard(1)),
            spread(bias, mesh, Shard(0)),
        )
        result = linear(*operands)
        assert result.placements == (Replicate(),)
        assert_same_bits(result.to_local(), linear(a, b, bias))

    a, b = (fast_cases.lines_of_kind(2 * count, 300, 2).view(2, count, 300) for count in (3, 4))
    found = fast.matmul(spread(a, mesh, Shard(2)), spread(b.mT, mesh, Shard(1)))
    assert_same_bits(found.full_tensor(), fast.matmul(a, b.mT))
    ends = torch.tensor([1, 2], dtype=torch.int32)
    wanted = [x.detach().requires_grad_() for x in (a[0], b.mT)]
    (expected := fast.grouped_mm(*wanted, ends)).backward(expected.detach())
    for of_a, of_b in (Replicate(), Shard(2)), (Shard(1), Shard(1)), (Shard(0), Shard(0)):
        given = [spread(x, mesh, own).requires_grad_() for x, own in ((a[0], of_a), (b.mT, of_b))]
        (found := fast.grouped_mm(*given, spread(ends, mesh, Replicate()))).backward(found.detach())
        assert_same_bits(found.full_tensor(), expected)
        for own, whole in zip(given, wanted):
            assert_same_bits(own.grad.full_tensor(), whole.grad)

    a, b = (fast_cases.lines_of_kind(count, 5000, 0) for count in (3, 50))
    operands = spread(a, mesh, Replicate()), spread(b, mesh, Shard(1))
    with torch.profiler.profile(record_shapes=True) as profile:
        fast.linear(*operands)
    sent = [event.input_shapes[0] for event in profile.events() if event.name.startswith("gloo:")]
    assert 0 < sum(torch.Size(shape).numel() for shape in sent) < 128 * (3 + 50) + 4 * 3 * 50


def check_fast_tensor_parallelism(device):
    from torch.distributed.tensor.parallel import (
        ColwiseParallel,
        RowwiseParallel,
        parallelize_module,
    )

    def trained(is_parallel):
        torch.manual_seed(0)
        layers = torch.nn.Linear(136, 600), torch.nn.GELU(), torch.nn.Linear(600, 136)
        model = torch.nn.Sequential(*layers).to(device, torch.bfloat16)
        x = torch.randn(140, 136, dtype=torch.bfloat16, device=device, requires_grad=True)
        if is_parallel:
            plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
            parallelize_module(model, mesh_on(device), plan)
        (result := model(x)).square().sum().backward()
        return exact_ops.digest([result, x.grad, *(own.grad for own in model.parameters())])

    with exact_ops.reproducible(fast=True):
        assert trained(True) == trained(False)


def compare_uses(mesh, choices):
    from torch.distributed.tensor import Replicate

    whole = operands_of_uses()
    for name, placements in itertools.product(USES, choices):
        use = partial(USES[name], exact_ops)
        result, *wanted = gradients(use, whole)
        leaves = [spread(x, mesh, *own).requires_grad_() for x, own in zip(whole, placements)]
        found = use(*leaves)
        assert not any(own.is_partial() for own in found.placements)
        assert_same_bits(found.full_tensor(), result)
        g = spread(gradient_for(result), mesh, *[Replicate()] * mesh.ndim)
        found = torch.autograd.grad(found, leaves, g, allow_unused=True)
        for gradient, single in zip([x for x in found if x is not None], wanted, strict=True):
            assert torch.equal(gradient.full_tensor(), single), (name, placements)


def check_compiled(device):
    from torch.distributed.tensor import Shard

    mesh = mesh_on(device)
    a, b = factors("cancelling", (6, 60, 6), torch.float32)
    compiled = torch.compile(
        lambda x, w: exact_ops.linear(x, w), backend="aot_eager", fullgraph=True
    )
    found = compiled(spread(a, mesh, Shard(1)), spread(b, mesh, Shard(1)))
    assert_same_bits(found.full_tensor(), exact_ops.linear(a, b))


def check_uses_on_two_ranks(device):
    from torch.distributed.tensor import Replicate, Shard

    whole = Replicate()
    choices = [[[Shard(d)], [Shard(d)], [Shard(d % 2)], [whole]] for d in range(4)]
    compare_uses(mesh_on(device), [*choices, [[whole], [Shard(1)], [whole], [Shard(0)]]])


def check_uses_on_a_two_by_two_mesh(device):
    from torch.distributed.tensor import Replicate, Shard

    whole = Replicate()
    grid = [[Shard(1), Shard(3)], [Shard(3), Shard(3)], [whole, Shard(1)], [whole, whole]]
    compare_uses(dist.init_device_mesh(device.type, (2, 2)), [grid])
