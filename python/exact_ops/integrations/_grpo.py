"""TRL's GRPOTrainer, scoring each token as it was generated."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from itertools import chain
from typing import Any, TypeVar
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .._reproducible.bypasses.dynamo import is_fast
from .._reproducible.context import outside_block, with_arithmetic
from ._mixins import Mixin, mix_in

_Class = TypeVar("_Class", bound=type)

_NAME = "exact_ops.integrations.reproducible_grpo"
_TESTED_VERSION = "1.21."
_SCORES_AT_ONCE = 1 << 25


def _score(logits: Tensor, tokens: Tensor, temperature: float, with_entropy: bool) -> list[Tensor]:
    """Log-probabilities by a sampler's steps, and entropies if asked."""
    logps = (logits.float() / temperature).log_softmax(-1)
    entropies = [-(logps.exp() * logps.nan_to_num()).sum(-1)] if with_entropy else []
    return [logps.gather(1, tokens[:, None])[:, 0], *entropies]


class _Matching(Mixin):
    fast: bool

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        from trl.generation.vllm_generation import VLLMGeneration

        self.fast = self.fast or is_fast()
        start = VLLMGeneration._init_vllm
        with (
            with_arithmetic(self.fast),
            patch.object(VLLMGeneration, "_init_vllm", lambda engine: self._start(engine, start)),
        ):
            super().__init__(*args, **kwargs)
        self._check()

    def _check(self) -> None:
        args, config = self.args, self.model.config
        has_dropout = any(isinstance(x, torch.nn.Dropout) and x.p for x in self.model.modules())
        rates = {
            name
            for module in self.model.modules()
            for name, value in vars(module).items()
            if ("dropout" in name or name == "layerdrop") and isinstance(value, float) and value
        }
        causes = {
            "dropout; set disable_dropout=True": has_dropout,
            f"dropout; set {sorted(rates)} to 0 in the model's configuration": rates,
            "Liger's kernels": args.use_liger_kernel,
            "DeepSpeed": self.is_deepspeed_enabled,
            "models with images": config.get_text_config() is not config,
        }
        if args.use_vllm:
            filters = args.top_p < 1 or args.top_k > 0 or args.min_p
            options = {*(args.generation_kwargs or ())} - {"seed", "stop", "stop_token_ids"}
            causes |= {
                "vllm_mode='server'": args.vllm_mode != "colocate",
                "FSDP with vLLM": self.is_fsdp_enabled,
                "top_k, top_p or min_p with vLLM": filters,
                "repetition_penalty with vLLM": args.repetition_penalty != 1,
                "structured outputs with vLLM": args.vllm_structured_outputs_regex,
                f"generation_kwargs {sorted(options)} with vLLM": options,
                "cast_lm_head_to_fp32 with vLLM": args.cast_lm_head_to_fp32,
                "PEFT with vLLM, whose merged weights are rounded": hasattr(
                    self.model, "peft_config"
                ),
                "any attention but sdpa with vLLM": config._attn_implementation != "sdpa",
            }
        if cause := next((cause for cause, holds in causes.items() if holds), None):
            raise ValueError(f"{_NAME}: does not cover {cause}")

    def _start(self, engine: Any, start: Any) -> None:
        """Starts vLLM with the trainer's dtypes."""
        from trl.generation import vllm_generation

        self._check()
        create, kind = vllm_generation.LLM, self.accelerator.device.type
        options = {"load_format": "exact_ops_fast" if self.fast else "exact_ops"}
        options["dtype"] = self.model.dtype
        with self.accelerator.autocast():
            if torch.is_autocast_enabled(kind):
                extra: Any = {"autocast_from": str(self.model.dtype).removeprefix("torch.")}
                options["model_loader_extra_config"] = extra
                options["dtype"] = torch.get_autocast_dtype(kind)  # type: ignore[assignment]

        def weights() -> Iterator[tuple[str, Tensor]]:
            # With the buffers that are not saved: the model may have been built outside a block.
            return chain(engine._iter_model_params(), self.model.named_buffers())

        engine._iter_named_params = weights
        for name in ("generate", "sync_weights"):
            setattr(engine, name, outside_block()(getattr(engine, name)))
        with (
            outside_block(),
            patch.object(vllm_generation, "LLM", lambda **own: create(**own | options)),
        ):
            start(engine)

    def train(self, *args: Any, **kwargs: Any) -> Any:
        with with_arithmetic(self.fast):
            return super().train(*args, **kwargs)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        with with_arithmetic(self.fast):
            return super().evaluate(*args, **kwargs)

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        input_ids: Tensor,
        attention_mask: Tensor,
        logits_to_keep: int,
        batch_size: int | None = None,
        compute_entropy: bool = False,
        compute_aux_loss: bool = False,
        **unused: Any,
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """TRL's counts left padding as positions, and has a softmax of its own."""
        scored, aux_losses, size = [], [], batch_size or len(input_ids)
        score = partial(_score, temperature=self.temperature, with_entropy=compute_entropy)
        for tokens, mask in zip(input_ids.split(size), attention_mask.split(size)):
            with self.accelerator.autocast():
                outputs = model(
                    input_ids=tokens,
                    attention_mask=mask,
                    position_ids=(mask.cumsum(1) - 1).clamp(min=0),
                    logits_to_keep=logits_to_keep + 1,
                    use_cache=False,
                    **({"output_router_logits": True} if compute_aux_loss else {}),
                )
            aux_losses.append(outputs.get("aux_loss"))
            logits = outputs.logits[:, -logits_to_keep - 1 : -1].flatten(0, 1)
            rows = max(_SCORES_AT_ONCE // logits.shape[1], 1)
            for own in zip(logits.split(rows), tokens[:, -logits_to_keep:].flatten().split(rows)):
                scored.append(checkpoint(score, *own, use_reentrant=False))
        is_padding = attention_mask[:, -logits_to_keep:] == 0
        logps, *entropies = (
            torch.cat(own).view_as(is_padding).masked_fill(is_padding, 0) for own in zip(*scored)
        )
        aux_loss = torch.stack(aux_losses).mean() if compute_aux_loss else None
        return logps, entropies[0] if compute_entropy else None, aux_loss


def reproducible_grpo(trainer_class: _Class, *, fast: bool = False) -> _Class:
    """A subclass of TRL's `GRPOTrainer` that gives each token the log-probability with which it was
    generated, by transformers or by vLLM. It runs in `reproducible(fast=fast)`.

    >>> GRPOTrainer = exact_ops.integrations.reproducible_grpo(GRPOTrainer)
    """
    bases = getattr(trainer_class, "__mro__", ())
    if not any(base.__module__ == "trl.trainer.grpo_trainer" for base in bases):
        raise TypeError(f"{_NAME}: takes the class trl.GRPOTrainer, not {trainer_class!r}")
    if not version("trl").startswith(_TESTED_VERSION):
        raise ImportError(f"{_NAME}: is tested with TRL {_TESTED_VERSION}*, not {version('trl')}")
    return mix_in(_Matching, trainer_class, fast=fast)
