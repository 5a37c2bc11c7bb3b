"""Finds a model's attention layers by running it, and checks that they hold all of its state."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from .._paging import Pages, by_token
from .cache import Step, attend_in_cache
from .options import refuse

_TOKENS = 3


class Layer(NamedTuple):
    keys: Tensor
    values: Tensor
    window: int | None


def use_attention(model: Any, name: str, attention: Any) -> None:
    AttentionInterface.register(name, attention)
    model.config._attn_implementation = name


def _mask_with_window(*args: Any, **options: Any) -> Tensor:
    mask = sdpa_mask(*args, **options | {"allow_is_causal_skip": False})
    mask.window = options.get("local_size")
    return mask


def _again_from_cache(layer: Layer, q: Tensor, k: Tensor, v: Tensor, scale: Any) -> Any:
    """For the last token, with the keys of the whole pass before it."""
    cache = torch.cat([by_token(x) for x in layer[:2]], -1).transpose(0, 1)[None].contiguous()
    numbers = ([0, 1], [_TOKENS], [[0]])
    pages = Pages(*(torch.tensor(x, dtype=torch.int32, device=q.device) for x in numbers))
    step = Step(pages, torch.tensor([_TOKENS - 1], device=q.device))
    return attend_in_cache(q, k, v, cache, step, scale, layer.window)


def attention_layers(served: Any) -> dict[Any, Layer]:
    """By module. A token that is decoded must get the logits of the model's own pass."""
    model, layers = served.model, dict[Any, Layer]()
    name = type(model).__name__

    def note(module: Any, q: Tensor, k: Tensor, v: Tensor, mask: Any, **options: Any) -> Any:
        if module in layers or k.shape != v.shape or not hasattr(mask, "window"):
            refuse(f"{type(module).__name__}, which is not plain causal attention")
        layers[module] = Layer(k, v, mask.window)
        module.num_key_value_groups = q.shape[1] // k.shape[1]  # on this rank
        return sdpa_attention_forward(module, q, k, v, mask, **options)

    def decode(module: Any, q: Tensor, k: Tensor, v: Tensor, _: Any, **options: Any) -> Any:
        return _again_from_cache(layers[module], q, k, v, options.get("scaling"))

    positions = torch.arange(_TOKENS, device=model.device)
    AttentionMaskInterface.register("exact_ops_probe", _mask_with_window)
    use_attention(model, "exact_ops_probe", note)
    with served.computing():
        expected = model(positions[None] + 1, use_cache=False).logits[0, -1:]
    if not layers:
        refuse(f"{name}, which does not use transformers' attention interface")
    use_attention(model, "exact_ops_decode", decode)
    decoded = served.compute_logits(served(positions[-1:] + 1, positions[-1:]))
    if not torch.equal(decoded, expected):
        refuse(f"{name}, whose logits depend on more than its attention's cache")
    return layers
