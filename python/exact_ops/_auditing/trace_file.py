"""Writes and reads a trace's JSON Lines. docs/reference/traces.md describes the format."""

from __future__ import annotations

import hashlib
import io
import json
import os
import struct
from binascii import hexlify
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch

FORMAT, VERSION = "exact-ops trace", 1
LONGEST_LINE = 1 << 20  # characters
# These keep a line below that limit.
_MOST_VALUES, _LONGEST_TEXT = 256, 2000
_MOST_DEVICES = 256
_big_endian = struct.Struct(">q").pack  # with `hexlify`, several times as fast as formatting


class TraceError(Exception):
    """A file is not a whole trace that this version can read."""


# A tensor as the JSON text of its dtype, shape and fingerprint, which may be added later. Thousands
# wait for a GPU, and objects of a class would set off the garbage collector.
Value = bytearray


@lru_cache(maxsize=4096)
def type_and_shape(dtype: torch.dtype, shape: Sequence[int]) -> bytes:
    """How a value starts."""
    return f'["{str(dtype).removeprefix("torch.")}",[{",".join(map(str, shape))}],'.encode()


def complete(value: Value, fingerprint: int) -> None:
    value += b'"%b"]' % hexlify(_big_endian(fingerprint))


def unread(dtype: torch.dtype, shape: Sequence[int]) -> Value:
    return Value(type_and_shape(dtype, shape) + b"null]")


def _hash_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


@lru_cache(maxsize=4096)
def quoted(text: str) -> str:
    """As JSON. The end of a long text gives way to a hash, so that it still counts."""
    if len(text) > _LONGEST_TEXT:
        text = f"{text[:_LONGEST_TEXT]}...{_hash_of(text)}"
    return json.dumps(text)


def _shortened(values: Sequence[Value]) -> Sequence[Value]:
    if not (rest := values[_MOST_VALUES:]):
        return values
    more = f'["more",[{len(rest)}],"{_hash_of(b"".join(rest).decode())}"]'
    return [*values[:_MOST_VALUES], Value(more.encode())]


def op_line(fields: str, inputs: Sequence[Value], outputs: Sequence[Value]) -> bytes:
    """`fields` is the JSON text of the others. json.dumps would cost more than most ops."""
    if len(inputs) + len(outputs) > _MOST_VALUES:
        inputs, outputs = _shortened(inputs), _shortened(outputs)
    return b'{%b,"in":[%b],"out":[%b]}\n' % (fields.encode(), b",".join(inputs), b",".join(outputs))


def _line(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields).encode() + b"\n"


def first_line(machine: dict[str, str]) -> bytes:
    return _line({"format": FORMAT, "version": VERSION, "machine": machine})


def device_line(device: str, name: str) -> bytes:
    return _line({"uses": device, "name": name})


def last_line(
    ops: int, error: str | None, unread: Iterable[tuple[Value, str]], missed: Mapping[str, int]
) -> bytes:
    """`unread` has each value with its source line."""
    sources = {bytes(value): source for value, source in unread}
    values = _shortened([*map(Value, sorted(sources))])
    fields = {"end": ops, "error": error, "missed": missed, "unread": [*map(json.loads, values)]}
    return _line({**fields, "sources": [sources.get(bytes(x), "")[-200:] for x in values]})


class Ending(NamedTuple):
    error: str | None
    # Each value with its source line.
    unread: list[tuple[list[Any], str]]
    # The numbers of threads and processes whose ops the trace leaves out.
    missed: dict[str, int]


def describe_missed(missed: Mapping[str, int]) -> str:
    plurals = {"thread": "threads", "process": "processes"}
    counts = (f"{n} {kind if n == 1 else plurals.get(kind, kind)}" for kind, n in missed.items())
    return f"the ops of {' and '.join(counts)} that the run started"


class RecordedOp(NamedTuple):
    op: str
    args: str
    inputs: list[list[Any]]
    outputs: list[list[Any]]
    device: str
    source: str
    module: str
    backward: str
    is_random: bool
    # Of a random op's generator, if the trace has them.
    seed: str
    state: str


