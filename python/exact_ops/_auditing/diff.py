"""Finds the first place where two traces part, and says what it means."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

from .report import printable
from .trace_file import Ending, RecordedOp, TraceError, TraceReader, describe_missed

_VALUES_SHOWN = 8


class Comparison(NamedTuple):
    is_equal: bool
    text: str


def _of_generators(a: RecordedOp, b: RecordedOp) -> str:
    if not (a.seed and b.seed):
        return "and a trace does not say how its generator stood"
    if a.seed != b.seed:
        return f"and the seeds differ: {a.seed} and {b.seed}"
    kinds = {op.state.partition(" ")[0] for op in (a, b)}
    if len(kinds) == 1 and a.state != b.state:
        return "and its generators have drawn other numbers before, or were given other states"
    return "and torch's numbers depend on the device and on its version"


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
        advice = f"It is a random op, {_of_generators(a, b)}. " if a.is_random else ""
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


def _how_endings_differ(a: Ending, b: Ending) -> list[str]:
    if a.error != b.error:
        ways = [f"with {own.error}" if own.error else "normally" for own in (a, b)]
        return [f"A ended {ways[0]}, and B {ways[1]}."]
    lines = []
    for letter, own, other in (("A", a, b), ("B", b, a)):
        shared = [value for value, _ in other.unread]
        alone = [(value, source) for value, source in own.unread if value not in shared]
        lines += [
            f"  {letter}: {dtype} {shape} {fingerprint} {source}"
            for (dtype, shape, fingerprint), source in alone[:_VALUES_SHOWN]
        ]
    intro = "Only one has these values, which were copied in or made as constants, and never read:"
    return [intro, *lines] if lines else []


def _later_findings(pairs: Iterator[tuple[int, Any]]) -> list[str]:
    """Most later ops differ because their inputs do. The others are further causes."""
    causes: dict[tuple[str, str], list[int]] = {}  # the first op and the count, by op and source
    followers, last = 0, "The traces have the same sequence of ops."
    try:
        for count, (a, b) in pairs:
            if a is None or b is None or a.op != b.op:
                last = f"At op {count} the sequences of ops differ, so the comparison stops."
                break
            if (a.args, a.inputs) != (b.args, b.inputs):
                followers += 1
            elif a.outputs != b.outputs:
                causes.setdefault((a.op, a.source), [count, 0])[1] += 1
    except TraceError as error:
        last = f"The comparison stops: {error}."
    lines = ["", f"Later, {followers} ops got different inputs, and these did not but differ too:"]
    lines += [f"  {op} at {source}: {n} from op {k}" for (op, source), (k, n) in causes.items()]
    return [*lines, *["  none"] * (not causes), last]


def compare(first: TraceReader, second: TraceReader, goes_on: bool = False) -> Comparison:
    """Raises TraceError for a fault before the first difference. Unless it `goes_on`, it reads no
    further than that."""
    count = unread = 0
    pairs = enumerate(zip_longest(first, second), 1)
    try:
        for count, (a, b) in pairs:  # noqa: B007 (it is used after the loop)
            if finding := _finding(a, b):
                break
            unread += any(value[2] is None for value in a.inputs + a.outputs)
        else:
            a = b = finding = None
    except TraceError as error:
        raise TraceError(f"{error}; the traces agree up to there" if count else error) from None
    endings = first.ending and second.ending and _how_endings_differ(first.ending, second.ending)
    if finding:
        lines = [f"The traces part at op {count}: {finding[0]}.", finding[1]]
    elif endings:
        lines = [f"The runs end differently, after {count} ops that agree.", *endings]
    elif count:
        lines = [f"The traces are equal: {count} ops."]
    else:
        raise TraceError(f"{first.name} and {second.name} hold no op to compare")
    if unread:
        lines.append(f"Of the ops that agree, {unread} had a tensor whose values were not read.")
    for letter, trace in (("A", first), ("B", second)):
        if trace.ending and trace.ending.missed:
            lines.append(f"{letter} leaves out {describe_missed(trace.ending.missed)}.")
    lines += _side("A", first, a, b) + _side("B", second, b, a)
    if goes_on and a and b and a.op == b.op:
        lines += _later_findings(pairs)
    return Comparison(not (finding or endings), "\n".join(map(printable, lines)))
