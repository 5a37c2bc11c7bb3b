"""DDP's all-reduces, which run while the backward pass goes on.

Each takes two exchanges. The second starts before the next collective of any kind, or as the pass
ends. So the exchanges keep the order that they have on a rank that waits for each.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from .._core.torch_private import after_backward, unfinished_work
from .._transforms.sharded_sums import Reduction, all_reducing


class _UnderWay(threading.local):
    def __init__(self) -> None:
        self.steps: list[Iterator[None]] = []


_under_way = _UnderWay()


def advance() -> None:
    """Takes each all-reduce one step on."""
    waiting, _under_way.steps = _under_way.steps, []
    _under_way.steps = [steps for steps in waiting if next(steps, steps) is None]


def _finish_all() -> None:
    while _under_way.steps:
        advance()


def start(bucket: Tensor, reduction: Reduction, group: Any) -> Any:
    """Returns its work. No code but DDP's may hold that, as to wait for it does not advance it."""
    work, future = unfinished_work([bucket])

    def steps() -> Iterator[None]:
        bucket.copy_((yield from all_reducing(bucket, reduction, group, overlaps=True)))
        future.set_result([bucket])

    next(own := steps(), None)
    _under_way.steps.append(own)
    after_backward(_finish_all)  # before DDP's own callback, which waits
    return work
