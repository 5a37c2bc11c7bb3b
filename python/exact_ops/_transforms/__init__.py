"""What torch's transforms and compilers need to know of each op."""

from functools import partial

import torch

from .. import _defs  # noqa: F401 (it fills OPS)
from .._core.op import LIBRARY, OPS
from . import autograd, fake, flops, integrations

for _op in OPS.values():
    autograd.register(_op)
    fake.register(_op)
    _op.shapes.before_dtensor = integrations.join_those_in_use
    torch.library.register_vmap(_op.forms[0], partial(_op.shapes.batched, _op), lib=LIBRARY)
flops.register()
