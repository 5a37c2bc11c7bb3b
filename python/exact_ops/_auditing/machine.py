"""What a trace says of the machine that made it."""

from __future__ import annotations

import platform

import torch

from .._ops import ops


def versions() -> dict[str, str]:
    from .. import __version__

    return {
        "exact-ops": __version__,
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "system": platform.platform(),
    }


def device_name(device: torch.device) -> str:
    if device.type == "cpu":
        return (
            f"{platform.machine()}, {torch.get_num_threads()} threads, torch uses "
            f"{torch.backends.cpu.get_cpu_capability().lower()}, exact-ops {ops._cpu_isa(None)}"
        )
    if device.type in ("cuda", "xpu"):
        name = torch.get_device_module(device).get_device_name(device)
        return f"{name}, {device.type} {getattr(torch.version, device.type)}"
    return device.type
