"""`accumulate` has one process's bits on any number of ranks, and under any wrapper."""

import copy
from functools import cache
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from accumulate_support import Model, batches, train
from mesh_support import elements_sent, mesh_on
from sum_oracle import binned_sum
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import exact_ops
from exact_ops import NotReproducibleError, digest
from exact_ops._accumulating import sums
from exact_ops.distributed import accumulate
from support import assert_same_bits


@cache
def alone():
    return dist.new_subgroups(1)[0]


def in_one_process(count, device, dtype=torch.float32, **options):
    return train(Model().to(device, dtype), count, device, alone(), **options)


def sharded(model, mesh, **options):
    from torch.distributed.fsdp import fully_shard

    for module in (*model.layers, model):
        fully_shard(module, mesh=mesh, **options)
    return model


def with_tensor_parallelism(model, mesh):
    from torch.distributed.tensor import parallel

    plan = {"layers.*.up": parallel.ColwiseParallel(), "layers.*.down": parallel.RowwiseParallel()}
    return parallel.parallelize_module(model, mesh, plan)


@exact_ops.reproducible()
def check_plain_and_ddp(device):
    ranks = dist.get_world_size()
    for count in (1, ranks + 1, 3 * ranks + 1):
        wanted = in_one_process(count, device)
        with mock.patch.object(sums, "_BUCKET", 100):
            assert train(Model().to(device), count, device) == wanted, count
    wanted = in_one_process(2, device)
    for options in {"static_graph": True}, {"find_unused_parameters": True}:
        ddp = DistributedDataParallel(Model().to(device), gradient_as_bucket_view=True, **options)
        assert train(ddp, 2, device) == wanted, options
    for _ in range(2):  # DDP itself still works, between loops too
        ddp(*batches(1, device)[0]).backward()
        for batch in accumulate(ddp, batches(1, device)):
            ddp(*batch).backward()


@exact_ops.reproducible()
def check_fsdp2(device):
    from torch.distributed.tensor import Shard

    mesh, count = mesh_on(device), 2 * dist.get_world_size()
    wanted = in_one_process(count, device)
    assert train(sharded(Model().to(device), mesh), count, device) == wanted

    def placement(x):
        return Shard(1) if x.shape == (10, 12) else None

    model = sharded(Model().to(device), mesh, shard_placement_fn=placement)
    model.set_requires_gradient_sync(False)
    assert train(model, count, device) == wanted
    if mesh.size() > 1:
        with pytest.raises(ValueError, match=f"need a multiple of {mesh.size()} micro-batches"):
            next(accumulate(model, range(count + 1)))


def check_other_arithmetics(device):
    mesh, count = mesh_on(device), dist.get_world_size()
    for fast, options in [
        (False, {"autocast": torch.float16, "steps": 4}),  # whose first steps overflow
        (True, {"autocast": torch.bfloat16}),
        (True, {"dtype": torch.bfloat16}),
    ]:
        with exact_ops.reproducible(fast=fast):
            wanted, dtype = in_one_process(count, device, **options), options.pop("dtype", None)
            for model in Model().to(device, dtype), sharded(Model().to(device, dtype), mesh):
                assert train(model, count, device, **options) == wanted, options


@exact_ops.reproducible()
def check_fsdp2_with_mixed_precision_and_two_backward_passes(device):
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    torch.manual_seed(0)
    layer, count = nn.Linear(5, 5), 2 * dist.get_world_size()
    model, inputs = nn.Sequential(layer, layer).to(device), torch.randn(count, 2, 4, 5)
    narrow = copy.deepcopy(model).bfloat16()
    terms = []
    for pair in inputs.to(device):
        narrow.zero_grad()
        for x in pair:
            narrow(x.bfloat16()).square().sum().backward()
        terms.append(narrow[0].weight.grad.flatten().cpu())
    policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32)
    fully_shard(model, mesh=mesh_on(device), mp_policy=policy)
    for pair in accumulate(model, inputs.to(device)):
        for k, x in enumerate(pair):
            model.set_requires_gradient_sync(k == 1)
            model(x).square().sum().backward()
    wanted = binned_sum(torch.stack(terms), count, torch.float32)
    assert_same_bits(layer.weight.grad.full_tensor().flatten(), wanted)

    def without_the_flag():
        for pair in accumulate(model, inputs.to(device)):
            for x in pair:
                model(x).sum().backward()

    with pytest.raises(RuntimeError, match="weight got a second gradient in one micro-batch"):
        without_the_flag()


@exact_ops.reproducible()
def check_two_dimensions(device):
    mesh = dist.init_device_mesh(device.type, (2, 2), mesh_dim_names=("data", "other"))
    wanted = in_one_process(6, device)
    assert train(sharded(Model().to(device), mesh), 6, device) == wanted  # hybrid sharding
    model = with_tensor_parallelism(Model().to(device), mesh["other"])
    with pytest.raises(ValueError, match="pass the data-parallel group"):
        accumulate(model, [1])
    assert train(model, 6, device, mesh.get_group("data")) == wanted
    model = sharded(with_tensor_parallelism(Model().to(device), mesh["other"]), mesh["data"])
    assert train(model, 6, device) == wanted
    assert train(with_tensor_parallelism(Model().to(device), mesh_on(device)), 6, device) == wanted


def check_traffic_and_reads(device):
    """A rank sends each element once as a term, or as three words, and then its share."""
    ranks, own = dist.get_world_size(), dist.get_rank()
    model = nn.ParameterList([torch.ones(1200, device=device)])
    for rounds, rows in (1, 1), (2, 2), (9, 3):
        lazy = mock.MagicMock(**{"__len__.return_value": rounds * ranks})
        with elements_sent() as sent:
            for _ in accumulate(model, lazy):
                model[0].sum().backward()
        assert [x for x in sent if x % 100 == 0][-2:] == [1200 * rows, 1200 // ranks]
        assert sum(sent) < 1200 * rows + 1200 // ranks + 500
        read = [call.args[0] for call in lazy.__getitem__.call_args_list]
        assert read == [*range(own, rounds * ranks, ranks)]


def check_failures(device):
    ranks, own = dist.get_world_size(), dist.get_rank()

    def step(model, count, leaves_at=None):
        for k, batch in enumerate(accumulate(model, batches(count, device))):
            model(*batch).backward()
            if k == leaves_at:
                break

    with pytest.raises(ValueError, match=r"their lists have the lengths \[1, 2"):
        step(Model().to(device), own + 1)
    with pytest.raises(ValueError, match="different trainable parameters"):
        step(Model().to(device).requires_grad_(own == 0), 1)
    for model in Model().to(device), sharded(Model().to(device), mesh_on(device)):
        before = digest(model.state_dict())
        if own == 1:
            step(model, 2 * ranks, leaves_at=0)
        else:
            with pytest.raises(RuntimeError, match="another rank has left the loop early"):
                step(model, 2 * ranks)
        step(model, 2 * ranks, leaves_at=1)
        assert all(x.grad is None for x in model.parameters())
        assert digest(model.state_dict()) == before
        step(model, ranks)
        assert model.rare.grad is not None

    def changing(tensor):
        for k in accumulate(model, range(ranks)):
            if k == 1:
                tensor.add_(1)

    model = nn.Linear(2, 2).to(device)
    model.register_buffer("seen", torch.zeros(2, device=device))
    for name, tensor in ("seen", model.seen.data), ("bias", model.bias.detach()):
        with pytest.raises(NotReproducibleError, match=f"{name} was changed in the loop"):
            changing(tensor)


AT_ANY_SIZE = [check_plain_and_ddp, check_fsdp2]
