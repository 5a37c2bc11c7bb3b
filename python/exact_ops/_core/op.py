"""What the definition of an op holds. The definitions themselves are in `_defs`."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Callable

import torch
from torch import Tensor

from .._ops import add_op_namespace_prefix, ops
from . import promotion
from .promotion import FLOATS, INTEGERS
from .torch_private import argument_names, direct

NAMESPACE = add_op_namespace_prefix("").rstrip(":")
# Holds every registration that Python makes; they last as long as it does.
LIBRARY = torch.library.Library(NAMESPACE, "FRAGMENT")

# The results' dtypes as c10::ScalarType numbers them, which saved files keep from changing.
DTYPE_NUMBERS = {
    torch.uint8: 0,
    torch.int8: 1,
    torch.int16: 2,
    torch.int32: 3,
    torch.int64: 4,
    torch.float16: 5,
    torch.float32: 6,
    torch.float64: 7,
    torch.bfloat16: 15,
    torch.float8_e5m2: 23,
    torch.float8_e4m3fn: 24,
}

_OPERAND_ANNOTATIONS = ("Tensor", "Tensor | None", "Operand")

OPS: dict[str, Op] = {}


@dataclass(eq=False)
class ShapeRules:
    """The rules for the result's shape, vmap and sharding, which many ops may share."""

    result_like: Callable[..., Tensor]
    batched: Callable[..., tuple[Tensor, int]]
    placements: Callable[..., list[Any]] | None
    is_pointwise: bool = False
    # Registers what DTensor needs before it has seen a call. _transforms fills it in.
    before_dtensor: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class Derivatives:
    """Of an op that is not pointwise. _transforms/derivatives.py describes the two formulas."""

    gradients: Callable[..., Sequence[Tensor | None]] | tuple[Callable[..., Tensor], ...]
    tangent: Callable[..., Tensor]
    # The native operator that `gradients` may call, and its fake kernel.
    fused: tuple[Any, Callable[..., Any]] | None = None


@dataclass(eq=False, repr=False)
class Op:
    """One native operator, whose forms csrc/torch/library.h describes.

    The signature of `function` gives the operands, in the native operator's order: parameters
    annotated `Tensor`, `Tensor | None`, or `Operand` for those that may be numbers. The others are
    options.
    """

    shapes: ShapeRules
    function: Callable[..., Tensor]
    # A rule of promotion.py, unless the op has a `resolve` of its own.
    result_dtype: Any = None
    # A pointwise op's formula for each operand, as _transforms/derivatives.py describes.
    partials: tuple[Callable[..., Tensor], ...] = ()
    # The float dtypes that its result may have.
    floats: frozenset[torch.dtype] = FLOATS
    # Whether an integer result needs the checks on a divisor that rule 5 asks for.
    divides_integers: bool = False
    # Any other check of the operands of an integer result.
    check_integers: Callable[..., None] | None = None
    # Where one function has several native operators: `choose` takes the options and gives the op.
    # One with no function of its own has a `name`, and the `keywords` that lead to it.
    choose: Callable[..., Op] | None = None
    name: str = ""
    keywords: dict[str, Any] = field(default_factory=dict)
    # Whether it is in `exact_ops.fast`. Its operators' names then begin with `fast_`.
    is_fast: bool = False
    # For an op whose options reach the kernel. It checks a call's operands and options, and gives
    # the native operator's arguments: a list of operands, and then the settings.
    resolve: Callable[..., tuple[Any, ...]] | None = None
    casts_to_out: bool = True
    # For the rules of _core/lines.py, an `Along`.
    along: Any = None
    derivatives: Derivatives | None = None
    # Stands in for the native operator if the result is no float: integers add exactly in torch.
    of_integers: Callable[..., Tensor] | None = None

    def __post_init__(self) -> None:
        self.path = "fast." * self.is_fast + self.function.__name__  # within the package
        self.public_name = self.path.replace(".", "_")
        self.name = self.name or self.public_name
        given = ", ".join(f"{name}={value!r}" for name, value in self.keywords.items())
        self.label = f"exact_ops.{self.path}" + (f"({given})" if given else "")

        signature = inspect.signature(self.function).parameters.values()
        self.signature = [p for p in signature if p.name not in ("out", "inplace")]
        self.positional = tuple(p.name for p in self.signature if p.kind is not p.KEYWORD_ONLY)
        self.defaults = {p.name: p.default for p in self.signature if p.default is not p.empty}
        operands = [p for p in self.signature if p.annotation in _OPERAND_ANNOTATIONS]
        self.parameters = tuple(p.name for p in operands)
        self.takes_number = tuple(p.annotation == "Operand" for p in operands)
        self.arity = len(operands)
        options = [name for name in self.defaults if self.resolve and name not in self.parameters]
        self.option_defaults = {name: self.defaults[name] for name in options}
        self.takes_value = self.parameters[-1] == "value"
        self.has_gradient = bool(self.partials or self.derivatives)

        self.makes_integers_float = self.result_dtype is promotion.to_float
        self.keeps_integers = self.result_dtype is promotion.keep_integers
        self.takes_integers = bool(
            self.makes_integers_float or self.keeps_integers or self.of_integers
        )
        self.result_dtype = self.result_dtype and cache(self.result_dtype)
        # If all operands are tensors with one of these dtypes, so is the result.
        kept = self.floats | INTEGERS if self.keeps_integers else self.floats
        self.kept_dtypes = () if self.takes_value else kept

        endings = ("", "_bare", "_into", "_compiled")
        self.forms = [getattr(ops, f"_{self.name}{ending}").default for ending in endings]
        self.differentiable: Any = self.forms[0]
        self.bare: Callable[..., Tensor] = direct(self.forms[1])
        self.into: Callable[..., None] = direct(self.forms[2])
        self.compiled: Any = self.forms[3]
        fused = self.derivatives and self.derivatives.fused
        self.backward_forms = [fused[0]] if fused else []
        self.argument_names = argument_names(self.differentiable)
        # For a plain call that needs a gradient, by the result's dtype. Autograd fills it in.
        self.with_gradient: dict[torch.dtype, Callable[..., Tensor]] = {}
        # The same for any settings, which it takes before the operands.
        self.differentiated: Callable[[Sequence[Any], Sequence[Any]], Tensor]
        OPS[self.name] = self

    def __repr__(self) -> str:
        return self.name

    def takes(self, dtype: torch.dtype) -> bool:
        """Whether all operands may have this dtype."""
        return dtype in self.floats if dtype in FLOATS else self.takes_integers

    def is_absent(self, position: int, operand: Any) -> bool:
        return operand is None and self.defaults.get(self.parameters[position], 0) is None

    def error(self, cause: object, kind: type[Exception] = RuntimeError) -> Exception:
        return kind(f"{self.label}: {cause}")

    def bind(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Op, tuple[Any, ...], dict[str, Any]]:
        """A public call's arguments as its op, its operands, and the options that remain."""
        given = {**self.defaults, **dict(zip(self.positional, args)), **kwargs}
        operands = tuple([given.pop(name) for name in self.parameters])
        return (self.choose(**given), operands, {}) if self.choose else (self, operands, given)

    def unbind(
        self, operands: Sequence[Any], options: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The reverse of `bind`."""
        given = {**dict(zip(self.parameters, operands)), **self.keywords, **options}
        return [given.pop(name) for name in self.positional], given
