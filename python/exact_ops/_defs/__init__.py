"""The ops, grouped by kind. docs/contract.md says what each gives for every operand."""

from .._core import backends, call, operators
from .._core.op import OPS
from . import arithmetic, formulas, functions, quantization, rows, sums

# isort: split
from . import attention, fast_attention, fast_products, grouped_products, products  # noqa: F401
from .arithmetic import *  # noqa: F403
from .attention import *  # noqa: F403
from .formulas import *  # noqa: F403
from .functions import *  # noqa: F403
from .pages import paged_attention
from .products import *  # noqa: F403
from .quantization import *  # noqa: F403
from .rows import *  # noqa: F403
from .sums import *  # noqa: F403

__all__ = ["paged_attention"]
__all__ += arithmetic.__all__
__all__ += attention.__all__
__all__ += formulas.__all__
__all__ += functions.__all__
__all__ += products.__all__
__all__ += quantization.__all__
__all__ += rows.__all__
__all__ += sums.__all__

for _op in OPS.values():
    backends.register(_op)
    call.register(_op)
    operators.register(_op)
