"""Operands that expose a kernel's rounding errors, and `judge_kernel`, which tries them all."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor

from .._core.op import Op
from .._core.promotion import FLOATS, INTEGERS
from .._defs.quantization import QUANTIZE
from .._oracle.checks import CHECKS
from .._oracle.samples import Sampler
from ._judge import OpName, find, judge
from ._verdict import Verdict


def _sampler(dtype: torch.dtype, count: int, seed: int) -> Sampler:
    if dtype not in FLOATS | INTEGERS:
        raise ValueError(f"there are no test operands of {dtype!r}")
    if not isinstance(count, int) or count < 1:
        raise ValueError(f"count must be 1 or more, and an int, not {count!r}")
    return Sampler(count, seed)


def hard_cases(
    op: OpName,
    dtype: torch.dtype = torch.float32,
    count: int = 1 << 18,
    *,
    seed: int = 0,
    result_dtype: torch.dtype | None = None,
) -> tuple[Tensor, ...]:
    """The op's tensor operands, with results on or beside a rounding boundary.

    For quantize they are x and scale, and `result_dtype` is that of the codes. The sums, softmax
    and the norms get a matrix with rows of 256, and index_add its three tensors for dimension 0.
    The products and attention get matrices, with no bias or mask.
    """
    found, draw = find(op), _sampler(dtype, count, seed)
    if not found.takes(dtype):
        raise ValueError(f"{found.name} takes no {dtype} operands")
    if found is QUANTIZE:
        if result_dtype is None:
            raise TypeError(f"{found.name} needs a result_dtype")
        return tuple(CHECKS[found.name].hard_cases(draw, dtype, result_dtype))
    if dtype in INTEGERS and found.arity == 1 and found.shapes.is_pointwise:
        return (draw.structured(dtype),)
    return tuple(CHECKS[found.name].hard_cases(draw, dtype))


def edge_cases(
    dtype: torch.dtype = torch.float32, count: int = 1 << 18, *, seed: int = 0
) -> Tensor:
    """Values near the edges of the dtype: zeros, subnormals, powers of two, overflow and NaN."""
    return _sampler(dtype, count, seed).structured(dtype)


def random_bits(
    dtype: torch.dtype = torch.float32, count: int = 1 << 18, *, seed: int = 0
) -> Tensor:
    """Every bit pattern is as likely as any other, and so is every exponent."""
    return _sampler(dtype, count, seed).patterns(dtype)


def judge_kernel(
    kernel: Callable[..., Tensor],
    op: OpName,
    dtype: torch.dtype = torch.float32,
    *,
    device: torch.device | str = "cpu",
    count: int = 1 << 20,
    seed: int = 0,
    result_dtype: torch.dtype | None = None,
    **options: Any,
) -> Verdict:
    """Calls kernel(*operands) once, on contiguous vectors of `count` elements, and judges it.

    The vectors interleave hard cases, edge cases, random bits and ordinary values. `options` are
    those of `judge` and of the op; they do not reach the kernel. An op that is not pointwise gets
    only its `hard_cases`, which include all those kinds.
    """
    found = find(op)
    if found.shapes.is_pointwise:
        operands = _mixed_operands(
            found, dtype, count, seed, result_dtype, options.get("rounding_mode")
        )
    else:
        operands = list(hard_cases(found.name, dtype, count, seed=seed))
    result = kernel(*(x.to(device, copy=True) for x in operands))
    options["dtype" if found is QUANTIZE else "result_dtype"] = result_dtype
    options.update(zip(found.parameters, operands))
    return judge(result, found.name, **options)


def _mixed_operands(
    found: Op, dtype: torch.dtype, count: int, seed: int, result_dtype: Any, rounding_mode: Any
) -> list[Tensor]:
    each = -(-count // 4)
    hard = hard_cases(
        found.name, dtype, each if count > 0 else count, seed=seed, result_dtype=result_dtype
    )
    draw = Sampler(each, seed + 1)
    ordinary = draw.normal if dtype in FLOATS else draw.structured
    operands = [
        torch.stack(
            [
                x,
                draw.structured(dtype),
                draw.patterns(dtype),
                CHECKS[found.name].domain(ordinary(dtype)),
            ],
            1,
        ).flatten()[:count]
        for x in hard
    ]
    if dtype in INTEGERS and (found.divides_integers or rounding_mode):
        # A zero divisor and MIN / -1 both trap in hardware.
        a, b = operands
        b[(b == 0) | (b == -1) & (a == torch.iinfo(dtype).min)] = 1
    return operands
