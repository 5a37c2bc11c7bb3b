"""python -m exact_ops diff."""

import tracemalloc

import pytest
import torch
from trace_support import diff, recorded

from exact_ops._auditing.trace_file import LONGEST_LINE
from support import each


def steps(x=1.0, scale=2, seed=0, last=torch.neg):
    torch.manual_seed(seed)
    y = torch.full((2, 3), x) * scale
    return last(torch.nn.Dropout(0.0)(y) + torch.rand(3))


@pytest.fixture
def trace(tmp_path):
    return recorded(tmp_path / "a.jsonl", steps)


def test_equal_traces_show_both_machines(trace, tmp_path, capsys):
    other = tmp_path / "b.jsonl"
    other.write_text(trace.read_text().replace(torch.__version__, "9.9").replace("cpu", "cuda:0"))
    status, text = diff(capsys, trace, other)
    assert (status, text.splitlines()[0]) == (0, "The traces are equal: 4 ops.")
    first, second = text.split("\nB: ")
    assert f"torch     {torch.__version__}\n" in first
    assert ("torch     9.9\n" in second, "\n  cuda:0 " in second) == (True, True)


@pytest.mark.parametrize(
    ("change", "finding", "detail"),
    [
        ({"x": -1.0}, "op 1: aten.mul got different inputs", "input 0   float32 [2, 3]"),
        ({"scale": 3}, "op 1: aten.mul got different inputs", "other=3) on cpu  <- differs"),
        ({"seed": 1}, "op 2: aten.rand gave different results for the same inputs", "the seeds"),
        ({"last": torch.abs}, "op 4: a different sequence of ops", "aten.abs(self=tensor)"),
        ({"last": id}, "op 4: a different sequence of ops", "B ends before this op"),
    ],
)
def test_it_tells_the_cases_apart(change, finding, detail, trace, tmp_path, capsys):
    status, text = diff(capsys, trace, recorded(tmp_path / "b.jsonl", lambda: steps(**change)))
    assert (status, text.splitlines()[0]) == (1, f"The traces part at {finding}.")
    assert detail in text
    assert f"source    {__file__}:" in text


def test_names_stay_text(tmp_path, capsys):
    name = "a\nb\x1b[2J{0}\udcff é"
    model = torch.nn.Sequential()
    model.add_module(name, torch.nn.ReLU())
    call = eval(compile("lambda x: model(x)", name, "eval"), {"model": model})
    paths = [recorded(tmp_path / f"\x1b{x}", call, torch.tensor(x)) for x in (0.0, -0.0)]
    status, text = diff(capsys, *paths)
    assert (status, "\x1b" in text) == (1, False)
    assert r"module    Sequential.a\nb\x1b[2J{0}\udcff é" in text
    assert r"source    a\nb\x1b[2J{0}\udcff é:1" in text


@each("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@each("ending", ["", "\r\n", "\r\n\r\n"])
def test_a_file_saved_on_windows(encoding, ending, trace, tmp_path, capsys):
    other = tmp_path / "b.jsonl"
    other.write_bytes(("\r\n".join(trace.read_text().splitlines()) + ending).encode(encoding))
    assert diff(capsys, trace, other)[0] == 0


def test_no_cut_counts_as_equal(trace, tmp_path, capsys):
    whole, other = trace.read_bytes(), tmp_path / "b.jsonl"
    line_ends = [i + 1 for i, byte in enumerate(whole[:-1]) if byte == ord("\n")]
    for length in (*line_ends, *range(line_ends[0], len(whole) - 1, 37), len(whole) - 2):
        other.write_bytes(whole[:length])
        for first in (trace, other):
            status, text = diff(capsys, first, other)
            assert (status, text.count("\n"), "b.jsonl is cut short" in text) == (2, 1, True)


def test_a_difference_before_the_cut_is_found(trace, tmp_path, capsys):
    other = recorded(tmp_path / "b.jsonl", lambda: steps(seed=1))
    other.write_bytes(other.read_bytes()[:-50])
    assert diff(capsys, trace, other)[0] == 1


FAULTS = {
    "empty": (lambda text: "", "is not an exact-ops trace"),
    "foreign": (lambda text: '{"a": 1}\n', "is not an exact-ops trace"),
    "binary": (lambda text: "PK\3\4\0\xff" * 99, "is not an exact-ops trace"),
    "newer": (lambda text: text.replace('"version": 1', '"version": 2'), "version 2, and this"),
    "mistyped": (lambda text: text.replace("[2,3]", "[2,{}]"), "line 3 is damaged"),
    "nested": (lambda text: text.replace("[2,3]", "[" * 99999), "line 3 is damaged"),
    "long": (lambda text: text.replace("mul", "x" * LONGEST_LINE), "line 3 is longer than"),
    "miscounted": (lambda text: text.replace('"end": 4', '"end": 5'), "the number of ops"),
    "doubled": (lambda text: text + text, "line 8 follows the trace's end"),
}


@each("fault", FAULTS)
def test_a_bad_file_gets_one_line(fault, trace, capsys):
    change, message = FAULTS[fault]
    trace.write_text(change(trace.read_text()), "latin-1")
    status, text = diff(capsys, trace, trace)
    assert (status, text.count("\n")) == (2, 1)
    assert message in text


def test_missing_and_empty_traces_are_not_equal(tmp_path, capsys):
    empty = recorded(tmp_path / "a.jsonl", list)
    for path, message in ((empty, "hold no op"), (tmp_path / "none", "No such file")):
        status, text = diff(capsys, path, path)
        assert (status, message in text) == (2, True)


def test_memory_does_not_grow_with_the_trace(trace, capsys):
    first, _, op, *_ = trace.read_text().splitlines(keepends=True)
    trace.write_text(first + op * 5000 + '{"end": 5000}')
    tracemalloc.start()
    try:
        assert diff(capsys, trace, trace)[0] == 0
        assert tracemalloc.get_traced_memory()[1] < trace.stat().st_size / 3
    finally:
        tracemalloc.stop()
