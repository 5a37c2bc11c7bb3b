"""sum, mean, cumsum and index_add: the real result, rounded once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._core import arguments, lines
from .._core.call import apply
from .._core.casts import saturated
from .._core.op import Derivatives, Op
from .._core.operators import call_any
from .._core.promotion import FLOATS, Number
from .._core.torch_private import set_forward_grad_enabled
from .arithmetic import DIV

__all__ = ["cumsum", "index_add", "mean", "sum"]


_define = partial(Op, lines.LINES)


def cast(x: Tensor, dtype: torch.dtype, dual: bool = False) -> Tensor:
    """As `x.to(dtype)`, but it saturates. Our own division converts in any floating-point mode."""
    if x.dtype is dtype:
        return x
    if dtype in FLOATS:
        return apply(DIV, (x, 1.0), dtype, dual=dual)
    if x.dtype not in FLOATS or dtype is torch.bool:
        return x.to(dtype)
    return saturated(x, dtype)


def _summed_dtype(op: Op, input: Any, dtype: Any) -> torch.dtype:
    arguments.check_tensor(op, "input", input)
    return arguments.checked_dtype(op, dtype, input.dtype if input.dtype in FLOATS else torch.int64)


def _resolve_reduction(op: Op, input: Any, dim: Any, keepdim: Any, dtype: Any) -> tuple[Any, ...]:
    dtype, rank = _summed_dtype(op, input, dtype), input.dim()
    arguments.check_flag(op, "keepdim", keepdim)
    if type(input) is not Tensor and hasattr(input, "device_mesh"):
        lines.LINES.before_dtensor()
    given = dim if isinstance(dim, (list, tuple)) else () if dim is None else (dim,)
    dims = [arguments.checked_dim(op, d, rank) for d in given]
    if len(set(dims)) < len(dims):
        raise op.error(f"dim names a dimension twice: {list(given)}")
    if dtype not in FLOATS:
        if not op.of_integers:
            raise op.error(f"the result must be a float, not {dtype}; pass a float as dtype")
        input = cast(input, dtype) if input.dtype in FLOATS else input
    elif input.dtype not in FLOATS or input.dtype.itemsize >= dtype.itemsize:
        input = cast(input, dtype)  # the kernels widen as they read
    return [input], lines.dimension_bits(dims if dims and rank else range(rank)), keepdim, dtype


def _spread(x: Any, g: Tensor, like: Any, dims: int, keepdim: bool) -> Tensor:
    if not keepdim:
        for d in lines.dimensions_in(dims, len(like.shape)):
            g = g.unsqueeze(d)
    return x.expand(cast(g, like.dtype, x.dual), like.shape)


def sum(
    input: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The real sum, rounded once."""
    return call_any(SUM, (input,), out, dim=dim, keepdim=keepdim, dtype=dtype)


SUM: Op = _define(
    sum,
    resolve=lambda input, dim, keepdim, dtype: _resolve_reduction(SUM, input, dim, keepdim, dtype),
    along=lines.Reducing(),
    of_integers=lambda a, dims, keepdim, dtype: torch.sum(
        a, lines.dimensions_in(dims, a.dim()), keepdim, dtype=dtype
    ),
    derivatives=Derivatives(
        lambda x, g, likes, dims, keepdim: [_spread(x, g, likes[0], dims, keepdim)],
        lambda x, t, dims, keepdim: x.along(SUM, t, dims, keepdim),
    ),
)


