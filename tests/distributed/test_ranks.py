"""Starts each world once, as that takes longer than the checks. Ranks meet through a file."""

import os
from datetime import timedelta

import accumulate_checks as accumulating
import collective_checks as collectives
import direct_call_checks as direct_calls
import dtensor_checks as dtensors
import optimizer_checks as optimizers
import product_checks as products
import pytest
import torch
import torch.distributed as dist

import exact_ops
from exact_ops._transforms import peers
from support import needs_cuda, run_python

pytestmark = pytest.mark.skipif(not dist.is_available(), reason="torch has no distributed package")

ALWAYS = [*collectives.AT_ANY_SIZE, dtensors.check_partial, *accumulating.AT_ANY_SIZE]
# These run first, so that they also show that a new process registers its sharding rules in time.
PRODUCTS = [products.check_split_terms, products.check_traffic]
FAST = [products.check_split_fast_products, products.check_fast_tensor_parallelism]
OUTSIDE_REPRODUCIBLE = {
    2: [
        direct_calls.check_pointwise,
        direct_calls.check_sums_and_rows,
        *PRODUCTS,
        *FAST,
        products.check_uses_on_two_ranks,
        products.check_compiled,
        optimizers.check_fsdp2,
        optimizers.check_dtensor,
    ],
    3: FAST,
    4: [*PRODUCTS, *FAST, products.check_uses_on_a_two_by_two_mesh],
}
BY_WORLD_SIZE = {
    2: [
        dtensors.check_llama,
        *dtensors.OF_SINGLE_OPS,
        dtensors.check_no_needless_traffic,
        accumulating.check_other_arithmetics,
        accumulating.check_fsdp2_with_mixed_precision_and_two_backward_passes,
    ],
    3: [
        collectives.check_subgroup,
        *dtensors.OF_SPLIT_REDUCTIONS,
        accumulating.check_traffic_and_reads,
        accumulating.check_failures,
    ],
    4: [dtensors.check_llama, dtensors.check_two_dimensions, accumulating.check_two_dimensions],
}
NEED_TORCH_2_11 = [
    direct_calls.check_sums_and_rows,  # for a DTensor's flip
    dtensors.check_llama,  # for a split embedding
    dtensors.check_reductions_gather_nothing,  # to squeeze a list of dimensions
]


def _rank(rank, ranks, store, backend, device, checks):
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    options = {"rank": rank, "world_size": ranks, "timeout": timedelta(seconds=120)}
    dist.init_process_group(backend, f"file://{store}", **options)
    for check in checks:
        print(check.__module__, check.__name__, flush=True)  # for a crash or a timeout
        check(device)
    dist.barrier()
    dist.destroy_process_group()


def run_ranks(ranks, folder, checks, backend="gloo", device="cpu"):
    """Each rank calls each check with the device."""
    arguments = ranks, folder / "store", backend, torch.device(device), checks
    torch.multiprocessing.spawn(_rank, arguments, nprocs=ranks)


@pytest.mark.parametrize(
    "ranks",
    [pytest.param(2, marks=pytest.mark.thorough), 3, pytest.param(4, marks=pytest.mark.slow)],
)
def test_gloo(tmp_path, ranks):
    if dtensors.check_llama in BY_WORLD_SIZE[ranks]:
        pytest.importorskip("transformers", reason="it comes with the test extra")
    checks = *OUTSIDE_REPRODUCIBLE[ranks], *ALWAYS, collectives.check_traffic, *BY_WORLD_SIZE[ranks]
    if torch.__version__ < "2.11":
        checks = [check for check in checks if check not in NEED_TORCH_2_11]
    run_ranks(ranks, tmp_path, checks)


@needs_cuda
def test_nccl_on_cuda(tmp_path):
    pytest.importorskip("transformers", reason="it comes with the test extra")
    checks = [*ALWAYS, dtensors.check_llama, *dtensors.OF_SINGLE_OPS]
    run_ranks(1, tmp_path, checks, "nccl", "cuda:0")


@needs_cuda
def test_three_gloo_ranks_on_one_cuda_device(tmp_path):
    checks = collectives.check_all_reduce, collectives.check_ddp, accumulating.check_plain_and_ddp
    run_ranks(3, tmp_path, checks, "gloo", "cuda:0")


def test_dtensor_is_not_imported_and_a_group_is_needed():
    script = """if True:
        import sys, torch, exact_ops
        print("torch.distributed.tensor" in sys.modules)
        exact_ops.distributed.all_reduce(torch.ones(2))
    """
    process = run_python("-c", script)
    assert process.stdout.split() == ["False"]
    assert "all_reduce: call torch.distributed.init_process_group first" in process.stderr


def _rank_whose_peer_is_outside(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    groups, x = [dist.new_group(timeout=timedelta(seconds=2)) for _ in range(2)], torch.ones(9)
    exact_ops.distributed.all_reduce(x, groups[1])
    peers._SECONDS_BEFORE_WARNING = 0.5
    if rank == 0:
        advice = "may be outside reproducible"
        with exact_ops.reproducible():
            with (
                pytest.warns(RuntimeWarning, match=rf"ranks \[1\].*{advice}"),
                pytest.raises(RuntimeError, match=advice),
            ):
                dist.all_reduce(x, group=groups[0])
            with pytest.raises(RuntimeError, match=advice):  # it did take part before
                dist.all_reduce(x, group=groups[1])
    dist.barrier()


def test_a_rank_says_that_a_silent_peer_may_be_outside_the_block(tmp_path):
    torch.multiprocessing.spawn(_rank_whose_peer_is_outside, [tmp_path / "store"], nprocs=2)


def _rank_whose_peer_dies(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    model = torch.nn.Linear(2, 1)

    def step():
        for x in exact_ops.distributed.accumulate(model, torch.ones(4, 2)):
            model(x).backward()
            if rank == 1:
                os._exit(0)

    with pytest.raises(RuntimeError, match="another rank has left the loop early, died"):
        step()
    assert model.weight.grad is None


def test_accumulate_raises_long_before_the_timeout_if_a_rank_dies(tmp_path):
    torch.multiprocessing.spawn(_rank_whose_peer_dies, [tmp_path / "store"], nprocs=2)
