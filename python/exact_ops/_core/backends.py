"""Which devices have kernels, and the error for a tensor that none of them takes."""

from __future__ import annotations

from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor

from .._ops import ops
from .op import LIBRARY, Op

# An editable install has two: one for the sources, and one for what the build made.
_FOLDERS = [Path(folder).resolve() for folder in import_module("..", __package__).__path__]
_HOW_TO_BUILD = {
    "cuda": "with nvcc on PATH, run `EXACT_OPS_CUDA=ON pip install .` in its source folder",
    "xpu": f"with the icpx of this torch (torch.version.xpu is {torch.version.xpu}) on PATH, "
    "run `EXACT_OPS_SYCL=ON pip install --no-build-isolation .` in its source folder",
}


def backends() -> dict[str, str]:
    """Maps each device type that exact-ops can run on here to its instruction set or GPU.

    >>> exact_ops.backends()
    {'cpu': 'avx2', 'cuda': 'NVIDIA H100 80GB HBM3'}
    """
    found = {"cpu": ops._cpu_isa(None)}
    for device in _HOW_TO_BUILD:
        module = torch.get_device_module(device)
        key = getattr(torch.DispatchKey, device.upper())
        if ops._div.default.has_kernel_for_dispatch_key(key) and module.is_available():
            found[device] = module.get_device_name()
    return found


def libraries() -> list[str]:
    """The paths of the native libraries that a program without Python loads, after libtorch.

    They are those that this torch has loaded, and the CPU's, which defines the operators, is first.
    """
    return sorted(path for path in torch.ops.loaded_libraries if Path(path).parent in _FOLDERS)


def _left_by_build(name: str) -> str:
    for folder in _FOLDERS:
        if (path := folder / name).exists():
            return " ".join(path.read_text("utf-8", "replace").split())
    return ""


def cuda_notice() -> str:
    """What the build had to say about CUDA, which pip does not show."""
    notice = _left_by_build("cuda_notice.txt")
    ours, torchs = _left_by_build("cuda_version.txt"), torch.version.cuda
    if ours and torchs and ours.split(".")[0] != torchs.split(".")[0]:
        notice += (
            f" Warning: exact-ops was built with CUDA {ours} and torch with {torchs}, "
            "so a driver that suits torch may not suit exact-ops."
        )
    return notice.strip()


def has_float64(device: str) -> bool:
    """Arc A-series cards do not."""
    return device != "xpu" or torch.xpu.get_device_properties().has_fp64


def why_no_kernel(tensors: list[Tensor]) -> str:
    for tensor in tensors:
        if tensor.is_nested or tensor.layout is not torch.strided:
            kind = "nested" if tensor.is_nested else tensor.layout
            return f"{kind} tensors are not supported"
    device = next(tensor.device.type for tensor in tensors if not tensor.is_cpu)
    if device in _HOW_TO_BUILD:
        advice = (device == "cuda" and _left_by_build("cuda_notice.txt")) or _HOW_TO_BUILD[device]
        return f"exact-ops was built without its {device} back end; {advice}"
    return f"there is no back end for {device} tensors"


def _refuse(op: Op, *arguments: Any) -> NoReturn:
    raise op.error(why_no_kernel([x for x in arguments if isinstance(x, Tensor)]))


# The dispatcher picks these only where no device's own kernel is registered.
LAST_RESORTS = (
    "CompositeExplicitAutograd",
    "NestedTensorCPU",
    "NestedTensorCUDA",
    "NestedTensorXPU",
)


def register(op: Op) -> None:
    for form in (*op.forms, *op.backward_forms):
        for key in LAST_RESORTS:
            LIBRARY.impl(form, partial(_refuse, op), key)
