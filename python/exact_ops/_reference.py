"""Runs the referee on tensors. It shares nothing with the ops, not even their type promotion."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable

import torch
from torch import Tensor

_CHUNK = 1 << 16

# The number of operands, and a torch op whose result has the op's dtype.
_OPS: dict[str, tuple[int, Callable[..., Any]]] = {
    "div": (2, torch.div),
    "floor_divide": (2, torch.floor_divide),
    "remainder": (2, torch.floor_divide),
    "fmod": (2, torch.floor_divide),
    "reciprocal": (1, torch.reciprocal),
    "sqrt": (1, torch.sqrt),
    "rsqrt": (1, torch.rsqrt),
    "fma": (3, lambda a, b, c: torch.as_tensor(a * b + c, device="cpu")),
    "lerp": (3, torch.lerp),
    "addcdiv": (3, torch.addcdiv),
    "addcmul": (3, torch.addcmul),
}
_DIVISIONS = {None: "div", "floor": "floor_divide", "trunc": "trunc_divide"}
_DTYPES = {
    getattr(torch, name): name
    for name in [
        "bool",
        "uint8",
        "uint64",
        "int8",
        "int16",
        "int32",
        "int64",
        "float16",
        "bfloat16",
        "float32",
        "float64",
    ]
}


def as_cpu_tensor(operand: Any) -> Tensor:
    if isinstance(operand, Tensor):
        if operand.dtype not in _DTYPES or operand.layout is not torch.strided:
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


def resolve(
    op: str, operands: Sequence[Any], options: dict[str, Any]
) -> tuple[str, list[Tensor], torch.dtype]:
    """The referee's name for a call, all its operands as CPU tensors, and the result's dtype."""
    if op not in _OPS:
        raise ValueError(f"the referee knows no op {op!r}, only {', '.join(_OPS)}")
    arity, typed_like = _OPS[op]
    if len(operands) != arity:
        raise TypeError(f"{op} takes {arity} operands, not {len(operands)}")
    tensors = [as_cpu_tensor(operand) for operand in operands]
    options, rule = dict(options), op
    if op == "div":
        mode = options.pop("rounding_mode", None)
        if mode not in _DIVISIONS:
            raise ValueError(f"rounding_mode must be None, 'trunc' or 'floor', not {mode!r}")
        rule, typed_like = _DIVISIONS[mode], torch.floor_divide if mode else typed_like
    elif op in ("addcdiv", "addcmul"):
        tensors.append(as_cpu_tensor(options.pop("value", 1)))
    if options:
        raise TypeError(f"{op} takes no option {next(iter(options))!r}")
    with torch.autocast("cpu", enabled=False):
        return rule, tensors, typed_like(*map(_stand_in, operands)).dtype


def evaluate(rule: str, operands: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    try:
        from . import _referee
    except ImportError as error:
        raise ImportError(
            "exact_ops.testing: the referee is only in the pip package, not on the kernel hub"
        ) from error

    shape = torch.broadcast_tensors(*operands)[0].shape
    flat = [x if x.numel() == 1 else x.expand(shape).contiguous() for x in operands]
    result = torch.empty(shape, dtype=dtype, device="cpu")

    def array(tensor: Tensor, start: int) -> tuple[str, int, int]:
        step = int(tensor.numel() > 1)
        return _DTYPES[tensor.dtype], tensor.data_ptr() + start * step * tensor.element_size(), step

    def evaluate_chunk(start: int) -> None:
        count = min(_CHUNK, result.numel() - start)
        _referee.evaluate(rule, [array(x, start) for x in flat], array(result, start), count)

    starts, threads = range(0, result.numel(), _CHUNK), torch.get_num_threads()
    with ThreadPoolExecutor(threads) as pool:
        list((pool.map if min(len(starts), threads) > 1 else map)(evaluate_chunk, starts))
    return result
