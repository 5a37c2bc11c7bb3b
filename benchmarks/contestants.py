"""The ways to run a model that jobs.py and whole_model.py compare."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional

import exact_ops


class Unsupported(Exception):
    """Says why a contestant cannot run a case."""


def why(error: Exception) -> str:
    """One line, for a table's cell."""
    line = str(error).strip().partition("\n")[0].replace("|", "/")[:160]
    return line if isinstance(error, Unsupported) else f"{type(error).__name__}: {line}"


@dataclass(frozen=True)
class Contestant:
    name: str
    block: Callable[[], AbstractContextManager[Any]] = nullcontext  # everything runs inside it
    wrap: Callable[[Any], Any] = lambda model: model
    note: str = ""


def _plain(name: str, device: torch.device) -> Contestant:
    return Contestant(name)


def _deterministic(name: str, device: torch.device) -> Contestant:
    # Older versions of torch insist on it. It is the size that Hopper has anyway.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")

    @contextmanager
    def block() -> Iterator[None]:
        torch.use_deterministic_algorithms(True)
        try:
            yield
        finally:
            torch.use_deterministic_algorithms(False)

    return Contestant(name, block, note="torch.use_deterministic_algorithms(True)")


def _reproducible(name: str, device: torch.device) -> Contestant:
    return Contestant(name, exact_ops.reproducible, note="exact_ops.reproducible()")


def _fast(name: str, device: torch.device) -> Contestant:
    block = partial(exact_ops.reproducible, fast=True)
    return Contestant(name, block, note="exact_ops.reproducible(fast=True), for bfloat16")


def _compiled(name: str, device: torch.device) -> Contestant:
    """With our back end in either arithmetic, or with torch's own."""
    backend = "inductor" if name == "torch, compiled" else "exact_ops"
    block = partial(exact_ops.reproducible, fast=name.startswith("fast"))
    wrap = partial(torch.compile, backend=backend, dynamic=False)
    return Contestant(
        name,
        nullcontext if backend == "inductor" else block,
        wrap,
        f'torch.compile(backend="{backend}")',
    )


def _batch_invariant_ops(name: str, device: torch.device) -> Contestant:
    if device.type == "cpu":
        raise Unsupported("its kernels are Triton's, for GPUs")
    import batch_invariant_ops

    @contextmanager
    def block() -> Iterator[None]:
        # Its own context manager would stay on after an exception.
        batch_invariant_ops.enable_batch_invariant_mode()
        try:
            yield
        finally:
            batch_invariant_ops.disable_batch_invariant_mode()

    note = "replaces mm, addmm, mean and log_softmax, but not attention; float32 products use TF32"
    return Contestant(name, block, note=note)


def _repdl(name: str, device: torch.device) -> Contestant:
    import repdl

    def checked(x: Tensor) -> Tensor:
        if x.dtype != torch.float32:
            raise Unsupported("it has float32 alone")
        if x.is_cuda and torch.cuda.current_stream() != torch.cuda.default_stream():
            raise Unsupported("it launches on the default stream, which a graph cannot capture")
        return x.contiguous()

    def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        rows = repdl.nn.linear.linear(checked(x).flatten(0, -2), weight, bias)
        return rows.unflatten(0, x.shape[:-1])

    @contextmanager
    def block() -> Iterator[None]:
        with mock.patch.object(functional, "linear", linear):  # noqa: SIM117
            with mock.patch.object(torch, "mm", lambda a, b: repdl.ops.mm(checked(a), b)):
                yield

    note = (
        "replaces linear, whose input is flattened here, as repdl.from_torch_module's layers refuse"
        " a Llama's; it has no attention, RMSNorm or SiLU, so the rest is torch's"
    )
    return Contestant(name, block, note=note)


# Each raises if its contestant is not installed, or is not for the device.
LOADERS = {
    "torch": _plain,
    "deterministic": _deterministic,
    "exact-ops": _reproducible,
    "fast": _fast,
    "compiled": _compiled,
    "fast, compiled": _compiled,
    "torch, compiled": _compiled,
    "batch_invariant_ops": _batch_invariant_ops,
    "RepDL": _repdl,
}
