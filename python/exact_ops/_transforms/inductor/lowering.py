"""Decides whether a call can be fused without changing a bit, and builds its loop body if so."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor

from ..._core.numbers import NEGATIVE_ZERO
from ..._core.op import DTYPE_NUMBERS, OPS, Op
from ..._core.torch_private import (
    Pointwise,
    broadcast_boxes,
    fallback_handler,
    inductor_state,
    maybe_copy_cpu_scalar,
    register_lowering,
    without_dispatch_modes,
)
from ..._core.torch_private import inductor_config as config
from ..._core.torch_private import inductor_ops as ops
from ..._defs.arithmetic import DIV, FMA, FMOD, RECIPROCAL, REMAINDER, RSQRT
from ..._defs.quantization import FLOAT8, QUANTIZE
from ..fusion import has_lowerings, why_not_fused
from .arithmetic import Arithmetic, Value
from .cpp import CppArithmetic
from .formulas import OF_FLOATS, of_integers
from .ptx import PtxArithmetic
from .quantize import LARGEST_ZERO_POINT, quantize

_16_BITS = (torch.float16, torch.bfloat16)
# The compute capability that Triton needs for each of these dtypes.
_CAPABILITIES = {torch.bfloat16: (8, 0), **dict.fromkeys(FLOAT8, (8, 9))}


@dataclass(frozen=True)
class _Operand:
    dtype: torch.dtype
    is_0_dim: bool
    constant: Tensor | None  # a real 0-dim tensor, if the value is known now


def _describe(node: Any) -> _Operand:
    fake, value = node.meta["val"], None
    if node.target is NEGATIVE_ZERO:
        value = -0.0
    elif node.target in (torch.ops.aten.scalar_tensor.default, torch.ops.aten.full.default):
        value = node.args[-1]
    with without_dispatch_modes():
        known = isinstance(value, (int, float))
        constant = torch.full((), value, dtype=fake.dtype, device="cpu") if known else None  # type: ignore[arg-type]
    return _Operand(fake.dtype, fake.dim() == 0, constant)


def _converted(constant: Tensor, dtype: torch.dtype) -> Any:
    with without_dispatch_modes():
        if not dtype.is_floating_point:
            return constant.to(dtype).item()
        # Our division by 1.0 converts as the kernels do, even if torch flushes subnormals.
        return DIV.bare(constant, torch.ones((), device="cpu"), dtype).item()


def back_end_for(device: torch.device, dtypes: Sequence[torch.dtype]) -> type[Arithmetic] | None:
    if not has_lowerings(device):
        return None
    if device.type == "cpu" and config.cpu_backend == "cpp":
        return None if config.cpp.enable_unsafe_math_opt_flag else CppArithmetic
    if device.type == "cuda" and config.cuda_backend == "triton":
        needed = max((_CAPABILITIES.get(dtype, (0, 0)) for dtype in dtypes), default=(0, 0))
        return PtxArithmetic if torch.cuda.get_device_capability(device) >= needed else None
    return None


def _converts_exactly(operand: _Operand, x: Arithmetic) -> bool:
    if operand.constant is not None:
        return abs(_converted(operand.constant, torch.int64)) <= 2**x.precision
    return 8 * operand.dtype.itemsize <= x.precision


def _float32_can_quantize(operands: Sequence[_Operand], dtype: torch.dtype) -> bool:
    a, scale, zero_point = operands
    if dtype is torch.int32 or torch.float64 in (a.dtype, scale.dtype):
        return False
    if zero_point.constant is None:
        return zero_point.dtype.itemsize <= 2
    return abs(_converted(zero_point.constant, torch.int64)) <= LARGEST_ZERO_POINT


def _keeps_bits(op: Op, x: Arithmetic, operands: Sequence[_Operand], dtype: torch.dtype) -> bool:
    on_cpu = isinstance(x, CppArithmetic)
    if op is QUANTIZE:
        return _float32_can_quantize(operands, dtype)
    if op not in OF_FLOATS or any(operand.dtype is torch.uint64 for operand in operands):
        return False
    if not dtype.is_floating_point:
        # A fused C++ loop can neither raise for a zero divisor, nor be trusted to wrap.
        divisor = operands[1].constant
        return not on_cpu or (divisor is not None and _converted(divisor, dtype) not in (0, -1))
    if op in (DIV, RECIPROCAL) and not any(o.dtype.is_floating_point for o in operands):
        return dtype not in _16_BITS and all(_converts_exactly(operand, x) for operand in operands)
    if op is RSQRT and dtype is torch.float64:
        return False
    if on_cpu and op in (REMAINDER, FMOD):
        return False  # they need a loop
    # On the CPU, Inductor's vector conversion from int64 rounds twice.
    return not (on_cpu and any(o.dtype is torch.int64 and not o.is_0_dim for o in operands))


def _reader(
    x: Arithmetic, operand: _Operand, box: Any, dtype: torch.dtype
) -> Callable[[Any], Value]:
    """Reads the operand in the type that the op computes in."""
    if operand.constant is not None:
        if dtype.is_floating_point:
            number = _converted(operand.constant, x.dtype)
            return lambda index: x.constant(number)
        number = _converted(operand.constant, dtype)
        return lambda index: x.whole(number)
    load = box.make_loader()

    def read(index: Any) -> Value:
        value = load(index)
        if not dtype.is_floating_point:
            return ops.to_dtype(ops.to_dtype(value, dtype), x.integer)
        if operand.dtype in _16_BITS:
            # Inductor holds a fused 16-bit value in float32, unrounded.
            value = type(x)(torch.float32).round_to_16_bits(
                ops.to_dtype(value, torch.float32), operand.dtype
            )
        return ops.to_dtype(value, x.dtype)

    return read


def _formula(op: Op, operands: Sequence[_Operand], dtype: torch.dtype) -> Callable[..., Value]:
    if not dtype.is_floating_point:
        return partial(of_integers, op)
    if op is FMA and dtype in _16_BITS:
        return lambda x, a, b, c: x.fma_to_odd(a, b, c)
    if op is DIV and {dtype, *(operand.dtype for operand in operands)} == {torch.bfloat16}:
        return lambda x, a, b: x.div_of_bfloat16(a, b)
    return OF_FLOATS[op]


def _call_native(op: Op, *arguments: Any) -> Any:
    native = fallback_handler(op.compiled, add_to_fallback_set=False)
    return native(*arguments[:-1], DTYPE_NUMBERS[arguments[-1]])


def _lower(op: Op, *arguments: Any) -> Any:
    boxes, dtype = arguments[: op.arity], arguments[-1]
    node = inductor_state.graph.current_node
    device = node.meta["val"].device
    operands = [_describe(argument) for argument in node.args[: op.arity]]
    back_end = back_end_for(device, [dtype, *(operand.dtype for operand in operands)])
    x = (
        None
        if back_end is None
        else back_end(torch.float64 if dtype.itemsize == 8 else torch.float32)
    )
    if x is None or not _keeps_bits(op, x, operands, dtype) or why_not_fused(device):
        return _call_native(op, *arguments)

    boxes = broadcast_boxes(*(maybe_copy_cpu_scalar(box, device) for box in boxes))
    read_as = x.dtype if op is QUANTIZE else dtype
    formula = (
        partial(quantize, *arguments[op.arity :])
        if op is QUANTIZE
        else _formula(op, operands, dtype)
    )
    readers = [_reader(x, operand, box, read_as) for operand, box in zip(operands, boxes)]

    def body(index: Any) -> Value:
        value = formula(x, *(read(index) for read in readers))
        return ops.to_dtype(x.round_to_16_bits(value, dtype) if dtype in _16_BITS else value, dtype)

    return Pointwise.create(device=device, dtype=dtype, inner_fn=body, ranges=boxes[0].get_size())


def _lower_negative_zero(device: torch.device) -> Any:
    if back_end_for(device, ()) is None or why_not_fused(device):
        return fallback_handler(NEGATIVE_ZERO, add_to_fallback_set=False)(device)
    x = CppArithmetic(torch.float32)  # constants are spelt alike on every device
    return Pointwise.create(
        device=device, dtype=x.dtype, inner_fn=lambda index: x.constant(-0.0), ranges=[]
    )


def register() -> None:
    add = partial(register_lowering, type_promotion_kind=None)
    add(NEGATIVE_ZERO)(_lower_negative_zero)
    for op in OPS.values():
        add(op.differentiable)(partial(_lower if op.shapes.is_pointwise else _call_native, op))
