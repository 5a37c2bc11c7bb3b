"""Registers the ops with the compiler and DTensor lazily, as each takes seconds to import.

Both run an op's fake kernel before they look for its lowering or its sharding rule. So it is early
enough for the fake kernels to do the registering.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from functools import cache, partial
from typing import Any

import torch

from .._core import torch_private
from .._core.numbers import NEGATIVE_ZERO
from .._core.op import LIBRARY, OPS
from . import fusion


@cache
def _register_shardings() -> None:
    from torch.distributed.tensor.experimental import register_sharding

    from . import sharded_attention, sharded_products, split_sums

    for op in OPS.values():
        if op.shapes.placements:
            register_sharding(op.forms[0])(partial(op.shapes.placements, op))
    sharded_attention.register()
    sharded_products.register()
    split_sums.register()


def _run(mode: Any, operator: Any, types: Any, arguments: Any, keywords: Any) -> Any:
    return operator(*arguments, **keywords)


@cache
def _skip_aliasing_check() -> None:
    """A compiled graph first runs under a mode that checks custom operators for aliasing, and that
    fails on a plain subclass of Tensor. Ours never alias."""
    with suppress(ImportError):  # not every torch has it
        called = (
            form
            for op in OPS.values()
            for form in (op.differentiable, op.compiled, *op.backward_forms)
        )
        for operator in (NEGATIVE_ZERO, *called):
            torch.library.register_torch_dispatch(
                operator, torch_private.AliasingCheckMode, _run, lib=LIBRARY
            )


def join_those_in_use() -> None:
    """Registers with DTensor if it is imported, and with the compiler if it is running."""
    if "torch.distributed.tensor" in sys.modules:
        _register_shardings()
    if torch_private.is_in_compiler():
        _skip_aliasing_check()
        fusion.install_hooks()
