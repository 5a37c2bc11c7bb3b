"""transformers' Trainer, with the same weights on any number of ranks."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any, TypeVar
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from .. import _defs, distributed
from .._accumulating.seeds import seeded
from .._reproducible.block import running_block
from .._reproducible.context import reproducible
from ._loader import seeded_loader
from ._mixins import Mixin, mix_in
from ._sampling import seed_from

_Trainer = TypeVar("_Trainer")
_NAME = "exact_ops.integrations.reproducible_trainer"


class _Accumulating(Mixin):
    """Every rank goes through all of a step's batches, as one process would. The step's last call
    of `training_step` runs this rank's share of them."""

    def train(self, *args: Any, **kwargs: Any) -> Any:
        with nullcontext() if running_block() else reproducible():
            return super().train(*args, **kwargs)

    def get_train_dataloader(self) -> DataLoader[Any]:
        # accelerate would deal the batches out to the ranks.
        with patch.object(self.accelerator, "prepare", lambda loader: loader):
            loader = super().get_train_dataloader()
        if type(loader) is not DataLoader or isinstance(loader.dataset, IterableDataset):
            raise TypeError(f"{_NAME}: needs a plain DataLoader over a dataset with indices")
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        return seeded_loader(loader, seed)

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> Any:
        with patch.object(self.args, "average_tokens_across_devices", False):
            self._micro_batches, count = super().get_batch_samples(*args, **kwargs)
        self._calls_left = len(self._micro_batches)
        return self._micro_batches, count

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        self._calls_left -= 1
        losses = torch.zeros(len(self._micro_batches), device=self.args.device)
        if self._calls_left:
            return losses[0]
        if self.accelerator.scaler:  # which starts on first use, and a rank may have no batch
            self.accelerator.scaler.scale(losses)
        # A checkpoint's random states are by rank, so the step's number stands in for them.
        with (
            seeded(seed_from("step", self.args.seed, self.state.global_step)),
            patch.object(self.args, "average_tokens_across_devices", False),
        ):
            for k, batch in distributed.accumulate(model, [*enumerate(self._micro_batches)]):
                losses[k] = super().training_step(model, batch, num_items_in_batch)
        if self.args.world_size > 1:
            distributed.all_reduce(losses)
        return _defs.sum(losses)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        # A rank on the CPU has the device "cpu:0", to which torch.load cannot map.
        device = torch.device("cpu") if self.args.device.type == "cpu" else self.args.device
        with patch.object(self.args, "_setup_devices", device):
            super()._load_optimizer_and_scheduler(checkpoint)

    # Trainer multiplies these by the number of ranks.

    def get_total_train_batch_size(self, args: Any) -> int:
        return super().get_total_train_batch_size(args) // args.world_size

    def floating_point_ops(self, inputs: Any) -> float:
        return super().floating_point_ops(inputs) / self.args.world_size

    def _track_num_input_tokens(self, inputs: Any) -> None:
        with patch.object(self.accelerator, "gather", lambda own: own):
            super()._track_num_input_tokens(inputs)


def _what_is_not_covered(trainer: Any) -> str | None:
    args, accelerator = trainer.args, trainer.accelerator
    mesh = accelerator.parallelism_config
    causes = {
        "DataParallel; start a process for each GPU, as torchrun does": args.n_gpu > 1,
        "DeepSpeed": trainer.is_deepspeed_enabled,
        "FSDP1; set fsdp_version to 2": trainer.is_fsdp_enabled and not accelerator.is_fsdp2,
        "any but data parallelism": mesh and mesh.non_data_parallel_size > 1,
        "auto_find_batch_size": args.auto_find_batch_size,
        "batch_rebalance": args.train_sampling_strategy == "batch_rebalance",
        "an optimizer that steps in the backward pass": any(
            name in args.optim for name in ("lomo", "layerwise")
        ),
    }
    return next((cause for cause, holds in causes.items() if holds), None)


def reproducible_trainer(trainer: _Trainer) -> _Trainer:
    """Makes a `transformers.Trainer` reach the same weights on any number of ranks, and returns it.

    `gradient_accumulation_steps` then counts a step's micro-batches over all ranks. `train` runs
    in `reproducible()`.
    """
    kind = type(trainer)
    if not any(base.__module__ == "transformers.trainer" for base in kind.__mro__):
        raise TypeError(f"{_NAME}: takes a transformers.Trainer, not {kind.__name__}")
    if cause := _what_is_not_covered(trainer):
        raise ValueError(f"{_NAME}: does not cover {cause}")
    trainer.__class__ = mix_in(_Accumulating, kind)
    return trainer
