"""One-line set-ups for other libraries, none of which is imported until it is used."""

from ._trainer import reproducible_trainer

__all__ = ["reproducible_trainer"]
