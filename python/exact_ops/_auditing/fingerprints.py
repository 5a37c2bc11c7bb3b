"""Hashes tensors on their own devices, for a trace. csrc/math/fingerprint.h has the formula."""

from __future__ import annotations

import ctypes
from typing import Any
from weakref import ref

import torch
from torch import Tensor

from .._core.torch_private import direct, inference_mode, is_wrapper, is_zero_tensor
from .._ops import ops
from .trace_file import Value, complete, type_and_shape, unread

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

    def add(self, x: Tensor, largest: int, value: Value) -> None:
        if len(self.values) == _SLOTS:
            self.fetch()
        _add_fingerprint(x, largest, self.sums, len(self.values))
        self.values.append(value)

    def fetch(self) -> None:
        if self.values:
            self.wait()
            for value, total in zip(self.values, self.sums[: len(self.values)].tolist()):
                complete(value, total)
            self.values.clear()
            self.sums.zero_()
            self.wait()


class Fingerprints:
    """Remembers a GPU tensor's until its storage is written or freed. Keeps no tensor alive."""

    def __init__(self) -> None:
        self.is_waiting = False
        # By storage. A WeakKeyDictionary would run Python code at each use and each tensor's end.
        self._known: dict[ref[Any], dict[Any, Value]] = {}
        self._drop = self._known.pop
        self._batches: dict[torch.device, _Batch | None] = {}
        self._sum = _zeros(1, "cpu")
        self._total = ctypes.c_int64.from_address(self._sum.data_ptr())

    def of(self, x: Tensor) -> Value:
        """A GPU tensor's is complete only after `fetch`."""
        dtype = x.dtype
        try:
            storage, shape = x.untyped_storage(), x.shape
            is_neg, is_conj = x.is_neg(), dtype.is_complex and x.is_conj()
            key = dtype, shape, x.stride(), x.storage_offset(), is_neg, is_conj
        except RuntimeError:  # a sparse or nested tensor
            return unread(dtype, () if x.is_nested else x.shape)
        if (views := self._known.get(ref(storage))) is None:
            views = self._known[ref(storage, self._drop)] = {}
        elif views:
            # The CPU's memory may change unseen, through NumPy or DLPack, and so may another
            # library's, which cannot be resized.
            if not x.is_cpu and (value := views.get(key)) is not None and storage.resizable():
                return value
            if len(views) == _VIEWS_OF_A_STORAGE:
                views.clear()
        elif views is _SCRATCH:
            return unread(dtype, shape)
        if is_neg or is_conj:
            x = x.resolve_conj().resolve_neg()
        value = views[key] = self._compute(x, dtype, shape)
        return value

    def _compute(self, x: Tensor, dtype: torch.dtype, shape: torch.Size) -> Value:
        if not has_values(x):
            return unread(dtype, shape)
        value = Value(type_and_shape(dtype, shape))
        if dtype.is_complex:
            x = torch.view_as_real(x)
            dtype = x.dtype
        device, largest = x.device, _LARGEST.get(dtype, -1)
        try:
            batch = self._batches[device]
        except KeyError:
            batch = _Batch(device) if device.type in _BATCHED_DEVICES else None
            self._batches[device] = batch
        if batch:
            batch.add(x, largest, value)
            self.is_waiting = True
        else:
            self._total.value = 0
            _add_fingerprint(x if x.is_cpu else x.cpu(), largest, self._sum, 0)
            complete(value, self._total.value)
        return value

    def forget(self, x: Tensor) -> None:
        if x.layout is torch.strided:
            storage = ref(x.untyped_storage())
            if views := self._known.get(storage):
                views.clear()
            elif views is _SCRATCH:
                del self._known[storage]

    def mark_as_scratch(self, x: Tensor) -> None:
        if x.layout is torch.strided:
            self._known[ref(x.untyped_storage(), self._drop)] = _SCRATCH

    def wait_for_devices(self) -> None:
        for batch in filter(None, self._batches.values()):
            batch.wait()

    def fetch(self) -> None:
        for batch in filter(None, self._batches.values()):
            batch.fetch()
        self.is_waiting = False