def _is_value(value: Any) -> bool:
    return (
        type(value) is list
        and [type(x) for x in value] in ([str, list, str], [str, list, type(None)])
        and all(type(size) is int for size in value[1])
    )


def _recorded_op(line: dict[str, Any]) -> RecordedOp | None:
    op, args, inputs, outputs = (line.get(name) for name in ("op", "args", "in", "out"))
    notes = [line.get(name, "") for name in ("device", "source", "module", "backward")]
    if type(inputs) is not list or type(outputs) is not list:
        return None
    generator = [line.get("seed", ""), line.get("state", "")]
    texts = [op, args, *notes, *generator]
    if not all(type(x) is str for x in texts) or not all(map(_is_value, inputs + outputs)):
        return None
    fields: list[Any] = [op, args, inputs, outputs, *notes, line.get("random") is True, *generator]
    return RecordedOp(*fields)


def _ending(line: dict[str, Any]) -> Ending | None:
    error, unread, sources, missed = (line.get(x) for x in ("error", "unread", "sources", "missed"))
    if type(unread) is not list or type(sources) is not list or type(missed) is not dict:
        return None
    if not all(map(_is_value, unread)) or len(sources) != len(unread):
        return None
    return Ending(error and str(error), [*zip(unread, map(str, sources))], missed)


class TraceReader:
    """Iterates over a trace's ops, and raises TraceError where it finds a fault."""

    def __init__(self, file: io.BufferedReader, name: str | os.PathLike[str]) -> None:
        self.name = os.fspath(name)
        self.devices: dict[str, str] = {}  # those used so far
        self.ending: Ending | None = None  # once all is read, unless 0.1.0 wrote the trace
        self._ops = self._line_number = 0
        self._file = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), "replace")
        first = self._next_line() or {}
        version, machine = first.get("version"), first.get("machine")
        if first.get("format") != FORMAT or type(version) is not int or version < 1:
            raise TraceError(f"{self.name} is not an exact-ops trace")
        if version > VERSION:
            raise TraceError(
                f"{self.name} is a trace of version {version}, and this exact-ops reads version "
                f"{VERSION}; upgrade it"
            )
        if type(machine) is not dict or not all(type(x) is str for x in machine.values()):
            raise self._damaged()
        self.machine: dict[str, str] = machine

    def _damaged(self, how: str = "is damaged") -> TraceError:
        if self._line_number == 1:
            return TraceError(f"{self.name} is not an exact-ops trace")
        return TraceError(f"{self.name}: line {self._line_number} {how}")

    def _next_line(self) -> dict[str, Any] | None:
        """None at the end of the file, or if that comes within a line."""
        while text := self._file.readline(LONGEST_LINE + 1):
            self._line_number += 1
            if len(text.removesuffix("\n")) > LONGEST_LINE:
                raise self._damaged(f"is longer than {LONGEST_LINE} characters")
            if text.isspace():
                continue
            try:
                line = json.loads(text)
            except (ValueError, RecursionError):
                if not text.endswith("\n"):
                    break
                line = None
            if type(line) is not dict:
                raise self._damaged()
            return line
        return None

    def __iter__(self) -> Iterator[RecordedOp]:
        while (line := self._next_line()) is not None:
            if "end" in line:
                if line["end"] != self._ops:
                    raise self._damaged(f"does not give the number of ops before it, {self._ops}")
                self.ending = _ending(line)
                if "unread" in line and not self.ending:
                    raise self._damaged()
                if self._next_line() is not None:
                    raise self._damaged("follows the trace's end")
                return
            if "uses" in line and len(self.devices) < _MOST_DEVICES:
                self.devices[str(line["uses"])] = str(line.get("name"))
            elif op := _recorded_op(line):
                self._ops += 1
                yield op
            else:
                raise self._damaged()
        raise TraceError(f"{self.name} is cut short after {self._ops} ops")
