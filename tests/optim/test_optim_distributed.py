"""Sharded parameters get the single-process bits. The test runs this file in two processes."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from adam_support import check_step, make_params, set_grads
from exact_ops import optim
from support import ROOT, assert_same_bits, ordinary, run_python


@pytest.mark.skipif(not dist.is_available(), reason="this torch has no torch.distributed")
def test_fsdp2_and_dtensor_on_two_processes(tmp_path):
    def run_rank(rank):
        # As a module, so that it finds the helpers in the folder above it.
        command = ("-m", "optim.test_optim_distributed", str(rank), tmp_path / "store")
        return run_python(*command, cwd=ROOT / "tests", timeout=300)

    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(run_rank, range(2)):
            assert result.returncode == 0, result.stderr
            assert result.stdout.endswith("passed\n")


def assert_same_when_gathered(sharded, single):
    for own, other in zip(sharded.param_groups[0]["params"], single.param_groups[0]["params"]):
        assert_same_bits(own.full_tensor(), other)
        assert sharded.state[own].keys() == single.state[other].keys()
        for name, x in sharded.state[own].items():
            assert_same_bits(x if name == "step" else x.full_tensor(), single.state[other][name])


def check_fsdp2(mesh, rank):
    from torch.distributed.checkpoint import state_dict as checkpoint
    from torch.distributed.fsdp import fully_shard

    torch.manual_seed(0)
    # Uneven shards, and empty ones on the second process.
    model = torch.nn.Sequential(torch.nn.Linear(9, 7), torch.nn.Tanh(), torch.nn.Linear(7, 1))
    whole = copy.deepcopy(model)
    fully_shard(model, mesh=mesh)
    sharded, single = (optim.AdamW(m.parameters(), lr=0.1, amsgrad=True) for m in (model, whole))
    for step in range(4):
        sharded.zero_grad()
        model(ordinary([5, 9], seed=2 * step + rank)).square().sum().backward()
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


def check_dtensor(mesh):
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

    def spread(tensor, placement):
        if placement.is_partial():
            return DTensor.from_local(tensor.detach() / 2, mesh, [placement])
        return distribute_tensor(tensor.detach().clone(), mesh, [placement])

    # Of each parameter and its gradient.
    placements = [
        (Shard(1), Shard(1)),
        (Replicate(), Replicate()),
        (Replicate(), Partial()),
        (Shard(0), Replicate()),
    ]
    wholes = make_params([[5, 7]] * len(placements), torch.bfloat16)
    params = [torch.nn.Parameter(spread(x, own)) for x, (own, _) in zip(wholes, placements)]
    sharded, single = (optim.Adam(p, lr=0.1, weight_decay=0.1) for p in (params, wholes))
    for step in range(3):
        set_grads(wholes, step)
        for param, whole, (_, placement) in zip(params, wholes, placements):
            param.grad = spread(whole.grad, placement)
        version = params[0]._version
        sharded.step()
        assert params[0]._version > version
        check_step(single)
        assert_same_when_gathered(sharded, single)

    partial = spread(wholes[0], Partial())
    partial.grad = partial.clone()
    sharded.add_param_group({"params": [partial]})
    with pytest.raises(RuntimeError, match="Adam: a parameter with a Partial placement"):
        sharded.step()
    sharded.param_groups.pop()
    assert_same_when_gathered(sharded, single)

    sharded.state[params[0]]["exp_avg"] = spread(wholes[0], Replicate())
    with pytest.raises(RuntimeError, match="exp_avg of a DTensor must have the same placements"):
        sharded.step()


if __name__ == "__main__":
    rank = int(sys.argv[1])
    dist.init_process_group("gloo", f"file://{sys.argv[2]}", timedelta(minutes=2), 2, rank)
    mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
    check_fsdp2(mesh, rank)
    check_dtensor(mesh)
    dist.destroy_process_group()
    print("passed")
