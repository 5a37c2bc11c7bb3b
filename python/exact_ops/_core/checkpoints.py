"""Carries a mode into the recomputation of a checkpoint, as torch itself does for autocast.

torch matches the tensors that the two runs save by their order alone. So a recomputation with
other ops could give wrong gradients with no error.
"""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any, Callable

from . import torch_private


def carry_into_checkpoints(
    running_mode: Callable[[], Callable[[], AbstractContextManager[Any]] | None],
) -> None:
    """`running_mode` gives what enters the mode again, or None outside it."""
    from torch.utils.checkpoint import CheckpointFunction

    def carrying(begin: Callable[..., Any]) -> Callable[..., Any]:
        def begin_in_mode(
            state: Any, function: Callable[..., Any], *rest: Any, **options: Any
        ) -> Any:
            if (mode := running_mode()) is None:
                return begin(state, function, *rest, **options)

            def in_mode(*args: Any, **kwargs: Any) -> Any:
                with mode():
                    return function(*args, **kwargs)

            return begin(state, in_mode, *rest, **options)

        return begin_in_mode

    # Each is called as a checkpoint begins, with the function that backward will run.
    frame = torch_private.CheckpointFrame
    frame.__init__ = carrying(frame.__init__)
    CheckpointFunction.forward = staticmethod(carrying(CheckpointFunction.forward))  # type: ignore[method-assign]
