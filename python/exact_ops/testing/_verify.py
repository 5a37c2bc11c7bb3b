"""Runs the sweeps against the referee, and prints a digest of each sweep's results."""

from __future__ import annotations

import ctypes
import hashlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor

from .._core.backends import has_float64
from .._core.call import call
from .._core.op import OPS, Op
from .._core.promotion import FLOATS
from .._oracle.checks import CHECKS, FAMILIES
from ._verdict import compare, operands_to_show

# Takes the names of ops, their CPU operands and their options, and gives each op's result.
Candidate = Callable[..., Iterable[Tensor]]

_BAR_WIDTH = 40


def _computes_in_float64(name: str) -> bool:
    op = OPS[name]
    return not op.is_fast and (torch.float64 not in op.floats or not op.shapes.is_pointwise)


@dataclass(frozen=True)
class Sweep:
    """Operands that several ops share, in numbered chunks."""

    ops: tuple[str, ...]
    dtype: torch.dtype
    chunks: int
    operands: Callable[[int], Sequence[Any]]
    options: dict[str, Any] = field(default_factory=dict)
    label: str = ""
    chunk_options: Callable[[int], dict[str, Any]] = lambda chunk: {}

    @property
    def name(self) -> str:
        return self.label or str(self.dtype).removeprefix("torch.")

    @property
    def needs_float64(self) -> bool:
        if self.dtype in FLOATS and any(map(_computes_in_float64, self.ops)):
            return True
        return self.dtype is torch.float64 or self.options.get("dtype") is torch.int32


@dataclass
class Row:
    op: str
    dtype: str
    cases: int = 0
    wrong: int = 0
    digest: str = ""
    first: str = ""  # the verdict on the first chunk that has a wrong result


def groups() -> list[str]:
    """Each op once, by itself or in its family. Version 0.1.0 printed the last one last."""
    in_families = {name for names in FAMILIES.values() for name in names}
    return [*(name for name in CHECKS if name not in in_families), *reversed(FAMILIES)]


def sweeps(group: str, full: bool) -> Iterator[Sweep]:
    """Of a family or an op."""
    names = FAMILIES.get(group, [group])
    for operands in sorted({x for op in names for x in CHECKS[op].sweeps}, key=lambda x: x.number):
        ops = tuple(op for op in names if operands in CHECKS[op].sweeps)
        chunks = operands.full_chunks if full else operands.quick_chunks
        draw = partial(operands.operands, full)
        options, label = operands.options, operands.label
        yield Sweep(ops, operands.dtype, chunks, draw, options, label, operands.chunk_options)


def on_device(device: torch.device | str) -> Candidate:
    def run(names: Sequence[str], operands: Sequence[Any], **options: Any) -> Iterator[Tensor]:
        moved = [x.to(device) if isinstance(x, Tensor) else x for x in operands]
        for op in (OPS[name] for name in names):
            yield call(op, moved, None, **op.option_defaults | options).cpu()

    return run


def _hash_of_strings(*parts: str) -> str:
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:16]


def _hash_of_bytes(tensor: Tensor) -> str:
    return hashlib.sha256(
        (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())
    ).hexdigest()


def _check(
    op: Op, operands: Sequence[Any], options: dict[str, Any], results: Sequence[Tensor]
) -> Iterator[Row]:
    """A row for each candidate's result. The referee runs once for all of them."""
    right = CHECKS[op.name].reference(*operands, **options)
    right_digest = _hash_of_bytes(right)
    for result in results:
        row = Row(op.name, "", right.numel(), digest=right_digest)
        if not torch.equal(result.view(torch.uint8), right.view(torch.uint8)):
            verdict = compare(
                op.name, result, right, operands_to_show(op, operands), strict_nan=True
            )
            row.wrong, row.first, row.digest = verdict.wrong, str(verdict), _hash_of_bytes(result)
        yield row


def _check_chunk(sweep: Sweep, candidates: Sequence[Candidate], chunk: int) -> list[list[Row]]:
    operands, options = sweep.operands(chunk), sweep.options | sweep.chunk_options(chunk)
    results = zip(*(run(sweep.ops, operands, **options) for run in candidates))
    return [
        list(_check(OPS[name], operands, options, own)) for name, own in zip(sweep.ops, results)
    ]


@contextmanager
def _pool() -> Iterator[ThreadPoolExecutor]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # one chunk for each thread scales better than threads within an op
    # torch's ops make the operands, and must not flush subnormals to zero.
    pool = ThreadPoolExecutor(threads, initializer=partial(torch.set_flush_denormal, False))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def verify(
    candidates: Sequence[Candidate],
    chosen: Sequence[Sweep],
    progress: Callable[[float], None] = lambda share: None,
) -> Iterator[list[Row]]:
    """After each sweep, yields a list for each of its ops, with a row for each candidate."""
    done, total = 0, sum(sweep.chunks * len(sweep.ops) for sweep in chosen)
    for sweep in chosen:
        sums = [[Row(op, sweep.name) for _ in candidates] for op in sweep.ops]
        with _pool() as pool:
            for rows in pool.map(partial(_check_chunk, sweep, candidates), range(sweep.chunks)):
                for own_sums, own_rows in zip(sums, rows):
                    for whole, part in zip(own_sums, own_rows):
                        whole.cases += part.cases
                        whole.wrong += part.wrong
                        whole.digest = _hash_of_strings(whole.digest, part.digest)
                        whole.first = whole.first or part.first
                done += len(sweep.ops)
                progress(done / total)
        yield from sums


def total(rows: Sequence[Row]) -> Row:
    digest = _hash_of_strings(*(row.digest for row in rows))
    return Row("all", "", sum(row.cases for row in rows), sum(row.wrong for row in rows), digest)


def _show_on_last_line(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)


def _show_progress(share: float) -> None:
    _show_on_last_line(f"[{'#' * int(share * _BAR_WIDTH):<{_BAR_WIDTH}}] {share:6.1%}")


def _print_rows(devices: Sequence[str], rows: Sequence[Row]) -> None:
    _show_on_last_line("")
    for device, row in zip(devices, rows):
        where = f"  {device}" if len(devices) > 1 else ""
        label = f"{row.op:<13} {row.dtype}"
        print(f"{label:<36}{row.cases:>15,}{row.wrong:>12,}  {row.digest}{where}")
        if row.first:
            print(f"WRONG: {row.dtype} {row.first}")
    sys.stdout.flush()


def main(devices: Sequence[str], chosen_groups: Sequence[str], full: bool) -> int:
    lacking = [device for device in devices if not has_float64(torch.device(device).type)]
    for device in lacking:
        print(f"{device} has no float64, so those sweeps are left out of this run")
    wrong = 0
    for group in chosen_groups:
        title = f"{', '.join(devices)}, {'full' if full else 'quick'} tier, {group}"
        print(f"{title:<45} {'cases':>5}{'wrong':>12}  digest", flush=True)
        chosen = [s for s in sweeps(group, full) if not (lacking and s.needs_float64)]
        table = []
        for rows in verify([on_device(device) for device in devices], chosen, _show_progress):
            _print_rows(devices, rows)
            table.append(rows)
        totals = [total(column) for column in zip(*table)]
        _print_rows(devices, totals)
        print()
        wrong += sum(row.wrong for row in totals)
    return int(wrong > 0)
