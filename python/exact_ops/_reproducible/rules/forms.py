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
    written_tensors,
)
from .arithmetic import ready_to_cast
from .table import TABLE, Rule, aten, is_view, require, tensors_in

_MOVES = Rule("unchanged", takes_any=True)
_UNKNOWN = Rule("unknown", run=NotImplemented, takes_any=True)
_JOINS = ("_chunk_cat", "cat", "stack")
_IN_DTYPE_OF_OUT = ("cumprod", "cumsum", "mean", "nansum", "prod", "sum")
# `_foreach_maximum` takes numbers too.
_FOR_EACH_ELEMENT = {"maximum": "clamp_min", "minimum": "clamp_max", "norm": "linalg_vector_norm"}


def _store(name: str, target: Tensor, result: Tensor) -> Tensor:
    if result.shape != target.shape or not torch.can_cast(result.dtype, target.dtype):
        found, wanted = (f"{x.dtype} {list(x.shape)}" for x in (result, target))
        require(False, name, f"the result is {found}, which cannot be stored in {wanted}")
    return target.copy_(ready_to_cast(result, target.dtype))


def _plain_name(name: str) -> str:
    """That of the form which is not in place."""
    return name.replace("__i", "__") if name.endswith("__") else name.removesuffix("_")


def _leaves_to_torch(rule: Rule, args: Any, kwargs: dict[str, Any]) -> bool:
    return rule.run is None or bool(rule.unless and rule.unless(*args, **kwargs))


def _computes_in(dtype: torch.dtype, args: Any) -> bool:
    """If not, a GPU may compute in the dtype of the tensor that it writes, and the CPU does not."""
    tensors = tensors_in(args)
    for x in tensors:
        if x.dtype is not dtype:
            return len(tensors) == 2 and torch.result_type(*tensors) is dtype
    return True


def _in_place(name: str, rule: Rule, is_pointwise: bool) -> Rule:
    def run(target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if _leaves_to_torch(rule, (target, *args), kwargs):
            return _store(name, target, getattr(aten, _plain_name(name))(target, *args, **kwargs))
        is_plain = rule.takes_out and target.dtype in FLOATS and not may_meet_autograd(target)
        if is_plain and target.numel():
            with suppress(RuntimeError):  # `out=` rejects more, but before it writes anything
                return rule.run(target, *args, **kwargs, out=target)
        return _store(name, target, rule.run(target, *args, **kwargs))

    def unless(*args: Any, **kwargs: Any) -> bool:
        is_same = not is_pointwise or _computes_in(args[0].dtype, args)
        return is_same and _leaves_to_torch(rule, args, kwargs)

    if rule.run is None:
        return replace(rule, kind="rerouted", run=run, unless=unless) if is_pointwise else rule
    kernel = rule.kernel and partial(_kernel_in_place, rule.kernel)
    return replace(rule, run=run, unless=rule.unless and unless, kernel=kernel)


def _kernel_in_place(kernel: Any, target: Tensor, *args: Any) -> Any:
    return kernel(target, *args, out=target)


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
        plain = getattr(aten, name) if _leaves_to_torch(rule, args, kwargs) else rule.run
        results = plain(*args, **kwargs)
        for out, result in zip(outs, results if len(outs) > 1 else [results]):
            fits = out.shape == result.shape or not torch.can_cast(result.dtype, out.dtype)
            _store(name, out if fits else out.resize_(result.shape), result)
        return tuple(outs) if len(outs) > 1 else outs[0]

    def unless(*args: Any, **kwargs: Any) -> bool:
        first = split(args, kwargs)[0]  # any other holds indices
        return _computes_in(first.dtype, args) and _leaves_to_torch(rule, args, kwargs)

    kind = "rerouted" if rule.run is None else rule.kind
    return replace(rule, kind=kind, run=run, unless=unless, kernel=None)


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


def _counts_steps(counts: list[Tensor], addend: Any, alpha: Any = 1) -> bool:
    """As an optimizer does: one exact sum for each of many float32 numbers."""
    are_numbers = all(
        type(x) is Tensor and x.dtype is torch.float32 and not x.dim() for x in counts
    )
    return (
        are_numbers
        and type(addend) is int
        and addend == alpha == 1
        and len({x.data_ptr() for x in counts}) == len(counts)
    )


def _is_pointwise(library: str, name: str) -> bool:
    """torch tags only some forms of an op."""
    packet = getattr(aten, name, None) if library == "aten" else None
    overloads = [getattr(packet, x) for x in packet.overloads()] if packet else []
    return any(torch.Tag.pointwise in operator.tags for operator in overloads)


def _rule_named(name: str, is_pointwise: bool, table: dict[str, Rule]) -> Rule | None:
    if name in table:
        return table[name]
    if name.endswith("_"):
        plain = table.get(_plain_name(name))
        return plain and _in_place(name, plain, is_pointwise)
    twin = table.get(f"{name}_")
    if twin is None or twin.kind == "unchanged":
        return twin
    return replace(twin, run=partial(_on_copy, twin))


# By the operator's id, as its hash is Python code. Holding the operator keeps the id its own.
_RULES: dict[int, tuple[Rule, Any]] = {}


def rule_for(operator: Any) -> Rule:
    try:
        return _RULES[id(operator)][0]
    except KeyError:
        return _RULES.setdefault(id(operator), (_new_rule(operator), operator))[0]


def _new_rule(operator: Any) -> Rule:
    # bypasses/higher_order.py has judged a higher-order one.
    if not hasattr(operator, "overloadpacket"):
        return _MOVES
    rule = _find_rule(operator) or _UNKNOWN
    if operator.namespace != "aten" or is_view(operator) or rule.kind == "composite":
        return rule
    return replace(rule, writes=written_tensors(operator))


@cache
def variant_rule_for(operator: Any, variant: Any) -> Rule | None:
    return _find_rule(operator, variant.rules)


def _find_rule(operator: Any, table: dict[str, Rule] = TABLE) -> Rule | None:
    # One without tensors asks for a version or the like, as torchaudio does when it is imported.
    if operator.namespace in (NAMESPACE, "profiler", "prim") or not mentions_tensors(operator):
        return _MOVES
    name = operator.overloadpacket.__name__
    is_pointwise = _is_pointwise(operator.namespace, _plain_name(name))
    rule = table.get(f"{operator.namespace}::{name}")
    if operator.namespace == "aten":
        if is_view(operator) and name not in ("slice_scatter", "to"):  # which may cast
            return _MOVES
        rule = _rule_named(name, is_pointwise, table)
        if rule is None and name.startswith("_foreach_") and not out_names(operator):
            name = name.removeprefix("_foreach_")
            if hasattr(aten, name.removesuffix("_")):
                run = partial(_for_each_element, operator, name)
                return Rule(
                    "replaced", run, _counts_steps if name == "add_" else None, takes_any=True
                )
    # Autograd splits a composite op, but inference mode and the rules' own steps bring it whole.
    is_composite = has_kernel(operator.name(), "CompositeImplicitAutograd")
    if is_composite and (
        rule is None or (rule.kind != "replaced" and not has_kernel(operator.name(), "CPU"))
    ):
        return Rule("composite", composite_kernel(operator), takes_any=True)
    if rule and (rule.run or is_pointwise or name in _JOINS) and (names := out_names(operator)):
        return _with_out(name, names, rule)
    return rule
