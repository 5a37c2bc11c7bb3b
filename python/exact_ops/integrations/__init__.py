"""One-line set-ups for other libraries, none of which they import."""

from ._trainer import reproducible_trainer

__all__ = ["reproducible_trainer"]
