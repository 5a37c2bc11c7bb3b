"""exact_ops.optim gives parameters that are sharded over two ranks the bits of one process."""

import copy

import pytest
import torch
import torch.distributed as dist
from mesh_support import mesh_on, spread

from adam_support import check_step, make_params, set_grads
from exact_ops import optim
from support import assert_same_bits, ordinary


def assert_same_when_gathered(sharded, single):
    for own, other in zip(sharded.param_groups[0]["params"], single.param_groups[0]["params"]):
        assert_same_bits(own.full_tensor(), other)
        assert sharded.state[own].keys() == single.state[other].keys()
        for name, x in sharded.state[own].items():
            assert_same_bits(x if name == "step" else x.full_tensor(), single.state[other][name])


def check_fsdp2(device):
    from torch.distributed.checkpoint import state_dict as checkpoint
    from torch.distributed.fsdp import fully_shard

    torch.manual_seed(0)
    # Uneven shards, and empty ones on the second process.
    model = torch.nn.Sequential(torch.nn.Linear(9, 7), torch.nn.Tanh(), torch.nn.Linear(7, 1))
    whole = copy.deepcopy(model)
    fully_shard(model, mesh=mesh_on(device))
    sharded, single = (optim.AdamW(m.parameters(), lr=0.1, amsgrad=True) for m in (model, whole))
    for step in range(4):
        sharded.zero_grad()
        model(ordinary([5, 9], seed=2 * step + dist.get_rank())).square().sum().backward()
        for own, other in zip(model.parameters(), whole.parameters()):
            other.grad = own.grad.full_tensor()
        sharded.step()
        check_step(single)
        assert_same_when_gathered(sharded, single)
        if step == 1:
            saved = checkpoint.get_optimizer_state_dict(model, sharded)
            sharded = optim.AdamW(model.parameters(), amsgrad=True)
            sharded.zero_grad()
            checkpoint.set_optimizer_state_dict(model, sharded, saved)


def check_dtensor(device):
    from torch.distributed.tensor import Partial, Replicate, Shard

    mesh = mesh_on(device)
    # For each parameter, its own placement and its gradient's.
    placements = [
        (Shard(1), Shard(1)),
        (Replicate(), Replicate()),
        (Replicate(), Partial()),
        (Shard(0), Replicate()),
    ]
    wholes = make_params([[5, 7]] * len(placements), torch.bfloat16)
    params = [torch.nn.Parameter(spread(x, mesh, own)) for x, (own, _) in zip(wholes, placements)]
    sharded, single = (optim.Adam(p, lr=0.1, weight_decay=0.1) for p in (params, wholes))
    for step in range(3):
        set_grads(wholes, step)
        for param, whole, (_, placement) in zip(params, wholes, placements):
            param.grad = spread(whole.grad, mesh, placement)
        version = params[0]._version
        sharded.step()
        assert params[0]._version > version
        check_step(single)
        assert_same_when_gathered(sharded, single)

    partial = spread(wholes[0], mesh, Partial())
    partial.grad = partial.clone()
    sharded.add_param_group({"params": [partial]})
    with pytest.raises(RuntimeError, match="Adam: a parameter with a Partial placement"):
        sharded.step()
    sharded.param_groups.pop()
    assert_same_when_gathered(sharded, single)

    sharded.state[params[0]]["exp_avg"] = spread(wholes[0], mesh, Replicate())
    with pytest.raises(RuntimeError, match="exp_avg of a DTensor must have the same placements"):
        sharded.step()
