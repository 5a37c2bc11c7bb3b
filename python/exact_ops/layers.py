"""Layers for `kernels.kernelize`, which gives their `forward` to a model's own modules."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from ._defs.arithmetic import div, fma, rsqrt

__all__ = ["RMSNorm"]


def _product(a: Tensor, b: Tensor) -> Tensor:
    return fma(a, b, -0.0)  # a compiler would contract a * b with the addition after it


def _sum_in_fixed_order(terms: Tensor) -> Tensor:
    """Adds the last dimension's halves until one is left. torch.sum's order varies by device."""
    while (width := terms.shape[-1]) > 1:
        if width % 2:
            terms = nn.functional.pad(terms, (0, 1))
        half = (width + 1) // 2
        terms = terms[..., :half] + terms[..., half:]
    return terms


class RMSNorm(nn.Module):
    """Llama's RMSNorm with the same bits on every device. docs/hub.md has its steps and limits."""

    has_backward = True
    can_torch_compile = True

    # Attributes of the module that receives this `forward`.
    weight: Tensor
    variance_epsilon: float

    def forward(self, hidden_states: Tensor) -> Tensor:
        if not hidden_states.is_floating_point() or hidden_states.shape[-1:] != self.weight.shape:
            raise RuntimeError(
                f"exact_ops.layers.RMSNorm: expected floats whose last dimension is the weight's "
                f"{list(self.weight.shape)}, not {hidden_states.dtype} {list(hidden_states.shape)}"
            )
        x = hidden_states.to(torch.promote_types(hidden_states.dtype, torch.float32))
        mean_square = div(_sum_in_fixed_order(_product(x, x)), x.shape[-1])
        normalised = _product(x, rsqrt(fma(mean_square, 1, self.variance_epsilon)))
        return _product(self.weight, normalised.to(hidden_states.dtype))
