"""FSDP2's gradients. In place of its reduce-scatter, each rank gets all terms of its shard.

That moves as many bytes. An exchange runs while the backward pass works on the next unit.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Callable
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch import Tensor

from .._core.torch_private import set_gradient_dtype, unsharded_parameter, unsharded_shape
from .._transforms.peers import exchanging
from . import NAME
from .gradients import Gradient, check_parameter, local
from .sums import MOST_TERMS, Sum


def groups_of(unit: Any) -> tuple[Any, ...]:
    """Those that it is sharded and replicated over. Either may be None."""
    info = unit.mesh_info
    dims = info.shard_mesh_dim, info.replicate_mesh_dim
    return tuple(None if dim is None else info.mesh.get_group(dim) for dim in dims)


class ShardedGradient(Gradient):
    def __init__(self, name: str, unit: Any, state: Any, count: int) -> None:
        self.name, self.parameter, self.is_used = name, state.sharded_param, False
        check_parameter(name, self.parameter, self.parameter.dtype)
        self._state, self._group = state, groups_of(unit)[0]
        self._dim = state.fsdp_placement.dim
        self._term_dtype = state.mp_policy.param_dtype or self.parameter.dtype
        self._shape = local(self.parameter).movedim(self._dim, 0).shape
        self.sum = Sum(local(self.parameter), self._term_dtype, count=count, own_count=MOST_TERMS)
        self.sum.device = unit.device  # the shard may be offloaded
        self._held: Tensor | None = None
        self._is_sent = False

    def keep_dtype(self) -> None:
        """Several uses of a weight must add up in its own dtype, as they do in one process."""
        set_gradient_dtype(self._state, self._term_dtype)

    def hold(self) -> None:
        whole = unsharded_parameter(self._state)
        if whole is None or whole.grad is None:
            return
        gradient, whole.grad = self._state.unsharded_grad_data, None
        if self._is_sent:
            raise RuntimeError(
                f"{NAME}: under FSDP2, {self.name} got a second gradient in one micro-batch. Call "
                "set_requires_gradient_sync(False) before each backward pass but the last, and "
                "checkpoint with use_reentrant=False"
            )
        self._held = gradient if self._held is None else self._held + gradient
        self.is_used = True

    def send(self) -> Callable[[], None]:
        """Returns what finishes it. Other ranks may have a gradient where this one has none."""
        whole, self._held = self._held, None
        self._is_sent |= whole is not None
        if whole is None:
            options: Any = {"dtype": self._term_dtype, "device": self.sum.device}
            whole = torch.zeros(unsharded_shape(self._state), **options)
        sent = whole.movedim(self._dim, 0).contiguous()
        ranks = self._group.size() if self._group else 1
        if ranks == 1:
            return partial(self.sum.add, sent.view(1, self.sum.length))
        most = -(-len(sent) // ranks)
        outgoing = [len(range(len(sent))[k * most : (k + 1) * most]) for k in range(ranks)]
        received = sent.new_empty(ranks * self._shape[0], *self._shape[1:])
        work: Any = dist.all_to_all_single(
            received, sent, [self._shape[0]] * ranks, outgoing, self._group, async_op=True
        )

        def finish() -> None:
            with exchanging(self._group):
                work.wait()
            self.sum.add(received.view(ranks, self.sum.length))

        return finish

    def collect(self) -> None:
        self._is_sent, self.parameter.grad = False, None

    def unflattened(self, total: Tensor) -> Tensor:
        return total.view(self._shape).movedim(0, self._dim)

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        try:
            with super().set_aside():
                yield
        finally:  # an exception may have ended a backward pass
            if (whole := unsharded_parameter(self._state)) is not None:
                whole.grad = None
            set_gradient_dtype(self._state, None)


class Units:
    def __init__(self, units: Sequence[Any], names: dict[int, str], count: int) -> None:
        self._gradients = {
            unit: [
                ShardedGradient(_name_of(state, names), unit, state, count)
                for state in unit.fsdp_params
                if state.sharded_param.requires_grad
            ]
            for unit in units
        }
        self.gradients = [x for own in self._gradients.values() for x in own]
        self._unsent: dict[Any, None] = {}
        self._in_flight: list[Callable[[], None]] = []

    @contextmanager
    def taken_over(self) -> Iterator[None]:
        with ExitStack() as stack:
            for unit in self._gradients:
                ours = partial(self._after_backward, unit, unit.post_backward)
                stack.enter_context(patch.object(unit, "post_backward", ours))
                before = partial(self._before_forward, unit, unit.pre_forward)
                stack.enter_context(patch.object(unit, "pre_forward", before))
            yield

    def _before_forward(self, unit: Any, pre_forward: Callable[..., Any], *call: Any) -> Any:
        inputs = pre_forward(*call)
        for gradient in self._gradients[unit]:
            gradient.keep_dtype()
        return inputs

    @torch.no_grad()
    def _after_backward(self, unit: Any, post_backward: Callable[[], None], *_: Any) -> None:
        for gradient in self._gradients[unit]:
            gradient.hold()
        self._unsent[unit] = None
        with patch.object(unit, "reduce_grads", True):
            post_backward()  # which finds no gradient, and only frees the weights
        for gradient in self._gradients[unit]:
            gradient.keep_dtype()
        if unit.reduce_grads:
            self._send(unit)

    def _send(self, unit: Any) -> None:
        self._finish()
        del self._unsent[unit]
        self._in_flight = [gradient.send() for gradient in self._gradients[unit]]

    def _finish(self) -> None:
        while self._in_flight:
            self._in_flight.pop(0)()

    def end_micro_batch(self) -> None:
        for unit in [*self._unsent]:
            self._send(unit)
        self._finish()


def _name_of(state: Any, names: dict[int, str]) -> str:
    return names.get(id(state.sharded_param)) or names[id(unsharded_parameter(state))]
