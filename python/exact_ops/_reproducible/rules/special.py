"""Special functions"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._core.errors import Refusal
from ..._defs import routines
from .table import decomposed, float_result, for_each, pointwise, require, tensors_in

_MOST_DEGREE = 1 << 16


def native_function(name: str, *operands: Any) -> Tensor:
    """Tensors are cast to the result's dtype, and numbers are float64."""
    dtype, tensors = float_result(*operands), tensors_in(operands)
    device = next((x.device for x in tensors if not x.is_cpu), tensors[0].device)
    given = (
        x.to(device if x.dim() == 0 else x.device, dtype)
        if isinstance(x, Tensor)
        else torch.full([], x, dtype=torch.float64, device=device)
        for x in operands
    )
    return routines.function(name, dtype, *given)


@for_each(
    decomposed,
    "digamma i0 igamma igammac lgamma special_erfcx special_i0e special_i1 special_i1e "
    "special_log_ndtr special_modified_bessel_i0 special_modified_bessel_i1 special_ndtri "
    "special_zeta",
)
def _special(name: str, *operands: Any) -> Tensor:
    """The [wide function](wide_functions.md), rounded once."""
    return native_function(
        name.removeprefix("special_").removeprefix("modified_bessel_"), *operands
    )


@decomposed("polygamma")
def _polygamma(n: int, x: Tensor) -> Tensor:
    """The [wide function](wide_functions.md), rounded once."""
    require(n >= 0, "polygamma", f"n must not be negative, but is {n}")
    return native_function("polygamma", x, n) if n else native_function("digamma", x)


@decomposed("polygamma_")
def _polygamma_in_place(x: Tensor, n: int) -> Tensor:
    """The [wide function](wide_functions.md), rounded once."""
    require(x.is_floating_point(), "polygamma_", f"the result cannot be stored in {x.dtype}")
    return x.copy_(_polygamma(n, x))


@decomposed("mvlgamma")
def _mvlgamma(x: Tensor, p: int) -> Tensor:
    """sum(lgamma(x - k / 2)) + p (p - 1) log(π) / 4, in float64."""
    require(p >= 1, "mvlgamma", f"p must be at least 1, but is {p}")
    terms = (x.double()[..., None] - torch.arange(p, device=x.device).double() / 2).lgamma()
    return (terms.sum(-1) + p * (p - 1) * 1.1447298858494002 / 4).to(float_result(x))


@pointwise("special_entr")
def _entropy(x: Tensor) -> Tensor:
    """-x · log(x), but 0 at 0, and -inf below."""
    return (-x * x.log()).masked_fill(x == 0, 0).masked_fill(x < 0, -math.inf)


def _chebyshev(slope: int, offset: int, x: Tensor, k: int) -> tuple[Any, Any, Any]:
    return (2 * x, 1, 1) if k else (slope * x + offset, 0, 1)


# (a, b, c) of P[k + 1] = (a · P[k] - b · P[k - 1]) / c.
_RECURRENCES: dict[str, Any] = {
    "chebyshev_polynomial_t": partial(_chebyshev, 1, 0),
    "chebyshev_polynomial_u": partial(_chebyshev, 2, 0),
    "chebyshev_polynomial_v": partial(_chebyshev, 2, -1),
    "chebyshev_polynomial_w": partial(_chebyshev, 2, 1),
    "hermite_polynomial_h": lambda x, k: (2 * x, 2 * k, 1),
    "hermite_polynomial_he": lambda x, k: (x, k, 1),
    "laguerre_polynomial_l": lambda x, k: (2 * k + 1 - x, k, k + 1),
    "legendre_polynomial_p": lambda x, k: ((2 * k + 1) * x, k, k + 1),
}
_SHIFTED = [f"shifted_chebyshev_polynomial_{kind}" for kind in "tuvw"]


@for_each(decomposed, " ".join(f"special_{name}" for name in [*_RECURRENCES, *_SHIFTED]))
def _polynomial(name: str, *operands: Any) -> Tensor:
    """The three-term recurrence in float64, up to degree 65,536. It waits for the degrees."""
    device = tensors_in(operands)[0].device
    x, n = (torch.as_tensor(y, dtype=torch.float64, device=device) for y in operands)
    x, n = torch.broadcast_tensors(2 * x - 1 if "shifted" in name else x, n.trunc())
    most = n.nan_to_num(0).max().item() if n.numel() else 0
    if most > _MOST_DEGREE:
        raise Refusal(f"a degree above {_MOST_DEGREE} is not covered")
    recurrence = _RECURRENCES[name.removeprefix("special_").removeprefix("shifted_")]
    before, own, result = torch.zeros_like(x), torch.ones_like(x), (n == 0).double()
    for k in range(int(most)):
        a, b, c = recurrence(x, k)
        before, own = own, (a * own - b * before) / c
        result = torch.where(n == k + 1, own, result)
    return result.to(float_result(*operands))
