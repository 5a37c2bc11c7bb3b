"""softmax and the norms: formulas whose steps are each rounded to float32.

The gradients have fused kernels, in csrc/math/rows/formulas.h. Here they stand again as separate
ops, with the same bits, for whatever has to see into them: higher derivatives, vmap and DTensor.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor

from .._core import arguments, lines
from .._core.op import Derivatives, Op
from .._core.operators import call_any
from .._core.promotion import FLOATS
from .._ops import ops
from .arithmetic import RSQRT
from .functions import EXP
from .sums import MEAN, SUM, cast

__all__ = ["layer_norm", "log_softmax", "rms_norm", "softmax"]


_define = partial(Op, lines.LINES, floats=FLOATS - {torch.float64})


def _check_result(op: Op, dtype: torch.dtype) -> None:
    if dtype not in FLOATS:
        raise op.error(f"the result must be a float, not {dtype}")
    if dtype not in op.floats:
        raise op.error(
            f"{dtype} results are not supported, as the formula's steps are rounded to float32; "
            "convert to float32"
        )


def _row_sum(x: Any, terms: Tensor, dim: int) -> Tensor:
    return x.wide.along(SUM, [terms], lines.dimension_bits([dim][: terms.dim()]), True)


def _define_softmax(
    function: Any, gradient: Callable[..., Tensor], tangent: Callable[..., Tensor]
) -> Op:
    def resolve(input: Any, dim: Any, dtype: Any) -> tuple[Any, ...]:
        arguments.check_tensor(op, "input", input)
        _check_result(op, dtype := arguments.checked_dtype(op, dtype, input.dtype))
        dim = arguments.checked_dim(op, dim, input.dim())
        return [cast(input, dtype)], dim, dtype

    def gradients(x: Any, g: Tensor, result: Tensor, dim: int) -> list[Tensor]:
        return [fused(result, g, dim) if x.may_fuse(g) else gradient(x, g, result, dim)]

    fused = getattr(ops, f"_{function.__name__}_backward").default
    op: Op = _define(
        function,
        resolve=resolve,
        along=lines.Along(),
        derivatives=Derivatives(
            gradients,
            lambda x, t, result, dim: tangent(x, t[0], result, dim),
            (fused, lambda result, g, dim: result.new_empty(result.shape)),
        ),
    )
    return op


def softmax(
    input: Tensor, dim: int, dtype: torch.dtype | None = None, *, out: Tensor | None = None
) -> Tensor:
    """e / sum(e), with e = exp(input - max(input))."""
    return call_any(SOFTMAX, (input,), out, dim=dim, dtype=dtype)


def _softmax_slope(x: Any, g: Tensor, y: Tensor, dim: int) -> Tensor:
    return x.mul(x.wide.sub(g, _row_sum(x, x.wide.mul(g, y), dim)), y)


SOFTMAX = _define_softmax(softmax, _softmax_slope, _softmax_slope)


def log_softmax(
    input: Tensor, dim: int, dtype: torch.dtype | None = None, *, out: Tensor | None = None
) -> Tensor:
    """d - log(sum(exp(d))), with d = input - max(input)."""
    return call_any(LOG_SOFTMAX, (input,), out, dim=dim, dtype=dtype)


def log_softmax_gradient(x: Any, g: Tensor, y: Tensor, dim: int) -> Tensor:
    total = x.wide.mul(_row_sum(x, g, dim), -1)
    return cast(x.wide.fma(x.wide.run(EXP, y), total, g), x.dtype, x.dual)


def _log_softmax_tangent(x: Any, t: Tensor, y: Tensor, dim: int) -> Tensor:
    return x.sub(t, _row_sum(x, x.wide.mul(t, x.wide.run(EXP, y)), dim))


LOG_SOFTMAX = _define_softmax(log_softmax, log_softmax_gradient, _log_softmax_tangent)


def _resolve_norm(
    op: Op, input: Any, weights: Sequence[Any], shape: Any, eps: Any
) -> tuple[Any, ...]:
    arguments.check_tensor(op, "input", input)
    _check_result(op, input.dtype)
    if not isinstance(shape, (list, tuple)) or not all(hasattr(n, "__index__") for n in shape):
        raise op.error(f"normalized_shape must be a sequence of ints, not {shape!r}", TypeError)
    if not shape:
        raise op.error("normalized_shape must have at least one dimension")
    arguments.check_shape(op, "the end of input's shape", input.shape[-len(shape) :], shape)
    dtypes = set()
    for name, x in zip(op.parameters[1:], weights):
        if x is not None:
            arguments.check_tensor(op, name, x)
            arguments.check_shape(op, f"{name}'s shape", x.shape, shape)
            if x.dtype not in (input.dtype, torch.float32):
                raise op.error(
                    f"{name} must be float32 or, like input, {input.dtype}, not {x.dtype}"
                )
            dtypes.add(x.dtype)
    if len(dtypes) > 1:
        raise op.error("weight and bias must have the same dtype")
    return [input, *weights], len(shape), float(arguments.checked_real(op, "eps", eps)), input.dtype


class _Normalised:
    """The rows of `a` before any weight, as `n`, in steps that autograd can follow."""

    def __init__(self, x: Any, a: Tensor, dims: int, eps: float, centred: bool) -> None:
        self.x, self.centred = x.wide, centred
        self.dims = lines.dimension_bits(range(a.dim() - dims, a.dim()))
        d = self._centre(a)
        self.scale = self.x.run(RSQRT, self.x.add(self._mean(self.x.mul(d, d)), eps))
        self.n = self.x.mul(d, self.scale)

    def _mean(self, terms: Tensor) -> Tensor:
        return self.x.along(MEAN, [terms], self.dims, True)

    def _centre(self, terms: Tensor) -> Tensor:
        return self.x.sub(terms, self._mean(terms)) if self.centred else terms

    def slope(self, h: Tensor) -> Tensor:
        """h times the Jacobian of `n`, which is symmetric."""
        x = self.x
        along_n = x.mul(self._mean(x.mul(h, self.n)), -1)
        return x.mul(x.fma(self.n, along_n, self._centre(h)), self.scale)


def _norm_derivatives(name: str, centred: bool) -> Derivatives:
    fused = getattr(ops, f"_{name}_backward").default

    def gradients(
        x: Any,
        g: Tensor,
        wanted: Sequence[bool],
        likes: Any,
        a: Tensor,
        b: Any,
        dims: int,
        eps: float,
    ) -> list[Tensor | None]:
        def over_rows(terms: Tensor, position: int) -> Tensor:
            leading = lines.dimension_bits(range(a.dim() - dims))
            return x.to(likes[position].dtype).along(SUM, [terms], leading, False)

        if not any(wanted[:2]):
            of_a = of_weight = None
        elif x.may_fuse(g):
            of_a, of_weight = fused(a, g, b, dims, eps, wanted[1])
        else:
            row = _Normalised(x, a, dims, eps, centred)
            of_a = cast(row.slope(g if b is None else x.wide.mul(g, b)), x.dtype, x.dual)
            of_weight = over_rows(x.wide.mul(g, row.n), 1) if wanted[1] else None
        return [of_a, of_weight, *(over_rows(g, 2) if used else None for used in wanted[2:])]

    def tangent(x: Any, t: Sequence[Any], a: Tensor, b: Any, dims: int, eps: float) -> Tensor:
        row = _Normalised(x, a, dims, eps, centred)
        total = torch.full_like(row.n, -0.0)
        if t[0] is not None:
            total = x.wide.mul(row.slope(t[0]), 1 if b is None else b)
        for factor, part in zip((row.n, 1), t[1:]):
            if part is not None:
                total = x.wide.fma(factor, part, total)
        return cast(total, x.dtype, x.dual)

    def fake(a: Tensor, g: Tensor, b: Any, dims: int, eps: float, wants_b: bool) -> Any:
        like = a if b is None else b
        return a.new_empty(a.shape), like.new_empty(like.shape if wants_b and like is b else 0)

    return Derivatives(gradients, tangent, (fused, fake))


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """(input * rsqrt(mean(input * input) + eps)) * weight. `eps` defaults to float32's epsilon."""
    return call_any(RMS_NORM, (input, weight), out, normalized_shape=normalized_shape, eps=eps)


RMS_NORM: Op = _define(
    rms_norm,
    resolve=lambda input, weight, normalized_shape, eps: _resolve_norm(
        RMS_NORM, input, [weight], normalized_shape, 2.0**-23 if eps is None else eps
    ),
    along=lines.AlongLast(),
    derivatives=_norm_derivatives("rms_norm", centred=False),
)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """(d * rsqrt(mean(d * d) + eps)) * weight + bias, with d = input - mean(input).

    `cudnn_enable` has no effect, as in torch.
    """
    options = {"normalized_shape": normalized_shape, "eps": eps, "cudnn_enable": cudnn_enable}
    return call_any(LAYER_NORM, (input, weight, bias), out, **options)


LAYER_NORM: Op = _define(
    layer_norm,
    resolve=lambda input, *weights, normalized_shape, eps, cudnn_enable: _resolve_norm(
        LAYER_NORM, input, weights, normalized_shape, eps
    ),
    along=lines.AlongLast(),
    derivatives=_norm_derivatives("layer_norm", centred=True),
)
