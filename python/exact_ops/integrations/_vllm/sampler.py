"""vLLM's sampler, with torch's ops in place of its kernels, and draws by seed and position."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.utils import get_token_bin_counts_and_mask
from vllm.utils.torch_utils import make_tensor_with_pad
from vllm.v1.sample import sampler

from ..._reproducible.context import reproducible
from .._sampling import draw_tokens


def _filtered(logits: Tensor, k: Tensor | None, p: Tensor | None) -> Tensor:
    """A row that asks for no filter stays as it is, whatever the others ask for."""
    if k is None and p is None:
        return logits
    ascending, order = logits.sort(stable=True)
    if k is not None:
        least = ascending.gather(1, (logits.shape[1] - k.long())[:, None])
        ascending = ascending.masked_fill(ascending < least, -torch.inf)
    if p is not None:
        is_cut = (ascending.softmax(-1).cumsum(-1) <= 1 - p[:, None]) & (p[:, None] < 1)
        is_cut[:, -1] = False
        ascending = ascending.masked_fill(is_cut, -torch.inf)
    return ascending.gather(1, order.argsort())


class Sampler(sampler.Sampler):
    topk_topp_sampler: Any

    def __init__(self, logprobs_mode: str) -> None:
        super().__init__(logprobs_mode)
        del self.topk_topp_sampler
        self.topk_topp_sampler = self._draw
        self.seeds: list[int] = []  # for each row; none while vLLM measures memory

    forward = reproducible()(sampler.Sampler.forward)
    compute_logprobs = staticmethod(reproducible()(sampler.Sampler.compute_logprobs))
    gather_logprobs = staticmethod(reproducible()(sampler.Sampler.gather_logprobs))

    def _draw(self, logits: Tensor, _: Any, k: Any, p: Any) -> tuple[Tensor, Tensor | None]:
        logits, processed = _filtered(logits, k, p), None
        if self.logprobs_mode == "processed_logits":
            processed = logits
        elif self.logprobs_mode == "processed_logprobs":
            processed = self.compute_logprobs(logits)
        return draw_tokens(logits, self.seeds or [0] * len(logits)), processed

    @staticmethod
    def greedy_sample(logits: Tensor) -> Tensor:
        return logits.argmax(-1)

    @staticmethod
    def apply_penalties(logits: Tensor, settings: Any, outputs: list[list[int]]) -> Tensor:
        if settings.no_penalties:
            return logits
        rows, size = logits.shape
        generated = make_tensor_with_pad(outputs, size, torch.int64, device=logits.device)
        generated = generated.masked_fill(generated < 0, size)  # not sampled yet
        counts, is_generated = get_token_bin_counts_and_mask(generated, size, rows)
        _, is_prompted = get_token_bin_counts_and_mask(settings.prompt_token_ids, size, rows)
        factors = settings.repetition_penalties[:, None].where(is_prompted | is_generated, 1)
        logits = torch.where(logits > 0, logits / factors, logits * factors)
        logits -= settings.frequency_penalties[:, None] * counts
        return logits - settings.presence_penalties[:, None] * is_generated
