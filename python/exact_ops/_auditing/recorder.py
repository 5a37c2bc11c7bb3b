"""The dispatch mode that writes each op's inputs and results to a trace."""

from __future__ import annotations

import ctypes
import hashlib
import os
import threading
import time
import warnings
from collections.abc import Sequence
from itertools import repeat, starmap
from typing import Any, BinaryIO

import torch
from torch import Tensor

from .._core.frames import is_importing_library
from .._core.torch_private import (
    FakeTensor,
    TorchDispatchMode,
    current_autograd_node,
    has_wrapper,
    without_torch_dispatch,
    without_torch_function,
)
from .._core.unrecorded import IS_UNRECORDED
from .._reproducible.block import is_in_block
from .._reproducible.rules.table import tensors_in
from . import machine, trace_file
from .fingerprints import Fingerprints, has_values
from .missed import Missed
from .places import Places, source_line
from .roles import Role, role_of
from .trace_file import Value, quoted
from .unread import Unread

_SHOWN_TYPES = {bool, int, float, complex, str, type(None), torch.dtype}
# Lines wait for a GPU's fingerprints until there are this many, or the first is this old.
_MOST_WAITING, _SECONDS_OF_WAITING = 1024, 1.0

_Arguments = dict[str, Any]
_Call = tuple[str, Sequence[Value]]  # the text of the arguments, and the tensors among them


def _elements(arguments: _Arguments) -> list[_Arguments]:
    """A `_foreach_` call's arguments, as those of a call for each element."""
    columns = [x if isinstance(x, (list, tuple)) else repeat(x) for x in arguments.values()]
    return [dict(zip(arguments, row)) for row in zip(*columns)]


class Recorder(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        self._file, self._process, self._lock = file, os.getpid(), threading.RLock()
        self._fingerprints, self._places = Fingerprints(), Places()
        self._devices: dict[torch.device, str] = {}
        self._waiting: list[tuple[str, Sequence[Value], Sequence[Value]]] = []
        self._count, self._deadline = 0, 0.0
        self._unread, self._missed = Unread(), Missed()
        self.follower = self._missed.follower
        self._write(trace_file.first_line(machine.versions()))

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if types and has_wrapper(types):
            return NotImplemented  # the subclass calls ops on plain tensors, which come here
        role, kwargs = role_of(func), kwargs or {}
        if (role.kind == "left out" and not role.written) or IS_UNRECORDED.get():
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
            generator = _generator_fields(arguments) if role.is_random and is_recorded else ""
        result = func(*args, **kwargs)
        with self._lock, without_torch_function(), without_torch_dispatch():
            if role.written:
                for x in tensors_in(map(arguments.get, role.written)):
                    self._fingerprints.forget(x)
            if is_recorded and role.kind in ("allocates", "resizes"):
                _zero_new_memory(result, old_bytes)
            if not any(calls):
                self._places.note_node()
                if is_recorded and role.kind in ("constant", "copies"):
                    for part in parts:
                        self._note_unread(role, part, result)
                return result
            if not self._waiting:
                self._deadline = time.monotonic() + _SECONDS_OF_WAITING
            self._after(role, arguments, calls, result, generator)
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
                return None if source is None else ("tensor", (self._read(source),))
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

    def _read(self, x: Tensor) -> Value:
        self._unread.note_read(x)
        return self._fingerprints.of(x)

    def _note_unread(self, role: Role, arguments: _Arguments, result: Any) -> None:
        x, source = (arguments["self"], arguments.get("src")) if role.written else (result, None)
        if not isinstance(x, Tensor) or not has_values(x):
            return
        if role.kind == "copies" and not role.written:
            self._unread.note_copy(arguments["self"], x)
        elif source is not None and _is_whole_storage(x):  # as torch.save and torch.load move them
            self._unread.note_copy(source, x)
        # Backward copies or not by layout, and NumPy's memory may be a whole mapped data set.
        elif current_autograd_node() is None and (role.written or x.untyped_storage().resizable()):
            if is_importing_library():  # which only the first run of a process does
                return
            if arguments.get("non_blocking"):
                self._fingerprints.wait_for_devices()
            for replaced in tensors_in([x, source]):
                self._unread.note_read(replaced)
            self._unread.add(x, self._fingerprints.of(x), source_line(None), not role.written)

    def _text(self, x: Any, inputs: list[Value]) -> str:
        """Adds the tensors in `x` to `inputs`."""
        if type(x) in _SHOWN_TYPES:
            return repr(x)
        if isinstance(x, Tensor):
            inputs.append(self._read(x))
            return "tensor"
        if isinstance(x, (list, tuple)):
            return f"[{', '.join(map(self._text, x, repeat(inputs)))}]"
        return type(x).__name__

    def _after(
        self, role: Role, arguments: _Arguments, calls: list[_Call | None], result: Any, extra: str
    ) -> None:
        results = [result] if type(result) is Tensor else _results(role, arguments, result)
        if role.results is not None:
            for x in results[role.results :]:
                self._fingerprints.mark_as_scratch(x)
            del results[role.results :]
        place = self._places.current() + extra
        name = quoted("cast" if role.kind == "copies" else role.name)
        fingerprint, is_non_blocking = (
            self._read if role.written else self._fingerprints.of,
            arguments.get("non_blocking"),
        )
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

    def finish(self, error: BaseException | None) -> None:
        if os.getpid() != self._process:
            return
        missed = self._missed.counts()
        with self._lock, without_torch_function(), without_torch_dispatch():
            self._flush()
            ending = _name_of(error), self._unread.at_end(), missed
            self._write(trace_file.last_line(self._count, *ending))
        if missed and self._count:
            message = f"exact_ops.record: the trace leaves out {trace_file.describe_missed(missed)}"
            warnings.warn(message, RuntimeWarning, stacklevel=4)  # at the `with`


def _name_of(error: BaseException | None) -> str | None:
    if isinstance(error, SystemExit):
        return (
            f"exit status {error.code if isinstance(error.code, int) else 1}"
            if error.code
            else None
        )
    return None if error is None else type(error).__name__


def _generator_fields(arguments: _Arguments) -> str:
    """Of a random op, before it draws."""
    generator = arguments.get("generator")
    devices = [x.device for x in tensors_in(arguments.values())]
    device = arguments.get("device") or next(iter(devices), None)
    if generator is None:
        generator = torch.default_generator
        if device is not None and device.type in ("cuda", "xpu") and not is_in_block():
            module = torch.get_device_module(device)
            index = module.current_device() if device.index is None else device.index
            generator = module.default_generators[index]
    raw = generator.get_state()
    state = hashlib.sha256(ctypes.string_at(raw.data_ptr(), raw.nbytes)).hexdigest()[:16]
    seed = generator.initial_seed()
    return f',"random":true,"seed":"{seed}","state":"{generator.device.type} {state}"'


def _is_whole_storage(x: Tensor) -> bool:
    return x.dtype is torch.uint8 and x.shape == (x.untyped_storage().nbytes(),)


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
