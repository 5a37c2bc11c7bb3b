"""The fast path of `reproducible()`, for the calls that models make most.

The function mode sees each call anyway. If the tensors are plain ones, and nothing but the block is
watching, it applies the op's rule on the spot. That spares the call a second trip into Python,
through the dispatch mode. The rules, and so the bits, are the same.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import Any, Callable

import torch
from torch import Tensor
from torch.nn import Parameter, functional

from .._core.batches import SHORT_FLOATS
from .._core.promotion import Refusal
from .._core.torch_private import (
    BLOCK_KEY,
    any_autocast_is_on,
    dispatch_mode_at,
    dispatch_mode_count,
    function_mode_is_on,
    functorch_is_active,
    in_forward_mode,
    is_in_custom_forward,
    is_jit_tracing,
    pop_dispatch_mode,
    push_dispatch_mode,
    saved_tensor_hooks,
    without_keys,
)
from .._defs.products import LINEAR
from .block import Block, applies, flushes_subnormals
from .rules.arithmetic import casts_alike
from .rules.forms import rule_named
from .rules.table import Rule, tensors_in

# It takes torch's function, its arguments, and whether autograd records the call. It gives
# NotImplemented for a call that it leaves to the dispatcher.
Shortcut = Callable[[Any, Sequence[Any], dict[str, Any], bool], Any]

# Every op that these can call is a view, a copy or a cast to a wide float. `item` may call a sum.
_MOVES = """
    __getitem__ chunk clone contiguous detach double expand expand_as flatten float gather
    index_select masked_fill narrow permute repeat reshape select split squeeze t transpose unbind
    unsqueeze view view_as
