"""The public operators, torch.ops.exact.X.

They are composites of the native ones, as the stable ABI cannot pass Python numbers. An operator
has one overload for each mix of tensors and numbers, named for it (`Tensor_Scalar`) or `default`
for the usual one, and each has a twin with `out`.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial
from inspect import Parameter
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function, is_tensor_like

from .._ops import add_op_namespace_prefix, ops
from .call import call
from .numbers import checked_number
from .op import LIBRARY, Op
from .out import check_out, copy_to_out
from .plain import call_plain
from .torch_private import (
    FakeTensorMode,
    OpOverloadPacket,
    dispatch_mode_count,
    function_mode_is_on,
    in_forward_mode,
    is_jit_tracing,
    only_inlined,
)

# What a parameter's annotation becomes in a schema.
_SCHEMA_TYPES: dict[str, tuple[str, ...]] = {
    "Tensor": ("Tensor",),
    "Tensor | None": ("Tensor?",),
    "Operand": ("Tensor", "Scalar"),
    "Number": ("Scalar",),
    "bool": ("bool",),
    "int": ("int",),
    "int | Sequence[int] | None": ("int[1]?",),
    "Sequence[int]": ("SymInt[]",),
    "float": ("float",),
    "float | None": ("float?",),
    "str": ("str",),
    "str | None": ("str?",),
    "torch.dtype": ("ScalarType",),
    "torch.dtype | None": ("ScalarType?",),
}
_PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter, torch.dtype, type(None)}).union(
    {float, int, bool, str, list, tuple, torch.Size}
)

_has_met_forward_mode = False


def _declaration(parameter: Parameter, kind: str) -> str:
    has_default = parameter.default is not parameter.empty and kind != "Tensor"
    return f"{kind} {parameter.name}" + (f"={parameter.default!r}" if has_default else "")


def _schemas(op: Op) -> Iterator[tuple[str, str]]:
    """Names and schemas, in the order in which a call tries them.

    A tensor never meets a Scalar before its own overload: torch would print it for the error.
    """
    count = len(op.positional)
    choices = [_SCHEMA_TYPES[parameter.annotation] for parameter in op.signature]
    for kinds, with_out in itertools.product(itertools.product(*choices), (False, True)):
        declared = [*map(_declaration, op.signature, kinds), *["Tensor(a!) out"] * with_out]
        if declared[count:]:
            declared.insert(count, "*")
        words = [kind for kind in kinds[:count] if kind in ("Tensor", "Scalar")]
        words = words if "Scalar" in words else []
        for parameter, kind in zip(op.signature[count:], kinds[count:]):
            words += [f"Tensor_{parameter.name}"] * (kind == "Tensor")
        name = f"{op.name}.{'_'.join(words + ['out'] * with_out)}".rstrip(".")
        yield name, f"{name}({', '.join(declared)}) -> Tensor{'(a!)' if with_out else ''}"


def _kernel(op: Op, *operands: Any, out: Tensor | None = None, **keywords: Any) -> Tensor:
    # A traced graph enters its dual level behind forward_ad's back, and asking each operand for a
    # tangent would double the cost of a call. But such a graph was traced through here first.
    global _has_met_forward_mode
    if in_forward_mode():
        _has_met_forward_mode = True
    if keywords or op.resolve or op.positional != op.parameters:
        op, operands, keywords = op.bind(operands, keywords)
    if _has_met_forward_mode or keywords:
        return call(op, operands, out, dual=_has_met_forward_mode, **keywords)
    return call_plain(op, operands, out, call)


def _kernel_under(mode: Any, operator: Any, types: Any, arguments: Any, keywords: Any) -> Tensor:
    with mode:
        return operator.decompose(*arguments, **keywords)


class _Packet(OpOverloadPacket):
    """Hands a plain eager call straight to the public function.

    torch tries each overload in turn and raises a C++ exception for each miss, and then enters
    Python again for the kernel. That costs several times as much as a small op.
    """

    function: Any

    @only_inlined
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (
            _PLAIN_TYPES.issuperset(map(type, (*args, *kwargs.values()) if kwargs else args))
            and not (function_mode_is_on() or dispatch_mode_count() or is_jit_tracing())
            and not (_has_met_forward_mode or in_forward_mode())
        ):
            try:
                return self.function(*args, **kwargs)
            except (TypeError, OverflowError):
                pass  # torch says how the arguments miss the schemas
        return super().__call__(*args, **kwargs)


def call_any(op: Op, operands: tuple[Any, ...], out: Tensor | None, **options: Any) -> Tensor:
    """A public function's call. Tracers and tensor subclasses get to see the public operator."""
    is_traced = is_dynamo_compiling() or is_jit_tracing()
    if not (is_traced or has_torch_function((*operands, out))):
        return call(op, operands, out, **options)
    checked = [
        x if is_tensor_like(x) or op.is_absent(i, x) else checked_number(op, i, x)
        for i, x in enumerate(operands)
    ]
    args, kwargs = op.unbind(checked, options)
    operator = getattr(ops, op.public_name)
    if out is None:
        return operator(*args, **kwargs)
    if not is_traced:
        return operator(*args, **kwargs, out=out)
    # Dynamo would break the graph at an `out` that is not contiguous.
    result = operator(*args, **kwargs)
    check_out(op, out, checked, result.dtype)
    return copy_to_out(op, result, out)


def register(op: Op) -> None:
    if op.name != op.public_name:
        return
    for name, schema in _schemas(op):
        LIBRARY.define(schema)
        for key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition"):
            LIBRARY.impl(name, partial(_kernel, op), key)
        if "(Scalar" in schema and "Tensor " not in schema:
            # Given symbolic floats alone, the fake mode would run the kernel on their values, and
            # so tie the graph to them.
            torch.library.register_torch_dispatch(
                add_op_namespace_prefix(name), FakeTensorMode, _kernel_under, lib=LIBRARY
            )
    packet = getattr(ops, op.name)
    packet.__class__, packet.function = _Packet, op.function
