"""matmul and linear: each real dot product, with its bias, rounded once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor

from .._core import arguments, batches
from .._core.numbers import holds
from .._core.op import Derivatives, Op, ShapeRules
from .._core.operators import call_any
from .steps import Arithmetic, Like

__all__ = ["linear", "matmul"]

# Gives a @ b as the gradient of an operand.
Multiply = Callable[[Arithmetic, Tensor, Tensor, Like], Tensor]

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def is_linear(op: Op) -> bool:
    """Whether b's lines are its rows, and there is a bias."""
    return op.arity == 3


def result_shape(op: Op, a: Tensor, b: Tensor) -> list[Any]:
    """A vector is one row or column, which the result has no dimension for."""
    if not (a.dim() and b.dim()):
        raise op.error("both operands need at least one dimension")
    of_terms, of_columns = (-1, -2) if is_linear(op) or b.dim() == 1 else (-2, -1)
    batches.check_equal(op, a.shape[-1], b.shape[of_terms], "the number of terms", a, b)
    batch = batches.broadcast(op, [a.shape[:-2], b.shape[:-2]], a, b)
    return [*batch, *a.shape[-2:-1], *([b.shape[of_columns]] if b.dim() > 1 else [])]


def _result_like(
    op: Op, tensors: Sequence[Tensor], settings: Sequence[Any], device: torch.device
) -> Tensor:
    unrounded = [2] * (settings[-1] is torch.float64)
    return torch.empty(
        result_shape(op, *tensors[:2]) + unrounded, dtype=settings[-1], device=device
    )


def _batched(
    op: Op, info: Any, dimensions: tuple[int | None, ...], *given: Any
) -> tuple[Tensor, int]:
    """Under vmap, a batch is one more dimension to broadcast over."""
    a, b = map(batches.with_batch_first, given[:2], dimensions)
    dropped = [d for d, x in ((-2, a), (-1, b)) if x.dim() == 2]
    a = a.unsqueeze(-2) if -2 in dropped else a
    b = b.unsqueeze(-2 if is_linear(op) else -1) if -1 in dropped else b
    rank, third = max(a.dim(), b.dim()), given[2]  # the bias, or a setting
    if isinstance(third, Tensor):
        third = batches.with_rank(
            batches.with_batch_first(third, dimensions[2]), rank - len(dropped)
        )
        for d in reversed(dropped):
            third = third.unsqueeze(d)
        if dimensions[2] is not None:
            a = a.expand(info.batch_size, *a.shape[1:])
    a, b = (batches.with_rank(x, rank) for x in (a, b))
    return op.differentiable(a, b, third, *given[3:]).squeeze(dropped), 0


# _transforms/sharded_products.py takes the place of rules for DTensor.
PRODUCTS = ShapeRules(_result_like, _batched, None)

_define = partial(Op, PRODUCTS, floats=batches.SHORT_FLOATS)


def result_dtype(op: Op, tensors: Sequence[Any], out_dtype: Any) -> torch.dtype:
    dtype = batches.check_operands(op, tensors)
    if arguments.checked_dtype(op, out_dtype, dtype) not in (dtype, torch.float32):
        raise op.error(f"out_dtype must be float32 or, like input, {dtype}, not {out_dtype}")
    if hasattr(tensors[0], "device_mesh") or hasattr(tensors[1], "device_mesh"):
        PRODUCTS.before_dtensor()
    return out_dtype or dtype


def rounded_product(x: Arithmetic, a: Tensor, b: Tensor, like: Like, hides: bool = False) -> Tensor:
    return x.to(like.dtype).along(MATMUL, [a, b], hides)


def _summed(multiply: Multiply, x: Arithmetic, a: Tensor, b: Tensor, like: Like) -> Tensor:
    """a @ b, as an operand's gradient. The batch that it was broadcast over joins the terms."""
    rank = max(a.dim(), b.dim())
    if a.dim() == b.dim() == len(like.shape) == 2:
        return multiply(x, a, b, like)
    a, b = (y[(None,) * (rank - y.dim())] if y.dim() < rank else y for y in (a, b))
    added, own = rank - max(len(like.shape), 2), like.shape[:-2]
    widened = [d for d, size in enumerate(own, added) if holds(size == 1)]
    if summed := [*range(added), *widened]:
        kept = [d for d in range(rank - 2) if d not in summed]
        a = batches.flattened(a.permute(*kept, rank - 2, *summed, rank - 1), len(kept) + 1, rank)
        b = batches.flattened(b.permute(*kept, *summed, rank - 2, rank - 1), len(kept), rank - 1)
    return multiply(x, a, b, like).view(like.shape)