"""
# The ops whose rules call no other rule, with the number of positional arguments and the keywords
# that mean to torch's function what they do to the rule.
_RULES = {
    "abs cos exp log neg reciprocal rsqrt sigmoid sin sqrt tanh": (1, ""),
    "bmm eq ge gt le lt matmul mm mul mul_ ne pow": (2, ""),
    "add add_ sub sub_": (2, "alpha"),
    "div div_": (2, "rounding_mode"),
    "addmm lerp lerp_": (3, ""),
    "addcdiv addcdiv_ addcmul addcmul_": (3, "value"),
    "mean sum": (3, "dim dtype keepdim"),
    "gelu": (1, "approximate"),
    "silu": (1, "inplace"),
    "scaled_dot_product_attention": (6, "attn_mask dropout_p enable_gqa is_causal scale"),
}
_PLAIN_TYPES = frozenset({bool, int, float, str, slice, type(None), type(...)}).union(
    {Tensor, Parameter, torch.dtype, torch.device, torch.memory_format, torch.Size}
)
_BLOCK_KEY = torch.DispatchKeySet(BLOCK_KEY)


def _move(function: Any, args: Sequence[Any], kwargs: dict[str, Any], has_gradient: bool) -> Any:
    return function(*args, **kwargs)


def _join(function: Any, args: Sequence[Any], kwargs: dict[str, Any], has_gradient: bool) -> Any:
    with without_keys(_BLOCK_KEY):  # which has a kernel for these, for the sake of autocast
        return function(*args, **kwargs)


def _cast(function: Any, args: Sequence[Any], kwargs: dict[str, Any], has_gradient: bool) -> Any:
    for x in (*args[1:], *kwargs.values()):
        dtype = x if type(x) is torch.dtype else getattr(x, "dtype", None)
        if not casts_alike(args[0], dtype):
            return NotImplemented
    return function(*args, **kwargs)


def _to_16_bits(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], has_gradient: bool
) -> Any:
    return function(*args, **kwargs) if casts_alike(args[0], torch.float16) else NotImplemented


def _by_rule(
    rule: Rule,
    most: int,
    keywords: frozenset[str],
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    has_gradient: bool,
) -> Any:
    if not (0 < len(args) <= most and isinstance(args[0], Tensor) and keywords.issuperset(kwargs)):
        return NotImplemented
    if kwargs and isinstance(kwargs.get("alpha", kwargs.get("value")), Tensor):
        return NotImplemented  # torch makes a number of it
    try:
        if applies(rule, args, kwargs):
            # The derivative is torch's, so the rule has to run beneath autograd.
            return NotImplemented if has_gradient else rule.run(*args, **kwargs)
    except (Refusal, TypeError):  # to be reported by the dispatch mode, or converted by torch
        return NotImplemented
    return function(*args, **kwargs)


def _linear(function: Any, args: Sequence[Any], kwargs: dict[str, Any], has_gradient: bool) -> Any:
    """The checks of `exact_ops.linear` take four times as long as a small product. The native
    operator makes all but these, and what it rejects is left to the rule, for its message."""
    if len(args) < 2 or kwargs:
        return NotImplemented
    x, weight, bias = args[0], args[1], args[2] if len(args) > 2 else None
    dtype = x.dtype
    is_alike = weight.dtype is dtype and (bias is None or bias.dtype is dtype)
    if not (is_alike and dtype in SHORT_FLOATS and weight.dim() == 2) or x.is_meta:
        return NotImplemented
    try:
        if has_gradient:
            return LINEAR.with_gradient[dtype](x, weight, bias)
        return LINEAR.bare(x, weight, bias, dtype)
    except RuntimeError:
        return NotImplemented


def _by_function() -> dict[Any, Shortcut]:
    named: dict[str, Shortcut] = dict.fromkeys(_MOVES.split(), _move)
    named.update(cat=_join, stack=_join, to=_cast, type_as=_cast)
    named.update(half=_to_16_bits, bfloat16=_to_16_bits)
    for names, (most, keywords) in _RULES.items():
        for name in names.split():
            rule: Any = rule_named(name)
            named[name] = partial(_by_rule, rule, most, frozenset(keywords.split()))
    named["__pow__"] = named["pow"]
    found: dict[Any, Shortcut] = {functional.linear: _linear}
    for name, shortcut in named.items():
        owners = [x for x in (Tensor, torch) if callable(getattr(x, name, None))] or [functional]
        found.update({getattr(owner, name): shortcut for owner in owners})
    return found


SHORTCUTS = _by_function()


def _are_plain(values: Iterable[Any]) -> bool:
    for x in values:
        if type(x) not in _PLAIN_TYPES and not (type(x) in (tuple, list) and _are_plain(x)):
            return False
    return True


@cache
def _names_aten(trusted: frozenset[str]) -> bool:
    return any(name.startswith("aten::") for name in trusted)


def take(shortcut: Shortcut, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The call's result, or NotImplemented if it has to go through the dispatcher."""
    if (
        not _are_plain(args)
        or (kwargs and not _are_plain(kwargs.values()))
        or dispatch_mode_count() != 1
        or type(block := dispatch_mode_at(0)) is not Block
        or function_mode_is_on()
        or functorch_is_active()
        or any_autocast_is_on()
        or is_jit_tracing()
        or in_forward_mode()
        or flushes_subnormals()
        or (block.settings.trusted and _names_aten(block.settings.trusted))
    ):
        return NotImplemented
    if torch.is_grad_enabled():
        has_gradient = any(x.requires_grad for x in tensors_in((*args, *kwargs.values())))
        if has_gradient and saved_tensor_hooks():  # whose ops the block has to see
            return NotImplemented
    elif is_in_custom_forward():
        return NotImplemented
    else:
        has_gradient = False
    pop_dispatch_mode()
    try:
        result = shortcut(function, args, kwargs, has_gradient)
    finally:
        push_dispatch_mode(block)
    # A cast that changes nothing adds no node, and its operand's may be older than the block.
    if has_gradient and (not args or result is not args[0] or function.__name__.endswith("_")):
        block.note(result)
    return result
