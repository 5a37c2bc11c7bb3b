"""exact_ops.mode(), which reroutes torch's divisions and roots."""

from .mode import mode

__all__ = ["mode"]
