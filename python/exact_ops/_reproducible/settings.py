"""A block's arguments, and how it words a refusal."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._core.torch_private import operator_behind


class Settings(NamedTuple):
    strict: bool
    trusted: frozenset[str]
    # Whether they were given to `python -m exact_ops run`, whose flags an error then names.
    are_flags: bool = False
    fast: bool = False

    def how_to_trust(self, name: str | None) -> str:
        how = f"run --trust {name}" if self.are_flags else f"reproducible(trusted=[{name!r}])"
        return f"If it gives the same bits everywhere, say so with {how}. " if name else ""

    def how_to_run_anyway(self) -> str:
        how = "run --warn" if self.are_flags else "reproducible(strict=False)"
        return f"To run torch's op all the same, use {how}."


def name_to_trust(operator: Any) -> str:
    return f"{operator.namespace}::{operator.name().split('::')[-1].partition('.')[0]}"


def parse_trusted(given: Any) -> str | None:
    """An operator, a Triton kernel or a name, as `library::op`. None for anything else."""
    if type(given).__module__.startswith("triton."):
        while hasattr(given, "fn"):  # through autotune and heuristics
            given = given.fn
        return f"triton::{given.__name__}"
    name = str(operator_behind(given)).replace("::", ".").split(".")
    is_valid = len(name) in (2, 3) and all(part.isidentifier() for part in name)
    return "::".join(name[:2]) if is_valid else None
