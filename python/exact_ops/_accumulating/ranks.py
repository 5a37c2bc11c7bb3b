"""The ranks that share a step, and the messages by which they agree.

Messages go over gloo connections of their own, so they never meet a model's collectives, and never
wait for a GPU. A rank that leaves the loop closes those. To its peers it is then like a dead one.
"""

from __future__ import annotations

import math
import pickle
from collections.abc import Sequence
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch import Tensor

from .._core.torch_private import timeout_of, without_torch_dispatch
from .._transforms.peers import exchanging
from . import NAME


class _Channel:
    def __init__(self) -> None:
        self.connections: Any = None
        self._times_opened = 0

    def open(self, group: Any) -> None:
        if self.connections is None:
            self._times_opened += 1
            prefix = f"exact_ops/accumulate/{self._times_opened}"
            store = dist.PrefixStore(prefix, group.get_group_store())  # type: ignore[attr-defined]
            timeout = timeout_of(group)
            with exchanging(group):
                self.connections = dist.ProcessGroupGloo(
                    store, group.rank(), group.size(), timedelta(seconds=timeout)
                )

    def _stacked(self, own: Tensor) -> list[Tensor]:
        parts = [torch.empty_like(own) for _ in range(self.connections.size())]
        self.connections.allgather([parts], [own]).wait()
        return parts

    def gathered(self, message: Any) -> list[Any]:
        own = bytearray(pickle.dumps(message))
        with without_torch_dispatch():
            longest = max(map(int, self._stacked(torch.tensor([len(own)], device="cpu"))))
            padded = own.ljust(longest)  # pickle stops at its own end
            messages, buffer = [], torch.frombuffer(padded, dtype=torch.uint8)
            for part in self._stacked(buffer):
                buffer.copy_(part)
                messages.append(pickle.loads(padded))
        return messages


_channels: WeakKeyDictionary[Any, _Channel] = WeakKeyDictionary()


class Ranks:
    """A grid, with a process group for each dimension. The first one's rank counts fastest."""

    def __init__(self, groups: Sequence[Any]) -> None:
        self.groups = [group for group in groups if group.size() > 1]
        self.count = math.prod(group.size() for group in self.groups)
        self.own = 0
        for group in reversed(self.groups):
            self.own = self.own * group.size() + group.rank()

    def connect(self) -> None:
        for group in self.groups:
            _channels.setdefault(group, _Channel()).open(group)

    def gathered(self, message: Any) -> list[Any]:
        """Every rank's message, in order."""
        messages = [message]
        try:
            for group in self.groups:
                messages = [x for own in _channels[group].gathered(messages) for x in own]
        except RuntimeError as error:
            raise RuntimeError(
                f"{NAME}: another rank has left the loop early, died or not answered in time, so "
                f"the gradients are as they were. {error}"
            ) from None
        return messages

    def leave(self) -> None:
        for group in self.groups:
            if group in _channels:
                _channels[group].connections = None


def _members(group: Any) -> set[int]:
    return set(dist.get_process_group_ranks(group))


def ranks_for(given: Any, of_wrapper: Sequence[Any], meshes: Sequence[Any]) -> Ranks:
    """`of_wrapper` are the groups of DDP or FSDP2, and `meshes` those of other DTensors."""
    if given is not None and not isinstance(given, dist.ProcessGroup):
        raise TypeError(f"{NAME}: group must be a ProcessGroup that has this rank, not {given!r}")
    if of_wrapper:
        ranks = Ranks(of_wrapper)
        if given is not None and not (
            given.size() == ranks.count and all(_members(x) <= _members(given) for x in of_wrapper)
        ):
            raise ValueError(f"{NAME}: group must have the ranks that DDP or FSDP2 was given")
        return ranks
    if not (dist.is_available() and dist.is_initialized()):
        return Ranks([])
    sharing = {rank for mesh in meshes for rank in mesh.mesh.flatten().tolist()}
    if given is None and len(sharing) == dist.get_world_size():
        return Ranks([])
    group = dist.group.WORLD if given is None else given
    if len(sharing & _members(group)) > 1:
        raise ValueError(
            f"{NAME}: ranks that share a DTensor work on the same micro-batch, so pass the "
            'data-parallel group, such as group=mesh.get_group("dp")'
        )
    return Ranks([group])
