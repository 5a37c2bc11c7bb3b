"""The values that reached a run through ops that a trace leaves out, and that no later op read.

A checkpoint that is loaded last is an example. Without them, two runs could end with other weights
and equal traces.
"""

from __future__ import annotations

import gc
import itertools
from typing import Any
from weakref import ref

from torch import Tensor

from .._reproducible.overlap import byte_range
from .fingerprints import has_values
from .trace_file import Value


class Unread:
    def __init__(self) -> None:
        # Each with its source line, by a number that the copies of a value share.
        self._values: dict[int, tuple[Value, str]] = {}
        self._constants: set[int] = set()
        self._places: dict[ref[Any], dict[int, range]] = {}  # by storage
        self._numbers = itertools.count()

    def add(self, x: Tensor, value: Value, source: str, is_constant: bool) -> None:
        self._values[number := next(self._numbers)] = value, source
        if is_constant:
            self._constants.add(number)
        self._put(x, [number])

    def at_end(self) -> list[tuple[Value, str]]:
        """A tensor that was written may have been saved since. A constant counts if it lives."""
        if self._constants:
            gc.collect()
        living = {number for places in [*self._places.values()] for number in places}
        return [x for k, x in self._values.items() if k in living or k not in self._constants]

    def note_read(self, x: Tensor) -> None:
        for number in self._within(x):
            self._values.pop(number, None)
            self._constants.discard(number)
            del self._places[ref(x.untyped_storage())][number]

    def note_copy(self, source: Tensor, copy: Tensor) -> None:
        """A GPU's run reads the copy where the CPU's reads the tensor itself."""
        if numbers := self._within(source):
            self._put(copy, numbers)

    def _put(self, x: Tensor, numbers: list[int]) -> None:
        if has_values(x):
            places = self._places.setdefault(ref(x.untyped_storage(), self._places.pop), {})
            places.update(dict.fromkeys(numbers, byte_range(x)))

    def _within(self, x: Tensor) -> list[int]:
        if not (self._places and has_values(x)):
            return []
        if not (places := self._places.get(ref(x.untyped_storage()))):
            return []
        own = byte_range(x)
        return [
            k for k, place in places.items() if own.start <= place.start <= place.stop <= own.stop
        ]
