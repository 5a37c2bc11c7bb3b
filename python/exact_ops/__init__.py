"""Correctly rounded ops for PyTorch: the same bits on every device."""

import sys as _sys

from . import _ops  # noqa: F401 (first, to check torch's version)

# isort: split
from . import _defs, _transforms, distributed, fast, integrations, layers, onnx, optim, testing  # noqa: F401
from ._auditing import report as _report
from ._auditing.audit import audit, audit_all
from ._auditing.digest import digest
from ._auditing.record import record
from ._core.backends import backends, libraries
from ._core.errors import NotReproducibleError
from ._defs import *  # noqa: F403
from ._mode import mode
from ._reproducible import block as _block
from ._reproducible.context import reproducible

__version__ = "0.2.0"

__all__ = ["audit", "backends", "fast", "layers", "libraries", "mode", "onnx", "optim", "testing"]
__all__ += ["NotReproducibleError", "audit_all", "digest", "distributed", "record", "reproducible"]
__all__ += ["integrations"]
__all__ += _defs.__all__
# So that `from exact_ops import *` does not shadow Python's built-ins.
__all__.remove("pow")
__all__.remove("sum")

# Pickles from earlier releases name the modules that held the public functions and classes.
_sys.modules[f"{__name__}._report"] = _report
for _name in ("_audit", "_backends", "_functions", "_modes", "_modes.mode", "_modes.reproducible"):
    _sys.modules[f"{__name__}.{_name}"] = _sys.modules[__name__]
_sys.modules[f"{__name__}._modes.block"] = _block
