"""Hands autograd each term of an input's gradient separately, in the order of eager code.

An input may be used outside the graph too. Autograd adds its terms one by one, so their sum within
the graph would round otherwise. Each further term gets a second input, which is the same tensor.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Callable

from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from ..._core.torch_private import tree_leaves, version_of


class Retrace(Exception):
    """The graph needs the inputs in `Terms.repeated`."""


def _is_tracked(x: Any) -> bool:
    return isinstance(x, Tensor) and x.requires_grad


def _edges_into(inputs: dict[int, Tensor], results: Any) -> Iterator[tuple[Any, int, int]]:
    """Each node that gives a term, which of its gradients that is, and the input's position."""
    ends = {get_gradient_edge(x)[:2]: k for k, x in inputs.items()}
    waiting = [x.grad_fn for x in tree_leaves(results) if _is_tracked(x)]
    seen = {None, *(node for node, _ in ends)}
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            for slot, edge in enumerate(node.next_functions):
                if edge in ends:
                    yield node, slot, ends[edge]
                waiting.append(edge[0])


class Terms:
    def __init__(self) -> None:
        # For each added input, the position of the one that it repeats.
        self.repeated: list[int] = []
        self._inputs: dict[int, Tensor] = {}

    def begin(self, inputs: Sequence[Any], repeats: Sequence[Tensor]) -> None:
        self._inputs = {k: x for k, x in enumerate(inputs) if _is_tracked(x)}
        self._versions = {k: version_of(x) for k, x in self._inputs.items()}
        self._repeats = repeats

    def end(self, results: Any) -> None:
        if self.repeated:
            return
        # torch would merge the repeats of an input that is written to.
        kept = {k: x for k, x in self._inputs.items() if version_of(x) == self._versions[k]}
        self.repeated = sorted(k for _, _, k in _edges_into(kept, results))
        for k in set(self.repeated):
            self.repeated.remove(k)
        if self.repeated:
            raise Retrace

    def grad(
        self, torchs: Callable[..., Any], outputs: Any, inputs: Any, *args: Any, **options: Any
    ) -> Any:
        """Stands in for torch.autograd.grad, with which AOTAutograd traces the backward pass."""
        split = {k: self._inputs[k] for k in self.repeated}
        if not any(x is y for x in split.values() for y in tree_leaves(inputs)):
            return torchs(outputs, inputs, *args, **options)
        terms: dict[int, list[Tensor]] = defaultdict(list)
        for node, slot, k in _edges_into(split, outputs):
            node.register_hook(partial(_collect, terms[k], slot))
        gradients = torchs(outputs, inputs, *args, **options)
        receivers = (*split.items(), *zip(self.repeated, self._repeats))
        found = {id(x): terms[k].pop(0) if terms[k] else None for k, x in receivers}
        return tuple(found.get(id(x), g) for x, g in zip(inputs, gradients))


def _collect(terms: list[Tensor], slot: int, gradients: Sequence[Any], _: Any) -> None:
    if gradients[slot] is not None:
        terms.append(gradients[slot])
