"""What `reproducible()` has to do before an op reaches autograd: autocast, and the rules for ops
that torch would split by device or layout. A dispatch key sees them inside other ops too."""

from __future__ import annotations

import warnings
from typing import Any

import torch

from .._core.errors import NeedsVariant, NotReproducibleError, Refusal
from .._core.torch_private import (
    BLOCK_KEY,
    BLOCK_KEY_NAME,
    BLOCK_KEYS,
    any_autocast_is_on,
    composite_kernel,
    has_fallback,
    has_kernel,
    only_inlined,
    operator_names,
    out_names,
    without_keys,
)
from . import autocast
from .block import Block, block_on_stack
from .dispatch import applies, in_variant
from .rules.derivatives import DERIVATIVES
from .rules.fast import FAST
from .rules.table import TABLE, Rule, aten

_AUTOCAST_KEY_NAMES = ("AutocastCPU", "AutocastCUDA", "AutocastXPU")
_NEWEST_KERNEL = "exact_ops.reproducible"
# They last as long as these do.
_FALLBACK, _KERNELS = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")


class _Kernel:
    def __init__(
        self, operator: Any, rule: Rule | None, fast: Rule | None, policy: str | None
    ) -> None:
        self.operator, self.rule, self.fast, self.policy = operator, rule, fast, policy
        self.is_composite = has_kernel(operator.name(), "CompositeImplicitAutograd")
        # That of another copy of the package, such as the kernel hub's. Under a dispatch mode,
        # torch.library.get_kernel would lead back to the newest one.
        self.previous = vars(operator).get(_NEWEST_KERNEL)
        vars(operator)[_NEWEST_KERNEL] = self.run

    @only_inlined
    def run(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        block = block_on_stack()
        settings = block.settings() if block else None
        if self.previous and not block:
            return self.previous(keys, *args, **kwargs)
        if block and not settings:
            return self.operator.redispatch(keys - BLOCK_KEYS, *args, **kwargs)
        if not any_autocast_is_on() or (self.rule and not self.policy):
            return self._by_rule(block, keys, args, kwargs)
        try:
            return self._with_casts(block, keys, args, kwargs)
        except RuntimeError as error:
            if (
                self.policy
                or not (block and settings)
                or settings.strict
                or type(error) is NotReproducibleError
            ):
                raise
        # Such as `eig`, which has no 16-bit kernel.
        block.refuse(self.operator, "it needs a cast that autocast makes on this device alone")
        return self.operator.redispatch(keys - BLOCK_KEYS, *args, **kwargs)

    def _with_casts(self, block: Block | None, keys: Any, args: Any, kwargs: Any) -> Any:
        if not self.policy and self.is_composite:
            return composite_kernel(self.operator)(*args, **kwargs)  # whose steps may have casts
        cast = autocast.cast(self.operator, self.policy, args, kwargs) if self.policy else args
        with without_keys(autocast.KEYS):
            if all(new is old for new, old in zip(cast, args)):
                return self._by_rule(block, keys, args, kwargs)
            return self.operator(*cast, **kwargs)

    def _by_rule(self, block: Block | None, keys: Any, args: Any, kwargs: Any) -> Any:
        if block and (self.rule or self.fast):
            try:
                return self._in_block(block, keys, args, kwargs)
            except Refusal as cause:
                block.refuse(self.operator, cause)
        return self.operator.redispatch(keys - autocast.KEYS_AND_OURS, *args, **kwargs)

    def _in_block(self, block: Block, keys: Any, args: Any, kwargs: Any) -> Any:
        def run(rule: Rule | None) -> Any:
            if rule and rule.kind == "replaced" and applies(rule, args, kwargs):
                return block.run_formula(rule.run, args, kwargs)
            return self.operator.redispatch(keys - autocast.KEYS_AND_OURS, *args, **kwargs)

        try:
            if self.fast and block.takes_fast_products() and applies(self.fast, args, kwargs):
                is_split = self.fast.kind == "composite"
                return (composite_kernel(self.operator) if is_split else self.fast.run)(
                    *args, **kwargs
                )
            return run(self.rule)
        except NeedsVariant as need:
            return in_variant(need, self.operator, run)


def register() -> None:
    if has_kernel("aten::linear", BLOCK_KEY_NAME) and _NEWEST_KERNEL not in vars(
        aten.linear.default
    ):
        raise NotReproducibleError(
            f"exact_ops.reproducible: {BLOCK_KEY_NAME} has kernels already, perhaps from a block "
            "of exact-ops 0.1.0 in this process; use only one of the two"
        )
    if not has_fallback(BLOCK_KEY):
        _FALLBACK.fallback(torch.library.fallthrough_kernel, BLOCK_KEY_NAME)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for full_name in operator_names():
            namespace, _, rest = full_name.partition("::")
            if namespace == "aten":
                _register(*rest.partition(".")[::2])


def _register(name: str, overload: str) -> None:
    rule = (
        TABLE[name] if name in TABLE and TABLE[name].kind == "replaced" else DERIVATIVES.get(name)
    )
    policy, full_name = autocast.POLICIES.get(name), f"aten::{name}.{overload}".rstrip(".")
    # An op that only another device's autocast casts is here to skip that.
    if (
        rule
        or policy
        or name in FAST
        or any(has_kernel(full_name, key) for key in _AUTOCAST_KEY_NAMES)
    ):
        operator = getattr(getattr(aten, name), overload or "default")
        is_out = bool(out_names(operator))
        rule = None if is_out and not (rule and rule.takes_out) else rule
        if not is_out or rule or name in FAST:
            kernel = _Kernel(operator, rule, FAST.get(name), None if is_out else policy).run
            _KERNELS.impl(operator, kernel, BLOCK_KEY_NAME, with_keyset=True, allow_override=True)
