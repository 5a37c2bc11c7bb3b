"""What `reproducible()` has to do before an op reaches autograd: autocast, and the rules for ops
that torch would split by device or layout. A dispatch key sees them inside other ops too."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from .._core.promotion import Refusal
from .._core.torch_private import (
    BLOCK_KEY,
    BLOCK_KEY_NAME,
    any_autocast_is_on,
    composite_kernel,
    has_kernel,
    operator_names,
    out_names,
    without_keys,
)
from . import autocast
from .block import applies, current_block
from .rules.table import TABLE, Rule, aten

_AUTOCAST_KEY_NAMES = ("AutocastCPU", "AutocastCUDA", "AutocastXPU")
_AUTOCAST = torch.DispatchKeySet(torch.DispatchKey.AutocastCPU)
_AUTOCAST = _AUTOCAST.add(torch.DispatchKey.AutocastCUDA).add(torch.DispatchKey.AutocastXPU)
_HANDLED = _AUTOCAST.add(BLOCK_KEY)
# They last as long as these do.
_FALLBACK, _KERNELS = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")


def _run(operator: Any, rule: Rule | None, keys: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if rule is not None and (block := current_block()) is not None:
        try:
            if applies(rule, args, kwargs):
                return rule.run(*args, **kwargs)
        except Refusal as cause:
            block.refuse(operator, cause)
    return operator.redispatch(keys - _HANDLED, *args, **kwargs)


def _kernel(
    operator: Any, rule: Rule | None, policy: str | None, keys: Any, *args: Any, **kwargs: Any
) -> Any:
    if not any_autocast_is_on() or (rule and not policy):
        return _run(operator, rule, keys, args, kwargs)
    if not policy and has_kernel(operator.name(), "CompositeImplicitAutograd"):
        return composite_kernel(operator)(*args, **kwargs)  # whose steps may have casts
    cast = autocast.cast(operator, policy, args, kwargs) if policy else args
    with without_keys(_AUTOCAST):
        if all(new is old for new, old in zip(cast, args)):
            return _run(operator, rule, keys, args, kwargs)
        return operator(*cast, **kwargs)


def register() -> None:
    _FALLBACK.fallback(torch.library.fallthrough_kernel, BLOCK_KEY_NAME)
    for full_name in operator_names():
        namespace, _, rest = full_name.partition("::")
        name, _, overload = rest.partition(".")
        if namespace != "aten":
            continue
        rule = TABLE[name] if name in TABLE and TABLE[name].kind == "replaced" else None
        policy = autocast.POLICIES.get(name)
        # An op that only another device's autocast casts is here to skip that.
        if rule or policy or any(has_kernel(full_name, key) for key in _AUTOCAST_KEY_NAMES):
            operator = getattr(getattr(aten, name), overload or "default")
            if not out_names(operator):
                kernel = partial(_kernel, operator, rule, policy)
                _KERNELS.impl(operator, kernel, BLOCK_KEY_NAME, with_keyset=True)