def _as_matrices(g: Tensor, likes: Sequence[Like]) -> Tensor:
    g = g.unsqueeze(-1) if len(likes[1].shape) == 1 else g
    return g.unsqueeze(-2) if len(likes[0].shape) == 1 else g


def _as_rows(x: Tensor) -> Tensor:
    return x.unsqueeze(0) if x.dim() == 1 else x


def gradients_of_matmul(multiply: Multiply) -> tuple[Callable[..., Tensor], ...]:
    return (
        lambda x, g, likes, b: _summed(
            multiply, x, _as_matrices(g, likes), b.mT if b.dim() > 1 else _as_rows(b), likes[0]
        ),
        lambda x, g, likes, a: _summed(
            multiply, x, _as_rows(a).mT, _as_matrices(g, likes), likes[1]
        ),
    )


def gradients_of_linear(multiply: Multiply) -> tuple[Callable[..., Tensor], ...]:
    return (
        lambda x, g, likes, b: _summed(multiply, x, _as_matrices(g, likes), _as_rows(b), likes[0]),
        lambda x, g, likes, a: _summed(
            multiply, x, _as_matrices(g, likes).mT, _as_rows(a), likes[1]
        ),
        lambda x, g, likes: x.sum_to(g, likes[2]),
    )


def _joined(pairs: Sequence[Any], b_dim: int) -> list[Tensor]:
    """Factors whose product is the sum of the pairs' products."""
    a, b = zip(*(pair for pair in pairs if pair[0] is not None and pair[1] is not None))
    return [batches.joined(a, -1), batches.joined(b, b_dim if b[0].dim() > 1 else -1)]


def matmul(
    input: Tensor, other: Tensor, *, out_dtype: torch.dtype | None = None, out: Tensor | None = None
) -> Tensor:
    """Each real dot product, rounded once."""
    return call_any(MATMUL, (input, other), out, out_dtype=out_dtype)


def _resolve_matmul(input: Any, other: Any, out_dtype: Any) -> tuple[Any, ...]:
    dtype = result_dtype(MATMUL, (input, other), out_dtype)
    result_shape(MATMUL, input, other)
    return [input, other], False, dtype


MATMUL: Op = _define(
    matmul,
    resolve=_resolve_matmul,
    derivatives=Derivatives(
        (
            gradients_of_matmul(rounded_product)[0],
            lambda x, g, likes, a, hides: gradients_of_matmul(
                partial(rounded_product, hides=hides)
            )[1](x, g, likes, a),
        ),
        lambda x, t, a, b, hides: x.along(MATMUL, _joined([(t[0], b), (a, t[1])], -2), hides),
    ),
)


def linear(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    out_dtype: torch.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """input @ weight.T + bias, rounded once."""
    return call_any(LINEAR, (input, weight, bias), out, out_dtype=out_dtype)


def _is_usual_layer(op: Op, input: Any, weight: Any, bias: Any) -> bool:
    """A quick yes, as the checks that word an error take longer than a small product."""
    for x in (input, weight) if bias is None else (input, weight, bias):
        if type(x) not in _PLAIN_TYPES or x.dtype is not input.dtype or x.is_nested:
            return False
    shape = weight.shape
    return (
        input.dtype in op.floats
        and len(shape) == 2
        and input.shape[-1:] == shape[1:]
        and (bias is None or bias.shape == shape[:1])
    )


def resolve_linear(op: Op, input: Any, weight: Any, bias: Any, out_dtype: Any) -> tuple[Any, ...]:
    if out_dtype is None and _is_usual_layer(op, input, weight, bias):
        return [input, weight, bias], input.dtype
    dtype = result_dtype(op, (input, weight), out_dtype)
    if weight.dim() > 2:
        raise op.error(f"weight must be a matrix or a vector, not {list(weight.shape)}")
    shape = result_shape(op, input, weight)
    if bias is not None:
        arguments.check_tensor(op, "bias", bias)
        if bias.dtype not in (input.dtype, dtype):
            raise op.error(f"bias must have the dtype of input or the result, not {bias.dtype}")
        batches.check_broadcasts_to(op, "bias", bias, shape)
    return [input, weight, bias], dtype


def _tangent_of_linear(x: Any, t: Sequence[Any], a: Tensor, b: Tensor) -> Tensor:
    pairs = [(t[0], b), (a, t[1]), (a[..., :0], b[..., :0])]
    return x.along(LINEAR, [*_joined(pairs, -1), t[2]])


LINEAR: Op = _define(
    linear,
    resolve=lambda *given, **options: resolve_linear(LINEAR, *given, **options),
    derivatives=Derivatives(gradients_of_linear(rounded_product), _tangent_of_linear),
)
