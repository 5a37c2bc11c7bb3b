"""Shows that the block's special functions round every float32 correctly. It is meant for a GPU.

torch's float64 function settles each result that lies clear of a midpoint, and mpmath the rest.
"""

from __future__ import annotations

import argparse
import math
import multiprocessing
from typing import Any

import torch
from mpmath import mp, mpf
from torch import Tensor, special

import exact_ops

CHUNK = 2**26
SLACK = 2.0**-44  # of torch's float64 results, relative


def scaled_erfc(x: Any) -> Any:
    return mp.erfc(x) * mp.exp(x * x) if x < 1e9 else (1 - 1 / (2 * x * x)) / (x * mp.sqrt(mp.pi))


def log_ndtr(x: Any) -> Any:
    if x < 0:
        return mp.log(scaled_erfc(-x / mp.sqrt(2)) / 2) - x * x / 2
    return mp.log1p(-mp.ncdf(-x))


REAL = {
    "gammaln": lambda x: mp.loggamma(x).real,
    "digamma": mp.digamma,
    "erfcx": scaled_erfc,
    "log_ndtr": log_ndtr,
    "ndtri": lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1),
    "i0": lambda x: mp.besseli(0, x),
    "i1": lambda x: mp.besseli(1, x),
    "i0e": lambda x: mp.besseli(0, x) * mp.exp(-abs(x)),
    "i1e": lambda x: mp.besseli(1, x) * mp.exp(-abs(x)),
}


def estimate(name: str, x: Tensor) -> Tensor:
    y = getattr(special, name)(x)
    if name.startswith(
        "i1"
    ):  # half of a tiny x may be a midpoint, and the next term tells the side
        y = torch.where(x.abs() < 2**-100, x / 2 * (1 + (2**-40 if name == "i1" else -(2**-40))), y)
    return y


def doubtful(name: str, device: torch.device, step: int) -> list[tuple[str, float, float]]:
    found = []
    for first in range(-(2**31), 2**31, CHUNK):
        x = torch.arange(first, first + CHUNK, step, device=device).int().view(torch.float32)
        with exact_ops.reproducible():
            ours = getattr(special, name)(x)
        near = estimate(name, x.double())
        is_settled = ((near * (1 - SLACK)).float() == ours) & ((near * (1 + SLACK)).float() == ours)
        is_open = ~(is_settled | (near.isnan() & ours.isnan())) & x.isfinite()
        found += [(name, *own) for own in zip(x[is_open].tolist(), ours[is_open].tolist())]
    return found


def is_right(case: tuple[str, float, float]) -> bool:
    name, x, ours = case
    with mp.workprec(320):
        real = REAL[name](mpf(x))
        if abs(real) >= 2**128 - 2**103:
            return ours == mp.sign(real) * math.inf
        ulp = mp.ldexp(1, max(mp.frexp(real)[1], -125) - 24)
        return abs(ours - real) <= ulp / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(REAL))
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--step", type=int, default=1, help="tries only every such float")
    given = parser.parse_args()
    with multiprocessing.get_context("fork").Pool() as pool:
        pending = []
        for name in given.names:
            cases = doubtful(name, given.device, given.step)
            pending.append((name, cases, pool.map_async(is_right, cases)))
        is_any_wrong = False
        for name, cases, verdicts in pending:
            wrong = [case for case, holds in zip(cases, verdicts.get()) if not holds]
            print(
                f"{name}: {len(cases)} went to mpmath, and {len(wrong)} are wrong",
                *wrong[:3],
                flush=True,
            )
            is_any_wrong |= bool(wrong)
    raise SystemExit(is_any_wrong)


if __name__ == "__main__":
    main()
