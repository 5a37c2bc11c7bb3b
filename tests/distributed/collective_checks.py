"""Sums over ranks are rounded once, and DDP and FSDP2 have the bits of a model of them."""

import copy
import itertools
import math
import re
import tempfile
from contextlib import nullcontext
from functools import partial
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from mesh_support import elements_sent
from sum_oracle import real_sum
from torch import nn

import exact_ops
from exact_ops import NotReproducibleError
from exact_ops._reproducible import buckets
from exact_ops.distributed import all_reduce
from support import FLOATS, INTEGERS, assert_same_bits


def assert_same(found, wanted):
    assert_same_bits(found.detach().cpu(), wanted.detach().cpu(), any_nan=True)


def hard_terms(dtype):
    """A row for each rank, with ties, cancellation, overflow on the way and special values."""
    ranks, limits = dist.get_world_size(), torch.finfo(dtype)
    top, half, least = limits.max, limits.eps / 2, limits.smallest_normal * limits.eps
    columns = [(1, half, least, 0), (top, top, -top, 0), (top, least, -top, least), (-0.0,) * 4]
    columns += [(math.inf, -math.inf, 1, 1), (math.nan, 1, 1, 1), (least, 0, 0, 0), (top,) * 4]
    orders = [order for column in columns for order in itertools.permutations(column[:ranks])]
    generator = torch.Generator().manual_seed(0)
    drawn = torch.randint(-(2**53), 2**53, (ranks, 240 - len(orders)), generator=generator)
    scales = 2 ** torch.randint(48, 58, drawn.shape, generator=generator)
    chosen = torch.tensor(orders, dtype=torch.float64).T
    return torch.cat([drawn.double() / scales, chosen], 1).to(dtype)


def own(terms, device):
    return terms[dist.get_rank()].to(device, copy=True)


def check_all_reduce(device):
    for dtype in FLOATS:
        terms = hard_terms(dtype)
        for part in (
            terms,
            terms[:, 1:],
            terms[:, 5],
            terms[:, :0],
            terms.unflatten(1, (8, 30)).mT,
        ):
            x = own(part, device).requires_grad_()
            all_reduce(x)
            assert_same(x, real_sum(part))
        x = own(terms, device)
        with exact_ops.reproducible():
            all_reduce(x[::2])
        assert_same(x[::2], real_sum(terms[:, ::2]))
        assert_same(x[1::2], own(terms, device)[1::2])
    for dtype in INTEGERS:
        terms = torch.full((dist.get_world_size(), 3), torch.iinfo(dtype).max, dtype=dtype)
        all_reduce(x := own(terms, device))
        assert_same(x, terms.sum(0, dtype=dtype))


def check_subgroup(device):
    terms, group = hard_terms(torch.float32), dist.new_group([0, dist.get_world_size() - 1])
    x = own(terms, device)
    if dist.get_rank(group) < 0:
        with pytest.warns(UserWarning, match="not in the group"):
            all_reduce(x, group)
        assert_same(x, own(terms, device))
    else:
        all_reduce(x, group)
        assert_same(x, real_sum(terms[[0, -1]]))


