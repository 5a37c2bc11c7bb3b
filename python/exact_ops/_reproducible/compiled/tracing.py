"""Traces a graph of Dynamo's, forward and backward, through the table of `reproducible()`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Callable
from unittest.mock import patch

import torch
from torch import Tensor
from torch.fx import GraphModule

from ..._core import torch_private
from ..._core.errors import NotReproducibleError, Refusal
from ..._defs import random_bits
from ..bypasses.dynamo import is_fast
from ..context import reproducible
from ..rules.table import TABLE, aten
from . import fusing
from .gradient_terms import Retrace, Terms

_MOST_KEYS = 1 << 13
_OPTIMIZERS = os.path.dirname(torch.optim.__file__) + os.sep
_SPLITTING_KEYS = (torch.DispatchKey.Autograd, torch.DispatchKey.CompositeImplicitAutograd)


class _Keys:
    """The keys of a graph's random ops are drawn before each call, in the order of eager code, and
    come in as one more input. So no pass can reorder them, and a checkpoint finds them again."""

    def __init__(self) -> None:
        self.count = self.next = 0

    def begin(self, keys: Tensor) -> None:
        self.keys, self.next, self.has_ended = keys, 0, False

    def end(self) -> None:
        self.count, self.has_ended = self.next, True

    def take(self) -> Tensor:
        if self.next == _MOST_KEYS:
            raise Refusal(f"a graph has at most {_MOST_KEYS} random ops")
        checkpoint = torch_private.CachingCheckpointMode, torch_private.RecomputingCheckpointMode
        if self.has_ended and not any(
            type(x) in checkpoint for x in torch_private.dispatch_modes()
        ):
            raise Refusal("a random op in a backward pass cannot be compiled")
        self.next += 1
        return self.keys[self.next - 1]

    def drawn(self) -> Tensor:
        with torch_private.without_torch_dispatch(), torch_private.without_torch_function():
            keys = torch.empty(_MOST_KEYS, dtype=torch.int64, device="cpu")
            if self.count:
                keys[: self.count] = random_bits.draw_in_block([self.count])
        return keys


@contextmanager
def _instrumented(module: GraphModule, keys: _Keys, terms: Terms) -> Iterator[None]:
    """In place, as a copy would lose the sources of the inputs. Dynamo goes on to use the graph."""
    graph = module.graph
    inputs = graph.find_nodes(op="placeholder")
    with graph.inserting_before(next(x for x in graph.nodes if x.op != "placeholder")):
        repeats = [
            torch_private.new_input(graph, f"repeat_{k}") for k in range(len(terms.repeated))
        ]
        added = [*repeats, torch_private.new_input(graph, "random_keys")]
        added.append(graph.call_function(keys.begin, (added[-1],)))
        added.append(graph.call_function(terms.begin, (inputs, repeats)))
    with graph.inserting_before(graph.output_node()):
        added.append(graph.call_function(keys.end))
        added.append(graph.call_function(terms.end, graph.output_node().args))
    module.recompile()
    try:
        with (
            patch.object(random_bits, "traced_key", keys.take),
            patch.object(torch.autograd, "grad", partial(terms.grad, torch.autograd.grad)),
        ):
            yield
    finally:
        for node in reversed(added):
            graph.erase_node(node)
        module.recompile()


def _upsampled(default: Any, x: Tensor, size: Any, *options: Any) -> Tensor:
    *aligned, factors = options
    size = size or [torch.sym_int(n * factor) for n, factor in zip(x.shape[2:], factors)]
    return default(x, size, *aligned, *(factors or ()))


@contextmanager
def _without_torchs_decompositions() -> Iterator[None]:
    """While it traces, torch splits some of our table's ops in Python, above autograd."""
    torch.export.default_decompositions()  # which lists them once, for all later exports
    with ExitStack() as stack:
        for name, rule in TABLE.items():
            # Not every torch has every op.
            packet: Any = getattr(aten, name, None) if rule.run and "::" not in name else None
            for overload in packet.overloads() if packet else ():
                operator = getattr(packet, overload)
                if not operator.py_kernels.keys().isdisjoint(_SPLITTING_KEYS):
                    stack.callback(torch_private.forget_kernels, operator)
                    stack.enter_context(patch.dict(operator.py_kernels))
                    for key in _SPLITTING_KEYS:
                        operator.py_kernels.pop(key, None)
                        if overload == "vec":  # its C++ takes no symbolic sizes
                            operator.py_kernels[key] = partial(_upsampled, packet.default)
                    torch_private.forget_kernels(operator)
        yield


def compile_graph(
    module: GraphModule, inputs: Sequence[Any], options: Any = None
) -> Callable[..., Any]:
    """dynamo.py has turned the `options` into a block."""
    if any(_OPTIMIZERS in (node.stack_trace or "") for node in module.graph.nodes):
        raise NotReproducibleError(
            "exact_ops: a compiled optimizer takes other steps, and those differ by device; call "
            "optimizer.step() outside the compiled function"
        )
    keys, terms, fast = _Keys(), Terms(), is_fast()
    torch_private.add_guard(lambda: is_fast() is fast, f"reproducible(fast={fast})")
    example = torch_private.as_fake(keys.drawn())

    def traced() -> Callable[..., Any]:
        with (
            reproducible(fast=fast),
            _without_torchs_decompositions(),
            _instrumented(module, keys, terms),
        ):
            repeats = [inputs[k] for k in terms.repeated]
            return fusing.compile_with_inductor(module, [*inputs, *repeats, example])

    try:
        try:
            compiled = traced()
        except Retrace:
            compiled = traced()
    except torch_private.DynamoError:
        raise
    except RuntimeError as error:
        if not isinstance(error, NotReproducibleError):  # which the block reports in its own way
            cause = str(error).partition("\n")[0]
            message = f"exact_ops: a graph runs eagerly, with the same bits, because of: {cause}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        return module.forward

    def run(*args: Any) -> Any:
        may_be_captured = keys.count and torch.cuda.is_initialized()
        if may_be_captured and (cause := random_bits.why_no_key(torch.device("cuda"))):
            raise NotReproducibleError(f"exact_ops: a compiled graph has random ops, and {cause}")
        return compiled(*args, *[args[k] for k in terms.repeated], keys.drawn())

    return run
