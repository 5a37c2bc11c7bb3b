"""Random numbers"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core.errors import Refusal
from ..._core.numbers import RANGES
from ..._core.promotion import FLOATS
from ..._core.torch_private import assert_on_device, is_in_dtensor_factory
from ..._defs.random_bits import draw_key, happens, why_no_key, words_at
from .table import aten, decomposed, for_each, replaced, require, step_type


def random_words(count: int, device: torch.device, generator: torch.Generator | None) -> Tensor:
    if cause := why_no_key(device, generator):
        raise Refusal(cause)
    return words_at(torch.arange(count, device=device), draw_key(generator))


def _halves(like: Tensor, generator: torch.Generator | None) -> Tensor:
    """A random int32 for each element."""
    words = random_words((like.numel() + 1) // 2, like.device, generator)
    return words.view(torch.int32)[: like.numel()].view(like.shape)


def _unit(like: Tensor, generator: torch.Generator | None) -> Tensor:
    """In [0, 1)."""
    if like.dtype is torch.float64:
        return (random_words(like.numel(), like.device, generator) & 2**53 - 1).view(
            like.shape
        ).double() * 2.0**-53
    return (_halves(like, generator) & 2**24 - 1).float() * 2.0**-24


def _exponentials(halves: Tensor) -> Tensor:
    """-log(u) for u in (0, 1). Near 1, that is -log1p(u - 1), which keeps all the bits."""
    near_0 = (halves.float() + 0.5) * 2.0**-32
    return -torch.where(halves < 0, near_0.log1p(), near_0.log())


def _normals(like: Tensor, generator: torch.Generator | None) -> Tensor:
    pairs = (
        random_words((like.numel() + 1) // 2, like.device, generator).view(torch.int32).view(-1, 2)
    )
    radius = (2 * _exponentials(pairs[:, 0])).sqrt()
    angle = pairs[:, 1].float() * (math.pi * 2.0**-31)
    both = torch.stack([radius * angle.cos(), radius * angle.sin()], 1)
    return both.flatten()[: like.numel()].view(like.shape).to(step_type(like.dtype))


def check_float(name: str, x: Tensor) -> None:
    require(x.dtype in FLOATS, name, f"the result must be a float, not {x.dtype}")


@decomposed("uniform_")
def _uniform(x: Tensor, low: float = 0, high: float = 1, generator: Any = None) -> Tensor:
    """low + u · (high - low), kept below high. u is 24 random bits over 2^24, or 53 in float64."""
    check_float("uniform", x)
    require(0 <= high - low <= torch.finfo(x.dtype).max, "uniform", "the range is not valid")
    x.copy_(_unit(x, generator) * (high - low) + low)
    bounds = torch.tensor([high, low], dtype=x.dtype, device="cpu")
    return x.clamp_(max=torch.nextafter(*bounds).item())


@decomposed("normal_")
def _fill_normal(x: Tensor, mean: Any = 0, std: Any = 1, generator: Any = None) -> Tensor:
    """z · std + mean. Each pair of z is Box and Muller's, in float32, from two 32-bit numbers."""
    check_float("normal", x)
    require(
        isinstance(std, Tensor) or std >= 0, "normal", f"std must not be negative, but is {std}"
    )
    return x.copy_(_normals(x, generator) * std + mean)


@decomposed("normal")
def _normal(
    mean: Any, std: Any = 1, size: Any = None, generator: Any = None, **options: Any
) -> Tensor:
    """z · std + mean. Each pair of z is Box and Muller's, in float32, from two 32-bit numbers."""
    if isinstance(std, Tensor):
        assert_on_device((std >= 0).all(), "normal: std must not be negative")
    x = (mean + std).contiguous() if size is None else aten.empty(size, **options)
    return _fill_normal(x, mean, std, generator)


@decomposed("log_normal_")
def _log_normal(x: Tensor, mean: float = 1, std: float = 2, generator: Any = None) -> Tensor:
    """exp(z · std + mean), in float32."""
    require(std > 0, "log_normal", f"std must be positive, but is {std}")
    return x.copy_((_normals(x, generator).float() * std + mean).exp())


