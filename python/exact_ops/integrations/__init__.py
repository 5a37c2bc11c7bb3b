"""Set-ups for other libraries. None of those is imported until it is used."""

from .._reproducible.context import PREPARATIONS as _PREPARATIONS
from . import _continuous_batching, _experts
from ._grpo import reproducible_grpo
from ._trainer import reproducible_trainer

__all__ = ["reproducible_grpo", "reproducible_trainer"]

_PREPARATIONS += [_continuous_batching.install, _experts.install]
