"""exact_ops.digest(), a hash of tensors' values."""

from __future__ import annotations

import ctypes
import hashlib
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._core.numbers import as_number
from .._core.torch_private import is_wrapper, outside_modes, without_dispatch_modes
from .._reproducible.context import reproducible

_ELEMENTS_AT_ONCE = 1 << 22
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _blocks(x: Tensor) -> Iterator[Tensor]:
    """In the order of the elements, without a copy of them all."""
    if x.numel() <= _ELEMENTS_AT_ONCE:
        yield x
    else:
        rows = _ELEMENTS_AT_ONCE // x[0].numel()
        for part in x.split(rows) if rows else x:
            yield from _blocks(part)


def _add_values(hashed: Any, x: Tensor) -> None:
    x = x.resolve_conj().resolve_neg().cpu().contiguous()
    x = torch.view_as_real(x) if x.is_complex() else x
    if x.is_floating_point():
        x = x.view(_INTEGERS[x.itemsize]).masked_fill(x != x, -1)
    elif x.dtype is torch.bool:
        x = x.view(torch.uint8) != 0
    if x.numel():
        hashed.update((ctypes.c_char * x.nbytes).from_address(x.data_ptr()))


def _write(hashed: Any, *words: Any) -> None:
    hashed.update(f"{' '.join(map(str, words))}\n".encode())


def _gathered(x: Any) -> Tensor:
    adds = any(own.is_partial("sum") or own.is_partial("avg") for own in x.placements)
    with without_dispatch_modes(), torch.no_grad(), reproducible() if adds else nullcontext():
        return x.full_tensor()


@outside_modes
def _add_tensor(hashed: Any, x: Tensor) -> None:
    if x.is_meta or x.is_quantized or x.is_nested or is_wrapper(x):
        raise TypeError("exact_ops.digest: meta, quantised, nested and wrapper tensors have none")
    _write(hashed, x.dtype, *x.shape)
    for block in _blocks(x.detach().to_dense()):
        _add_values(hashed, block)


def _add(hashed: Any, x: Any) -> None:
    write = partial(_write, hashed)
    if isinstance(x, Tensor):
        if hasattr(x, "full_tensor"):
            x = _gathered(x)
        _add_tensor(hashed, x)
    elif isinstance(x, Mapping):
        write("dict", len(x))
        for name, key in sorted(((digest(key), key) for key in x), key=lambda pair: pair[0]):
            write(name)
            _add(hashed, x[key])
    elif isinstance(x, (list, tuple)):
        write("list", len(x))
        for y in x:
            _add(hashed, y)
    elif isinstance(x, str):
        write("str", x.encode(errors="surrogatepass").hex())
    elif x is None or isinstance(x, torch.dtype):
        write("value", x)
    elif (number := as_number(x)) is not None:
        write("value", number.hex() if isinstance(number, float) else number)
    else:
        raise TypeError(
            "exact_ops.digest: takes tensors, numbers, strings and None, in lists, tuples and "
            f"dicts, but not {type(x).__name__}"
        )


def digest(x: Any) -> str:
    """The SHA-256, in hex, of a tensor or of nested lists and dicts of them, such as a state_dict.

    It depends on names, dtypes, shapes and values alone. All NaNs count as one, but -0 is not +0.
    """
    hashed = hashlib.sha256()
    _add(hashed, x)
    return hashed.hexdigest()
