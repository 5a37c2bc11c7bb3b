"""What a trace holds of each operator.

It leaves out whatever one script does on a GPU and not on the CPU, or for one layout and not for
another, as long as that computes nothing.
"""

from __future__ import annotations

from functools import cache
from typing import Any, Literal, NamedTuple

import torch

from .._core.op import NAMESPACE
from .._core.torch_private import argument_names, out_names, written_names
from .._reproducible.rules.table import is_view

Kind = Literal["computes", "left out", "constant", "allocates", "resizes", "copies", "bounds"]

# Names are without the underscore of an in-place form. Views are known by their schemas.
_NAMES: dict[Kind, str] = {
    "left out": """
        _cudnn_rnn_flatten_weight _efficientzerotensor _has_compatible_shallow_copy_type
        _local_scalar_dense _pin_memory _unsafe_view item new_ones new_zeros ones ones_like
        record_stream scalar_tensor unsafe_chunk unsafe_split unsafe_split_with_sizes zeros
        zeros_like
    """,
    # Left out too, but unread.py keeps their values until an op reads them.
    "constant": "full full_like lift_fresh lift_fresh_copy new_full zero",
    "allocates": "empty empty_like empty_permuted empty_strided new_empty new_empty_strided",
    "resizes": "resize resize_as",
    # Recorded if they change the dtype. `x[:] = y` fills if y is a 0-dim CPU tensor, else copies.
    "copies": "_to_copy clone copy fill to type_as",
    # Left out for integers, whose range `one_hot` checks on the CPU alone.
    "bounds": "aminmax max min",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
# A collective's result is not there when it returns.
_LIBRARIES_LEFT_OUT = ("c10d", "_c10d_functional", "prim", "profiler")
_PLACEMENT = {"device", "generator", "layout", "memory_format", "non_blocking", "pin_memory"}
# The later results of these are workspaces for backward, which are not all written.
_MEANINGFUL_RESULTS = {
    "_batch_norm_with_update": 1,
    "_ctc_loss": 1,
    "_cudnn_rnn": 3,
    "_embedding_bag": 1,
    "_embedding_bag_forward_only": 1,
    "_scaled_dot_product_cudnn_attention": 1,
    "_scaled_dot_product_efficient_attention": 1,
    "_scaled_dot_product_flash_attention": 1,
    "_scaled_dot_product_fused_attention_overrideable": 1,
    "cudnn_batch_norm": 1,
    "mkldnn_rnn_layer": 3,
}
# Their schemas do not say that they write these.
_STATISTICS = ("running_mean", "running_var")


class Role(NamedTuple):
    name: str
    kind: Kind
    names: tuple[str, ...] = ()  # of the arguments
    unread: frozenset[str] = frozenset()  # arguments that have no bearing on the result
    written: frozenset[str] = frozenset()
    results: int | None = None
    is_random: bool = False
    is_for_each: bool = False


@cache
def role_of(operator: Any) -> Role:
    if not hasattr(operator, "overloadpacket"):  # a higher-order one
        return Role(f"higher_order.{operator.name()}", "computes")
    library, full_name = operator.namespace, operator.overloadpacket.__name__
    name = full_name if full_name.endswith("__") else full_name.removesuffix("_")
    names, written = argument_names(operator), set(written_names(operator))
    unread = {*_PLACEMENT, *out_names(operator)}
    is_random = torch.Tag.nondeterministic_seeded in operator.tags and "dropout_p" not in names
    is_for_each = library == "aten" and name.startswith("_foreach_")
    kind: Kind = "computes"
    if library in _LIBRARIES_LEFT_OUT:
        kind, written = "left out", set(names)
    elif library == NAMESPACE:
        library, name = "exact", name.removeprefix("_")  # the kernel hub renames it
    elif library == "aten":
        name = name.removeprefix("_foreach_")
        kind = _KINDS.get(name, "left out" if is_view(operator) else "computes")
        if is_random and ("self" in written or name.endswith("_like")):
            unread.add("self")
        if "batch_norm" in name and "backward" not in name:
            written.update(_STATISTICS)
    results = _MEANINGFUL_RESULTS.get(name)
    fields = names, frozenset(unread), frozenset(written), results, is_random, is_for_each
    return Role(f"{library}.{name}", kind, *fields)
