"""A data loader that gives every rank the same batches, wherever in an epoch it starts."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from .._accumulating.seeds import seeded
from ._sampling import seed_from


class _Batches(Dataset[Any]):
    """Fetches and collates a batch under its own seed, in whichever worker gets it."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._samples: Any = loader.dataset
        self._collate = loader.collate_fn

    def __len__(self) -> int:
        return len(self._samples)

    def __getitems__(self, batch: tuple[int, list[int]]) -> Any:
        seed, indices = batch
        with seeded(seed):
            return self._collate([self._samples[k] for k in indices])


class _Order:
    def __init__(self, batch_sampler: Any, seed: int) -> None:
        self._batch_sampler, self._seed, self._epoch = batch_sampler, seed, 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> Iterator[tuple[int, list[int]]]:
        seed = seed_from("data", self._seed, self._epoch)
        with seeded(seed):
            batches = [*self._batch_sampler]
        return enumerate(batches, seed + 1)


def _as_it_is(batch: Any) -> Any:
    return batch


def seeded_loader(loader: DataLoader[Any], seed: int) -> DataLoader[Any]:
    names = "num_workers pin_memory persistent_workers multiprocessing_context prefetch_factor"
    order: Any = _Order(loader.batch_sampler, seed)
    result = DataLoader(
        _Batches(loader),
        batch_sampler=order,
        collate_fn=_as_it_is,
        generator=torch.Generator(),
        **{name: getattr(loader, name) for name in names.split()},
    )
    result.set_epoch = order.set_epoch  # type: ignore[attr-defined]
    return result