@decomposed("exponential_")
def _exponential(x: Tensor, rate: float = 1, generator: Any = None) -> Tensor:
    """-log(u) / rate, with u in (0, 1) from 32 bits."""
    check_float("exponential", x)
    require(rate > 0, "exponential", f"the rate must be positive, but is {rate}")
    return x.copy_(_exponentials(_halves(x, generator)).to(step_type(x.dtype)) / rate)


@decomposed("bernoulli_")
def _fill_bernoulli(x: Tensor, p: Any = 0.5, generator: Any = None) -> Tensor:
    """Compares 32 random bits with p · 2^32."""
    if not isinstance(p, Tensor):
        require(0 <= p <= 1, "bernoulli", f"p must lie in [0, 1], but is {p}")
        return x.copy_(happens(_halves(x, generator), p))
    assert_on_device(((p >= 0) & (p <= 1)).all(), "bernoulli: p must lie in [0, 1]")
    return x.copy_(_halves(x, generator) < (p.to(x.device).double() * 2.0**32).round() - 2.0**31)


@decomposed("bernoulli")
def _bernoulli(x: Tensor, p: Any = None, generator: Any = None) -> Tensor:
    """Compares 32 random bits with p · 2^32."""
    return _fill_bernoulli(x.new_empty(x.shape), x if p is None else p, generator)


def _whole_numbers(dtype: torch.dtype) -> tuple[Any, Any]:
    """The range in which it has them all."""
    if dtype in FLOATS:
        return -int(2 / torch.finfo(dtype).eps), int(2 / torch.finfo(dtype).eps)
    return RANGES.get(dtype, (0, 1))


@decomposed("random_")
def _fill_integers(x: Tensor, *bounds: Any, generator: Any = None) -> Tensor:
    """low + (64 random bits modulo the span). For a span above 2^32, biased draws are redone."""
    low, high = bounds[0] if len(bounds) > 1 else 0, bounds[-1] if bounds else None
    least, most = _whole_numbers(x.dtype)
    high = most + 1 if high is None else high
    if x.dtype in FLOATS:
        least, most = torch.finfo(x.dtype).min, torch.finfo(x.dtype).max
    fits = least <= low and high - 1 <= most
    require(low < high and fits, "random", f"[{low}, {high}) is no range of {x.dtype}")
    span = high - low
    first, last = (low, high - 1) if span >= 2**63 else (-(2**63), 2**63 - 1 - 2**64 % span)
    words = random_words(x.numel(), x.device, generator)
    while span > 2**32 and (missed := (words < first) | (words > last)).any():
        words = torch.where(missed, random_words(x.numel(), x.device, generator), words)
    return x.copy_((words if span >= 2**63 else words % span + low).view(x.shape))


@for_each(decomposed, "rand randint randn")
def _factory(name: str, *args: Any, generator: Any = None, **options: Any) -> Tensor:
    """`uniform_`, `random_` or `normal_` of a new tensor."""
    if is_in_dtensor_factory():
        raise Refusal("each shard would get the same numbers; fill an empty DTensor in place")
    *bounds, size = args
    if name == "randint":
        options["dtype"] = options.get("dtype") or torch.int64
    return _FILLS[name](aten.empty(size, **options), *bounds, generator=generator)


@for_each(decomposed, "rand_like randint_like randn_like")
def _factory_like(
    name: str, x: Tensor, *bounds: Any, generator: Any = None, **options: Any
) -> Tensor:
    """`uniform_`, `random_` or `normal_` of a new tensor."""
    fill = _FILLS[name.removesuffix("_like")]
    return fill(aten.empty_like(x, **options), *map(int, bounds), generator=generator)


_FILLS: dict[str, Any] = {"rand": aten.uniform_, "randint": _fill_integers, "randn": aten.normal_}


@decomposed("randperm")
def _randperm(n: int, generator: Any = None, dtype: Any = None, **options: Any) -> Tensor:
    """The order of n random 64-bit numbers."""
    x = aten.empty([n], dtype=dtype or torch.int64, **options)
    require(n <= _whole_numbers(x.dtype)[1] + 1, "randperm", f"{x.dtype} cannot count to {n}")
    return x.copy_(random_words(n, x.device, generator).argsort())


