"""bfloat16 products and attention at a usable speed, with the same bits on every device.

They round their operands a little, so that no sum is rounded. docs/fast.md and
docs/fast_attention.md have the formulas.
"""

from ._defs.fast_attention import paged_attention, scaled_dot_product_attention
from ._defs.fast_products import linear, matmul
from ._defs.grouped_products import grouped_mm

__all__ = ["grouped_mm", "linear", "matmul", "paged_attention", "scaled_dot_product_attention"]
