"""Registers with Inductor and DTensor once they are in use, as each takes seconds to import.

Both run an op's fake kernel before they look for its lowering or its sharding, so that calls here.
"""

from __future__ import annotations

import hashlib
import sys
from functools import cache
from pathlib import Path

import torch

from ._table import NAMESPACE

# The hooks are private to torch. On any other version, compiled code calls the native operators.
TESTED_INDUCTORS = ("2.11", "2.13", "2.14")


@cache
def _register_shardings() -> None:
    from . import _dtensor

    _dtensor.register()


@cache
def _register_lowerings() -> None:
    if ".".join(torch.__version__.split(".")[:2]) in TESTED_INDUCTORS:
        from ._inductor import lowering

        lowering.register()


@cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def join_those_in_use() -> None:
    if "torch.distributed.tensor" in sys.modules:
        _register_shardings()
    if torch._guards.TracingContext.try_get() is not None:
        from torch._inductor import config

        _register_lowerings()
        # The compile caches know a graph by its operators' names, not by their lowerings or
        # derivatives. This entry is part of the key, and does nothing else. It is set each time,
        # because the configuration is per thread, and may have been patched.
        config.unsafe_marked_cacheable_functions[NAMESPACE] = _source_digest()
