"""exact_ops.record(), which writes a trace of each op's inputs and results."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat, starmap
from typing import Any, BinaryIO

import torch
from torch import Tensor

from .._core.torch_private import (
    FakeTensor,
    TorchDispatchMode,
    has_wrapper,
    without_torch_dispatch,
    without_torch_function,
)
from .._modes.rules.table import tensors_in
from . import machine, trace_file
from .fingerprints import Fingerprints, has_values
from .places import Places
from .roles import Role, role_of
from .trace_file import Value, quoted

_SHOWN_TYPES = {bool, int, float, complex, str, type(None), torch.dtype}
# Lines wait for a GPU's fingerprints until there are this many, or the first is this old.
_MOST_WAITING, _SECONDS_OF_WAITING = 1024, 1.0

_Arguments = dict[str, Any]
_Call = tuple[str, Sequence[Value]]  # the text of the arguments, and the tensors among them


def _elements(arguments: _Arguments) -> list[_Arguments]:
    """A `_foreach_` call's arguments, as those of a call for each element."""
    columns = [x if isinstance(x, (list, tuple)) else repeat(x) for x in arguments.values()]
    return [dict(zip(arguments, row)) for row in zip(*columns)]


class _Recorder(TorchDispatchMode):
    supports_higher_order_operators = True
    stays_on_top = True  # so it sees the user's ops, and not the steps of `reproducible()`

    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        self._file, self._process, self._lock = file, os.getpid(), threading.RLock()
        self._fingerprints, self._places = Fingerprints(), Places()
        self._devices: dict[torch.device, str] = {}
        self._waiting: list[tuple[str, Sequence[Value], Sequence[Value]]] = []
        self._count, self._deadline = 0, 0.0
        self._write(trace_file.first_line(machine.versions()))

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if types and has_wrapper(types):
            return NotImplemented  # the subclass calls ops on plain tensors, which come here
        role, kwargs = role_of(func), kwargs or {}
        if role.kind == "left out" and not role.written:
            self._places.note_node()
            return func(*args, **kwargs)
        if FakeTensor in types or os.getpid() != self._process:  # such as a DataLoader's worker
            return func(*args, **kwargs)
        arguments = dict(zip(role.names or map(str, range(len(args))), args), **kwargs)
        parts = _elements(arguments) if role.is_for_each else [arguments]
        is_recorded = not _is_capturing()
        with self._lock, without_torch_function(), without_torch_dispatch():
            calls = [self._before(role, part) for part in parts] if is_recorded else []
            old_bytes = _storage_bytes(args[0]) if role.kind == "resizes" else 0
        result = func(*args, **kwargs)
        with self._lock, without_torch_function(), without_torch_dispatch():
            if role.written:
                for x in tensors_in(map(arguments.get, role.written)):
                    self._fingerprints.forget(x)
            if is_recorded and role.kind in ("allocates", "resizes"):
                _zero_new_memory(result, old_bytes)
            if not any(calls):
                self._places.note_node()
                return result
            if not self._waiting:
                self._deadline = time.monotonic() + _SECONDS_OF_WAITING
            self._after(role, arguments, calls, result)
            if (
                not self._fingerprints.is_waiting
                or len(self._waiting) >= _MOST_WAITING
                or time.monotonic() > self._deadline
            ):
                self._flush()
        return result

    def _before(self, role: Role, arguments: _Arguments) -> _Call | None:
        """None for a call that the trace leaves out."""
        if role.kind != "computes":
            if role.kind == "copies":
                source = _source_of_cast(role, arguments)
                return None if source is None else ("tensor", (self._fingerprints.of(source),))
            if role.kind != "bounds" or (
                len(arguments) == 1 and not arguments["self"].is_floating_point()
            ):
                return None
        inputs: list[Value] = []
        texts, unread = [], role.unread
        for name, x in arguments.items():
            if name not in unread:
                texts.append(f"{name}={self._text(x, inputs)}")
        return ", ".join(texts), tuple(inputs)

    def _text(self, x: Any, inputs: list[Value]) -> str:
        """Adds the tensors in `x` to `inputs`."""
        if type(x) in _SHOWN_TYPES:
            return repr(x)
        if isinstance(x, Tensor):
            inputs.append(self._fingerprints.of(x))
            return "tensor"
        if isinstance(x, (list, tuple)):
            return f"[{', '.join(map(self._text, x, repeat(inputs)))}]"
        return type(x).__name__

    def _after(
        self, role: Role, arguments: _Arguments, calls: list[_Call | None], result: Any
    ) -> None:
        results = [result] if type(result) is Tensor else _results(role, arguments, result)
        if role.results is not None:
            for x in results[role.results :]:
                self._fingerprints.mark_as_scratch(x)
            del results[role.results :]
        place = self._places.current() + ',"random":true' * role.is_random
        name = quoted("cast" if role.kind == "copies" else role.name)
        fingerprint, is_non_blocking = self._fingerprints.of, arguments.get("non_blocking")
        # Each element of a `_foreach_` call has one result.
        for call, own in zip(calls, zip(results) if role.is_for_each else [results]):
            if call is None or not own or (first := own[0]).is_meta or type(first) is FakeTensor:
                continue
            if is_non_blocking and first.is_cpu:
                self._fingerprints.wait_for_devices()
            device = self._devices.get(first.device) or self._new_device(first.device)
            fields = f'"op":{name},"args":{quoted(call[0])},{device},{place}'
            # The garbage collector soon stops visiting tuples, unlike lists.
            self._waiting.append((fields, call[1], (*map(fingerprint, own),)))

    def _new_device(self, device: torch.device) -> str:
        self._devices[device] = f'"device":"{device}"'
        self._write(trace_file.device_line(str(device), machine.device_name(device)))
        return self._devices[device]

    def _write(self, lines: bytes) -> None:
        self._file.write(lines)
        self._file.flush()

    def _flush(self) -> None:
        if self._fingerprints.is_waiting:
            self._fingerprints.fetch()
        waiting, self._waiting = self._waiting, []
        self._count += len(waiting)
        self._write(b"".join(starmap(trace_file.op_line, waiting)))

    def finish(self) -> None:
        if os.getpid() == self._process:
            with self._lock, without_torch_function(), without_torch_dispatch():
                self._flush()
                self._write(trace_file.last_line(self._count))


