"""Starts the ranks of a test, and has the oracle for sums over them."""

import math
import os
from datetime import timedelta
from fractions import Fraction

import pytest
import torch
import torch.distributed as dist

needs_distributed = pytest.mark.skipif(
    not dist.is_available(), reason="this torch has no distributed package"
)


def _rank(rank, ranks, store, backend, device, checks):
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    options = {"rank": rank, "world_size": ranks, "timeout": timedelta(seconds=120)}
    dist.init_process_group(backend, f"file://{store}", **options)
    for check in checks:
        check(device)
    dist.barrier()
    dist.destroy_process_group()


def run_ranks(ranks, folder, checks, backend="gloo", device="cpu"):
    """Each rank calls each check with the device."""
    arguments = ranks, folder / "store", backend, torch.device(device), checks
    torch.multiprocessing.spawn(_rank, arguments, nprocs=ranks)


def _rounded(value, dtype):
    limits = torch.finfo(dtype)
    if not value:
        return 0.0
    size = abs(value)
    binade = Fraction(2) ** (size.numerator.bit_length() - size.denominator.bit_length())
    binade = binade / 2 if binade > size else binade
    step = max(binade, Fraction(limits.smallest_normal)) * Fraction(limits.eps)
    size = round(size / step) * step  # ties go to even
    return (math.inf if size > limits.max else float(size)) * (1 if value > 0 else -1)


def real_sum(terms, divisor=1):
    """Over the first dimension, in fractions, and then rounded once."""

    def total(column):
        if special := [x for x in column if not math.isfinite(x)]:
            return sum(special)
        return _rounded(sum(map(Fraction, column)) / divisor, terms.dtype)

    columns = terms.reshape(len(terms), terms[0].numel()).T.tolist()
    totals = torch.tensor([*map(total, columns)], dtype=torch.float64)
    return totals.to(terms.dtype).view(terms.shape[1:])
