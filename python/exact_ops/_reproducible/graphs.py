"""The autograd graphs that a block makes. Backward must not run through them outside a block,
nor add their gradients in an order that depends on which thread made which part."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Callable
from weakref import ref

from torch import Tensor

from .._core.torch_private import next_node_number, node_number, set_node_number, view_base
from .rules.table import tensors_in

# The notes of results that have been freed are dropped when there are at least this many.
_LEAST_RESULTS = 1024
# Marks a node that another thread may build on, and must not take for its own.
_MAKER = "exact_ops.maker"


def _node_of(x: Tensor) -> Any:
    try:
        return x.grad_fn
    except RuntimeError:  # a view that a write to its base has spoilt, which backward cannot enter
        return None


class Results:
    """The block's results that may have a gradient. A later pass has to enter its graphs at one."""

    def __init__(self) -> None:
        # A WeakValueDictionary would cost each op as much as a small kernel.
        self._notes: list[ref[Tensor]] = []
        self._most = _LEAST_RESULTS
        self._first_node, self._branches, self._notes_at_branch = next_node_number(), 0, 0
        # In a thread or task, its place among those that its parent has started. Else 0.
        self.place = 0

    def note(self, result: Any) -> None:
        for x in [result] if type(result) is Tensor else tensors_in([result]):
            self._notes.append(ref(x))
            if (base := view_base(x)) is not None:
                self._notes.append(ref(base))
        if len(self._notes) > self._most:
            self._notes = [*map(ref, self._living())]
            self._most, self._notes_at_branch = _LEAST_RESULTS + 2 * len(self._notes), 0

    def _living(self, start: int = 0) -> Iterable[Tensor]:
        return {id(x): x for weak in self._notes[start:] if (x := weak()) is not None}.values()

    def _nodes(self, start: int = 0) -> set[Any]:
        return {_node_of(x) for x in self._living(start) if x.requires_grad} - {None}

    def branch(self) -> int:
        """As a thread or task is started. Returns its place."""
        for node in self._nodes(self._notes_at_branch):
            node.metadata.setdefault(_MAKER, id(self))
        self._notes_at_branch = len(self._notes)
        self._branches += 1
        return self._branches

    def _renumber(self, waiting: list[Any]) -> None:
        """Backward takes nodes by their numbers, and a thread counts on from its last task. With
        these, tasks are taken in the reverse of the order in which they were given."""
        own = range(self._first_node, next_node_number())
        while waiting:
            node = waiting.pop()
            if (
                node
                and node_number(node) in own
                and node.metadata.get(_MAKER, id(self)) == id(self)
            ):
                set_node_number(node, (self.place << 32) + node_number(node) - own.start)
                waiting += [earlier for earlier, _ in node.next_functions]

    def guard(self, check: Callable[[Any], None]) -> None:
        """As the block ends. Has backward call `check` before it enters any of the graphs."""
        nodes = self._nodes()
        if self.place:
            self._renumber([*nodes])
        for node in nodes:
            node.register_prehook(check)
        self._notes.clear()
