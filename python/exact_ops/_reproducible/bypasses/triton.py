"""A Triton kernel is launched without an operator, so the launch itself is refused."""

from __future__ import annotations

from functools import wraps
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any, Callable

from ..._core.torch_private import block_key_is_on
from ..block import running_block

# Autotuners and heuristics come down to these.
_LAUNCHES = (
    ("triton.runtime.jit:JITFunction", "run"),
    ("triton.runtime.interpreter:InterpretedFunction", "run"),
    ("triton.compiler:CompiledKernel", "__getitem__"),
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


def close() -> None:
    for owner, method in _LAUNCHES if find_spec("triton") else ():
        kind = resolve_name(owner)
        setattr(kind, method, _judged(getattr(kind, method)))
