"""Carries a mode into the recomputation of a checkpoint, as torch itself does for autocast.

torch matches the tensors that the two runs save by their order alone. Its ops save others than
ours, so a recomputation outside the mode could give wrong gradients with no error.
"""

from __future__ import annotations

from typing import Any, Callable

from torch.overrides import TorchFunctionMode

from .._core import torch_private


def carry_into_checkpoints(mode: type[TorchFunctionMode]) -> None:
    from torch.utils.checkpoint import CheckpointFunction

    def carrying(begin: Callable[..., Any]) -> Callable[..., Any]:
        def begin_in_mode(
            state: Any, function: Callable[..., Any], *rest: Any, **options: Any
        ) -> Any:
            def in_mode(*args: Any, **kwargs: Any) -> Any:
                with mode():
                    return function(*args, **kwargs)

            active = any(isinstance(m, mode) for m in torch_private.function_modes())
            return begin(state, in_mode if active else function, *rest, **options)

        return begin_in_mode

    # Each is called as a checkpoint begins, with the function that backward will run.
    frame = torch_private.CheckpointFrame
    frame.__init__ = carrying(frame.__init__)
    CheckpointFunction.forward = staticmethod(carrying(CheckpointFunction.forward))  # type: ignore[method-assign]
