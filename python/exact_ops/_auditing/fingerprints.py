"""Hashes tensors on their own devices, for a trace. csrc/math/fingerprint.h has the formula."""

from __future__ import annotations

import ctypes
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from .._core.torch_private import direct, inference_mode, is_wrapper, is_zero_tensor
from .._ops import ops
from .trace_file import Value

_OPERATOR = ops._fingerprint_into.default
_add_fingerprint = direct(_OPERATOR)
_BATCHED_DEVICES = [
    name
    for name in ("cuda", "xpu")
    if _OPERATOR.has_kernel_for_dispatch_key(getattr(torch.DispatchKey, name.upper()))
]
# The bits of the largest magnitude that is no NaN. Other types have at most one NaN.
_LARGEST = {
    torch.float8_e4m3fn: 0x7E,
    torch.float8_e5m2: 0x7C,
    torch.float16: 0x7C00,
    torch.bfloat16: 0x7F80,
    torch.float32: 0x7F80 << 16,
    torch.float64: 0x7FF0 << 48,
}
_SLOTS = 4096
_VIEWS_OF_A_STORAGE = 64
_SCRATCH: dict[Any, Value] = {}


def _zeros(count: int, device: Any) -> Tensor:
    with inference_mode(False):
        return torch.zeros(count, dtype=torch.int64, device=device)


def has_values(x: Tensor) -> bool:
    return x.layout is torch.strided and not (
        x.is_meta
        or x.is_nested
        or x.is_quantized
        or is_zero_tensor(x)
        or (type(x) is not Tensor and is_wrapper(x))
    )


class _Batch:
    """The fingerprints that a device is working on. Fetching them together saves the waits."""

    def __init__(self, device: torch.device) -> None:
        self.sums = _zeros(_SLOTS, device)
        self.values: list[Value] = []
        self.wait()

    def wait(self) -> None:
        """For all streams, as each fingerprint is made on that of its op."""
        torch.get_device_module(self.sums.device).synchronize(self.sums.device)

    def add(self, x: Tensor, value: Value) -> None:
        if len(self.values) == _SLOTS:
            self.fetch()
        _add_fingerprint(x, _LARGEST.get(x.dtype, -1), self.sums, len(self.values))
        self.values.append(value)

    def fetch(self) -> None:
        if self.values:
            self.wait()
            for value, total in zip(self.values, self.sums[: len(self.values)].tolist()):
                value.complete(total)
            self.values.clear()
            self.sums.zero_()
            self.wait()


class Fingerprints:
    """Remembers each tensor's until its storage is written or freed. Keeps no tensor alive."""

    def __init__(self) -> None:
        self.is_waiting = False
        self._known: WeakKeyDictionary[Any, dict[Any, Value]] = WeakKeyDictionary()
        self._batches: dict[torch.device, _Batch | None] = {}
        self._sum = _zeros(1, "cpu")
        self._total = ctypes.c_int64.from_address(self._sum.data_ptr())

    def of(self, x: Tensor) -> Value:
        """A GPU tensor's is complete only after `fetch`."""
        try:
            storage = x.untyped_storage()
            key = x.dtype, x.shape, x.stride(), x.storage_offset(), x.is_neg(), x.is_conj()
        except RuntimeError:  # a sparse or nested tensor
            return Value.unread(x.dtype, () if x.is_nested else x.shape)
        if (views := self._known.get(storage)) is None:
            views = self._known[storage] = {}
        elif views is _SCRATCH:
            return Value.unread(x.dtype, x.shape)
        # Memory that NumPy shares cannot be resized, and may change unseen.
        elif (value := views.get(key)) is not None and storage.resizable():
            return value
        elif len(views) == _VIEWS_OF_A_STORAGE:
            views.clear()
        value = views[key] = self._compute(x.resolve_conj().resolve_neg() if any(key[4:]) else x)
        return value

    def _compute(self, x: Tensor) -> Value:
        if not has_values(x):
            return Value.unread(x.dtype, x.shape)
        value = Value(x.dtype, x.shape)
        x = torch.view_as_real(x) if x.is_complex() else x
        if (device := x.device) not in self._batches:
            self._batches[device] = _Batch(device) if device.type in _BATCHED_DEVICES else None
        if batch := self._batches[device]:
            batch.add(x, value)
            self.is_waiting = True
        else:
            self._total.value = 0
            _add_fingerprint(x if x.is_cpu else x.cpu(), _LARGEST.get(x.dtype, -1), self._sum, 0)
            value.complete(self._total.value)
        return value

    def forget(self, x: Tensor) -> None:
        if x.layout is torch.strided:
            self._known.pop(x.untyped_storage(), None)

    def mark_as_scratch(self, x: Tensor) -> None:
        if x.layout is torch.strided:
            self._known[x.untyped_storage()] = _SCRATCH

    def wait_for_devices(self) -> None:
        for batch in filter(None, self._batches.values()):
            batch.wait()

    def fetch(self) -> None:
        for batch in filter(None, self._batches.values()):
            batch.fetch()
        self.is_waiting = False
