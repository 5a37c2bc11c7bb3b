"""Times several callables side by side on one device."""

from __future__ import annotations

import itertools
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Callable

import torch
from torch.autograd import DeviceType

_ROUNDS = 15  # on the CPU, whose times vary far more than a GPU's
_FEWEST_ROUNDS = 5
_SECONDS_PER_ROUND = 0.004
_SECONDS_PER_RACE = 2
_SECONDS_PER_LONG_ROUND = 0.03
_SECONDS_FOR_ONE_SAMPLE = 15  # a step that takes longer is timed once
_PROFILE_ROWS = 16


def _seconds(function: Callable[[], object], device: torch.device, calls: int) -> float:
    if device.type == "cpu":
        start = time.perf_counter()
        for _ in range(calls):
            function()
        return (time.perf_counter() - start) / calls
    begin, end = (torch.Event(device, enable_timing=True) for _ in range(2))
    function()  # keeps the device busy while the first timed call is launched
    begin.record()
    for _ in range(calls):
        function()
    end.record()
    end.synchronize()
    return begin.elapsed_time(end) / 1000 / calls


def race(functions: Mapping[str, Callable[[], object]], device: torch.device) -> dict[str, float]:
    """The median seconds a call. They take turns, so that a change of load falls on all alike."""
    calls, quick = {}, {}
    for name, function in functions.items():
        function()  # compiles, and touches fresh pages
        seconds = _seconds(function, device, 1)
        calls[name], quick[name] = max(1, round(_SECONDS_PER_ROUND / seconds)), seconds < 0.05
    samples: dict[str, list[float]] = {name: [] for name in functions}
    deadline = time.monotonic() + _SECONDS_PER_RACE
    for done in range(_ROUNDS if device.type == "cpu" else _FEWEST_ROUNDS):
        if done >= _FEWEST_ROUNDS and time.monotonic() > deadline:
            break
        for name, function in functions.items():
            if device.type == "cpu" and quick[name]:
                function()  # or it would pay for the cache that its predecessor left
            samples[name].append(_seconds(function, device, calls[name]))
    return {name: statistics.median(times) for name, times in samples.items()}


def synchronize(device: torch.device) -> None:
    torch.get_device_module(device).synchronize(device)


def race_long_steps(
    steps: Mapping[str, tuple[Callable[[], AbstractContextManager[Any]], Callable[[], object]]],
    device: torch.device,
) -> dict[str, float]:
    """As `race`, with fewer calls, for steps that have run before. Each runs in its own block.

    The clock is the host's, as a model's step may be bound by the host.
    """
    fewest, most = (_FEWEST_ROUNDS, _ROUNDS) if device.type == "cpu" else (2, _FEWEST_ROUNDS)
    samples: dict[str, list[float]] = {name: [] for name in steps}
    deadline = time.monotonic() + _SECONDS_PER_RACE
    for done in range(most):
        if done >= fewest and time.monotonic() > deadline:
            break
        for name, (block, step) in steps.items():
            if done and samples[name][0] > _SECONDS_FOR_ONE_SAMPLE:
                continue
            calls = max(1, round(_SECONDS_PER_LONG_ROUND / samples[name][-1])) if done else 1
            with block():
                synchronize(device)
                start = time.perf_counter()
                for _ in range(calls):
                    step()
                synchronize(device)
                samples[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median_low(times) for name, times in samples.items()}


@dataclass
class Peak:
    bytes: int = 0


@contextmanager
def peak_memory(device: torch.device) -> Iterator[Peak]:
    """Once it ends, the most that torch's allocator held beyond what it did at the start."""
    peak = Peak()
    if device.type == "cpu":  # whose allocator keeps no count, but reports to the profiler
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it logs each start and stop
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            yield peak
        events = [x for x in profile.kineto_results.events() if x.name() == "[memory]"]
        events.sort(key=lambda x: x.start_ns())
        peak.bytes = max(itertools.accumulate((x.nbytes() for x in events), initial=0))
        return
    memory = torch.get_device_module(device)
    memory.reset_peak_memory_stats()
    before = memory.memory_allocated()
    yield peak
    synchronize(device)
    peak.bytes = memory.max_memory_allocated() - before


def yardstick(side: int, device: torch.device) -> tuple[Callable[[], object], int]:
    """What memory bandwidth is measured with, and the bytes that it moves."""
    a, b, out = (torch.randn(side, side, device=device) for _ in range(3))
    if device.type == "cpu":
        return lambda: torch.add(a, b, out=out), 3 * a.nbytes
    return lambda: out.copy_(a), 2 * a.nbytes


def default_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def print_row(*cells: object) -> None:
    """One line of a Markdown table, at once, so that a long run shows its progress."""
    print(
        "| " + " | ".join(f"{x:.2f}" if isinstance(x, float) else str(x) for x in cells) + " |",
        flush=True,
    )


def print_header(*names: str) -> None:
    print_row(*names)
    print_row(*["---"] * len(names))


def print_profile(step: Callable[[], object], device: torch.device) -> None:
    """A GPU's kernels, or the CPU's operators without those that they call."""
    on_cpu = device.type == "cpu"
    step()
    synchronize(device)
    activity = getattr(torch.profiler.ProfilerActivity, device.type.upper())
    with torch.profiler.profile(activities=[activity], acc_events=True) as profile:
        step()
        synchronize(device)
    times: dict[str, list[float]] = defaultdict(list)
    last_end = 0
    for x in sorted(profile.events(), key=lambda x: x.time_range.end):
        if on_cpu:
            times[x.key].append(x.self_cpu_time_total)
        elif x.device_type != DeviceType.CPU:  # a kernel may start early, and wait for the last
            times[x.key].append(x.time_range.end - max(x.time_range.start, last_end))
            last_end = x.time_range.end
    rows = [(sum(own) / 1000, len(own), name) for name, own in times.items()]
    print_header("ms", "calls", "name")
    print_row(sum(row[0] for row in rows), sum(row[1] for row in rows), "all")
    for milliseconds, count, name in sorted(rows, reverse=True)[:_PROFILE_ROWS]:
        for noise in (
            "void ",
            "at::native::",
            "exact_ops::",
            "exact::",
            "cuda::",
            "gpu::",
            "routines::",
            "run_block<",
            "RoutineTeams<",
            "(anonymous namespace)::",
        ):
            name = name if on_cpu else name.replace(noise, "")
        print_row(milliseconds, count, name[:150])
