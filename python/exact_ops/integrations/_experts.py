"""transformers spells a mixture's experts as `grouped_mm` or as `bmm`, and swaps the first for the
second while a GPU decodes. Under fast=True those two would have other bits."""

from __future__ import annotations

from contextlib import nullcontext
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from .. import fast
from .._core.after_import import after_import
from .._reproducible.bypasses.dynamo import is_fast


def _keep_grouped_experts(generation: Any) -> None:
    if swap := getattr(generation.GenerationMixin, "_optimize_model_for_decode", None):
        unless_fast = wraps(swap)(lambda model: nullcontext() if is_fast() else swap(model))
        generation.GenerationMixin._optimize_model_for_decode = unless_fast


def _group_batched_experts(moe: Any) -> None:
    if not (batched := getattr(moe, "_batched_linear", None)):
        return

    def grouped_if_fast(
        input: Tensor, weight: Tensor, bias: Tensor | None = None, is_transposed: bool = False
    ) -> Tensor:
        if not is_fast():
            return batched(input, weight, bias, is_transposed)
        kind = weight.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype
        if dtype is not torch.bfloat16:
            return batched(input, weight, bias, is_transposed)
        matrices = (weight if is_transposed else weight.mT).to(dtype)
        rows = input.to(weight.dtype).to(dtype).unsqueeze(1)
        result = fast.matmul(rows, matrices).squeeze(1)
        return result if bias is None else result.add_(bias)

    moe._batched_linear = grouped_if_fast


def install() -> None:
    after_import("transformers.generation.utils", _keep_grouped_experts)
    after_import("transformers.integrations.moe", _group_batched_experts)
