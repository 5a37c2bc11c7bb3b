"""Quantises weights to int8 with code that knows nothing of exact-ops."""

import torch

import exact_ops


def quantise(weights: torch.Tensor) -> torch.Tensor:
    steps_per_unit = 127 / weights.abs().amax(dim=1, keepdim=True)
    return torch.round(weights * steps_per_unit).to(torch.int8)


torch.manual_seed(0)
weights = torch.randn(1024, 1024).bfloat16()

with exact_ops.mode():
    codes = quantise(weights)

moved = int((quantise(weights) != codes).sum())
print(f"torch's own division puts {moved} of {codes.numel()} weights in another bin")
