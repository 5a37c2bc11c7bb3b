"""Trains one small network in one process, split over ranks, and in data parallelism.

It starts its own ranks, on a GPU each if there are enough, and else on the CPU. Every machine
prints the same digests.
"""

import os
import sys
import tempfile

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import exact_ops
from exact_ops.distributed import accumulate


def network(device: str) -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 48), nn.GELU(), nn.Linear(48, 16)).to(device)


def train(name: str, model: nn.Module, batch: torch.Tensor, accumulates: bool = False) -> None:
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        optimizer.zero_grad()
        for x in accumulate(model, batch.chunk(12)) if accumulates else [batch]:
            (model(x) - x).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
    digest = exact_ops.digest(list(model.parameters()))  # every rank calls it
    if dist.get_rank() == 0:
        print(f"{name:24}{digest[:16]}")


def run_rank(rank: int, ranks: int, folder: str) -> None:
    device, backend = ("cuda", "nccl") if torch.cuda.device_count() >= ranks else ("cpu", "gloo")
    if device == "cuda":
        torch.cuda.set_device(rank)
    dist.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=ranks)
    mesh = dist.init_device_mesh(device, (ranks,))
    with exact_ops.reproducible():
        torch.manual_seed(1)
        batch = torch.randn(24, 16, device=device)
        train("one process", network(device), batch)
        plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
        train("tensor parallel", parallelize_module(network(device), mesh, plan), batch)

        share = batch.tensor_split(ranks)[rank]
        for name, megabytes in (("DDP", 25), ("DDP with tiny buckets", 0.001)):
            model = nn.parallel.DistributedDataParallel(network(device), bucket_cap_mb=megabytes)
            train(name, model, share)
        train("FSDP2", fully_shard(network(device), mesh=mesh), share)

        train("accumulate", network(device), batch, accumulates=True)
        train("accumulate with FSDP2", fully_shard(network(device), mesh=mesh), batch, True)
    dist.destroy_process_group()


if __name__ == "__main__":
    ranks = int(sys.argv[1]) if len(sys.argv) > 1 else 2
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # all ranks are on this machine
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run_rank, (ranks, folder), nprocs=ranks)
