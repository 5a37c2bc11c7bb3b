"""Random numbers that depend on a micro-batch's index, and not on what its rank drew before."""

from __future__ import annotations

import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def seeded(seed: int, devices: Iterable[torch.device] = ()) -> Iterator[None]:
    """Seeds the global generators of torch, Python and NumPy, and then puts their states back."""
    generators = [torch.default_generator] + [
        torch.get_device_module(device).default_generators[device.index]
        for device in devices
        if device.type != "cpu"
    ]
    with ExitStack() as stack:
        for generator in generators:
            stack.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed % 2**64)
        stack.callback(random.setstate, random.getstate())
        random.seed(f"exact_ops {seed}")
        if numpy := sys.modules.get("numpy"):
            stack.callback(numpy.random.set_state, numpy.random.get_state())
            # From one word, NumPy's Mersenne Twister would repeat torch's.
            numpy.random.seed(divmod(seed % 2**64, 2**32))
        yield
