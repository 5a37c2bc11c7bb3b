"""Other distributions"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ..._core.torch_private import assert_on_device
from ..._defs import routines
from .random import check_float, random_words
from .special import native_function
from .table import decomposed, for_each, replaced, require


def _open_unit(like: Tensor, generator: Any) -> Tensor:
    """In (0, 1), from 52 bits."""
    words = random_words(like.numel(), like.device, generator).view(like.shape)
    return ((words & 2**52 - 1).double() + 0.5) * 2.0**-52


def _drawn(name: str, dtype: torch.dtype, generator: Any, *parameters: Tensor) -> Tensor:
    check_float(name, parameters[0])
    count = math.prod(torch.broadcast_shapes(*(x.shape for x in parameters)))
    return routines.sample(
        name, dtype, random_words(count, parameters[0].device, generator), *parameters
    )


@decomposed("cauchy_")
def _cauchy(x: Tensor, median: float = 0, sigma: float = 1, generator: Any = None) -> Tensor:
    """tan(π · (u - 1/2)) · sigma + median in float64, kept finite. u in (0, 1) has 52 bits."""
    check_float("cauchy", x)
    require(sigma > 0, "cauchy", f"sigma must be positive, but is {sigma}")
    most = torch.finfo(x.dtype).max
    drawn = (math.pi * (_open_unit(x, generator) - 0.5)).tan() * sigma + median
    return x.copy_(drawn.clamp(-most, most))


@decomposed("geometric_")
def _geometric(x: Tensor, p: float, generator: Any = None) -> Tensor:
    """ceil(log(u) / log1p(-p)), with such a u."""
    require(0 < p < 1, "geometric", f"p must lie in (0, 1), but is {p}")
    u = _open_unit(x, generator)
    return x.copy_((u.log() / u.new_full([], -p).log1p()).ceil())


@decomposed("_standard_gamma")
def _gamma(shape: Tensor, generator: Any = None) -> Tensor:
    """Marsaglia and Tsang's rejection in float64, kept at or above the least normal number. Each
    element has a stream of its own, and at most 256 attempts."""
    return _drawn("gamma", shape.dtype, generator, shape).clamp(min=torch.finfo(shape.dtype).tiny)


@decomposed("_sample_dirichlet")
def _dirichlet(shapes: Tensor, generator: Any = None) -> Tensor:
    """The `softmax` of the logarithms of such draws, kept inside (0, 1). Beta draws are these."""
    shares = _drawn("log_of_gamma", torch.float64, generator, shapes).softmax(-1)
    limits = torch.finfo(shapes.dtype)
    return shares.to(shapes.dtype).clamp(limits.tiny, 1 - limits.eps / 2)


@for_each(decomposed, "_dirichlet_grad _standard_gamma_grad")
def _implicit_gradient(name: str, *operands: Tensor) -> Tensor:
    """The derivative at a fixed quantile, from the series or the continued fraction of the
    distribution function, in float64."""
    return native_function("gamma_slope" if "gamma" in name else "dirichlet_slope", *operands)


@decomposed("poisson")
def _poisson(rate: Tensor, generator: Any = None) -> Tensor:
    """In float64, by inversion for a mean below 10, and else by Hörmann's transformed rejection."""
    assert_on_device((rate >= 0).all(), "poisson: the rate must not be negative")
    return _drawn("poisson", rate.dtype, generator, rate)


@decomposed("binomial")
def _binomial(count: Tensor, p: Tensor, generator: Any = None) -> Tensor:
    """In float64, by inversion for a mean below 10, and else by Hörmann's transformed rejection."""
    check_float("binomial", p)
    return _drawn("binomial", count.dtype, generator, count, p)


@for_each(replaced, "rrelu rrelu_")
def _rrelu(
    name: str,
    x: Tensor,
    low: float = 1 / 8,
    high: float = 1 / 3,
    training: bool = False,
    generator: Any = None,
) -> Tensor:
    """`leaky_relu`, or in training x times a `uniform_` slope unless x > 0."""
    if training:
        slopes = torch.empty_like(x, requires_grad=False).uniform_(low, high, generator=generator)
        factors = slopes.masked_fill(x > 0, 1)
        return x.mul_(factors) if name == "rrelu_" else x * factors
    return torch.nn.functional.leaky_relu(x, (low + high) / 2, name == "rrelu_")
