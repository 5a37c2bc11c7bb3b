"""vLLM's cache layout. This is all that touches it, and it runs without vLLM."""

from __future__ import annotations

from typing import Any, NamedTuple

from torch import Tensor

from .._paging import Pages, attend, store


class Step(NamedTuple):
    pages: Pages
    slots: Tensor  # for each token, or -1 for padding


def attend_in_cache(
    q: Tensor, k: Tensor, v: Tensor, cache: Tensor, step: Step, scale: Any, window: int | None
) -> tuple[Tensor, None]:
    """`cache` is (pages, key heads, page size, 2 * d). Its first page belongs to no sequence."""
    keys, values = cache.transpose(1, 2).chunk(2, -1)
    slots, size = step.slots[: k.shape[2]].clamp(min=0), keys.shape[1]
    places = slots // size, slots % size
    store(keys, places, k)
    store(values, places, v)
    return attend(q, keys, values, step.pages, scale, window)
