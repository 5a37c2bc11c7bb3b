"""An attention layer of transformers, on an engine's paged cache."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import fast
from .._core.torch_private import without_torch_dispatch
from .._defs import paged_attention
from .._defs.attention import LARGEST_FAST_HEAD
from .._reproducible.autocast import autocast
from .._reproducible.bypasses.dynamo import is_fast


class Pages(NamedTuple):
    """As `paged_attention` takes them."""

    query_starts: Tensor
    key_lengths: Tensor
    page_table: Tensor


def by_token(x: Tensor) -> Tensor:
    """From (1, heads, tokens, d), in the dtype in which the model's own attention would take it."""
    return autocast(x)[0].transpose(0, 1)


def store(cache: Tensor, places: tuple[Tensor, ...], new: Tensor) -> None:
    # Only padding shares a place, so it does not matter which write wins.
    new = by_token(new)
    with without_torch_dispatch():
        cache.index_put_(places, new)


def attend(
    query: Tensor, keys: Tensor, values: Tensor, pages: Pages, scale: Any, window: int | None
) -> tuple[Tensor, None]:
    """In the arithmetic that the block would give the model's own attention."""
    q = by_token(query)
    takes_fast = q.dtype is torch.bfloat16 and q.shape[-1] <= LARGEST_FAST_HEAD and is_fast()
    attention = fast.paged_attention if takes_fast else paged_attention
    return attention(q, keys, values, **pages._asdict(), scale=scale, window=window)[None], None


def rotates_by_length(config: Any) -> bool:
    """Whether its rotary embedding changes with the longest sequence in the batch."""
    ropes = getattr(config, "rope_parameters", None) or {}
    kinds = [own.get("rope_type") for own in (ropes, *ropes.values()) if isinstance(own, dict)]
    return any(kind in ("dynamic", "longrope") for kind in kinds)


def waits_for_host(model: Any, dtype: torch.dtype, has_fast: bool) -> bool:
    """If so, no CUDA graph can hold its step."""
    modules = [*model.modules()]
    has_experts = any("expert" in name for module in modules for name in vars(module))
    # Of all ways to run experts, only the fast grouped product leaves its offsets on the device.
    ways = {own.config._experts_implementation for own in modules if hasattr(own, "has_gate")}
    are_grouped = ways == {"grouped_mm"} and has_fast and dtype is torch.bfloat16
    is_split = any(hasattr(parameter, "device_mesh") for parameter in model.parameters())
    rotates = rotates_by_length(model.config.get_text_config())
    return (has_experts and not are_grouped) or is_split or rotates
