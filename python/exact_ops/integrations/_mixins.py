"""Overrides methods of another library's class, without importing it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    Mixin = Any
else:
    Mixin = object


def mix_in(mixin: type, kind: type, **attributes: Any) -> Any:
    bases = (kind,) if issubclass(kind, mixin) else (mixin, kind)
    return type(kind.__name__, bases, attributes)
