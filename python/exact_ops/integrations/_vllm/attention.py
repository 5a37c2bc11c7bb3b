"""The layers for which vLLM keeps a cache, and the attention that reads it."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.v1.attention import backend
from vllm.v1.kv_cache_interface import FullAttentionSpec, SlidingWindowSpec

from .._paging import Pages
from .cache import Step, attend_in_cache


class _Builder(backend.AttentionMetadataBuilder):
    _cudagraph_support = backend.AttentionCGSupport.UNIFORM_SINGLE_TOKEN_DECODE

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)

    def build(self, common_prefix_len: int, common_attn_metadata: Any, **_: Any) -> Step:
        # Only views of vLLM's buffers, which a CUDA graph reads again.
        own = common_attn_metadata
        table = own.block_table_tensor[:, : -(-own.max_seq_len // self.kv_cache_spec.block_size)]
        return Step(Pages(own.query_start_loc, own.seq_lens, table), own.slot_mapping)


class _Backend(backend.AttentionBackend):
    supported_dtypes = (torch.float32, torch.bfloat16, torch.float16)

    @staticmethod
    def get_name() -> str:
        return "CUSTOM"

    @staticmethod
    def get_impl_cls() -> type:
        return backend.AttentionImpl

    @staticmethod
    def get_builder_cls() -> type:
        return _Builder


class CacheLayer(AttentionLayerBase):
    def __init__(self, name: str, keys: Tensor, window: int | None) -> None:
        self.name, self.window, self.kv_cache = name, window, keys.new_empty(0)
        self._sizes = {"num_kv_heads": keys.shape[1], "head_size": keys.shape[3]}

    def get_attn_backend(self) -> type:
        return _Backend

    def get_kv_cache_spec(self, vllm_config: Any) -> Any:
        size, dtype = vllm_config.cache_config.block_size, vllm_config.model_config.dtype
        common = {"block_size": size, "dtype": dtype, **self._sizes}
        if self.window:
            return SlidingWindowSpec(**common, sliding_window=self.window)
        return FullAttentionSpec(**common)

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, scale: Any) -> tuple[Tensor, None]:
        if not (steps := get_forward_context().attn_metadata):  # vLLM is measuring memory
            return torch.zeros_like(q.transpose(1, 2)), None
        return attend_in_cache(q, k, v, self.kv_cache, steps[self.name], scale, self.window)
