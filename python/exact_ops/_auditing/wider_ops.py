"""torch's spellings of the functions, sums and products, which an audit judges when asked."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .. import _defs
from .._core.op import OPS
from .._mode.spellings import Call
from .._oracle.checks import FAMILIES

_FAMILIES = ("functions", "sums", "products")
_SYNONYMS = {
    "matmul": ("mm", "bmm", "mv", "dot", "__matmul__", "__rmatmul__"),
    "pow": ("__pow__", "__ipow__", "__rpow__"),
    "sigmoid": ("expit",),
}


def _spellings() -> Iterator[tuple[Any, tuple[str, str]]]:
    for op in {OPS[name].public_name for family in _FAMILIES for name in FAMILIES[family]}:
        for name in (op, f"{op}_", *_SYNONYMS.get(op, ())):
            for home in (torch, Tensor, functional, torch.special):
                if hasattr(home, name):
                    yield getattr(home, name), (op, name)


_SPELLINGS = dict(_spellings())


class WiderCall(Call):
    """Our function takes torch's arguments as they are. The last operands go by `keywords`."""

    def __init__(self, op: str, args: Sequence[Any], kwargs: dict[str, Any], target: Any) -> None:
        super().__init__(op, [*args, *kwargs.values()], None, target, None)
        self.keywords = tuple(kwargs)
        self.is_pointwise = OPS[op].shapes.is_pointwise

    def follow_autocast(self, result: Tensor) -> None:
        """It casts the operands to the dtype that the result then has."""
        kind = result.device.type
        if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
            self.widen = lambda x: (
                x.to(result.dtype) if isinstance(x, Tensor) and x.is_floating_point() else x
            )

    def run(self, operands: Sequence[Any], out: Tensor | None = None) -> Tensor:
        operands = [self.widen(x) for x in operands] if self.widen else operands
        count = len(operands) - len(self.keywords)
        options = dict(zip(self.keywords, operands[count:]))
        try:
            return getattr(_defs, self.op)(*operands[:count], **options)
        except TypeError as error:  # torch has more spellings of the arguments, such as axis=
            raise RuntimeError(error) from None


def read_wider(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> WiderCall | None:
    if function not in _SPELLINGS:
        return None
    op, name = _SPELLINGS[function]
    kwargs = dict(kwargs)
    target = kwargs.pop("out", None)
    if kwargs.pop("inplace", False) or name in (f"{op}_", f"__i{op}__"):
        target = args[0] if args else kwargs["input"]
    return WiderCall(op, args[::-1] if name == f"__r{op}__" else args, kwargs, target)
