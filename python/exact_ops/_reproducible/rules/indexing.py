"""Repeated indices"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Callable

import torch
from torch import Tensor
from torch.nn import functional

from ..._core.batches import SHORT_FLOATS
from ..._core.call import unwatched
from ..._core.errors import Refusal
from ..._core.numbers import holds
from ..._core.torch_private import is_in_compiler
from ..._defs import index_add, routines
from ..overlap import overlaps_itself
from .arithmetic import ready_to_cast
from .table import (
    aten,
    decomposed,
    for_each,
    has_no_floats,
    in_layout_of,
    require,
    rerouted,
    wide,
)

_MOST_TERMS_OF_KERNEL = 2048  # as in csrc/routines/layers/scatter.h


def _positions(shape: Sequence[int], device: torch.device) -> Tensor:
    return torch.arange(math.prod(shape), device=device).view(shape)


@rerouted("index_add", unless=has_no_floats, takes_out=True)
def _index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, **options: Any) -> Tensor:
    """The exact op."""
    return index_add(x, dim, index, source, **options)


def _are_few(places: Tensor, size: int) -> bool:
    """Whether sorting them is quicker than a pass over all that they could name."""
    return holds(16 * places.numel() + 4096 < size)


def _last_writers(places: Tensor, size: int) -> Tensor:
    """For each write, the last one to the same place."""
    if _are_few(places, size):
        _nothing([size], places.device).index_select(0, places)
        ascending, order = places.sort(stable=True)
        return order[torch.searchsorted(ascending, places.contiguous(), right=True) - 1]
    order = _positions(places.shape, places.device)
    return places.new_zeros(size).scatter_reduce_(0, places, order, "amax")[places]


def _nothing(shape: Sequence[int], device: torch.device) -> Tensor:
    """Takes no memory. Indexing it checks the indices."""
    return torch.zeros((), dtype=torch.bool, device=device).expand(shape)


def _flat_places(shape: Sequence[int], indices: Sequence[Tensor], device: torch.device) -> Tensor:
    """Of what these indices name in a contiguous tensor."""
    numbers = [y for x in indices for y in (x.nonzero().unbind(1) if _is_mask(x) else [x])]
    places = aten.index(_nothing(shape, device), indices).long()
    for size, index in zip(shape, numbers):
        places = places * size + index.to(device, torch.int64) % max(size, 1)
    return places


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _has_no_order(
    x: Tensor, indices: Any, values: Tensor, accumulate: bool = False, *_: Any
) -> bool:
    if all(index is None or index.dtype is torch.bool for index in indices) and len(indices) == 1:
        return not accumulate
    return has_no_floats(x) if accumulate else values.numel() == 1


@rerouted("index_put_ _index_put_impl_", unless=_has_no_order)
def _index_put(
    x: Tensor, indices: Any, values: Tensor, accumulate: bool = False, *_: Any
) -> Tensor:
    """The last write to a place wins. With `accumulate`, as `index_add`."""
    require(values.dtype is x.dtype, "index_put", f"values are {values.dtype}, not {x.dtype}")
    dims: list[int] = []
    given: list[Tensor] = []
    dim = 0
    for index in indices:
        spanned = range(dim, dim + (index.dim() if _is_mask(index) else 1))
        if index is not None:
            dims, given = [*dims, *spanned], [*given, index]
        dim = spanned.stop
    target = x.movedim(dims, list(range(len(dims))))
    indexed, rest = target.shape[: len(dims)], target.shape[len(dims) :]
    rows = _flat_places(indexed, given, x.device)
    # In `values`, the indices' dimensions stand where adjacent indices do, and else first.
    first = dims[0] if dims and dims[-1] - dims[0] < len(dims) else 0
    values = values.to(x.device).expand((*rest[:first], *rows.shape, *rest[first:]))
    values = values.movedim(list(range(first, first + rows.dim())), list(range(rows.dim())))
    values = values.reshape(rows.numel(), *rest)
    places, size = rows.flatten(), math.prod(indexed)
    if accumulate and not _are_few(places, size):
        total = index_add(target.reshape(size, *rest), 0, places, values)
        target.copy_(total.view(target.shape))
        return x
    winners = _last_writers(places, size)
    if accumulate:
        values = index_add(aten.index(target, given).reshape(values.shape), 0, winners, values)
    target.index_put_(given, values[winners].view((*rows.shape, *rest)))  # type: ignore[arg-type]
    return x


@rerouted("index_copy_")
def _index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """The last write to a place wins."""
    if index.numel() > 1:
        require(index.shape == (source.shape[dim],), "index_copy", "needs an index for each row")
        source = source.index_select(dim, _last_writers(index, x.shape[dim]))
    return x.index_copy_(dim, index, source)


@rerouted("as_strided_scatter", takes_any=True)
def _as_strided_scatter(x: Tensor, source: Tensor, *layout: Any) -> Tensor:
    """Casts as `copy_`, and the last write to a place wins."""
    shape, strides, source = *layout[:2], ready_to_cast(source, x.dtype)
    if list(source.shape) == shape and overlaps_itself(shape, strides):
        size = sum((n - 1) * stride for n, stride in zip(shape, strides)) + 1
        places = _positions([size], x.device).as_strided(shape, strides).flatten()
        source = source.flatten()[_last_writers(places, size)].view(shape)
    return aten.as_strided_scatter(x, source, *layout)


@decomposed("put")
def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """As `index_put`."""
    require(index.numel() == source.numel(), "put", "needs an index for each element of source")
    return x.flatten().index_put((index.flatten(),), source.flatten(), accumulate).view(x.shape)


def _scattered(x: Tensor, dim: int, index: Tensor, source: Any) -> tuple[list[Tensor], Tensor]:
    """The writes as `index_put` takes them, for an `x` of at least one dimension."""
    _nothing(x.shape, x.device).gather(dim, index)
    rank = max(x.dim(), 1)
    if not index.numel():
        return [index.new_empty(0, dtype=torch.int64)] * rank, x.new_empty(0)
    index = torch.atleast_1d(index)
    indices = [
        index if d == dim % rank else _positions([n, *[1] * (rank - 1 - d)], x.device)
        for d, n in enumerate(index.shape)
    ]
    if not isinstance(source, Tensor):
        return indices, x.new_full(index.shape, source)
    source = torch.atleast_1d(source)
    fits = index.dim() == source.dim() and all(a <= b for a, b in zip(index.shape, source.shape))
    require(fits and source.dtype is x.dtype, "scatter", "src must cover index, in input's dtype")
    return indices, source[tuple(map(slice, index.shape))]


def _index_of_rows(x: Tensor, dim: int, index: Tensor, source: Any) -> Tensor | None:
    """The index as a vector, if it was expanded over whole slices, as in graph networks."""
    if not (isinstance(source, Tensor) and -x.dim() <= dim < x.dim() == index.dim() > 1):
        return None
    others = [d for d in range(x.dim()) if d != dim % x.dim()]
    is_expanded = all(
        holds(index.stride(d) == 0) and holds(index.shape[d] == x.shape[d] > 0) for d in others
    )
    if not (is_expanded and source.shape == index.shape and source.dtype is x.dtype):
        return None
    return index[tuple(0 if d in others else slice(None) for d in range(x.dim()))]


def _scatters_alike(x: Tensor, dim: int, index: Tensor, source: Any, reduce: Any = None) -> bool:
    """Whether the last write wins in torch too, or their order is of no account."""
    if reduce:
        return has_no_floats(x)
    has_dim = -index.dim() <= dim < index.dim() == x.dim()
    if (has_dim and holds(index.shape[dim] == 1)) or not isinstance(source, Tensor):
        return True
    if not (has_dim and x.is_cpu and not is_in_compiler() and index.numel()):
        return False
    # Its CPU kernel takes a line in order, on one thread, but would stop halfway at a bad index.
    least, most = index.aminmax()
    return 0 <= int(least) <= int(most) < x.shape[dim]


def _scattered_by_kernel(x: Tensor, dim: int, index: Tensor, source: Any, adds: bool) -> bool:
    """For short lines of indices, one for each line of `x`."""
    if is_in_compiler() or not (
        type(source) is Tensor and -x.dim() <= dim < x.dim() == index.dim()
    ):
        return False
    dim %= x.dim()
    before, after, terms = x.shape[:dim], x.shape[dim + 1 :], index.shape[dim]
    if not (
        x.dtype in SHORT_FLOATS
        and source.dtype is x.dtype
        and index.shape == source.shape == (*before, terms, *after)
        and index.numel()
        and terms <= _MOST_TERMS_OF_KERNEL
        and x.is_contiguous()
        and routines.run_on(x)
    ):
        return False
    _nothing(x.shape, x.device).gather(dim, index)
    lines = math.prod(before), -1, math.prod(after)
    operands = index.long().reshape(lines), source.contiguous().view(lines)
    routines.run("scatter", operands, [x.view(lines)], adds)
    return True


@decomposed("scatter_", unless=_scatters_alike)
def _scatter(x: Tensor, dim: int, index: Tensor, source: Any, reduce: Any = None) -> Tensor:
    """As `index_put`."""
    if reduce not in (None, "add"):
        raise Refusal(f"reduce={reduce!r} is not covered")
    if reduce and (rows := _index_of_rows(x, dim, index, source)) is not None:
        return x.index_add_(dim, rows, source)
    if not unwatched(_scattered_by_kernel, x, dim, index, source, reduce == "add"):
        aten.index_put_(torch.atleast_1d(x), *_scattered(x, dim, index, source), reduce == "add")
    return x


@decomposed("scatter_add_", unless=has_no_floats)
def _scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """As `index_put`."""
    return _scatter(x, dim, index, source, "add")


@rerouted("scatter_reduce", unless=has_no_floats)
def _scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    """Sums as `index_add`, and a mean divides that in float32. A zero `amax` or `amin` is +0."""
    if reduce == "prod":
        raise Refusal("reduce='prod' is not covered")
    if reduce not in ("sum", "mean"):
        return x.scatter_reduce(dim, index, source, reduce, include_self=include_self).add_(0)
    start, places = x, _index_of_rows(x, dim, index, source)
    if places is None:
        indices, values = _scattered(x, dim, index, source)
        places = _flat_places(x.shape or [1], indices, x.device).flatten()
        start, source, dim = x.flatten(), values.flatten(), 0
    start = start if include_self else start.index_fill(dim, places.long(), 0)
    if reduce == "sum":
        return index_add(start, dim, places, source).view(x.shape)
    counts = places.new_full([start.shape[dim]], include_self).index_add(
        0, places, torch.ones_like(places)
    )
    counts = counts.clamp(min=1).view(-1, *[1] * (start.dim() - 1 - dim % start.dim()))
    total = index_add(wide(start), dim, places, wide(source))
    return (total / counts.to(total.dtype)).to(x.dtype).view(x.shape)


@decomposed("index_reduce")
def _index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, *args: Any, **options: Any
) -> Tensor:
    """As `scatter_reduce`."""
    own, source = torch.atleast_1d(x, source)
    require(index.numel() == source.shape[dim], "index_reduce", "needs an index for each row")
    index = index.long().view(-1, *[1] * (own.dim() - 1 - dim % own.dim())).expand(source.shape)
    return own.scatter_reduce(dim, index, source, *args, **options).view(x.shape)


def _clamped(x: Tensor, indices: Any) -> list[Any]:
    return [y if y is None else y.clamp(-n, n - 1) for y, n in zip(indices, x.shape)]


@decomposed("_unsafe_masked_index_put_accumulate")
def _masked_index_put(x: Tensor, mask: Tensor, indices: Any, values: Tensor) -> Tensor:
    """As `index_put`."""
    return (
        aten.index_put(x, _clamped(x, indices), values.where(mask, 0), True)
        if x.numel()
        else x.clone()
    )


def _added_back(g: Tensor, shape: Sequence[int], dims: int, move: Callable[..., Tensor]) -> Tensor:
    """The gradient of `move`, which only picks elements from the last `dims` dimensions."""
    batch, own = shape[: len(shape) - dims], shape[len(shape) - dims :]
    places = move(_positions(own, g.device)).flatten()
    g = g.reshape(math.prod(batch), len(places))
    return g.new_zeros(len(g), math.prod(own)).index_add(1, places, g).view(shape)


@for_each(
    decomposed,
    " ".join(f"{kind}_pad{n}d_backward" for kind in ("reflection", "replication") for n in "123"),
)
def _pad_backward(name: str, g: Tensor, x: Tensor, padding: list[int]) -> Tensor:
    """The exact sum over the copies of each element."""
    pad = getattr(aten, name.removesuffix("_backward"))
    return _added_back(
        g, x.shape, len(padding) // 2, lambda y: pad(y[None].double(), padding).long()
    )


@decomposed("unfold_backward")
def _unfold_backward(g: Tensor, shape: list[int], dim: int, size: int, step: int) -> Tensor:
    """The exact sum over the copies of each element."""
    return _added_back(g, shape, len(shape), lambda y: y.unfold(dim, size, step))


@decomposed("col2im")
def _col2im(
    g: Tensor, size: list[int], kernel: Any, dilation: Any, padding: Any, stride: Any
) -> Tensor:
    """The exact sum over the copies of each element."""
    padded = [n + 2 * p for n, p in zip(size, padding)]
    total = _added_back(
        g,
        [*g.shape[:-2], g.shape[-2] // math.prod(kernel), *padded],
        2,
        lambda y: aten.im2col(y[None].double(), kernel, dilation, [0, 0], stride).long(),
    )
    return functional.pad(total, [-padding[1]] * 2 + [-padding[0]] * 2)


@for_each(decomposed, "adaptive_max_pool2d_backward adaptive_max_pool3d_backward")
def _max_pool_backward(name: str, g: Tensor, x: Tensor, *options: Any) -> Tensor:
    """The exact sum over the copies of each element."""
    dims = 2 if "2d" in name else 3
    zeros, index = g.new_zeros(x.shape).flatten(-dims), options[-1].flatten(-dims)
    return in_layout_of(x, zeros.scatter_add(-1, index, g.flatten(-dims)).view(x.shape))


@decomposed("max_unpool2d max_unpool3d")
def _max_unpool(x: Tensor, index: Tensor, size: list[int], *options: Any) -> Tensor:
    """The last write to a place wins."""
    require(x.shape == index.shape, "max_unpool", "needs an index for each element")
    x, index = x.flatten(-len(size)), index.flatten(-len(size))
    return x.new_zeros(*x.shape[:-1], math.prod(size)).scatter(-1, index, x).unflatten(-1, size)
