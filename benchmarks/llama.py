"""Hugging Face's Llama with random weights, and the steps that whole_model.py times."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any, Callable

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, LlamaConfig, StaticCache

Step = Callable[[], object]

_STATIC_CACHE_ROOM = 64  # tokens after the prompt


@dataclass(frozen=True)
class Shape:
    width: int
    layers: int
    heads: int
    key_heads: int
    mlp: int
    vocabulary: int
    batch: int
    length: int

    def model(self, dtype: torch.dtype, device: torch.device) -> Any:
        config = LlamaConfig(
            hidden_size=self.width,
            num_hidden_layers=self.layers,
            num_attention_heads=self.heads,
            num_key_value_heads=self.key_heads,
            intermediate_size=self.mlp,
            vocab_size=self.vocabulary,
            max_position_embeddings=1 << 17,
            tie_word_embeddings=True,
        )
        torch.manual_seed(0)
        with device:
            return AutoModelForCausalLM.from_config(config, dtype=dtype, attn_implementation="sdpa")

    def tokens(self, device: torch.device) -> Tensor:
        generator = torch.Generator().manual_seed(0)
        size = (self.batch, self.length)
        return torch.randint(self.vocabulary, size, generator=generator).to(device)

    def __str__(self) -> str:
        return (
            f"width {self.width}, layers {self.layers}, heads {self.heads}, key heads "
            f"{self.key_heads}, MLP {self.mlp}, vocabulary {self.vocabulary}, "
            f"{self.batch} x {self.length} tokens"
        )


LLAMA_3_2_1B = Shape(2048, 16, 32, 8, 8192, 128_256, batch=4, length=1024)
LLAMA_3_8B = Shape(4096, 32, 32, 8, 14336, 128_256, batch=2, length=4096)
SMOLLM2_135M = Shape(576, 30, 9, 3, 1536, 49_152, batch=1, length=256)


def prefill(model: Any, tokens: Tensor) -> Callable[[], Any]:
    """As in `generate`: it fills a cache, and works out the last token's logits alone."""
    return torch.no_grad()(lambda: model(tokens, use_cache=True, logits_to_keep=1))


def train(model: Any, tokens: Tensor) -> Step:
    """Forward, the loss and backward."""

    def step() -> None:
        try:
            model(tokens, labels=tokens, use_cache=False).loss.backward()
        finally:
            model.zero_grad()

    return step


def decode(model: Any, tokens: Tensor) -> Step:
    """The first token after the prompt, each time: cuDNN would plan anew for each new length."""
    cache, token = prefill(model, tokens)().past_key_values, tokens[:, -1:].clone()
    after_prompt = [(layer.keys, layer.values) for layer in cache.layers]

    @torch.no_grad()
    def step() -> None:
        for layer, state in zip(cache.layers, after_prompt):
            layer.keys, layer.values = state
        model(token, past_key_values=cache).logits.argmax(-1)

    return step


@torch.no_grad()
def graph_decode(model: Any, tokens: Tensor) -> Step:
    """Greedy decoding from a static cache, a token for each replay of a CUDA graph."""
    length, token = tokens.shape[1], tokens[:, -1:].clone()
    cache = StaticCache(model.config, length + _STATIC_CACHE_ROOM)
    model(tokens, past_key_values=cache, logits_to_keep=1)
    graph = _captured(lambda: token.copy_(model(token, past_key_values=cache).logits.argmax(-1)))
    replays = itertools.count()

    # The graph does not keep its tensors alive, so this does.
    def step(token: Tensor = token) -> None:
        if next(replays) % _STATIC_CACHE_ROOM == 0:
            for layer in cache.layers:
                layer.cumulative_length.fill_(length)
        graph.replay()

    return step


def _captured(step: Step) -> torch.cuda.CUDAGraph:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        step()  # loads kernels, and makes this stream's workspaces
        # A capture that fails spoils the process, so what would break it must raise before.
        torch.cuda.set_sync_debug_mode("error")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        with torch.cuda.graph(graph, stream=stream):
            step()
    return graph
