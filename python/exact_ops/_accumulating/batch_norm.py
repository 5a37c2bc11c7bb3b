"""Batch norm's running statistics, which end as if one process had run the micro-batches in order.

In the loop, a call only notes its batch's statistics. Then every rank applies all the notes.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import MethodType
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .._core import torch_private
from .._core.op import LIBRARY
from .._ops import add_op_namespace_prefix, ops
from .._reproducible.block import is_in_block
from .._reproducible.context import with_arithmetic
from .._reproducible.rules.normalization import move_running
from .gradients import local

# A module's place among the model's batch norms, the momentum, and the mean and variance.
Note = tuple[int, float, Tensor]

# By ticket: where a module's notes go, and its place.
_books: dict[int, tuple[list[Note], int]] = {}
_tickets = itertools.count()


def _note(statistics: Tensor, momentum: float, ticket: Tensor) -> None:
    notes, place = _books[int(ticket)]
    notes.append((place, momentum, statistics.clone()))


# An operator, so that compiled code calls it. It claims to write, so that no call is dropped.
_name = LIBRARY.define("_note_batch(Tensor statistics, float momentum, Tensor(a!) ticket) -> ()")
LIBRARY.impl(_name, _note, "CompositeExplicitAutograd")
torch.library.register_fake(add_op_namespace_prefix(_name), lambda *_: None, lib=LIBRARY)


@torch_private.run_while_tracing
def _keeps_float64_statistics() -> bool:
    return is_in_block()


class _Noting(TorchFunctionMode):
    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module = module

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        run = self._batch_norm if func is nn.functional.batch_norm else func
        return run(*args, **(kwargs or {}))

    def _batch_norm(
        self,
        input: Tensor,
        running_mean: Any,
        running_var: Any,
        weight: Any = None,
        bias: Any = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Tensor:
        normalise = nn.functional.batch_norm
        if not training or running_mean is not self.module.running_mean:
            return normalise(
                input, running_mean, running_var, weight, bias, training, momentum, eps
            )
        dtype = torch.float64 if _keeps_float64_statistics() else running_mean.dtype
        # With a momentum of 1, these become the batch's own.
        mean, variance = (torch.zeros_like(running_mean, dtype=dtype) for _ in range(2))
        try:
            result = normalise(input, mean, variance, weight, bias, True, 1.0, eps)
        except torch_private.StopRecomputation:  # a checkpoint's, which comes after the kernel
            self._note(input, mean, variance, momentum)
            raise
        self._note(input, mean, variance, momentum)
        return result

    def _note(self, x: Tensor, mean: Tensor, variance: Tensor, momentum: float) -> None:
        statistics = torch.stack([mean, variance])[: 2 if x.numel() else 0]
        ops._note_batch.default(statistics, momentum, self.module.exact_ops_ticket)


def _noting_forward(module: Any, *args: Any, **kwargs: Any) -> Any:
    with _Noting(module):
        return type(module).forward(module, *args, **kwargs)


class BatchNorms:
    def __init__(self, model: nn.Module) -> None:
        kinds = nn.BatchNorm1d.__base__
        self._modules: list[Any] = [
            x
            for x in model.modules()
            if isinstance(x, kinds) and x.track_running_stats and "forward" not in vars(x)  # type: ignore[arg-type]
        ]
        self._notes: list[Note] = []

    @contextmanager
    def noting(self) -> Iterator[None]:
        with ExitStack() as stack:
            for place, module in enumerate(self._modules):
                _books[ticket := next(_tickets)] = self._notes, place
                stack.callback(_books.pop, ticket)
                stack.callback(module.num_batches_tracked.copy_, module.num_batches_tracked.clone())
                added = {
                    "forward": MethodType(_noting_forward, module),
                    "exact_ops_ticket": torch.tensor(ticket, device="cpu"),
                }
                stack.enter_context(patch.dict(vars(module), added))
            yield

    def take_notes(self) -> list[Note]:
        notes = self._notes[:]
        self._notes.clear()
        return notes

    def apply(self, notes: Sequence[Note]) -> None:
        if not notes:
            return
        with with_arithmetic(fast=False):
            states: dict[int, tuple[Tensor, int]] = {}
            for place, momentum, statistics in notes:
                module = self._modules[place]
                running, calls = states.get(place) or (
                    torch.stack([local(module.running_mean), local(module.running_var)]).cpu(),
                    int(module.num_batches_tracked),
                )
                if len(statistics):
                    is_average = module.momentum is None
                    move_running(running, statistics, 1 / (calls + 1) if is_average else momentum)
                states[place] = running, calls + 1
            for place, (running, calls) in states.items():
                module = self._modules[place]
                local(module.running_mean).copy_(running[0])
                local(module.running_var).copy_(running[1])
                module.num_batches_tracked.fill_(calls)