def check_traffic(device):
    """The ranks exchange the tensor in shares, and then one share each."""
    with elements_sent() as sent:
        all_reduce(torch.ones(1200))
    assert sorted(sent) == [1200 // dist.get_world_size(), 1200]


def check_bad_input(device):
    x = torch.ones(2, device=device)
    for bad, error, cause in (
        ([x], TypeError, "not list"),
        (x.bool(), TypeError, "torch.bool"),
        (x.to(torch.float8_e5m2), TypeError, "float8"),
        (x.to_sparse(), TypeError, "sparse"),
        (x.to("meta"), TypeError, "meta"),
        (x.expand(2, 2), RuntimeError, "share memory"),
    ):
        with pytest.raises(error, match=f"distributed.all_reduce: .*{cause}"):
            all_reduce(bad)
    with pytest.raises(TypeError, match="group must be a ProcessGroup"):
        all_reduce(x, dist.ReduceOp.SUM)
    with dist._coalescing_manager(async_ops=True), pytest.raises(RuntimeError, match="coalesced"):
        all_reduce(x)
    assert x.tolist() == [1, 1]


def scatter_tensor(*args, **options):
    function = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor
    return function(*args, **options)


def check_reductions(device):
    rank, ranks, name = dist.get_rank(), dist.get_world_size(), dist.group.WORLD.group_name
    functional = torch.ops._c10d_functional
    for dtype, kind in itertools.product(FLOATS, ("sum", "avg")):
        terms, op = hard_terms(dtype).unflatten(1, (24, 10)), getattr(dist.ReduceOp, kind.upper())
        total = real_sum(terms, ranks if kind == "avg" else 1)
        new = partial(own, terms, device)
        wholes = [new() for _ in range(4)]
        shares = [new()[: 24 // ranks] for _ in range(5)]
        cuts = [k * k for k in range(1, ranks)]
        uneven = new().tensor_split(cuts)[rank]
        with exact_ops.reproducible():
            dist.all_reduce(wholes[0], op)
            work = dist.all_reduce(wholes[1], op, async_op=True)
            assert work.wait()
            wholes.append(work.get_future().then(lambda done: done.value()[0]).wait())
            with dist._coalescing_manager():
                dist.all_reduce(wholes[2], op)
                dist.all_reduce(wholes[3], op)
            wholes += [functional.all_reduce(new(), kind, name)]
            wholes += [functional.all_reduce_(new(), kind, name)]
            wholes += functional.all_reduce_coalesced([new(), new()], kind, name)
            wholes += functional.all_reduce_coalesced_([new(), new()], kind, name)

            scatter_tensor(shares[0], new(), op, async_op=True).wait()
            dist.reduce_scatter(shares[1], list(new().chunk(ranks)), op)
            dist.reduce_scatter(uneven, list(new().tensor_split(cuts)), op)
            with dist._coalescing_manager():
                scatter_tensor(shares[2], new(), op)
                scatter_tensor(shares[3], new(), op)
            functional.reduce_scatter_tensor_out(new(), kind, ranks, name, out=shares[4])
            shares += [functional.reduce_scatter_tensor(new(), kind, ranks, name)]
            shares += functional.reduce_scatter_tensor_coalesced([new(), new()], kind, ranks, name)
            wholes, shares = ([*map(functional.wait_tensor, x)] for x in (wholes, shares))
        for x in wholes:
            assert_same(x, total)
        for x in shares:
            assert_same(x, total.chunk(ranks)[rank])
        assert_same(uneven, total.tensor_split(cuts)[rank])


def check_functional_gradient(device):
    from torch.distributed import _functional_collectives as functional

    terms = hard_terms(torch.float32)
    x = own(terms, device).requires_grad_()
    with exact_ops.reproducible():
        result = functional.all_reduce(x, "sum", dist.group.WORLD) * 1
        result.backward(own(terms.flip(1), device))
    assert_same(result, real_sum(terms))
    if torch.__version__ >= "2.11":  # before which torch's all_reduce has no derivative
        assert_same(x.grad, real_sum(terms.flip(1)))


def check_moves_and_integers(device):
    rank, ranks = dist.get_rank(), dist.get_world_size()
    terms = hard_terms(torch.bfloat16)
    counts = torch.arange(1, 1 + 2 * ranks).view(ranks, 2)
    with exact_ops.reproducible():
        dist.barrier()
        dist.broadcast(x := own(terms, device), 0)
        assert_same(x, terms[0])
        dist.all_gather(parts := [torch.empty_like(x) for _ in terms], own(terms, device))
        assert_same(torch.stack(parts), terms)
        dist.all_to_all_single(x, own(terms, device))
        assert_same(x, terms.chunk(ranks, 1)[rank].flatten())
        dist.scatter(x, parts if rank == 0 else None, 0)
        assert_same(x, terms[rank])
        dist.gather(-x, parts if rank == 0 else None, 0)
        assert_same(torch.stack(parts), -terms if rank == 0 else terms)
        dist.all_gather_object(names := [None] * ranks, str(rank))
        assert names == [*map(str, range(ranks))]
        if rank == 1:
            dist.send(x, 0)
        elif rank == 0 and ranks > 1:
            dist.recv(x, 1)
            assert_same(x, terms[1])
        for op, wanted in (
            ("SUM", counts.sum(0)),
            ("MAX", counts[-1]),
            ("PRODUCT", counts.prod(0)),
        ):
            dist.all_reduce(x := own(counts, device), getattr(dist.ReduceOp, op))
            assert_same(x, wanted)
        dist.reduce(x := own(counts, device), 0)
        assert rank or x.tolist() == counts.sum(0).tolist()


def check_refusals(device):
    ranks, name, ops = dist.get_world_size(), dist.group.WORLD.group_name, dist.ReduceOp
    x = torch.full((ranks,), 3.0, device=device)
    others = x.long(), x.to(torch.float8_e5m2), x.to_sparse()
    calls = [
        (partial(dist.all_reduce, x, ops.MAX), "not MAX"),
        (partial(dist.all_reduce, x, dist._make_nccl_premul_sum(0.5)), "not PREMUL_SUM"),
        (partial(scatter_tensor, x[:1], x, ops.PRODUCT), "not PRODUCT"),
        (partial(torch.ops._c10d_functional.all_reduce_, x, "min", name), "not MIN"),
        (partial(dist.reduce, x, 0), "use all_reduce"),
        (partial(dist.all_reduce, others[0], ops.AVG), "AVG of torch.int64"),
        (partial(dist.all_reduce, others[1]), "float8"),
        (partial(dist.all_reduce, others[2]), "sparse"),
    ]
    if reduce := getattr(torch.ops._c10d_functional, "reduce", None):  # not in older versions
        calls.append((partial(reduce, x, 0, "sum", name), "use all_reduce"))
    with exact_ops.reproducible():
        for call, cause in calls:
            with pytest.raises(NotReproducibleError, match=f"c10d.*{re.escape(cause)}"):
                call()
        with pytest.raises(RuntimeError, match=r"reduce_scatter: the output, .* is not 1/"):
            scatter_tensor(x, x.repeat(ranks + 1))
    assert x.tolist() == [3] * ranks
    with exact_ops.reproducible(strict=False), pytest.warns(RuntimeWarning, match="not MAX"):
        dist.all_reduce(x := x + dist.get_rank(), ops.MAX)
    assert x.tolist() == [2 + ranks] * ranks


def network(dtype):
    torch.manual_seed(0)
    layers = nn.Linear(5, 7), nn.LayerNorm(7), nn.GELU(), nn.Linear(7, 2)  # which shard unevenly
    return nn.Sequential(*layers).to(dtype)


def backward(model, step, rank):
    like = next(model.parameters())
    generator = torch.Generator().manual_seed(10 * step + rank)
    x = torch.randn(3, 5, generator=generator).to(like.device, like.dtype)
    model(x).square().mean().backward()


def train(model, find_gradients=None, **options):
    optimizer, norms = torch.optim.AdamW(model.parameters(), 0.1, **options), []
    for step in range(3):  # DDP sorts its buckets anew after the first
        optimizer.zero_grad()
        if find_gradients:
            find_gradients(model, step)
        else:
            backward(model, step, dist.get_rank())
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.1))
        optimizer.step()
    return exact_ops.digest([list(model.parameters()), norms])


def on_one_cpu(dtype, combine):
    """Works out each rank's gradients in turn."""

    def find_gradients(model, step):
        copies = [copy.deepcopy(model) for _ in range(dist.get_world_size())]
        for rank, replica in enumerate(copies):
            backward(replica, step, rank)
        for x, *replicas in zip(model.parameters(), *(y.parameters() for y in copies)):
            x.grad = combine(torch.stack([y.grad for y in replicas]))

    return train(network(dtype), find_gradients)


@exact_ops.reproducible()
def check_ddp(device):
    for dtype in (torch.float32, torch.bfloat16):
        wanted = on_one_cpu(dtype, lambda terms: real_sum(terms * (1 / len(terms))))
        for options in ({}, {"bucket_cap_mb": 2e-5}, {"find_unused_parameters": True}):
            model = nn.parallel.DistributedDataParallel(network(dtype).to(device), **options)
            assert train(model) == wanted, (dtype, options)


def check_ddp_overlaps_with_backward(device):
    """The last layer's exchange is under way when the first layer's gradient is computed. A rank
    that records waits for each exchange, and must still agree with the others."""
    torch.manual_seed(0)
    layers = nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in range(4))).to(device)
    options = {"bucket_cap_mb": 2e-5, "find_unused_parameters": True}
    model, under_way, digests = nn.parallel.DistributedDataParallel(layers, **options), [], set()
    layers[0].weight.register_hook(lambda g: under_way.append(len(buckets._under_way.steps)))
    with tempfile.TemporaryDirectory() as folder, exact_ops.reproducible():
        for records in (False, dist.get_rank() == 0):
            model.zero_grad()
            with exact_ops.record(f"{folder}/trace") if records else nullcontext():
                model(torch.full((1, 4), 0.3 + dist.get_rank(), device=device)).sum().backward()
            digests.add(exact_ops.digest([x.grad for x in model.parameters()]))
    assert (under_way[0] > 0, buckets._under_way.steps, len(digests)) == (True, [], 1)


