"""Decides whether Inductor may fuse the ops, on whichever torch this is.

Inductor's hooks are private, and its code may round differently from one version to the next. So
the hooks must load, and a test function (the probe, testing/_fusion_probe.py) must give the native
kernels' bits when it is compiled. If not, we warn, and compiled code calls the native operators,
which is slower but just as exact.
"""

from __future__ import annotations

import hashlib
import os
import platform
import subprocess
import sys
import warnings
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch

from .._core import compile_cache, torch_private

_PACKAGE = __name__.rsplit(".", 2)[0]
_PROBE_SECONDS = 600
# The probe runs in a new process, because Inductor is in the middle of the user's graph, with their
# settings. It loads the package by path, as the kernel hub does.
_PROBE = """
import importlib, importlib.util, sys
name, path, device, *sys.path[:] = sys.argv[1:]
spec = importlib.util.spec_from_file_location(name, path)
sys.modules[name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[name])
importlib.import_module(name + ".testing._fusion_probe").main(device)
"""

is_probing = False


def _records_folder() -> Path:
    return Path(torch_private.inductor_cache_dir(), "exact_ops")


@cache
def _warn(cause: str) -> None:
    warnings.warn(
        f"exact_ops: torch.compile will not fuse the ops, because {cause}. Results stay exact.",
        RuntimeWarning,
        stacklevel=1,
    )


@cache
def _failures_so_far() -> int:
    """Changes with each failed probe.

    It is part of the compile caches' key. Otherwise they would go on serving an unfused graph,
    with no warning.
    """
    log = _records_folder() / "failures.log"
    return log.stat().st_size if log.exists() else 0


@cache
def _register_lowerings() -> None:
    from .inductor import lowering

    lowering.register()


def install_hooks() -> str | None:
    """Registers the lowerings and the cache key. Returns None, or the reason why that failed."""
    try:
        compile_cache.add_to_key(f".{_failures_so_far()}")
        _register_lowerings()
    except (AttributeError, ImportError, TypeError) as error:
        _warn(cause := f"Inductor's hooks have changed ({error})")
        return cause
    return None


def _pass_record(device: torch.device) -> Path:
    target: tuple[Any, ...]
    if device.type == "cpu":
        target = (platform.machine(), torch.backends.cpu.get_cpu_capability(), os.getenv("CXX"))
    else:
        # torch pins its Triton, so that needs no entry.
        target = (torch.cuda.get_device_name(device), torch.version.cuda, None)
    facts = (compile_cache.source_digest(), torch.__version__, torch.version.git_version, target)
    return _records_folder() / f"{hashlib.sha256(repr(facts).encode()).hexdigest()[:32]}.passed"


def _run_probe(device: torch.device, **variables: str) -> str | None:
    package = Path(__file__).parents[1] / "__init__.py"
    command = [sys.executable, "-c", _PROBE, _PACKAGE, str(package), str(device), *sys.path]
    try:
        probe = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={**os.environ, **variables, "EXACT_OPS_RUN": ""},  # it must compile in any block
            timeout=_PROBE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"the probe did not run ({type(error).__name__})"
    if probe.returncode == 0:
        return None
    lines = probe.stdout.decode(errors="replace").splitlines()
    return lines[-1] if lines else f"the probe ended with status {probe.returncode}"


@cache
def why_not_fused(device: torch.device) -> str | None:
    """None if the probe passes for the device. A pass is remembered in Inductor's cache folder."""
    if is_probing or _pass_record(device).exists():
        return None
    # Inductor's checks of the C++ compiler take half of the time, so skip them unless the probe
    # then fails to compile.
    cause = _run_probe(device, TORCHINDUCTOR_VEC_ISA_OK="1")
    if cause and "did not compile" in cause:
        cause = _run_probe(device)
    with suppress(OSError):  # the next process then probes again
        _records_folder().mkdir(exist_ok=True)
        with open(
            _records_folder() / "failures.log" if cause else _pass_record(device), "a"
        ) as record:
            print(f"{device}: {cause!a}" if cause else "", file=record)
    if cause:
        _warn(f"on {device}, {cause}")
    return cause


def has_lowerings(device: torch.device) -> bool:
    """For such hardware. Inductor's settings may still rule them out."""
    if device.type == "cpu":
        return platform.machine() == "x86_64"
    return device.type == "cuda" and torch.version.cuda is not None


def _device(device_type: str) -> torch.device:
    return torch.empty(0, device=device_type).device


@contextmanager
def probing(device_types: Collection[str]) -> Iterator[None]:
    """Runs the probes beside the body, and beside each other, as they take long."""
    _records_folder()  # or its import might race with those of the body
    with warnings.catch_warnings(), ThreadPoolExecutor() as pool:
        warnings.filterwarnings("ignore", "exact_ops: torch.compile will not fuse")
        for device in filter(has_lowerings, map(_device, device_types)):
            pool.submit(why_not_fused, device)
        yield
        install_hooks()


def state(device_type: str) -> str:
    """For the self-check: "on", or "off" and why."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if not (cause := install_hooks()):
            from .inductor.lowering import back_end_for

            device = _device(device_type)
            cause = (
                why_not_fused(device)
                if back_end_for(device, ())
                else "there are no lowerings for it"
            )
    return f"off, because {cause}" if cause else "on"
