"""Sorting and selection"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._core.batches import SHORT_FLOATS
from ..._core.errors import Refusal
from ..._defs import routines
from .reductions import without
from .table import aten, decomposed, for_each, require, rerouted

# Of Selection in csrc/routines/layers/select.h.
_ALL, _MEDIAN, _MOST_SORTED = -1, -2, 256


@rerouted("sort")
def _sort(x: Tensor, dim: int = -1, descending: bool = False, stable: Any = None) -> Any:
    """Stable. The two zeros tie, and NaNs tie above all else."""
    keys = (x + 0).masked_fill_(x.isnan(), math.nan) if x.is_floating_point() else x
    order = keys.sort(dim=dim, descending=descending, stable=True).indices
    return x.gather(dim, order), order


def _places(x: Tensor, dim: int, values: Tensor, descending: bool, rank: int) -> Tensor:
    """Where `_sort` would have found the values that torch has selected."""
    rows, values = (y.movedim(dim, -1).contiguous() for y in (x, values))
    places = torch.zeros_like(values, dtype=torch.int64)
    views = [y.view(-1, y.shape[-1]) for y in (rows, values, places)]
    routines.run("select", views[:2], views[2:], descending, rank)
    return places.movedim(-1, dim).contiguous()


def _may_select(x: Tensor) -> bool:
    return x.dtype in SHORT_FLOATS and x.dim() > 0 and x.numel() > 0


def _select_top(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    if not (_may_select(x) and 0 < k <= x.shape[dim]) or k > max(_MOST_SORTED, x.shape[dim] // 4):
        return None
    order = _places(x, dim, x.topk(k, dim, largest, sorted=False).values, largest, _ALL)
    if k > _MOST_SORTED:
        order = order.gather(dim, _sort(x.gather(dim, order), dim, largest)[1])
    return x.gather(dim, order), order


def _select_one(name: str, x: Tensor, *args: Any) -> Any:
    """For `kthvalue` and the medians."""
    if not _may_select(x):
        return None
    if not args:
        # A GPU selects from one long row with one block of threads, which a sort outruns.
        return _select_one(name, x.flatten(), 0)[0] if x.is_cpu else None
    k, args = (args[:1], args[1:]) if name == "kthvalue" else ((), args)
    dim, keepdim = args[0] if args else -1, len(args) > 1 and args[1]
    place = _places(
        x, dim, getattr(aten, name)(x, *k, dim, True)[0], False, k[0] - 1 if k else _MEDIAN
    )
    return tuple(without(y, [dim], keepdim) for y in (x.gather(dim, place), place))


@rerouted("topk", kernel=_select_top)
def _topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    """By that sort."""
    require(0 <= k <= (x.shape[dim] if x.dim() else 1), "topk", f"k = {k} is out of range")
    return tuple(
        y.narrow(dim, 0, k).clone(memory_format=torch.contiguous_format) if x.dim() else y
        for y in _sort(x, dim, largest)
    )


def _at_place(ordered: Any, dim: int, keepdim: bool, place: Tensor) -> tuple[Tensor, ...]:
    return tuple(without(y.gather(dim, place), [dim], keepdim) for y in ordered)


@decomposed("kthvalue", kernel=partial(_select_one, "kthvalue"))
def _kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    """By that sort."""
    require(1 <= k <= (x.shape[dim] if x.dim() else 1), "kthvalue", f"k = {k} is out of range")
    place = torch.full_like(x.isnan().any(dim, True), k - 1, dtype=torch.int64)
    return _at_place(x.sort(dim), dim, keepdim, place)


def _is_empty(x: Tensor, dim: int | None = None, keepdim: bool = False) -> bool:
    return not x.numel() and (dim is not None or x.is_floating_point())


@for_each(decomposed, "median", unless=_is_empty, kernel=partial(_select_one, "median"))
@for_each(decomposed, "nanmedian", unless=_is_empty, kernel=partial(_select_one, "nanmedian"))
def _median(name: str, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """By that sort."""
    if dim is None:
        if not x.numel():
            raise Refusal("the median of no integers is a NaN that each device casts its own way")
        return _median(name, x.flatten(), 0)[0]
    numbers = (x == x).sum(dim, True)
    place = (numbers - 1).clamp(min=0) // 2
    if name == "median":
        place = torch.where(x.isnan().any(dim, True), numbers, place)
    return _at_place(x.sort(dim), dim, keepdim, place)


@decomposed("mode", unless=lambda x, *_: not x.numel())
def _mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> Any:
    """By that sort, the last of the least value that is most frequent."""
    if x.dim() == 0:
        return x.clone(), x.new_zeros([], dtype=torch.int64)
    ordered = x.movedim(dim, -1).sort(-1)
    places = torch.arange(x.shape[dim], device=x.device)
    starts = (places * (ordered[0] != ordered[0].roll(1, -1))).cummax(-1).values
    last = (places - starts).argmax(-1, True).movedim(-1, dim)
    return _at_place([y.movedim(-1, dim) for y in ordered], dim, keepdim, last)
