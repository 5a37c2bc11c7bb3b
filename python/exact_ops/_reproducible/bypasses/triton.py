"""A Triton kernel is launched without an operator, so the launch itself is refused."""

from __future__ import annotations

from functools import partial, wraps
from types import ModuleType
from typing import Any, Callable

from ..._core.after_import import after_import
from ..._core.torch_private import block_key_is_on
from ..block import running_block

# Autotuners and heuristics come down to these.
_LAUNCHES = (
    ("triton.runtime.jit", "JITFunction", "run"),
    ("triton.runtime.interpreter", "InterpretedFunction", "run"),
    ("triton.compiler", "CompiledKernel", "__getitem__"),
)


def _judged(launch: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(launch)
    def launch_if_trusted(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        if block_key_is_on() and not kwargs.get("warmup") and (block := running_block()):
            name = kernel.fn.__name__ if hasattr(kernel, "fn") else kernel.name
            cause = "the block cannot see its arithmetic"
            block.refuse(f"the Triton kernel {name}", cause, f"triton::{name}")
        return launch(kernel, *args, **kwargs)

    return launch_if_trusted


def _judge_method(owner: str, method: str, module: ModuleType) -> None:
    kind = getattr(module, owner)
    setattr(kind, method, _judged(getattr(kind, method)))


def close() -> None:
    # We import none of them: the interpreter needs NumPy, which neither torch nor Triton installs.
    for module, owner, method in _LAUNCHES:
        after_import(module, partial(_judge_method, owner, method))
