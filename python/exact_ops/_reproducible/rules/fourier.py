"""Fourier transforms"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ..._core.errors import Refusal
from ..._defs import routines
from .table import COMPLEX, aten, decomposed, for_each, require, rerouted

_BY_ROOT = 1  # of torch's normalisations, where 0 is none


def _along(x: Tensor, dim: int, length: int, kept: int, parts: int, *options: int) -> Tensor:
    """`x` and the result have a last dimension for their parts."""
    before, after = x.shape[:dim], x.shape[dim + 1 : -1]
    lines = x.contiguous().view(math.prod(before), x.shape[dim], math.prod(after), x.shape[-1])
    out = x.new_empty(lines.shape[0], kept, lines.shape[2], parts)
    return routines.run("fft", [lines], [out], length, *options)[0].view(
        *before, kept, *after, parts
    )


@for_each(rerouted, "_fft_c2c _fft_c2r _fft_r2c", dtypes=COMPLEX.dtypes)
def _fft(name: str, x: Tensor, dims: list[int], normalisation: int, option: Any) -> Tensor:
    """[Stockham's FFT](linear_algebra.md#fourier-transforms) along each dimension, from the last
    that is named. For a real result, from the first."""
    if x.dtype.itemsize < 4 or not (x.is_floating_point() or x.is_complex()):
        raise Refusal(f"{x.dtype} tensors are not covered")
    require(x.is_complex() != (name == "_fft_r2c"), name, f"the input must not be {x.dtype}")
    y = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x[..., None]
    to_real, is_inverse = (
        name == "_fft_c2r",
        name == "_fft_c2r" or (name == "_fft_c2c" and not option),
    )
    dims = [dim % x.dim() for dim in dims]
    lengths = {dim: option if to_real and dim == dims[-1] else x.shape[dim] for dim in dims}
    order = dims if to_real else dims[::-1]
    for dim in order:
        length, is_halved = lengths[dim], dim == dims[-1] and name != "_fft_c2c" and bool(option)
        is_real = is_halved and to_real
        y = y.narrow(dim, 0, length // 2 + 1) if is_real else y
        kept = length // 2 + 1 if is_halved and not to_real else length
        divisor = math.prod(lengths.values()) if normalisation and dim == order[-1] else 1
        y = _along(
            y,
            dim,
            length,
            kept,
            2 - is_real,
            is_inverse,
            is_real,
            divisor,
            normalisation == _BY_ROOT,
        )
    return y[..., 0] if to_real else torch.view_as_complex(y if dims else y.clone())


@for_each(decomposed, "fft_fftfreq fft_rfftfreq")
def _frequencies(name: str, n: int, spacing: float = 1, **options: Any) -> Tensor:
    """k / (n · d), in float64."""
    require(n >= 0, name, "n must not be negative")
    out = aten.empty([n if name == "fft_fftfreq" else n // 2 + 1], **options)
    k = torch.arange(len(out), device=out.device)
    k = torch.where(2 * k < n, k, k - n) if name == "fft_fftfreq" else k
    return out.copy_(k.double() / (n * spacing))
