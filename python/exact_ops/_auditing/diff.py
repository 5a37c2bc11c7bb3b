"""Finds the first place where two traces part, and says what it means."""

from __future__ import annotations

from itertools import zip_longest
from typing import Any, NamedTuple

from .report import printable
from .trace_file import RecordedOp, TraceError, TraceReader

_VALUES_SHOWN = 8


class Comparison(NamedTuple):
    is_equal: bool
    text: str


def _finding(a: RecordedOp | None, b: RecordedOp | None) -> tuple[str, str] | None:
    """What differs, and what to make of it."""
    if a is None or b is None:
        return "a different sequence of ops", f"{'A' if a is None else 'B'} ends before this op."
    if a.op != b.op:
        return "a different sequence of ops", "The code, or torch, chose other steps."
    if (a.args, a.inputs) != (b.args, b.inputs):
        return f"{a.op} got different inputs", (
            "All earlier results agree, so these came from elsewhere: data, a checkpoint, "
            "Python's numbers, or code outside the recording."
        )
    if a.outputs != b.outputs:
        advice = "It is a random op: check the seeds. " if a.is_random else ""
        return f"{a.op} gave different results for the same inputs", (
            f"{advice}In exact_ops.reproducible(), an op gives the same bits everywhere."
        )
    return None


def _values(label: str, own: list[list[Any]], others: list[list[Any]] | None) -> list[str]:
    lines = []
    for k, (dtype, shape, fingerprint) in enumerate(own):
        differs = others is not None and others[k : k + 1] != [own[k]]
        if differs or k < _VALUES_SHOWN:
            mark = "  <- differs" * differs
            lines.append(f"  {f'{label} {k}':10}{dtype} {shape} {fingerprint or 'unread'}{mark}")
    if len(lines) < len(own):
        lines.append(f"  and {len(own) - len(lines)} more {label}s")
    return lines


def _side(letter: str, trace: TraceReader, op: RecordedOp | None, other: Any) -> list[str]:
    rows = {**trace.machine, **trace.devices}
    if op is not None:
        other = other if other is not None and other.op == op.op else None
        rows["op"] = f"{op.op}({op.args}) on {op.device}"
        rows["op"] += "  <- differs" * (other is not None and other.args != op.args)
        rows |= {"backward": op.backward, "module": op.module, "source": op.source}
    lines = ["", f"{letter}: {trace.name}"]
    lines += [f"  {name:9} {text}" for name, text in rows.items() if text]
    if op is not None:
        lines += _values("input", op.inputs, other and other.inputs)
        lines += _values("result", op.outputs, other and other.outputs)
    return lines


def compare(first: TraceReader, second: TraceReader) -> Comparison:
    """Reads no further than the first difference. Raises TraceError for a fault before that."""
    count = unread = 0
    try:
        for a, b in zip_longest(first, second):
            count += 1
            if finding := _finding(a, b):
                lines = [f"The traces part at op {count}: {finding[0]}.", finding[1]]
                break
            unread += any(value[2] is None for value in a.inputs + a.outputs)
        else:
            a = b = finding = None
            lines = [f"The traces are equal: {count} ops."]
            if not count:
                raise TraceError(f"{first.name} and {second.name} hold no op to compare")
    except TraceError as error:
        raise TraceError(f"{error}; the traces agree up to there" if count else error) from None
    if unread:
        lines.append(f"Of the ops that agree, {unread} had a tensor whose values were not read.")
    lines += _side("A", first, a, b) + _side("B", second, b, a)
    return Comparison(finding is None, "\n".join(map(printable, lines)))