def mean(
    input: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The real sum over the count, rounded once."""
    return call_any(MEAN, (input,), out, dim=dim, keepdim=keepdim, dtype=dtype)


def _gradient_of_mean(x: Any, g: Tensor, likes: Any, dims: int, keepdim: bool) -> list[Tensor]:
    (like,) = likes
    count = math.prod(like.shape[d] for d in lines.dimensions_in(dims, len(like.shape)))
    return [_spread(x, x.div(g, count), like, dims, keepdim)]


MEAN: Op = _define(
    mean,
    resolve=lambda input, dim, keepdim, dtype: _resolve_reduction(MEAN, input, dim, keepdim, dtype),
    along=lines.Reducing(),
    derivatives=Derivatives(
        _gradient_of_mean, lambda x, t, dims, keepdim: x.along(MEAN, t, dims, keepdim)
    ),
)


def cumsum(
    input: Tensor, dim: int, *, dtype: torch.dtype | None = None, out: Tensor | None = None
) -> Tensor:
    """Each real prefix sum, rounded once."""
    return call_any(CUMSUM, (input,), out, dim=dim, dtype=dtype)


def _resolve_cumsum(input: Any, dim: Any, dtype: Any) -> tuple[Any, ...]:
    dtype = _summed_dtype(CUMSUM, input, dtype)
    dim = arguments.checked_dim(CUMSUM, dim, input.dim())
    return [cast(input, dtype)], dim, dtype


CUMSUM: Op = _define(
    cumsum,
    resolve=_resolve_cumsum,
    along=lines.Along(),
    of_integers=lambda a, dim, dtype: torch.cumsum(a, dim, dtype=dtype),
    derivatives=Derivatives(
        lambda x, g, dim: [x.along(CUMSUM, [g.flip(dim)], dim).flip(dim)],
        lambda x, t, dim: x.along(CUMSUM, t, dim),
    ),
)


def index_add(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    *,
    alpha: Number = 1,
    out: Tensor | None = None,
) -> Tensor:
    """input + alpha * (the sum of the rows of `source` that `index` sends there), rounded once."""
    return call_any(INDEX_ADD, (input, index, source), out, dim=dim, alpha=alpha)


def _checked_alpha(alpha: Any, dtype: torch.dtype) -> Any:
    alpha = arguments.checked_real(INDEX_ADD, "alpha", alpha)
    if isinstance(alpha, int) and not -(2**63) <= alpha < 2**64:
        raise INDEX_ADD.error("a Python int must lie in [-2**63, 2**64)", OverflowError)
    if dtype not in FLOATS:
        if alpha % 1 != 0:
            raise INDEX_ADD.error(f"alpha must be a whole number for {dtype} tensors, not {alpha}")
        return alpha
    if isinstance(alpha, int) and abs(alpha) > 2**53 and dtype is not torch.float64:
        # Rounded to odd, so that the way to float32 through float64 rounds once.
        alpha = (alpha >> 11 | bool(alpha % 2**11)) << 11
    return float(alpha)


def _resolve_index_add(
    input: Any, index: Any, source: Any, dim: Any, alpha: Any
) -> tuple[Any, ...]:
    for name, x in zip(INDEX_ADD.parameters, (input, index, source)):
        arguments.check_tensor(INDEX_ADD, name, x)
    dim, dtype = arguments.checked_dim(INDEX_ADD, dim, input.dim()), input.dtype
    if index.dtype not in (torch.int32, torch.int64) or index.dim() > 1:
        found = f"{index.dtype} {list(index.shape)}"
        raise INDEX_ADD.error(f"index must be an int32 or int64 vector, not {found}")
    if source.dtype is not dtype:
        raise INDEX_ADD.error(f"source must have input's dtype {dtype}, but has {source.dtype}")
    wanted = [index.numel() if d == dim else size for d, size in enumerate(input.shape)]
    arguments.check_shape(INDEX_ADD, "source's shape", source.shape, wanted)
    if not wanted:
        arguments.check_shape(INDEX_ADD, "index's shape", index.shape, [1] * index.dim())
    return [input, index, source], dim, _checked_alpha(alpha, dtype), dtype


def _index_add_integers(a: Tensor, b: Tensor, c: Tensor, dim: int, alpha: Any, _: Any) -> Tensor:
    try:
        return torch.index_add(a, dim, b, c, alpha=alpha)
    except (IndexError, RuntimeError) as cause:
        raise INDEX_ADD.error(cause) from None


class _IndexSelect(torch.autograd.Function):
    """torch's, but for its gradient, which is the exact index_add."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, dim: int, index: Tensor) -> Tensor:
        return x.index_select(dim, index)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        x, ctx.dim, index = inputs
        ctx.shape = x.shape
        ctx.save_for_backward(index)
        ctx.save_for_forward(index)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        (index,) = ctx.saved_tensors
        return index_add(g.new_zeros(ctx.shape), ctx.dim, index, g), None, None

    @staticmethod
    def jvp(ctx: Any, t: Tensor, *others: None) -> Tensor:  # type: ignore[override]
        with set_forward_grad_enabled(True):  # for an outer level of forward mode
            return t.index_select(ctx.dim, *ctx.saved_tensors)


def _gradients_of_index_add(
    x: Any, g: Tensor, wanted: Sequence[bool], b: Tensor, dim: int, alpha: float
) -> list[Tensor | None]:
    if not wanted[2]:
        return [g, None, None]
    rows = (_IndexSelect.apply if torch.is_grad_enabled() else torch.index_select)(g, dim, b)
    return [g, None, rows if alpha == 1 else x.mul(rows, alpha)]


def _tangent_of_index_add(
    x: Any, t: Sequence[Any], a: Tensor, b: Tensor, dim: int, alpha: float
) -> Tensor:
    if t[2] is None:
        return t[0].clone()
    return x.along(INDEX_ADD, [torch.zeros_like(a) if t[0] is None else t[0], b, t[2]], dim, alpha)


INDEX_ADD: Op = _define(
    index_add,
    resolve=_resolve_index_add,
    along=lines.AlongWithSource(),
    of_integers=_index_add_integers,
    derivatives=Derivatives(_gradients_of_index_add, _tangent_of_index_add),
)
