"""One step's loop over a rank's micro-batches."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, TypeVar
from weakref import WeakSet, ref

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from .._core.errors import NotReproducibleError
from .._core.torch_private import sharded_units, unsharded_parameter
from .._defs.random_bits import draw_key
from .._reproducible.dtensors import is_dtensor
from . import NAME
from .batch_norm import BatchNorms, Note
from .gradients import Gradient, silenced
from .ranks import Ranks, ranks_for
from .seeds import seeded
from .sharded import Units, groups_of
from .state import state_of
from .sums import MOST_TERMS, totals_of

_Batch = TypeVar("_Batch")

_in_a_loop: WeakSet[nn.Module] = WeakSet()


class _Report(NamedTuple):
    """What a rank tells the others when it has run its share."""

    used: list[bool]
    notes: dict[int, list[Note]]
    changed: list[str]


class _Step:
    def __init__(self, model: nn.Module, count: int, group: Any) -> None:
        self.model, self.count = model, count
        self.wrappers = [x for x in model.modules() if isinstance(x, DistributedDataParallel)]
        units = sharded_units(model)
        named = dict(model.named_parameters())
        self.units = Units(units, {id(x): name for name, x in named.items()}, count)
        states = [state for unit in units for state in unit.fsdp_params]
        sharded = {id(x) for s in states for x in (s.sharded_param, unsharded_parameter(s))}
        others = {name: x for name, x in named.items() if id(x) not in sharded}

        layouts = {*map(groups_of, units), *((None, x.process_group) for x in self.wrappers)}
        if len(layouts) > 1:
            raise ValueError(f"{NAME}: DDP or FSDP2 must use one mesh for the whole model")
        shards, replicas = next(iter(layouts), (None, None))
        meshes = {x.device_mesh for x in others.values() if is_dtensor(x)}  # type: ignore[attr-defined]
        self.ranks = ranks_for(group, [x for x in (shards, replicas) if x], [*meshes])
        self.shards, self.replicas = (Ranks([x] if x else []) for x in (shards, replicas))

        counts = {"count": count, "own_count": -(-count // self.ranks.count)}
        self.whole = [Gradient(k, x, **counts) for k, x in others.items() if x.requires_grad]
        self.gradients = [*self.units.gradients, *self.whole]
        self.batch_norms = BatchNorms(model)

    def agreed_seed(self) -> int:
        """The first rank's. An error here is raised on every rank."""
        layout = [(x.name, tuple(x.parameter.shape), x.sum.dtype) for x in self.gradients]
        seeds, counts, layouts = zip(*self.ranks.gathered((int(draw_key()), self.count, layout)))
        if len(set(counts)) > 1:
            raise ValueError(
                f"{NAME}: every rank must be given all the step's micro-batches, but their lists "
                f"have the lengths {list(counts)}"
            )
        if any(own != layout for own in layouts):
            raise ValueError(f"{NAME}: the ranks' models have different trainable parameters")
        if self.count > MOST_TERMS:
            raise ValueError(f"{NAME}: {self.count} micro-batches are more than {MOST_TERMS}")
        if self.count % self.shards.count:
            raise ValueError(
                f"{NAME}: FSDP2's {self.shards.count} ranks gather the weights together, so they "
                f"need a multiple of {self.shards.count} micro-batches, not {self.count}"
            )
        return seeds[0]

    def run(self, micro_batches: Sequence[_Batch]) -> Generator[_Batch, None, None]:
        self.ranks.connect()
        seed, notes = self.agreed_seed(), {}
        devices = {x.sum.device for x in self.gradients}
        before = state_of(self.model, self.gradients) if self.ranks.count > 1 else {}
        with ExitStack() as stack:
            for context in (
                *(x.set_aside() for x in self.gradients),
                *map(silenced, self.wrappers),
                self.units.taken_over(),
                self.batch_norms.noting(),
            ):
                stack.enter_context(context)
            for index in range(self.ranks.own, self.count, self.ranks.count):
                if index >= self.ranks.count:
                    self.shards.gathered(None)  # FSDP2 would wait for a rank that has left
                with seeded(seed + index, devices):
                    yield micro_batches[index]
                with torch.no_grad():
                    self.units.end_micro_batch()
                    for gradient in self.gradients:
                        gradient.collect()
                notes[index] = self.batch_norms.take_notes()
        after = state_of(self.model, self.gradients) if before else {}
        changed = [name for name in {**before, **after} if before.get(name) != after.get(name)]
        notes = {k: [(*note, x.cpu()) for *note, x in own] for k, own in notes.items()}  # type: ignore[misc]
        self._finish(_Report([x.is_used for x in self.gradients], notes, changed))

    @torch.no_grad()
    def _finish(self, own: _Report) -> None:
        reports: list[_Report] = self.ranks.gathered(own)
        if changed := [name for report in reports for name in report.changed]:
            raise NotReproducibleError(
                f"{NAME}: {changed[0]} was changed in the loop, and each rank would keep another "
                "value. Of weights and buffers, only batch norm's statistics may change there"
            )
        used = [x for x, *flags in zip(self.gradients, *(x.used for x in reports)) if any(flags)]
        whole = set(self.whole)
        totals = totals_of([x.sum for x in used if x in whole], self.ranks.groups)
        totals |= totals_of([x.sum for x in used if x not in whole], self.replicas.groups)
        notes = {index: x for report in reports for index, x in report.notes.items()}
        self.batch_norms.apply([note for index in sorted(notes) for note in notes[index]])
        for gradient in used:
            gradient.gain(totals.pop(gradient.sum))


def _guarded(step: _Step, micro_batches: Sequence[_Batch]) -> Generator[_Batch, None, None]:
    if step.model in _in_a_loop:
        raise RuntimeError(f"{NAME}: another loop over this model has not ended")
    try:
        _in_a_loop.add(step.model)
        yield from step.run(micro_batches)
    except BaseException:
        step.ranks.leave()
        raise
    finally:
        _in_a_loop.discard(step.model)


class Share(Iterator[_Batch]):
    """A generator, but a `for` loop takes it over. So a `break` closes it even if it has a name."""

    def __init__(self, model: nn.Module, micro_batches: Sequence[_Batch], group: Any) -> None:
        step = _Step(model, len(micro_batches), group)
        self._owned: Generator[_Batch, None, None] | None = _guarded(step, micro_batches)
        self._generator = ref(self._owned)

    def __iter__(self) -> Generator[_Batch, None, None]:  # type: ignore[override]
        generator, self._owned = self._generator(), None
        if generator is None:
            raise RuntimeError(f"{NAME}: its loop has ended; call it again for the next step")
        return generator

    def __next__(self) -> _Batch:
        return next(self._generator() or iter(()))

    def close(self) -> None:
        if generator := self._generator():
            generator.close()
