"""Keeps a backward pass from running outside a block, through a graph that was made in one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Callable
from weakref import ref

from torch import Tensor

from .._core.torch_private import view_base
from .rules.table import tensors_in

# The notes of results that have been freed are dropped when there are at least this many.
_LEAST_RESULTS = 1024


class Results:
    """The block's results that may have a gradient. A later pass has to enter its graphs at one."""

    def __init__(self) -> None:
        # A WeakValueDictionary would cost each op as much as a small kernel.
        self._notes: list[ref[Tensor]] = []
        self._most = _LEAST_RESULTS

    def note(self, result: Any) -> None:
        for x in [result] if type(result) is Tensor else tensors_in([result]):
            self._notes.append(ref(x))
            if (base := view_base(x)) is not None:
                self._notes.append(ref(base))
        if len(self._notes) > self._most:
            self._notes = [*map(ref, self._living())]
            self._most = _LEAST_RESULTS + 2 * len(self._notes)

    def _living(self) -> Iterable[Tensor]:
        return {id(x): x for weak in self._notes if (x := weak()) is not None}.values()

    def guard(self, check: Callable[[Any], None]) -> None:
        """Has backward call `check` before it enters any of the graphs."""
        for node in {x.grad_fn for x in self._living() if x.requires_grad} - {None}:
            node.register_prehook(check)  # type: ignore[union-attr]
        self._notes.clear()
