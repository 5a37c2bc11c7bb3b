"""The public operators, torch.ops.exact.X.

They are composites of the native ones, as the stable ABI cannot pass Python numbers. An operator
has one overload for each mix of tensors and numbers, named for it (`Tensor_Scalar`) or `default`
for the usual one, and each has a twin with `out`.
"""

from __future__ import annotations

import itertools
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad

from . import _autograd, _vmap  # noqa: F401 (they register kernels)
from ._call import call
from ._ops import add_op_namespace_prefix, ops
from ._plain import call_plain
from ._promotion import Operand
from ._table import DIV, LIBRARY, OPS, TRUNC_DIVIDE, Op, division

_has_met_forward_mode = False


def _schemas(op: Op) -> list[tuple[str, str]]:
    """Names and schemas, in the order in which a call tries them.

    A tensor never meets a Scalar before its own overload: torch would print it for the error.
    """
    schemas = []
    choices = [("Tensor", "Scalar") if number else ("Tensor",) for number in op.takes_number]
    for *types, with_out in itertools.product(*choices, ("", "out")):
        positional = [f"{kind} {name}" for kind, name in zip(types, op.parameters)]
        keywords = ["str? rounding_mode=None"] if op is DIV else []
        overload = "_".join(types) if "Scalar" in types else ""
        if op.takes_value:
            keywords = [positional.pop() + ("=1" if overload else "")]
            overload = "" if overload else "Tensor_value"
        if with_out:
            keywords.append("Tensor(a!) out")
            overload = f"{overload}_out".lstrip("_")
        name = f"{op.name}.{overload}".rstrip(".")
        arguments = ", ".join(positional + (["*", *keywords] if keywords else []))
        schemas.append((name, f"{name}({arguments}) -> Tensor{'(a!)' if with_out else ''}"))
    return schemas


def _kernel(
    op: Op,
    *operands: Operand,
    rounding_mode: str | None = None,
    value: Operand = 1,
    out: Tensor | None = None,
) -> Tensor:
    # A traced graph enters its dual level behind forward_ad's back, and asking each operand for a
    # tangent would double the cost of a call. But such a graph was traced through here first.
    global _has_met_forward_mode
    if forward_ad._current_level >= 0:
        _has_met_forward_mode = True
    if rounding_mode is not None:
        op = division(rounding_mode)
    if op.takes_value:
        operands += (value,)
    if _has_met_forward_mode:
        return call(op, operands, out, dual=True)
    return call_plain(op, operands, out, call)


def _kernel_under(mode: Any, operator: Any, types: Any, arguments: Any, keywords: Any) -> Tensor:
    with mode:
        return operator.decompose(*arguments, **keywords)


def call_operator(op: Op, operands: list[Operand], **keywords: Any) -> Tensor:
    """Calls the public operator that leads to the native `op`."""
    if op is TRUNC_DIVIDE:
        return ops.div(*operands, rounding_mode="trunc", **keywords)
    if op.takes_value:
        *operands, keywords["value"] = operands
    return getattr(ops, op.name)(*operands, **keywords)


for _op in OPS:
    if _op is not TRUNC_DIVIDE:
        for _name, _schema in _schemas(_op):
            LIBRARY.define(_schema)
            for _key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition"):
                LIBRARY.impl(_name, partial(_kernel, _op), _key)
            if "(Scalar" in _schema and "Tensor " not in _schema:
                # Given symbolic floats alone, the fake mode would run the kernel on their values,
                # and so tie the graph to them.
                torch.library.register_torch_dispatch(
                    add_op_namespace_prefix(_name), FakeTensorMode, _kernel_under, lib=LIBRARY
                )