def _results(role: Role, arguments: _Arguments, result: Any) -> list[Tensor]:
    """The tensors that an op returns, or else those that it writes."""
    if result is not None and (returned := tensors_in([result])):
        return returned
    return tensors_in([x for name, x in arguments.items() if name in role.written])


def _is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _storage_bytes(x: Tensor) -> int:
    return x.untyped_storage().nbytes() if has_values(x) else 0


def _zero_new_memory(x: Tensor, old_bytes: int) -> None:
    """A buffer that is only partly written then has one fingerprint everywhere."""
    if has_values(x):
        if old_bytes:
            x = x.new_empty(0, dtype=torch.uint8).set_(x.untyped_storage())[old_bytes:]
        x.zero_()


def _source_of_cast(role: Role, arguments: _Arguments) -> Tensor | None:
    """None if the copy keeps its dtype."""
    first, *others = arguments.values()
    if role.name in ("aten.copy", "aten.fill"):
        source = others[0]
        if not isinstance(source, Tensor) or source.dtype is first.dtype:
            return None
        return source.expand(first.shape) if source.dim() <= first.dim() else source
    dtypes = [getattr(x, "dtype", x) for x in others if isinstance(x, (Tensor, torch.dtype))]
    return first if dtypes and dtypes[0] is not first.dtype else None


@contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Writes a trace of this thread's ops, forward and backward, with a hash of each tensor.

    `python -m exact_ops diff A B` says where two traces part. docs/reference.md has the limits.

    >>> with exact_ops.record("a.jsonl"):
    ...     train(model)
    """
    with open(os.fspath(path), "wb") as file:
        with without_torch_function(), without_torch_dispatch():
            recorder = _Recorder(file)
        try:
            with (
                # With a thread for each device, backward's ops would come in no fixed order.
                torch.autograd.set_multithreading_enabled(False),
                # The compiler skips all code under a dispatch mode, and with fullgraph it raises.
                torch.compiler.set_stance("force_eager"),
                recorder,
            ):
                yield
        finally:
            recorder.finish()
