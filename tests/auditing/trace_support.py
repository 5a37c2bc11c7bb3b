"""Makes and reads traces, and has the fingerprint's formula in NumPy."""

import json

import numpy as np
import torch

import exact_ops
from exact_ops import __main__
from support import SIGNED


def fingerprint(x):
    x = x.detach().cpu().resolve_conj().resolve_neg().contiguous()
    x = (torch.view_as_real(x) if x.is_complex() else x).reshape(-1)
    words = x.view(SIGNED[x.itemsize]).numpy().view(f"u{x.itemsize}").astype(np.uint64)
    if x.is_floating_point():
        words[x.double().isnan().numpy()] = 256**x.itemsize - 1
    z = words + np.arange(1, len(words) + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return f"{int((z ^ (z >> np.uint64(31))).sum(dtype=np.uint64)):016x}"


def entry(x):
    return [str(x.dtype).removeprefix("torch."), list(x.shape), fingerprint(x)]


def recorded(path, function, *args):
    with exact_ops.record(path):
        function(*args)
    return path


def ops_in(path):
    return [line for line in map(json.loads, path.read_text().splitlines()) if "op" in line]


def diff(capsys, first, second):
    """The exit status, and all that is printed."""
    try:
        status = __main__.main(["diff", str(first), str(second)])
    except SystemExit as ending:
        status = ending.code
    return status, "".join(capsys.readouterr())
