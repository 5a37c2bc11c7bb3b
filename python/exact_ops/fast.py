"""bfloat16 products near the speed of torch's, with the same bits on every device.

They round their operands a little, so that no sum is rounded. docs/fast.md has the formula.
"""

from ._defs.fast_products import linear, matmul
from ._defs.grouped_products import grouped_mm

__all__ = ["grouped_mm", "linear", "matmul"]
