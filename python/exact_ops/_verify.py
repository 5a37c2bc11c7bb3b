"""Runs the sweeps against the referee, and sums each up in a digest of its results."""

from __future__ import annotations

import ctypes
import hashlib
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Callable

import torch
from torch import Tensor

from . import _reference, testing
from ._backends import has_float64
from ._call import call
from ._sweeps import Sweep, sweeps
from ._table import OPS

# Takes the names of ops and their CPU operands, and gives each op's result.
Candidate = Callable[[Sequence[str], Sequence[Tensor]], Iterable[Tensor]]

_OPS = {op.name: op for op in OPS}
_BAR = 40


@dataclass
class Row:
    op: str
    dtype: str
    cases: int = 0
    wrong: int = 0
    digest: str = ""
    first: str = ""  # the verdict on the first chunk that has a wrong result


def on_device(device: torch.device | str) -> Candidate:
    def run(names: Sequence[str], operands: Sequence[Tensor]) -> Iterator[Tensor]:
        moved = [x.to(device) for x in operands]
        return (call(_OPS[name], moved, None).cpu() for name in names)

    return run


def _chained(*parts: str) -> str:
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:16]


def _digest(tensor: Tensor) -> str:
    return hashlib.sha256(
        (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())
    ).hexdigest()


def _check_chunk(sweep: Sweep, candidates: Sequence[Candidate], chunk: int) -> list[list[Row]]:
    """For each candidate, a row for each op. The referee runs once for all of them."""
    operands = sweep.operands(chunk)
    rows: list[list[Row]] = [[] for _ in candidates]
    for name, *results in zip(sweep.ops, *(run(sweep.ops, operands) for run in candidates)):
        op, options = ("div", {"rounding_mode": "trunc"}) if name == "trunc_divide" else (name, {})
        right = _reference.evaluate(*_reference.resolve(op, operands, options))
        right_digest = _digest(right)
        for own, result in zip(rows, results):
            row = Row(name, "", right.numel(), digest=right_digest)
            if not torch.equal(result.view(torch.uint8), right.view(torch.uint8)):
                verdict = testing.judge(result, op, *operands, strict_nan=True, **options)
                row.wrong, row.first, row.digest = verdict.wrong, str(verdict), _digest(result)
            own.append(row)
    return rows


def verify(
    candidates: Mapping[str, Candidate],
    chosen: Sequence[Sweep],
    progress: Callable[[float], None] = lambda share: None,
) -> dict[str, list[Row]]:
    report: dict[str, list[Row]] = {name: [] for name in candidates}
    done, total = 0, sum(sweep.chunks * len(sweep.ops) for sweep in chosen)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # whole chunks share out better than the steps within one
    try:
        # torch's ops make the operands, and must not flush them.
        with ThreadPoolExecutor(
            threads, initializer=partial(torch.set_flush_denormal, False)
        ) as pool:
            for sweep in chosen:
                dtype = str(sweep.dtype).removeprefix("torch.")
                sums = [[Row(op, dtype) for op in sweep.ops] for _ in candidates]
                for rows in pool.map(
                    partial(_check_chunk, sweep, list(candidates.values())), range(sweep.chunks)
                ):
                    for own_sums, own_rows in zip(sums, rows):
                        for whole, part in zip(own_sums, own_rows):
                            whole.cases += part.cases
                            whole.wrong += part.wrong
                            whole.digest = _chained(whole.digest, part.digest)
                            whole.first = whole.first or part.first
                    done += len(sweep.ops)
                    progress(done / total)
                for name, own_sums in zip(candidates, sums):
                    report[name] += own_sums
    finally:
        torch.set_num_threads(threads)
    return report


def with_total(rows: Sequence[Row]) -> list[Row]:
    digest = _chained(*(row.digest for row in rows))
    return [
        *rows,
        Row("all", "", sum(row.cases for row in rows), sum(row.wrong for row in rows), digest),
    ]


def _show_progress(share: float) -> None:
    if sys.stderr.isatty():
        bar = f"[{'#' * int(share * _BAR):<{_BAR}}] {share:6.1%}"
        print(f"\r{bar}", end="\n" if share == 1 else "", file=sys.stderr, flush=True)


def main(devices: Sequence[str], full: bool) -> int:
    chosen = list(sweeps(full))
    for device in devices:
        if not has_float64(torch.device(device).type):
            print(f"{device} has no float64, so those sweeps are left out of this run")
            chosen = [sweep for sweep in chosen if sweep.dtype is not torch.float64]
    report = verify({device: on_device(device) for device in devices}, chosen, _show_progress)
    for device, rows in report.items():
        title = f"{device}, {'full' if full else 'quick'} tier"
        print(f"{title:<24}{'cases':>16}{'wrong':>12}  digest")
        for row in with_total(rows):
            print(f"{row.op:<14}{row.dtype:<10}{row.cases:>16,}{row.wrong:>12,}  {row.digest}")
        print("".join(f"WRONG: {row.dtype} {row.first}\n" for row in rows if row.wrong))
    return int(any(row.wrong for rows in report.values() for row in rows))
