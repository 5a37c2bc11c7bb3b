"""The references for exp and the like: float64 where that is far from a midpoint, else mpmath."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, Callable

import torch
from torch import Tensor

from .referee import as_cpu_tensor, converted, result_dtype
from .samples import FORMATS

# The float64 formulas are good to a relative 2^-45, wherever float32 has a result.
_SCREEN_ERROR = 2.0**-42
# A value that is a midpoint to this many bits counts as one. mpmath works with 64 more.
_BITS = 320
_CHUNK = 1 << 17
_MPMATH_LOCK = threading.Lock()  # it changes its precision as it works


def _gated(gate: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """x * gate(x), for silu and gelu.

    For a tiny x the true result is above x / 2, by too little for float64 to show. So the gate is
    replaced by one that keeps the result on that side.
    """

    def formula(x: Tensor) -> Tensor:
        x = x.clamp(min=-1000)
        return x * torch.where(x.abs() < 2.0**-100, 0.5 + x.sign() * 2.0**-30, gate(x))

    return formula


def _tanh_gate(m: Any, x: Any) -> Any:
    return 1 / (1 + m.exp(-2 * m.sqrt(2 / m.pi) * (x + m.mpf("0.044715") * x**3)))


def _gate_of_gelu_tanh(x: Tensor) -> Tensor:
    return torch.sigmoid(2 * math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x))


# Each function in float64, and in the mpmath context m. The limits on x keep the gates of silu and
# gelu below 1, as the true ones are, and keep torch's exp from overflowing, which is slow.
FORMULAS: dict[str, tuple[Callable[..., Tensor], Callable[..., Any]]] = {
    "exp": (lambda x: x.clamp(-200, 200).exp(), lambda m, x: m.exp(x)),
    "exp2": (torch.exp2, lambda m, x: m.power(2, x)),
    "expm1": (torch.expm1, lambda m, x: m.expm1(x)),
    "log": (torch.log, lambda m, x: m.ln(x)),
    "log2": (torch.log2, lambda m, x: m.ln(x) / m.ln2),
    "log10": (torch.log10, lambda m, x: m.ln(x) / m.ln10),
    "log1p": (torch.log1p, lambda m, x: m.log1p(x)),
    "sin": (torch.sin, lambda m, x: m.sin(x)),
    "cos": (torch.cos, lambda m, x: m.cos(x)),
    "tanh": (torch.tanh, lambda m, x: m.tanh(x)),
    "erf": (torch.erf, lambda m, x: m.erf(x)),
    "sigmoid": (torch.sigmoid, lambda m, x: 1 / (1 + m.exp(-x))),
    "silu": (_gated(torch.sigmoid), lambda m, x: x / (1 + m.exp(-min(x, 100)))),
    "gelu": (
        _gated(lambda x: torch.erfc(x * -math.sqrt(0.5)) / 2),
        lambda m, x: x * m.ncdf(min(x, 12)),
    ),
    "gelu_tanh": (_gated(_gate_of_gelu_tanh), lambda m, x: x * _tanh_gate(m, min(x, 10))),
    "pow": (torch.pow, lambda m, x, y: m.power(x, y)),  # of a base that is not negative
}


@cache
def mpmath_context() -> Any:
    import mpmath

    context = mpmath.mp.clone()
    context.prec = _BITS + 64
    return context


def _rounded_to_odd(name: str, operands: Sequence[float]) -> float:
    m = mpmath_context()
    value = m.fadd(FORMULAS[name][1](m, *map(m.mpf, operands)), 0, prec=_BITS)
    return float(sum(m.fadd(value, 0, prec=52, rounding=way) for way in "du") / 2)


def _straight_to(dtype: torch.dtype, values: Tensor) -> Tensor:
    return converted(values, torch.float64, straight_to=dtype)


def _round_chunk(name: str, dtype: torch.dtype, *operands: Tensor) -> Tensor:
    operands = tuple(x.double() for x in operands)
    values = FORMULAS[name][0](*operands)
    # torch's casts are fast, but may go through float32. So a 16-bit result needs a wide margin.
    margin = _SCREEN_ERROR if dtype is torch.float32 else 2.0**-14
    result, other = ((values * (1 + side * margin)).to(dtype) for side in (-1, 1))
    is_nan = result.isnan()
    (near,) = ((result != other) & ~is_nan).nonzero(as_tuple=True)
    integer = FORMATS[dtype][2]
    result.view(integer).masked_fill_(is_nan, torch.iinfo(integer).max)
    if len(near):
        low, high = (_straight_to(dtype, values[near] * (1 + s * _SCREEN_ERROR)) for s in (-1, 1))
        result[near] = low
        close = near[low.view(integer) != high.view(integer)]
        cases = list(zip(*(x[close].tolist() for x in operands)))
        with _MPMATH_LOCK:
            known = {case: _rounded_to_odd(name, case) for case in set(cases)}
        settled = torch.tensor([known[case] for case in cases], dtype=torch.float64)
        result[close] = _straight_to(dtype, settled)
    return result


def _round_power(dtype: torch.dtype, x: Tensor, y: Tensor) -> Tensor:
    x = x.double()
    if y.is_floating_point():
        y = y.double()
        is_whole, is_odd = y == y.floor(), y.abs().clamp(max=2.0**30).fmod(2) == 1
    else:
        is_whole, is_odd = torch.ones_like(x, dtype=torch.bool), y.long() & 1 == 1
    has_no_power = (x < 0) & (x > -math.inf) & ~is_whole
    size = _round_chunk("pow", dtype, x.abs().masked_fill(has_no_power, math.nan), y)
    integer = FORMATS[dtype][2]
    sign = (x.signbit() & is_odd & ~size.isnan()).to(integer) * torch.iinfo(integer).min
    return (size.view(integer) | sign).view(dtype)


def _in_chunks(round_chunk: Callable[..., Tensor], operands: Sequence[Tensor]) -> Tensor:
    operands = torch.broadcast_tensors(*operands)
    chunks = (x.flatten().split(_CHUNK) for x in operands)
    # A thread of its own, as the caller's may flush subnormals.
    with ThreadPoolExecutor(1, initializer=partial(torch.set_flush_denormal, False)) as pool:
        return torch.cat([*pool.map(round_chunk, *chunks)]).view(operands[0].shape)


def _as_float32_value(operand: Any) -> Tensor:
    x = as_cpu_tensor(operand)
    if x.is_floating_point() and x.element_size() <= 4:
        return x
    return converted(x, torch.float32)


def _dtype_of(name: str, operands: Sequence[Any], straight_to: torch.dtype | None) -> torch.dtype:
    dtype = result_dtype(torch.mul if name == "pow" else torch.exp, operands)
    if dtype is torch.float64:
        raise TypeError(f"there is no reference for {name} in float64")
    return straight_to or dtype


def reference(name: str, x: Tensor, *, straight_to: torch.dtype | None = None) -> Tensor:
    operands = [_as_float32_value(x)]
    return _in_chunks(partial(_round_chunk, name, _dtype_of(name, [x], straight_to)), operands)


def _integer_power(base: int, exponent: int, limits: Any) -> int:
    def wrapped(value: int) -> int:
        return (value - limits.min) % 2**limits.bits + limits.min

    if exponent < 0:
        return wrapped(base) ** (exponent % 2) if abs(wrapped(base)) == 1 else 0
    return wrapped(pow(base, exponent, 2**limits.bits))


def power(x: Any, y: Any, *, straight_to: torch.dtype | None = None) -> Tensor:
    base, exponent = as_cpu_tensor(x), as_cpu_tensor(y)
    dtype = _dtype_of("pow", [x, y], straight_to)
    if dtype.is_floating_point:
        exponent = _as_float32_value(y) if exponent.is_floating_point() else exponent
        return _in_chunks(partial(_round_power, dtype), [_as_float32_value(x), exponent])
    base, exponent = torch.broadcast_tensors(base, exponent)
    powers = partial(_integer_power, limits=torch.iinfo(dtype))
    values = [*map(powers, base.flatten().tolist(), exponent.flatten().tolist())]
    return torch.tensor(values, dtype=dtype, device="cpu").view(base.shape)