@decomposed("multinomial")
def _multinomial(p: Tensor, count: int, replace: bool = False, generator: Any = None) -> Tensor:
    """One draw, or any with replacement, looks up u · total among the exact prefix sums, in
    float64. Else the largest p / e are taken, each e being `exponential_`."""
    check_float("multinomial", p)
    require(p.dim() in (1, 2) and p.shape[-1], "multinomial", "needs a vector or matrix of weights")
    require(count > 0 and (replace or count <= p.shape[-1]), "multinomial", f"cannot draw {count}")
    is_valid = ((p >= 0) & (p < math.inf)).all() & (p > 0).any(-1).all()
    assert_on_device(is_valid, "multinomial: weights must be finite, not negative, and not all 0")
    if count > 1 and not replace:
        return (p.double() / _exponentials(_halves(p, generator))).topk(count).indices
    sums = p.double().cumsum(-1)
    draws = _unit(sums.new_empty(*p.shape[:-1], count), generator) * sums[..., -1:]
    return torch.searchsorted(sums, draws, right=True)


@for_each(replaced, "dropout dropout_")
def _dropout_anywhere(name: str, x: Tensor, p: float, training: bool) -> Tensor:
    """`native_dropout`."""
    require(0 <= p <= 1, name, f"p must lie in [0, 1], but is {p}")
    if not (training and p):
        return x
    result = aten.native_dropout(x, p, True)[0]
    return x.copy_(result) if name == "dropout_" else result


@decomposed("native_dropout")
def _dropout(x: Tensor, p: float, training: bool | None) -> tuple[Tensor, Tensor]:
    """x · (1 / (1 - p)) · keep, with keep as `bernoulli_(1 - p)`; and the same of the gradient."""
    check_float("dropout", x)
    if training is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    keep = happens(_halves(x, None), 1 - p)
    return _dropout_backward(x, keep, 1 / (1 - p) if p < 1 else 0), keep


@decomposed("native_dropout_backward")
def _dropout_backward(g: Tensor, keep: Tensor, scale: float) -> Tensor:
    """x · (1 / (1 - p)) · keep, with keep as `bernoulli_(1 - p)`; and the same of the gradient."""
    return g * keep * scale


def truncated_normal(
    x: Tensor, mean: float, std: float, low: float, high: float, generator: Any = None
) -> Tensor:
    """By rejection: of normal draws if many fall within the bounds, and else of uniform ones."""
    if hasattr(x, "device_mesh"):
        from torch.distributed.tensor import distribute_tensor

        whole = torch.empty(x.shape, dtype=x.dtype, device=x.device)
        truncated_normal(whole, mean, std, low, high, generator)
        with torch.no_grad():
            return x.copy_(distribute_tensor(whole, x.device_mesh))
    a, b = (low - mean) / std, (high - mean) / std
    require(a < b, "trunc_normal_", "needs a < b and std > 0")
    peak = min(max(0, a), b)
    reach = math.sqrt(peak * peak + 36)  # where the density is e^-18 of the peak's
    a, b = max(a, -reach), min(b, reach)

    def drawn(shape: Sequence[int]) -> tuple[Tensor, Tensor]:
        z = x.new_empty(shape, dtype=torch.float32)
        if a <= 0 <= b and b - a >= 1:
            z.normal_(generator=generator)
            return z, (z < a) | (z > b)
        z.uniform_(a, b, generator=generator)
        limit = torch.empty_like(z).exponential_(generator=generator)
        return z, (z - peak) * (z + peak) / 2 > limit

    with torch.no_grad():
        z, missed = drawn([x.numel()])
        (places,) = missed.nonzero(as_tuple=True)
        while len(places):
            again, missed = drawn(places.shape)
            z[places] = again
            places = places[missed]
        return x.copy_((z.to(step_type(x.dtype)) * std + mean).view(x.shape)).clamp_(low, high)