@exact_ops.reproducible()
def check_fsdp(device):
    from torch.distributed.fsdp import fully_shard

    mesh = dist.init_device_mesh(device.type, (dist.get_world_size(),))
    for dtype in (torch.float32, torch.bfloat16):
        wanted = on_one_cpu(dtype, lambda terms: real_sum(terms, len(terms)))
        for units, options in (((), {}), ((0, 3), {"foreach": True}), ((1,), {"fused": True})):
            model = network(dtype).to(device)
            for unit in units:
                fully_shard(model[unit], mesh=mesh)
            assert train(fully_shard(model, mesh=mesh), **options) == wanted, (dtype, options)


def check_held_back(device):
    """NCCL would run the exchange after the sum that needs it."""
    x = torch.ones(2, device=device)
    with (
        mock.patch.object(dist.ProcessGroup, "_start_coalescing"),  # which gloo lacks
        pytest.raises(NotReproducibleError, match="no device"),
        exact_ops.reproducible(),
        dist._coalescing_manager(device=device),
    ):
        dist.all_reduce(x)
    assert x.tolist() == [1, 1]


@exact_ops.reproducible()
def check_bools(device):
    x = torch.tensor([True, dist.get_rank() == 0, False], device=device)
    dist.all_reduce(x)
    assert x.view(torch.uint8).tolist() == [1, 1, 0]


AT_ANY_SIZE = [check_all_reduce, check_bad_input, check_reductions, check_functional_gradient]
AT_ANY_SIZE += [check_moves_and_integers, check_refusals, check_held_back, check_ddp, check_fsdp]
AT_ANY_SIZE += [check_bools, check_ddp_overlaps_with_backward]
