"""Runs the referee on tensors. It shares nothing with the ops, not even their type promotion."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable

import torch
from torch import Tensor

# Takes an op's operands and options, and gives the right result on the CPU.
Reference = Callable[..., Tensor]

_CHUNK = 1 << 16
_DTYPES = {
    getattr(torch, name): name
    for name in (
        *("bool", "uint8", "uint64", "int8", "int16", "int32", "int64"),
        *("float16", "bfloat16", "float32", "float64"),
        *("float8_e4m3fn", "float8_e5m2"),
    )
}


def as_cpu_tensor(operand: Any, float8: bool = False) -> Tensor:
    if isinstance(operand, Tensor):
        is_float8 = operand.is_floating_point() and operand.element_size() == 1
        if (
            operand.dtype not in _DTYPES
            or (is_float8 and not float8)
            or operand.layout is not torch.strided
        ):
            raise TypeError(f"the referee takes no {operand.layout} {operand.dtype} tensors")
        return operand.detach().resolve_neg().cpu()
    if isinstance(operand, float):
        return torch.tensor(operand, dtype=torch.float64, device="cpu")
    if isinstance(operand, int):
        return torch.tensor(
            operand, dtype=torch.int64 if operand < 2**63 else torch.uint64, device="cpu"
        )
    raise TypeError(f"the referee takes tensors, ints and floats, not {type(operand).__name__}")


def _stand_in(operand: Any) -> Any:
    if isinstance(operand, Tensor):
        return torch.ones([1] * min(operand.dim(), 1), dtype=operand.dtype, device="cpu")
    return type(operand)(1)


def result_dtype(typed_like: Callable[..., Tensor], operands: Sequence[Any]) -> torch.dtype:
    with torch.autocast("cpu", enabled=False):
        return typed_like(*map(_stand_in, operands)).dtype


def by_referee(rule: str, typed_like: Callable[..., Tensor]) -> Reference:
    """A rule of csrc/referee/contract.h, with the result's dtype of torch's op `typed_like`.

    With `straight_to`, a narrower float dtype, the last step is rounded to that instead.
    """

    def reference(*operands: Any, straight_to: torch.dtype | None = None) -> Tensor:
        tensors = [as_cpu_tensor(operand) for operand in operands]
        return evaluate(rule, tensors, result_dtype(typed_like, operands), straight_to)

    return reference


def evaluate(
    rule: str,
    operands: Sequence[Tensor],
    dtype: torch.dtype,
    straight_to: torch.dtype | None = None,
) -> Tensor:
    try:
        from .. import _referee
    except ImportError as error:
        raise ImportError(
            "exact_ops.testing: the referee is only in the pip package, not on the kernel hub"
        ) from error

    shape = torch.broadcast_tensors(*operands)[0].shape
    flat = [x if x.numel() == 1 else x.expand(shape).contiguous() for x in operands]
    result = torch.empty(shape, dtype=straight_to or dtype, device="cpu")

    def array(tensor: Tensor, start: int) -> tuple[str, int, int]:
        step = int(tensor.numel() > 1)
        return _DTYPES[tensor.dtype], tensor.data_ptr() + start * step * tensor.element_size(), step

    def evaluate_chunk(start: int) -> None:
        count = min(_CHUNK, result.numel() - start)
        arrays = [array(x, start) for x in flat]
        _referee.evaluate(rule, arrays, array(result, start), count, _DTYPES[dtype])

    starts, threads = range(0, result.numel(), _CHUNK), torch.get_num_threads()
    with ThreadPoolExecutor(threads) as pool:
        list((pool.map if min(len(starts), threads) > 1 else map)(evaluate_chunk, starts))
    return result


def converted(x: Tensor, dtype: torch.dtype, straight_to: torch.dtype | None = None) -> Tensor:
    """x as an op converts an operand and stores its result, whatever the floating-point mode."""
    return evaluate("div", [x, as_cpu_tensor(1.0)], dtype, straight_to)
