"""scaled_dot_product_attention. Its operator runs attention_{row_kernels,fused}.py."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from .._core import arguments, batches
from .._core.numbers import holds, require
from .._core.op import LIBRARY, Derivatives, Op, ShapeRules
from .._core.operators import call_any
from .._core.out import check_out_shape, common_device
from .._ops import ops
from .attention_fused import FusedAttention
from .attention_row_kernels import RowKernelAttention
from .attention_steps import Attention
from .random_bits import draw_key, why_no_key
from .steps import Arithmetic

__all__ = ["scaled_dot_product_attention"]

_NAME = "_scaled_dot_product_attention"
_ARGUMENTS = "Tensor a, Tensor b, Tensor c, Tensor? d, bool causal, float? scale, bool grouped"
_ARGUMENTS += ", float dropout, Tensor? seed"

Kind = TypeVar("Kind", bound=Attention)


def _batch_shape(operands: Sequence[Any], grouped: bool) -> list[Any]:
    q, k, v, _ = operands
    shapes = [[*x.shape[:-3], 1] if grouped else x.shape[:-2] for x in (k, v)]
    return batches.broadcast(ATTENTION, [q.shape[:-2], *shapes], q, k, v)


def _checked_shape(operands: Sequence[Any], grouped: bool) -> list[Any]:
    """That of the result."""
    q, k, v, mask = operands
    if min(q.dim(), k.dim(), v.dim()) < 2 + grouped:
        raise ATTENTION.error(f"query, key and value need at least {2 + grouped} dimensions")
    batches.check_equal(ATTENTION, q.shape[-1], k.shape[-1], "the size of a head", q, k)
    batches.check_equal(ATTENTION, k.shape[-2], v.shape[-2], "the number of keys", k, v)
    for x in (k, v) if grouped else ():
        heads, shared = q.shape[-3], x.shape[-3]
        divides = heads == 0 if holds(shared == 0) else heads % shared == 0
        if divides is not True:
            require(ATTENTION, divides, f"{heads} query heads are no multiple of {shared}")
    rows = [*_batch_shape(operands, grouped), q.shape[-2]]
    if mask is not None:
        batches.check_broadcasts_to(ATTENTION, "attn_mask", mask, [*rows, k.shape[-2]])
    return [*rows, v.shape[-1]]


def _attention(kind: type[Kind], x: Arithmetic, *given: Any) -> Kind:
    *operands, causal, scale, grouped, dropout, seed = given
    return kind(x, operands, _batch_shape(operands, grouped), causal, scale, dropout, seed)


def _kernels(*given: Any) -> RowKernelAttention:
    """For plain tensors below autograd, where nothing has to see the steps."""
    kind = FusedAttention if given[0].is_cuda else RowKernelAttention
    return _attention(kind, Arithmetic(given[0].dtype, dual=False), *given)


def _forward(*given: Any) -> Tensor:
    common_device(ATTENTION, given[:4])
    _checked_shape(given[:4], given[6])
    return _kernels(*given[:-1]).result()


def _forward_into(*given: Any) -> None:
    *given_before, out = given
    common_device(ATTENTION, given[:4], out)
    result = _forward(*given_before)
    check_out_shape(ATTENTION, out, result.shape)
    try:
        ops._div_into.default(result, result.new_ones(()), result.dtype, out)
    except RuntimeError as cause:
        raise ATTENTION.error(str(cause).removeprefix("exact_ops.div: ")) from None


def _backward(g: Tensor, result: Tensor, wanted: int, *given: Any) -> tuple[Tensor, ...]:
    with torch.no_grad():
        found = _kernels(*given).gradients(g, result, [bool(wanted >> k & 1) for k in range(4)])
    return tuple(g.new_empty(0) if x is None else x.contiguous() for x in found)


def _fake_backward(g: Tensor, result: Tensor, wanted: int, *given: Any) -> tuple[Tensor, ...]:
    return tuple(
        x.new_empty(x.shape) if wanted >> k & 1 else g.new_empty(0) for k, x in enumerate(given[:4])
    )


# The forms of csrc/torch/library.h. `wanted` has a bit for each operand.
for _schema, _kernel in {
    f"({_ARGUMENTS}, ScalarType dtype) -> Tensor": _forward,
    f"_bare({_ARGUMENTS}, ScalarType dtype) -> Tensor": _forward,
    f"_into({_ARGUMENTS}, ScalarType dtype, Tensor(a!) out) -> ()": _forward_into,
    f"_compiled({_ARGUMENTS}, int dtype) -> Tensor": _forward,
    f"_backward(Tensor gradient, Tensor result, int wanted, {_ARGUMENTS}) "
    "-> (Tensor, Tensor, Tensor, Tensor)": _backward,
}.items():
    _name = LIBRARY.define(_NAME + _schema)
    for _key in ("CPU", "CUDA", "XPU"):
        if ops._matmul.default.has_kernel_for_dispatch_key(getattr(torch.DispatchKey, _key)):
            LIBRARY.impl(_name, _kernel, _key)

BACKWARD = getattr(ops, f"{_NAME}_backward").default


def _result_like(
    op: Op, tensors: Sequence[Tensor], settings: Sequence[Any], device: torch.device
) -> Tensor:
    return torch.empty(_checked_shape(tensors, settings[2]), dtype=settings[-1], device=device)


def _batched(
    op: Op, info: Any, dimensions: tuple[int | None, ...], *given: Any
) -> tuple[Tensor, int]:
    """Under vmap, a batch is one more dimension to broadcast over."""
    if given[8] is not None:  # but each has its own seed, or all have the same
        calls = (
            [x if d is None else x.select(d, i) for x, d in zip(given, dimensions)]
            for i in range(info.batch_size)
        )
        return torch.stack([op.differentiable(*own) for own in calls]), 0
    q, k, v, *mask = (
        batches.with_batch_first(x, d) for x, d in zip(given[:4], dimensions) if x is not None
    )
    rank, q = max(q.dim(), k.dim(), v.dim()), q.expand(info.batch_size, *q.shape[1:])
    tensors = [*(batches.with_rank(x, rank) for x in (q, k, v, *mask)), None][:4]
    return op.differentiable(*tensors, *given[4:]), 0


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """matmul(e, value) / sum(e), with e = exp(s - max(s)) for the scaled and masked scores s."""
    return call_any(
        ATTENTION,
        (query, key, value, attn_mask),
        out,
        dropout_p=dropout_p,
        is_causal=is_causal,
        scale=scale,
        enable_gqa=enable_gqa,
    )


def _resolve(
    q: Any, k: Any, v: Any, mask: Any, dropout_p: Any, is_causal: Any, scale: Any, enable_gqa: Any
) -> tuple[Any, ...]:
    dtype = batches.check_operands(ATTENTION, (q, k, v))
    arguments.check_flag(ATTENTION, "is_causal", is_causal)
    arguments.check_flag(ATTENTION, "enable_gqa", enable_gqa)
    dropout = float(arguments.checked_real(ATTENTION, "dropout_p", dropout_p))
    if not 0 <= dropout <= 1:
        raise ATTENTION.error(f"dropout_p must lie in [0, 1], but is {dropout_p}")
    if dropout and hasattr(q, "device_mesh"):
        raise ATTENTION.error("dropout_p must be 0 for a DTensor")
    if dropout and (cause := why_no_key(q.device)):
        raise ATTENTION.error(cause)
    if scale is not None:
        scale = float(arguments.checked_real(ATTENTION, "scale", scale))
    if mask is not None:
        arguments.check_tensor(ATTENTION, "attn_mask", mask)
        if mask.dtype not in (torch.bool, torch.float32, dtype):
            raise ATTENTION.error(
                f"attn_mask must be bool, float32 or, like query, {dtype}, not {mask.dtype}"
            )
    _checked_shape((q, k, v, mask), enable_gqa)
    return (
        [q, k, v, mask],
        is_causal,
        scale,
        enable_gqa,
        dropout,
        draw_key() if dropout else None,
        dtype,
    )


def _gradients(
    x: Any,
    g: Tensor,
    wanted: Sequence[bool],
    result: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    d: Any,
    causal: bool,
    scale: Any,
    grouped: bool,
    dropout: float,
    seed: Any,
) -> Sequence[Tensor | None]:
    given = a, b, c, d, causal, scale, grouped, dropout, seed
    if x.is_watched():
        return _attention(Attention, x, *given).gradients(g, result, wanted)
    return BACKWARD(g, result, sum(used << k for k, used in enumerate(wanted)), *given)


# The rules for DTensor are in _transforms/sharded_attention.py.
_SHAPES = ShapeRules(_result_like, _batched, None)

ATTENTION: Op = Op(
    _SHAPES,
    scaled_dot_product_attention,
    floats=batches.SHORT_FLOATS,
    resolve=_resolve,
    derivatives=Derivatives(
        _gradients,
        lambda x, t, result, a, b, c, d, causal, scale, grouped, dropout, seed: _attention(
            Attention, x, a, b, c, d, causal, scale, grouped, dropout, seed
        ).tangent(t, result),
        (BACKWARD, _fake_backward),
    ),
)
