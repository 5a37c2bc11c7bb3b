"""Replays one run of AdamW on each device here. Every machine prints the same hash."""

import hashlib

import torch

import exact_ops
from exact_ops import optim


def replay(device: str) -> str:
    weights = torch.zeros(10_000, device=device, requires_grad=True)
    optimizer = optim.AdamW([weights], lr=0.01, weight_decay=0.1)
    generator = torch.Generator().manual_seed(0)
    for _ in range(100):
        # The same gradients everywhere. A model's would differ, outside reproducible().
        integers = torch.randint(-1000, 1000, weights.shape, generator=generator)
        weights.grad = exact_ops.div(integers, 1000).to(device)
        optimizer.step()
    return hashlib.sha256(bytes(weights.detach().view(torch.uint8).tolist())).hexdigest()[:16]


for device, name in exact_ops.backends().items():
    print(f"{device} ({name}): {replay(device)}")
