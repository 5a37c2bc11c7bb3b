"""Adds to the key of torch.compile's caches what they would miss.

The entries go into a setting that is part of the key, and that gives them no other meaning.
"""

from __future__ import annotations

import hashlib
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

from . import torch_private
from .op import NAMESPACE

_BOXED_FLOAT = f"{NAMESPACE}.boxed_float"


@cache
def source_digest() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _set_entry(name: str, text: str | None) -> None:
    config = torch_private.inductor_config
    entries = {**config.unsafe_marked_cacheable_functions, name: text}
    # By assignment, as torch keeps a copy for the key that a change in place would not reach.
    config.unsafe_marked_cacheable_functions = {k: v for k, v in entries.items() if v is not None}


def add_to_key(text: str) -> None:
    """The caches know a graph by its operators' names, not by their lowerings or derivatives.

    Call it for each graph: the setting is per thread, and may have been patched.
    """
    _set_entry(NAMESPACE, source_digest() + text)


def note_boxed_float() -> None:
    """Keeps a graph that boxes a symbolic float out of AOTAutograd's cache.

    If the graph also specialises on that float, as `int(s)` does, the cache drops the guard on it,
    and would serve the graph for other values. So Dynamo's pass makes the key unique. AOTAutograd's
    own pass comes after its look-up and takes the entry out, so Inductor's cache still serves.
    """
    if not torch_private.is_in_compiler():
        return
    with suppress(AttributeError, ImportError):  # the fake kernel warns of a missing setting
        _set_entry(_BOXED_FLOAT, None if torch_private.is_tracing_operators() else uuid.uuid4().hex)
