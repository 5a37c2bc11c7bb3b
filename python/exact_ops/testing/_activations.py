"""Records what enters and leaves each module, and finds where two passes first differ."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Callable, NamedTuple, Optional

import torch
from torch import Tensor

from .._core.torch_private import tree_leaves
from .._oracle.ulps import differs

# Cuts a tensor of the reference pass and one of the other to what they share, if it can tell.
Align = Callable[[Tensor, Tensor], Optional[tuple[Tensor, Tensor]]]


class NotApplicableError(Exception):
    pass


class Event(NamedTuple):
    module: str
    is_output: bool
    call: int


class Pass(NamedTuple):
    # In order of time: the tensors, and the module whose own code ran last before them.
    events: dict[Event, tuple[list[Tensor], str]]

    @property
    def outputs(self) -> list[Tensor]:
        return self.events[Event("", True, 0)][0]


@contextmanager
def recording(model: torch.nn.Module) -> Iterator[list[Pass]]:
    """A pass for each call of the model."""
    passes: list[Pass] = []
    running: list[str] = []
    calls: Counter[tuple[str, bool]] = Counter()

    def note(name: str, is_output: bool, values: Any) -> None:
        floats = [x for x in tree_leaves(values) if isinstance(x, Tensor) and x.is_floating_point()]
        kept = [x.detach().to("cpu", copy=True) for x in floats if x.dim()]
        event = Event(name, is_output, calls[name, is_output])
        passes[-1].events[event] = kept[:1] if name else kept, running[-1]
        calls[name, is_output] += 1

    def enter(name: str, _: Any, args: Any, kwargs: Any) -> None:
        if not name:
            passes.append(Pass({}))
            calls.clear()
        elif not running:  # as `generate` calls an encoder
            return
        else:
            note(name, False, (args, kwargs))
        running.append(name)

    def leave(name: str, _: Any, args: Any, output: Any) -> None:
        if running:
            note(name, True, output)
            running.pop()

    with ExitStack() as stack:
        for name, module in model.named_modules():
            before = module.register_forward_pre_hook(partial(enter, name), with_kwargs=True)
            stack.callback(before.remove)
            stack.callback(module.register_forward_hook(partial(leave, name)).remove)
        yield passes


def _aligned(first: list[Tensor], second: list[Tensor], align: Align) -> list[Any]:
    return [*filter(None, (align(a, b) for a, b in zip(first, second) if a.dim() == b.dim()))]


def _differ(a: Tensor, b: Tensor) -> bool:
    return a.dtype != b.dtype or bool(differs(a, b).any())


def _differ_by_rounding(a: Tensor, b: Tensor) -> bool:
    return bool((a != b).any() and (a - b).abs().max() <= a.abs().max() / 32)


def first_difference(reference: Pass, other: Pass, align: Align) -> str | None:
    """The name of the module in whose own code the passes part."""
    outputs = _aligned(reference.outputs, other.outputs, align)
    # Later steps may absorb a rounding error, on these inputs. But a large difference that leaves
    # no trace is between tensors that only look alike, such as those of two experts.
    are_equal = outputs and not any(_differ(*pair) for pair in outputs)
    differ = _differ_by_rounding if are_equal else _differ
    for event, (tensors, module) in other.events.items():
        expected = reference.events[event][0] if event in reference.events else []
        if any(differ(*pair) for pair in _aligned(expected, tensors, align)):
            return module
    if not outputs:
        raise NotApplicableError("its outputs cannot be lined up")
    return None
