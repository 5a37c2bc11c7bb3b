"""Finds an operator's rule: its own, or one made from that of another form of the op."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from ..._core.op import NAMESPACE
from ..._core.plain import may_meet_autograd
from ..._core.promotion import FLOATS
from ..._core.torch_private import (
    argument_names,
    composite_kernel,
    has_kernel,
    mentions_tensors,
    out_names,
)
from .arithmetic import ready_to_cast
from .table import TABLE, Rule, aten, is_view, require, tensors_in

_MOVES = Rule("unchanged", takes_any=True)
_IN_DTYPE_OF_OUT = ("cumprod", "cumsum", "mean", "nansum", "prod", "sum")
# `_foreach_maximum` takes numbers too.
_FOR_EACH_ELEMENT = {"maximum": "clamp_min", "minimum": "clamp_max", "norm": "linalg_vector_norm"}


def _store(name: str, target: Tensor, result: Tensor) -> Tensor:
    if result.shape != target.shape or not torch.can_cast(result.dtype, target.dtype):
        found, wanted = (f"{x.dtype} {list(x.shape)}" for x in (result, target))
        require(False, name, f"the result is {found}, which cannot be stored in {wanted}")
    return target.copy_(ready_to_cast(result, target.dtype))


def _in_place(name: str, rule: Rule, *args: Any, **kwargs: Any) -> Tensor:
    target = args[0]
    is_plain = rule.takes_out and target.dtype in FLOATS and not may_meet_autograd(target)
    if is_plain and target.numel():
        # `out=` rejects more, such as an operand that overlaps it, but before it writes anything.
        with suppress(RuntimeError):
            return rule.run(*args, **kwargs, out=target)
    return _store(name, target, rule.run(*args, **kwargs))


def _on_copy(rule: Rule, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return rule.run(x.clone(), *args, **kwargs)


def _with_out(name: str, names: tuple[str, ...], rule: Rule) -> Rule:
    def split(args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
        outs = [kwargs.pop(name) for name in names]
        if not tensors_in(args):  # a factory
            kwargs.update(dtype=outs[0].dtype, device=outs[0].device)
        elif name in _IN_DTYPE_OF_OUT and kwargs.get("dtype") is None:
            kwargs["dtype"] = outs[0].dtype
        return outs

    def run(*args: Any, **kwargs: Any) -> Any:
        outs = split(args, kwargs)
        results = rule.run(*args, **kwargs)
        for out, result in zip(outs, results if len(outs) > 1 else [results]):
            fits = out.shape == result.shape or not torch.can_cast(result.dtype, out.dtype)
            _store(name, out if fits else out.resize_(result.shape), result)
        return tuple(outs) if len(outs) > 1 else outs[0]

    def unless(*args: Any, **kwargs: Any) -> bool:
        # torch may compute in the dtype of `out`.
        dtypes = {x.dtype for x in split(args, kwargs)}
        is_same = dtypes <= {torch.int64, *(x.dtype for x in tensors_in(args))}
        return bool(is_same and rule.unless and rule.unless(*args, **kwargs))

    return replace(rule, run=run, unless=unless)


def _for_each_element(operator: Any, name: str, *args: Any, **kwargs: Any) -> list[Tensor] | None:
    base, in_place = name.removesuffix("_"), name.endswith("_")
    single = getattr(aten, _FOR_EACH_ELEMENT.get(base, base) + "_" * in_place)
    if base in ("addcmul", "addcdiv") and len(args) > 3:
        value = args[3].tolist() if isinstance(args[3], Tensor) else args[3]
        args, kwargs = args[:3], {"value": value}
    elif base == "norm":
        args, kwargs = args[:2], dict(zip(argument_names(operator)[2:], args[2:]), **kwargs)
    lengths = {len(x) for x in (*args, *kwargs.values()) if isinstance(x, list)}
    require(len(lengths) == 1, f"_foreach_{name}", "the lists must have the same length")
    results = [
        single(
            *[x[i] if isinstance(x, list) else x for x in args],
            **{key: x[i] if isinstance(x, list) else x for key, x in kwargs.items()},
        )
        for i in range(*lengths)
    ]
    return None if in_place else results


def rule_named(name: str) -> Rule | None:
    if name in TABLE:
        return TABLE[name]
    twin = TABLE.get(name[:-1] if name.endswith("_") else f"{name}_")
    if twin is None or twin.kind == "unchanged":
        return twin
    form: Any = partial(_in_place, name) if name.endswith("_") else _on_copy
    return replace(twin, run=partial(form, twin))


@cache
def rule_for(operator: Any) -> Rule | None:
    if not hasattr(operator, "overloadpacket"):  # a higher-order one
        return None
    # One without tensors asks for a version or the like, as torchaudio does when it is imported.
    if operator.namespace in (NAMESPACE, "profiler", "prim") or not mentions_tensors(operator):
        return _MOVES
    name = operator.overloadpacket.__name__
    rule = TABLE.get(f"{operator.namespace}::{name}")
    if operator.namespace == "aten":
        # `to` is the one view that may compute.
        if is_view(operator) and name != "to":
            return _MOVES
        rule = rule_named(name)
        if rule is None and name.startswith("_foreach_") and not out_names(operator):
            name = name.removeprefix("_foreach_")
            if hasattr(aten, name.removesuffix("_")):
                return Rule("replaced", partial(_for_each_element, operator, name), takes_any=True)
    # Autograd splits a composite op, but inference mode and the rules' own steps bring it whole.
    is_composite = has_kernel(operator.name(), "CompositeImplicitAutograd")
    if is_composite and (
        rule is None or (rule.kind != "replaced" and not has_kernel(operator.name(), "CPU"))
    ):
        return Rule("replaced", composite_kernel(operator), takes_any=True)
    if rule and rule.run and (names := out_names(operator)):
        return _with_out(name, names, rule)
    return rule
