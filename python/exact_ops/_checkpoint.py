"""Carries a mode into the recomputation of a checkpoint, as torch itself does for autocast.

torch matches the tensors that the two runs save by their order alone. Its ops save others than
ours, so a recomputation outside the mode could give wrong gradients with no error.
"""

from __future__ import annotations

from typing import Any, Callable

from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack


def carry_into_checkpoints(mode: type[TorchFunctionMode]) -> None:
    from torch.utils.checkpoint import CheckpointFunction, _CheckpointFrame

    def carrying(begin: Callable[..., Any]) -> Callable[..., Any]:
        def begin_in_mode(
            state: Any, function: Callable[..., Any], *rest: Any, **options: Any
        ) -> Any:
            def in_mode(*args: Any, **kwargs: Any) -> Any:
                with mode():
                    return function(*args, **kwargs)

            active = any(isinstance(m, mode) for m in _get_current_function_mode_stack())
            return begin(state, in_mode if active else function, *rest, **options)

        return begin_in_mode

    # Each is called as a checkpoint begins, with the function that backward will run.
    _CheckpointFrame.__init__ = carrying(_CheckpointFrame.__init__)  # type: ignore[method-assign]
    CheckpointFunction.forward = staticmethod(carrying(CheckpointFunction.forward))  # type: ignore[method-assign]
