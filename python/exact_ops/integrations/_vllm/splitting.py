"""Tensor parallelism by the model's own plan. Ranks exchange results, and never weights."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..._defs import fast_products, products
from ..._reproducible.autocast import autocast
from ..._reproducible.bypasses.dynamo import is_fast
from ..._transforms.integrations import join_those_in_use
from ..._transforms.sharded_products import local_split_product
from ..._transforms.sharded_sums import gathered
from .options import refuse

# For the name of a parameter, the index of this rank's part.
Parts = dict[str, tuple[slice, ...]]
_STAY_WHOLE = ("replicated_with_grad_allreduce", "moe_tp_experts", "embedding_rowwise")


def _chunk(count: int, group: Any) -> slice:
    size = -(-count // group.size())
    return slice(group.rank() * size, (group.rank() + 1) * size)


def _key_heads(count: int, heads: int, group: Any) -> slice:
    """Those of this rank's query heads. With few heads, several ranks hold the same one."""
    ranks, size = group.size(), count // heads
    if heads % ranks and ranks % heads:
        refuse(f"{heads} key heads on {ranks} ranks; one number must divide the other")
    first = group.rank() * heads // ranks
    return slice(first * size, (first + max(heads // ranks, 1)) * size)


def _all_columns(own: Tensor, count: int, group: Any) -> Tensor:
    own = functional.pad(own, (0, -(-count // group.size()) - own.shape[-1]))
    return gathered(own, group).movedim(0, -2).flatten(-2)[..., :count].contiguous()


def _gathering(layer: Any, part: slice, group: Any, x: Tensor) -> Tensor:
    bias = None if layer.bias is None else layer.bias[part]
    return _all_columns(functional.linear(x, layer.weight[part], bias), layer.out_features, group)


def _row_parallel(layer: Any, part: slice, group: Any, x: Tensor) -> Tensor:
    x, weight, bias = autocast([x[..., part], layer.weight, layer.bias])
    op = fast_products.LINEAR if x.dtype is torch.bfloat16 and is_fast() else products.LINEAR
    return local_split_product(op, (x, weight, bias), layer.in_features, group, x.dtype)


@cache
def _gather_experts_results() -> None:
    from transformers.integrations import moe

    whole = moe._grouped_linear

    def split(x: Tensor, weight: Any, offsets: Tensor, bias: Any = None, **options: Any) -> Tensor:
        if not hasattr(weight, "gather_results"):
            return whole(x, weight, offsets, bias, **options)
        result = weight.gather_results(whole(x, weight, offsets, **options))
        return result if bias is None else result.add_(bias)

    moe._grouped_linear = split


def _split_experts(experts: Any, group: Any) -> Parts:
    """Each rank has some of the outputs of every expert's matrices."""
    if experts.config._experts_implementation != "grouped_mm":
        refuse(f"tensor parallelism of {type(experts).__name__}")
    _gather_experts_results()
    parts, dim = {}, 2 if experts.is_transposed else 1
    for name, weight in experts.named_parameters(recurse=False):
        if weight.dim() == 3:
            weight.gather_results = partial(_all_columns, count=weight.shape[dim], group=group)
            parts[name] = (*[slice(None)] * dim, _chunk(weight.shape[dim], group))
    return parts


def _split_linear(name: str, layer: Any, style: str, model: Any, group: Any) -> Parts:
    whole = slice(None)
    if style in ("rowwise", "rowwise_split_input"):
        part = _chunk(layer.in_features, group)
        layer.forward = partial(_row_parallel, layer, whole if style == "rowwise" else part, group)
        return {"weight": (whole, part)}
    part = _chunk(layer.out_features, group)
    if layer is model.get_output_embeddings():  # whose weight the embedding may share
        layer.forward = partial(_gathering, layer, part, group)
        return {}
    if style == "colwise_gather_output":
        layer.forward = partial(_gathering, layer, whole, group)
    elif style != "colwise":
        refuse(f"the tensor-parallel style {style!r} of {name}")
    elif re.search(r"\.[kv]_proj$", name):
        config = model.config
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        part = _key_heads(layer.out_features, heads, group)
    return {own: (part,) for own, _ in layer.named_parameters()}


def split(model: Any, group: Any) -> Parts:
    """Changes the layers to work on their parts. The caller cuts the parameters."""
    if not model.config.base_model_tp_plan:
        refuse(f"tensor parallelism of {type(model).__name__}, for which transformers has no plan")
    join_those_in_use()  # which defines the split products
    parts: Parts = {}
    for name, module in model.named_modules():
        styles = (own for pattern, own in model.tp_plan.items() if fnmatchcase(name, pattern))
        style = next(styles, None)
        if style == "moe_tp_experts":
            own = _split_experts(module, group)
        elif style and type(module) is torch.nn.Linear:
            own = _split_linear(name, module, style, model, group)
        elif style is None or style in _STAY_WHOLE:
            own = {}
        else:
            refuse(f"the tensor-parallel style {style!r} of {name}")
        parts |= {f"{name}.{parameter}": part for parameter, part in own.items()}
    return parts
