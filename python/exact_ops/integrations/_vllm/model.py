"""transformers' model, behind the interface that vLLM expects of its own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM
from vllm.config import CUDAGraphMode
from vllm.distributed import get_tp_group

from ..._reproducible.context import reproducible
from .._paging import waits_for_host
from .attention import CacheLayer
from .options import is_fast
from .probe import attention_layers, use_attention
from .splitting import split


def _attention(module: Any, q: Tensor, k: Tensor, v: Tensor, _: Any, **options: Any) -> Any:
    return module.cache_layer(q, k, v, options.get("scaling"))


class Model(torch.nn.Module):
    def __init__(self, vllm_config: Any, prefix: str = "") -> None:
        super().__init__()
        self._config, self._is_fast = vllm_config.model_config, is_fast(vllm_config)
        self._autocast_from = vllm_config.load_config.model_loader_extra_config.get("autocast_from")
        self._download_dir = vllm_config.load_config.download_dir
        self.model, group = self.read_checkpoint(), get_tp_group()
        self._parts = split(self.model, group.device_group) if group.world_size > 1 else {}
        for name, part in self._parts.items():
            parameter = self.model.get_parameter(name)
            parameter.data = parameter[part].clone()
        self.model.to(vllm_config.device_config.device)

        compilation = vllm_config.compilation_config
        for number, (module, layer) in enumerate(attention_layers(self).items()):
            name = f"layers.{number}.attn"
            module.cache_layer = CacheLayer(name, layer.keys, layer.window)
            compilation.static_forward_context[name] = module.cache_layer
        use_attention(self.model, "exact_ops_vllm", _attention)
        # A split product also decides on the host what to exchange.
        if self._parts or waits_for_host(self.model, self._config.dtype, self._is_fast):
            compilation.cudagraph_mode = CUDAGraphMode.NONE

    def read_checkpoint(self) -> Any:
        config = self._config
        with reproducible():  # for the tables that it computes
            return AutoModelForCausalLM.from_pretrained(
                config.model,
                revision=config.revision,
                token=config.hf_token,
                cache_dir=self._download_dir,
                trust_remote_code=config.trust_remote_code,
                dtype=self._autocast_from or config.dtype,
                attn_implementation="sdpa",
            ).requires_grad_(False)

    @torch.no_grad()
    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        """Whole tensors, by their names in the transformers model."""
        own = dict(self.model.named_parameters(remove_duplicate=False))
        own |= dict(self.model.named_buffers(remove_duplicate=False))
        for name, whole in weights:
            part = whole[self._parts.get(name, ...)]
            if name not in own or own[name].shape != part.shape:
                raise ValueError(
                    f"exact_ops: {type(self.model).__name__} has no {name} of the shape "
                    f"{list(whole.shape)}; name weights as its named_parameters() does"
                )
            own[name].copy_(part)

    @contextmanager
    def computing(self) -> Iterator[None]:
        is_autocast = bool(self._autocast_from)
        with (
            reproducible(fast=self._is_fast),
            torch.autocast(self.model.device.type, self._config.dtype, is_autocast),
        ):
            yield

    def embed_input_ids(self, input_ids: Tensor) -> Tensor:
        return self.model.get_input_embeddings()(input_ids)

    def forward(self, input_ids: Tensor, positions: Tensor, **unused: Any) -> Tensor:
        with self.computing():
            tokens, decoder = input_ids[None].long(), self.model.get_decoder()
            outputs = decoder(input_ids=tokens, position_ids=positions[None], use_cache=False)
        self._outputs_class = type(outputs)
        return outputs.last_hidden_state[0]

    def compute_logits(self, hidden_states: Tensor) -> Tensor:
        """By the model's own steps after its decoder, which may scale or cap them."""
        outputs = self._outputs_class(last_hidden_state=hidden_states[None])
        with (
            self.computing(),
            patch.object(self.model.get_decoder(), "forward", lambda *_, **options: outputs),
        ):
            return self.model(input_ids=None, use_cache=False).logits[0]
