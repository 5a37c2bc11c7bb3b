"""The list of ops, with what Python has to know of each."""

from __future__ import annotations

from functools import cache, partial
from typing import Callable

import torch
from torch import Tensor

from . import _promotion
from ._ops import add_op_namespace_prefix, ops
from ._promotion import FLOATS, INTEGERS

NAMESPACE = add_op_namespace_prefix("").rstrip(":")
# Holds every registration that Python makes; they last as long as it does.
LIBRARY = torch.library.Library(NAMESPACE, "FRAGMENT")


class Op:
    """One native operator; csrc/torch/library.h describes its three forms.

    `parameters` names the operands, and marks with `?` those that may be Python numbers.
    """

    def __init__(
        self,
        name: str,
        parameters: str,
        result_dtype: Callable[..., torch.dtype],
        label: str = "",
    ) -> None:
        self.name = name
        self.label = f"exact_ops.{label or name}"
        self.parameters = tuple(parameter.rstrip("?") for parameter in parameters.split())
        self.takes_number = tuple(parameter.endswith("?") for parameter in parameters.split())
        self.takes_value = self.parameters[-1] == "value"
        self.result_dtype = cache(result_dtype)
        self.makes_integers_float = result_dtype is _promotion.to_float
        # Those that tensors of one dtype hand on to the result, whatever their ranks.
        keeps_integers = result_dtype is _promotion.keep_integers
        self.kept_dtypes = (
            () if self.takes_value else FLOATS | INTEGERS if keeps_integers else FLOATS
        )
        self.forms = [getattr(ops, f"_{name}{form}").default for form in ("", "_bare", "_into")]
        self.differentiable: Callable[..., Tensor] = self.forms[0]
        # Calling an OpOverload first searches for __torch_function__, which costs as much as all of
        # torch.div on small tensors. Our callers have looked already.
        self.bare_handle, self.into_handle = (form._handle for form in self.forms[1:])
        self.bare: Callable[..., Tensor] = partial(torch._C._dispatch_call_boxed, self.bare_handle)
        self.into: Callable[..., None] = partial(torch._C._dispatch_call_boxed, self.into_handle)

    def error(self, cause: object, kind: type[Exception] = RuntimeError) -> Exception:
        return kind(f"{self.label}: {cause}")


_BINARY = "input? other?"
_SCALED = "input tensor1 tensor2 value?"

OPS = (
    DIV := Op("div", _BINARY, _promotion.to_float),
    FLOOR_DIVIDE := Op("floor_divide", _BINARY, _promotion.keep_integers),
    TRUNC_DIVIDE := Op(
        "trunc_divide", _BINARY, _promotion.keep_integers, "div(rounding_mode='trunc')"
    ),
    REMAINDER := Op("remainder", _BINARY, _promotion.keep_integers),
    FMOD := Op("fmod", _BINARY, _promotion.keep_integers),
    RECIPROCAL := Op("reciprocal", "input", _promotion.to_float),
    SQRT := Op("sqrt", "input", _promotion.to_float),
    RSQRT := Op("rsqrt", "input", _promotion.to_float),
    FMA := Op("fma", "a? b? c?", _promotion.fma),
    LERP := Op("lerp", "input end weight?", _promotion.lerp),
    ADDCDIV := Op("addcdiv", _SCALED, _promotion.addcdiv),
    ADDCMUL := Op("addcmul", _SCALED, _promotion.addcmul),
)


def division(rounding_mode: str | None) -> Op:
    if rounding_mode is None:
        return DIV
    if rounding_mode == "floor":
        return FLOOR_DIVIDE
    if rounding_mode == "trunc":
        return TRUNC_DIVIDE
    raise DIV.error(f"rounding_mode must be None, 'trunc' or 'floor', not {rounding_mode!r}")
