"""Complex tensors"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Callable

import torch
from torch import Tensor

from ..._core.errors import Refusal
from ..._defs.steps import Arithmetic
from . import float64, products, random, reductions, unchanged  # noqa: F401
from .table import COMPLEX, FLOAT64, TABLE, aten, for_each, require

_Parts = tuple[Tensor, Tensor]
_EXACT = Arithmetic(torch.float64, dual=False)


def _parts(x: Any, dtype: torch.dtype) -> _Parts:
    """The real and the imaginary one, in float64."""
    if dtype not in COMPLEX.dtypes:
        raise Refusal(f"{dtype} results are not covered")
    x = x.to(dtype) if isinstance(x, Tensor) else torch.tensor(x, dtype=dtype, device="cpu")
    pairs = torch.view_as_real(x.resolve_conj())
    return pairs[..., 0].double(), pairs[..., 1].double()


def _joined(parts: Iterable[Tensor], dtype: torch.dtype) -> Tensor:
    return torch.complex(*(x.to(dtype.to_real()) for x in parts))


def _times(a: _Parts, b: _Parts) -> _Parts:
    (p, q), (r, s) = a, b
    return p * r - q * s, p * s + q * r


def _over(a: _Parts, b: _Parts) -> _Parts:
    size = b[0].abs().maximum(b[1].abs())
    r, s = (torch.where(y.abs() == size, y.sign(), y / size) for y in b)
    r = r.masked_fill(size == 0, 1)
    return tuple(y / (r * r + s * s) / size for y in _times(a, (r, -s)))  # type: ignore[return-value]


@for_each(COMPLEX.decomposed, "add rsub sub")
def _add(name: str, a: Any, b: Any, alpha: Any = 1) -> Tensor:
    """a ± alpha · b, each part rounded once. A complex alpha takes a `mul` first."""
    dtype = torch.result_type(a, b)
    a, b = (b, a) if name == "rsub" else (a, b)
    alpha = alpha if name == "add" else -alpha
    if isinstance(alpha, complex):
        b, alpha = b * alpha, 1
    x = Arithmetic(dtype.to_real(), dual=False)
    pairs = zip(_parts(a, dtype), _parts(b, dtype))
    return torch.complex(*(x.fma(q.to(x.dtype), alpha, p.to(x.dtype)) for p, q in pairs))


@COMPLEX.decomposed("mul")
def _mul(a: Any, b: Any) -> Tensor:
    """(pr - qs) + (ps + qr)i, in float64."""
    dtype = torch.result_type(a, b)
    return _joined(_times(_parts(a, dtype), _parts(b, dtype)), dtype)


@COMPLEX.decomposed("div")
def _div(a: Any, b: Any, rounding_mode: Any = None) -> Tensor:
    """a · conj(c) / abs(c)² / m, in float64, with c = b / m and m the larger part of b."""
    require(rounding_mode is None, "div", "complex numbers cannot be rounded")
    dtype = torch.result_type(a, b)
    if not (b.is_complex() if isinstance(b, Tensor) else isinstance(b, complex)):
        return _joined((y / b for y in _parts(a, dtype)), dtype)
    return _joined(_over(_parts(a, dtype), _parts(b, dtype)), dtype)


@for_each(COMPLEX.decomposed, "addcdiv addcmul")
def _added(name: str, x: Tensor, a: Tensor, b: Tensor, value: Any = 1) -> Tensor:
    """`mul` or `div`, and then `add`."""
    return x.add(a * b if name == "addcmul" else a / b, alpha=value)


def _exp(p: Tensor, q: Tensor) -> _Parts:
    size = p.exp()
    return size * q.cos(), torch.where(q == 0, q, size * q.sin())


def _log(p: Tensor, q: Tensor) -> _Parts:
    size, larger, smaller = p.hypot(q), p.abs().maximum(q.abs()), p.abs().minimum(q.abs())
    near_1 = _EXACT.fma(smaller, smaller, _EXACT.fma(larger, larger, -1)).log1p() / 2
    return torch.where((size - 1).abs() < 0.25, near_1, size.log()), q.atan2(p)


def _sqrt(p: Tensor, q: Tensor) -> _Parts:
    larger = (p.abs() / 2 + p.hypot(q) / 2).sqrt()
    smaller = (q.abs() / (2 * larger)).masked_fill(larger == 0, 0)
    return torch.where(p < 0, smaller, larger), torch.where(p < 0, larger, smaller).copysign(q)


def _tanh(p: Tensor, q: Tensor) -> _Parts:
    p = p.clamp(-300, 300)
    below = p.sinh().square() + q.cos().square()
    return p.sinh() * p.cosh() / below, q.sin() * q.cos() / below


def _inverse(p: Tensor, q: Tensor) -> _Parts:
    return _over((torch.ones_like(p), torch.zeros_like(p)), (p, q))


_FUNCTIONS: dict[str, Callable[[Tensor, Tensor], Any]] = {
    "abs": torch.hypot,
    "angle": lambda p, q: q.atan2(p),
    "cos": lambda p, q: (p.cos() * q.cosh(), -p.sin() * q.sinh()),
    "cosh": lambda p, q: (p.cosh() * q.cos(), p.sinh() * q.sin()),
    "exp": _exp,
    "log": _log,
    "neg": lambda p, q: (-p, -q),
    "reciprocal": _inverse,
    "rsqrt": lambda p, q: _inverse(*_sqrt(p, q)),
    "sgn": lambda p, q: tuple((y / p.hypot(q)).masked_fill((p == 0) & (q == 0), 0) for y in (p, q)),
    "sin": lambda p, q: (p.sin() * q.cosh(), p.cos() * q.sinh()),
    "sinh": lambda p, q: (p.sinh() * q.cos(), p.cosh() * q.sin()),
    "sqrt": _sqrt,
    "tanh": _tanh,
}


@for_each(COMPLEX.decomposed, " ".join(_FUNCTIONS))
def _function(name: str, x: Tensor) -> Tensor:
    """The textbook formula of the two parts, in float64."""
    found = _FUNCTIONS[name](*_parts(x, x.dtype))
    return found.to(x.dtype.to_real()) if isinstance(found, Tensor) else _joined(found, x.dtype)


@COMPLEX.decomposed("pow")
def _pow(x: Any, exponent: Any) -> Tensor:
    """exp(exponent · log(x)) in float64, or for a whole number up to 8, products."""
    dtype = torch.result_type(x, exponent)
    base = _parts(x, dtype)
    if type(exponent) in (int, float) and exponent in range(-8, 9):
        power = base if exponent else (torch.ones_like(base[0]), torch.zeros_like(base[0]))
        for _ in range(abs(int(exponent)) - 1):
            power = _times(power, base)
        return _joined(_inverse(*power) if exponent < 0 else power, dtype)
    r, s = _parts(exponent, dtype)
    real, imaginary = _exp(*_times(_log(*base), (r, s)))
    is_plain = (base[0] == 0) & (base[1] == 0) & (r >= 0) & (s == 0)
    return _joined([real.where(~is_plain, r == 0), imaginary.masked_fill(is_plain, 0)], dtype)


@for_each(COMPLEX.decomposed, "linalg_vector_norm norm")
def _norm(name: str, x: Tensor, *args: Any, dtype: Any = None, **options: Any) -> Tensor:
    """That of the magnitudes, in float64."""
    dtype = dtype or x.dtype
    sizes = torch.hypot(*_parts(x, dtype))
    return getattr(aten, name)(sizes, *args, **options).to(dtype.to_real())


@for_each(
    COMPLEX.decomposed,
    "cumsum index_add index_copy index_put mean reflection_pad1d_backward scatter scatter_add sum "
    "trace unfold_backward",
)
def _by_parts(name: str, *args: Any, dtype: Any = None, **options: Any) -> Tensor:
    """The real op on each part."""
    dtype = dtype or args[0].dtype
    if not dtype.is_complex:
        return getattr(aten, name)(args[0].real, *args[1:], dtype=dtype, **options)
    if isinstance(options.get("alpha"), complex) or (
        name == "scatter" and not torch.is_tensor(args[3])
    ):
        raise Refusal("a number is not covered among complex operands")

    def part(x: Any, which: int) -> Any:
        if isinstance(x, Tensor) and (x.is_complex() or x is args[0]):
            return torch.view_as_real(x.to(dtype).resolve_conj())[..., which]
        return x

    run = getattr(aten, name)
    return torch.complex(*(run(*(part(x, k) for x in args), **options) for k in (0, 1)))


@COMPLEX.decomposed("_index_put_impl_")
def _index_put(
    x: Tensor, indices: Any, values: Tensor, accumulate: bool = False, *_: Any
) -> Tensor:
    """The real op on each part."""
    return x.copy_(_by_parts("index_put", x, indices, values, accumulate))


@for_each(COMPLEX.decomposed, "bmm dot mm mv vdot")
def _product(name: str, a: Tensor, b: Tensor) -> Tensor:
    """Each part is a real product of twice as many terms, rounded once."""
    require(a.dtype is b.dtype, name, f"the operands must have one dtype, not {a.dtype}, {b.dtype}")
    (p, q), (r, s) = (torch.view_as_real(x.resolve_conj()).unbind(-1) for x in (a, b))
    left, along = torch.cat([p, -q if name == "vdot" else q], -1), max(b.dim() - 2, 0)
    run = getattr(aten, name)
    return torch.complex(run(left, torch.cat([r, -s], along)), run(left, torch.cat([s, r], along)))


@for_each(COMPLEX.decomposed, "addbmm addmm addmv addr baddbmm")
def _added_product(
    name: str, x: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    """That product, and then `add`."""
    return products.plus_product(x, _product(*products.factors_of(name, a, b)), beta, alpha)


@for_each(COMPLEX.decomposed, "normal_ uniform_")
def _fill(name: str, x: Tensor, *args: Any, **options: Any) -> Tensor:
    """The real op on both parts. A normal one has half of the variance in each."""
    if name == "normal_":
        mean, std = args[0] if args else 0, args[1] if len(args) > 1 else 1
        args = mean, std * math.sqrt(0.5)
    getattr(aten, name)(torch.view_as_real(x), *args, **options)
    return x


def _also(table: dict[str, Any], names: str) -> None:
    for name in names.split():
        COMPLEX.rules[name] = replace(table[name], dtypes=COMPLEX.dtypes)


_also(FLOAT64.rules, "linear matmul")
_also(
    TABLE,
    "all allclose any count_nonzero dist einsum eq isinf isnan linalg_multi_dot ne rand rand_like "
    "randn randn_like tensordot",
)
