"""What torch's FlopCounterMode counts for the products: the same as for torch's own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from torch.utils.flop_counter import register_flop_formula

from .._defs import attention, fast_attention, fast_products
from .._defs.grouped_products import GROUPED_MM
from .._defs.products import LINEAR, MATMUL

_Shape = Sequence[int]


def _of_product(a: _Shape, *_: Any, out_shape: _Shape) -> int:
    return 2 * math.prod(out_shape) * a[-1]


def _of_groups(a: _Shape, b: _Shape, *_: Any, out_shape: _Shape) -> int:
    return 2 * math.prod(a) * b[-1]


def _of_attention(q: _Shape, k: _Shape, v: _Shape, *_: Any, out_shape: _Shape) -> int:
    return 2 * math.prod(out_shape[:-1]) * k[-2] * (q[-1] + v[-1])


def _of_attentions_gradients(g: _Shape, *given: Any, out_shape: Any) -> int:
    """The scores are computed again."""
    q, k, v = given[2:5]
    return 2 * math.prod(g[:-1]) * k[-2] * (3 * q[-1] + 2 * v[-1])


def register() -> None:
    both = attention.ATTENTION, fast_attention.ATTENTION
    for operator, formula in (
        (MATMUL.differentiable, _of_product),
        (LINEAR.differentiable, _of_product),
        (fast_products.MATMUL.differentiable, _of_product),
        (fast_products.LINEAR.differentiable, _of_product),
        (GROUPED_MM.differentiable, _of_groups),
        *((op.differentiable, _of_attention) for op in both),
        *((op.backward_forms[0], _of_attentions_gradients) for op in both),
    ):
        register_flop_formula(operator.overloadpacket)(formula)  # type: ignore[arg-type]
