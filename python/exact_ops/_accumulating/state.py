"""Notices a weight or buffer that a micro-batch changes. A rank would see only its own change."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import nn

from .._auditing.fingerprints import Fingerprints
from .._core.torch_private import persistent_buffers, version_of, without_torch_dispatch
from .gradients import Gradient, local


def state_of(model: nn.Module, gradients: Sequence[Gradient]) -> dict[str, Any]:
    """A value for each name, which differs after a change. Buffers are often written as `.data`."""
    buffers = {name: local(x) for name, x in persistent_buffers(model).items()}
    with without_torch_dispatch():
        fingerprints = Fingerprints()
        values = {name: fingerprints.of(x) for name, x in buffers.items()}
        fingerprints.fetch()
    return {**values, **{x.name: version_of(x.parameter) for x in gradients}}
