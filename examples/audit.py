"""Finds the lines of a model whose results are not correctly rounded."""

import torch

import exact_ops


def attention(x: torch.Tensor) -> torch.Tensor:
    x = x * torch.rsqrt(x.square().mean(dim=-1, keepdim=True) + 1e-6)
    scores = torch.exp(x @ x.T / x.shape[-1])
    return 0.9 / scores.sum(dim=-1, keepdim=True) * scores @ x


torch.manual_seed(0)
print(exact_ops.audit(attention, torch.randn(512, 48)))
