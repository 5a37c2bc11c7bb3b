"""The exact steps that derivatives and attention are written in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.call import apply
from .._core.lines import dimension_bits
from .._core.numbers import holds
from .._core.op import Op
from .._core.promotion import Operand
from .._core.torch_private import functorch_is_active, in_forward_mode
from .arithmetic import DIV, FMA
from .formulas import ADDCMUL
from .sums import SUM


class Like(NamedTuple):
    """What is known of an operand that is not saved."""

    shape: torch.Size
    dtype: torch.dtype


class Arithmetic:
    """Exact ops whose results have the dtype of the op that is being differentiated."""

    def __init__(self, dtype: torch.dtype, dual: bool) -> None:
        self.dtype, self.dual = dtype, dual

    @property
    def wide(self) -> Arithmetic:
        """For steps that are rounded to float32."""
        return self.to(torch.float32)

    def to(self, dtype: torch.dtype) -> Arithmetic:
        return Arithmetic(dtype, self.dual)

    def is_watched(self) -> bool:
        """Whether autograd or vmap has to see the steps of a gradient."""
        return torch.is_grad_enabled() or functorch_is_active() or in_forward_mode()

    def may_fuse(self, g: Tensor) -> bool:
        """Whether a backward kernel will do that has no rules for DTensor either."""
        return not (self.is_watched() or hasattr(g, "__tensor_flatten__"))

    def along(self, op: Op, tensors: Sequence[Tensor], *settings: Any) -> Tensor:
        return apply(op, tensors, *settings, self.dtype, dual=self.dual)

    def expand(self, a: Tensor, shape: torch.Size) -> Tensor:
        if not torch.is_grad_enabled():
            return a.expand(shape)
        # The gradient of torch's expand is torch's sum.
        return self.to(a.dtype).mul(a, a.new_ones(()).expand(shape))

    def sum_to(self, g: Tensor, like: Like) -> Tensor:
        """A gradient, summed over the dimensions that its operand was broadcast along."""
        added = g.dim() - len(like.shape)
        pairs = enumerate(zip(like.shape, g.shape[added:]), added)
        widened = [d for d, (own, size) in pairs if holds(own == 1) and not holds(size == 1)]
        if not (added or widened):
            return g
        dims = dimension_bits([*range(added), *widened])
        total = self.to(like.dtype).along(SUM, [g], dims, bool(widened))
        return total.view(like.shape) if added and widened else total

    def run(self, op: Op, *operands: Operand) -> Tensor:
        # What is worked out from numbers alone stays in the compute type, as they do: see rule 4.
        tensors = [x for x in operands if isinstance(x, Tensor)]
        stored = self.dtype is torch.float64 or any(
            x.dim() or x.dtype is self.dtype for x in tensors
        )
        return apply(op, operands, self.dtype if stored else torch.float32, dual=self.dual)

    def div(self, a: Operand, b: Operand) -> Tensor:
        return self.run(DIV, a, b)

    def mul(self, a: Operand, b: Operand, scale: Operand = 1) -> Tensor:
        return self.run(ADDCMUL, -0.0, a, b, scale)  # adding -0 changes nothing

    def fma(self, a: Operand, b: Operand, c: Operand) -> Tensor:
        return self.run(FMA, a, b, c)

    def add(self, a: Operand, b: Operand) -> Tensor:
        return self.run(ADDCMUL, a, b, 1, 1)

    def sub(self, a: Operand, b: Operand) -> Tensor:
        return self.run(ADDCMUL, a, b, -1, 1)
