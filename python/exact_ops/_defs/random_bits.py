"""Random bits that are the same on every device.

A call draws one key from a CPU generator, so that seeding, saved states and checkpoints work as
ever. Its bits are then Philox's stream for that key, by the elements' logical positions.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Callable

import torch
from torch import Tensor

from .._core.op import LIBRARY
from .._core.torch_private import block_key_is_on, is_in_compiler, without_torch_dispatch
from .._core.turns import draw_in_turn
from .._ops import ops

# Set while our back end for torch.compile traces a graph.
traced_key: Callable[[], Tensor] | None = None

_CAPTURE = "a CUDA graph would replay the same random numbers, as their key comes from the host"


def why_no_key(device: torch.device, generator: torch.Generator | None = None) -> str | None:
    if generator is not None and generator.device.type != "cpu":
        return (
            f"a {generator.device.type} generator has a stream of its own; pass torch.Generator(), "
            "which serves every device here"
        )
    return _CAPTURE if device.type == "cuda" and torch.cuda.is_current_stream_capturing() else None


def _draw(shape: Sequence[int], generator: torch.Generator | None) -> Tensor:
    options = {} if generator is None else {"generator": generator}
    return torch.randint(-(2**63), 2**63 - 1, shape, device="cpu", **options)  # type: ignore[call-overload]


def draw_in_block(shape: Sequence[int], generator: torch.Generator | None = None) -> Tensor:
    with without_torch_dispatch():
        return draw_in_turn(generator or torch.default_generator, partial(_draw, shape, generator))


def draw_key(generator: torch.Generator | None = None) -> Tensor:
    if not block_key_is_on():
        return _draw((), generator)
    if is_in_compiler():
        return traced_key() if traced_key else _draw((), generator)
    return draw_in_block((), generator)


def words_at(positions: Tensor, key: Tensor) -> Tensor:
    """The stream's int64 words. Viewed as int32, the low half of each comes first."""
    return ops._philox_bare.default(positions, key, torch.int64)


torch.library.register_fake(
    ops._philox_bare.default, lambda positions, key, dtype: torch.empty_like(positions), lib=LIBRARY
)


def happens(halves: Tensor, probability: float) -> Tensor:
    """For random int32s, to the nearest multiple of 2^-32."""
    count = round(probability * 2**32)
    return halves <= count - 1 - 2**31 if count else torch.zeros_like(halves, dtype=torch.bool)
