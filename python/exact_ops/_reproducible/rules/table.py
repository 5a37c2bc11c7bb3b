"""The table of rules, by an aten op's name or as `library::op`. forms.py derives other forms'."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, wraps
from typing import Any, Callable, Literal, TypeVar

import torch
from torch import Tensor

from ..._core import promotion
from ..._core.batches import SHORT_FLOATS
from ..._core.errors import NeedsVariant
from ..._core.promotion import DIMENSIONED, SUPPORTED, ZERO_DIM
from ..._core.torch_private import has_storage, in_forward_mode

_Function = TypeVar("_Function", bound=Callable[..., Any])

aten: Any = torch.ops.aten
_SCALARS = frozenset(
    {
        int,
        float,
        bool,
        str,
        type(None),
        torch.dtype,
        torch.device,
        torch.layout,
        torch.memory_format,
    }
)
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_TAGS_OF_VIEWS = {torch.Tag.inplace_view, torch.Tag.view_copy}


@dataclass(frozen=True)
class Rule:
    """
    unchanged   torch's kernel gives the same bits everywhere.
    rerouted    `run` calls the exact ops, or torch's kernels, which the table then does not see.
    decomposed  `run` is a formula of other ops, each of which goes through the table.
    replaced    the same, but above autograd, for an op that torch splits by device or layout.
    composite   `run` is torch's own formula, for an op that is not in the table.
    unknown     the op is refused.
    """

    kind: Literal["unchanged", "rerouted", "decomposed", "replaced", "composite", "unknown"]
    run: Any = None
    # Whether torch's kernel will do for these arguments.
    unless: Callable[..., bool] | None = None
    # Tried before `run`, whose bits it has: one kernel. It gives None if it does not apply.
    kernel: Callable[..., Any] | None = None
    # Whether tensors of any dtype, layout and device may be given.
    takes_any: bool = False
    dtypes: frozenset[torch.dtype] = SUPPORTED
    # Whether `run` takes `out=`, so that the form in place needs no temporary.
    takes_out: bool = False
    communicates: bool = False
    # The arguments that an operator writes to, by position and name. forms.py fills it in.
    writes: tuple[tuple[int, str], ...] = ()

    @cached_property
    def only_moves(self) -> bool:
        return self.run is None and self.takes_any

    @cached_property
    def is_torchs(self) -> bool:
        """Whether there is nothing to check either."""
        return self.only_moves and not (self.writes or self.communicates)


TABLE: dict[str, Rule] = {}


def _register(
    kind: Any, names: str, table: dict[str, Rule] = TABLE, **fields: Any
) -> Callable[[_Function], _Function]:
    def register(run: _Function) -> _Function:
        assert table.keys().isdisjoint(names.split()), names
        table.update(dict.fromkeys(names.split(), Rule(kind, run, **fields)))
        return run

    return register


rerouted = partial(_register, "rerouted")
decomposed = partial(_register, "decomposed")
replaced = partial(_register, "replaced")


class Variant:
    """The rules for a kind of tensor. They get a call whose first rule raises NeedsVariant."""

    def __init__(self, dtypes: frozenset[torch.dtype] = SUPPORTED, takes_any: bool = False) -> None:
        self.rules: dict[str, Rule] = {}
        self.dtypes = dtypes
        self.rerouted, self.decomposed, self.replaced = (
            partial(kind, table=self.rules, dtypes=dtypes, takes_any=takes_any)
            for kind in (rerouted, decomposed, replaced)
        )


FLOAT64 = Variant()
COMPLEX = Variant(SUPPORTED | {torch.complex64, torch.complex128})
SPARSE = Variant(takes_any=True)


def for_each(register: Any, names: str, **fields: Any) -> Callable[[_Function], _Function]:
    """For a rule whose first parameter is the op's name."""

    def register_each(run: _Function) -> _Function:
        for name in names.split():
            register(name, **fields)(wraps(run)(partial(run, name)))
        return run

    return register_each


def pointwise(
    names: str, *, as_kind: Any = decomposed, **fields: Any
) -> Callable[[_Function], _Function]:
    """For a formula whose steps are float32, or float64 for such a result."""

    def register(formula: _Function) -> _Function:
        @wraps(formula)
        def run(*args: Any, **kwargs: Any) -> Tensor:
            dtype = float_result(*args)
            args = tuple(x.to(step_type(dtype)) if isinstance(x, Tensor) else x for x in args)
            return formula(*args, **kwargs).to(dtype)

        as_kind(names, **fields)(run)
        return formula

    return register


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for x in values:
        if (kind := type(x)) in _SCALARS:  # sooner than isinstance says no
            continue
        if kind is Tensor or isinstance(x, Tensor):
            found.append(x)
        elif isinstance(x, (list, tuple)):
            found += tensors_in(x)
    return found


def is_view(operator: Any) -> bool:
    """Also one that is made in place, or copied."""
    return operator.is_view or not _TAGS_OF_VIEWS.isdisjoint(operator.tags)


def are_plain(*gradients: Tensor) -> bool:
    """Whether a backward pass may read their memory: none is a batch, or has a tangent."""
    return not in_forward_mode() and all(type(x) is Tensor and has_storage(x) for x in gradients)


def has_no_floats(*args: Any, dtype: torch.dtype | None = None, **options: Any) -> bool:
    """Integers add and multiply exactly, in any order."""
    for x in tensors_in(args):
        if x.dtype.is_floating_point:
            return False
    return dtype is None or not dtype.is_floating_point


def float_result(*operands: Any) -> torch.dtype:
    kinds = ((DIMENSIONED if x.dim() else ZERO_DIM, x.dtype) for x in tensors_in(operands))
    return promotion.to_float(torch.get_default_dtype(), *kinds)


def step_type(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype is torch.float64 else torch.float32


def wide(x: Tensor) -> Tensor:
    return x if x.dtype in (torch.float32, torch.float64) else x.to(torch.float32)


def divert_float64(*operands: Any) -> None:
    first = operands[0]
    if len(operands) == 1 and isinstance(first, Tensor) and first.dtype in SHORT_FLOATS:
        return
    if float_result(*operands) is torch.float64:
        raise NeedsVariant("float64 tensors are not covered; convert to float32", FLOAT64)


def divert_complex(*operands: Any) -> None:
    """`applies` has done that for tensors."""
    if complex in map(type, operands):
        raise NeedsVariant("complex numbers are not covered", COMPLEX)


def require(condition: Any, op: str, cause: str) -> None:
    """For arguments that torch refuses too."""
    if not condition:
        raise RuntimeError(f"{op}: {cause}")


def layout_of(x: Tensor) -> torch.memory_format:
    """channels_last if `x` is, as torch's kernels for images keep it."""
    layout = _CHANNELS_LAST.get(x.dim())
    if layout and not x.is_contiguous() and x.is_contiguous(memory_format=layout):
        return layout
    return torch.contiguous_format


def in_layout_of(like: Tensor, result: Tensor) -> Tensor:
    return result.contiguous(memory_format=layout_of(like))


def empty_in_layout_of(like: Tensor, shape: Sequence[int], dtype: Any = None) -> Tensor:
    return torch.empty(
        shape, dtype=dtype or like.dtype, device=like.device, memory_format=layout_of(like)
    )


def per_axis(values: Sequence[int], count: int) -> list[int]:
    return [*values] * (count if len(values) == 1 else 1)
