"""Rule 9: out=."""

import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import exact_ops
from exact_ops._oracle import hard_cases
from exact_ops._oracle.samples import Sampler
from support import (
    CALLS,
    DIV,
    FLOATS,
    FLOOR,
    INTEGERS,
    assert_same_bits,
    each,
    operands_for,
    ordinary,
    structured,
)


@each("call", CALLS)
def test_out_may_be_any_input(target, call):
    originals = structured(5000, torch.bfloat16, target, call.arity)
    for position in range(call.arity):
        operands = [x.clone() for x in originals]
        assert call(*operands, out=operands[position]) is operands[position]
        call.assert_exact(operands[position], *originals)


def test_slow_path_reads_its_operands_before_they_are_overwritten(target):
    a, b = (x.to(target) for x in hard_cases.quotients(Sampler(5000), torch.float32))
    out = a.clone()
    FLOOR.assert_exact(FLOOR(out, b, out=out), a, b)


@each("call", CALLS)
def test_operator_takes_out_and_bumps_its_version(device, call):
    operands = operands_for(call, [7], device=device)
    for function in (call, call.operator):
        out = torch.empty(7, device=device)
        assert function(*operands, out=out) is out
        assert out._version > 0
        call.assert_exact(out, *operands)


@each("call", CALLS)
def test_finding_the_out_overload_prints_no_tensor(call, monkeypatch):
    # That takes milliseconds, and waits for a GPU.
    printed = []
    monkeypatch.setattr(torch.Tensor, "__repr__", lambda self: printed.append(self.shape) or "")
    call.operator(*operands_for(call, [7]), out=torch.empty(7))
    assert not printed


def test_write_to_a_saved_tensor_is_noticed_by_autograd(device):
    weight, x = ordinary([3], device=device).requires_grad_(), ordinary([3], device=device)
    loss = (weight * x).sum()
    exact_ops.sqrt(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@each("dtype", [*FLOATS, *INTEGERS])
def test_out_of_another_type_gets_the_result_cast(target, dtype):
    a, b = operands_for(FLOOR, [300], dtype, target)
    call = DIV if dtype in FLOATS else FLOOR
    for other in FLOATS if dtype in FLOATS else FLOATS + INTEGERS:
        out = torch.empty(300, dtype=other, device=target)
        assert_same_bits(call(a, b, out=out), call.expected(a, b).to(other))


@each("dtype", [torch.float32, torch.float64])
def test_empty_out_is_resized_to_the_result_layout(device, dtype):
    a = ordinary([2, 3, 4, 5], device=device).to(memory_format=torch.channels_last)
    out = torch.empty(0, dtype=dtype, device=device)
    assert DIV(a, 3, out=out) is out
    assert out.stride() == a.stride()
    assert_same_bits(out, DIV.expected(a, 3).to(dtype))
    assert DIV(a[:0], 3, out=torch.empty(0, device=device)).shape == (0, 3, 4, 5)


def test_unusual_kinds_of_out(device):
    class Marked(torch.Tensor):
        pass

    x, empty = ordinary([3], device=device), torch.empty(0, device=device)
    negated = torch.complex(x, x).conj().imag
    for out in (
        torch.nn.Parameter(empty.clone(), False),
        empty.clone().as_subclass(Marked),
        negated,
    ):
        DIV(x, 3, out=out)
        DIV.assert_exact(out, x, 3)
    DIV.assert_exact(DIV(negated, 3, out=torch.empty_like(x)), negated, 3)
    with pytest.raises(RuntimeError, match="one device"):
        DIV(torch.empty((), device="meta"), 2, out=torch.tensor(5.0))


def test_resized_out_keeps_its_storage(device):
    buffer = torch.zeros(10, device=device)
    DIV(torch.ones(3, device=device), 2, out=buffer[4:4])
    assert buffer.tolist() == [0] * 4 + [0.5] * 3 + [0] * 3


def test_refused_call_does_not_resize_out():
    out, x = torch.empty(0, dtype=torch.int64), torch.arange(6)
    with pytest.raises(RuntimeError, match="division by zero"):
        FLOOR(x, x, out=out)
    overlapping = x[1:1]
    with pytest.raises(RuntimeError, match="overlaps an input"):
        FLOOR(x[:3], 2, out=overlapping)
    assert out.shape == overlapping.shape == (0,)
    assert x.tolist() == list(range(6))


def test_disjoint_slices_of_one_tensor(device):
    x = ordinary([500, 64], device=device)
    for source, destination in ((x[:, :32], x[:, 32:]), (x[:, ::2], x[:, 1::2]), (x[::2], x[1::2])):
        wanted = DIV.expected(source, 3)
        assert_same_bits(DIV(source, 3, out=destination), wanted)


def test_overlap_raises_and_writes_nothing(device):
    x = ordinary([6, 6], device=device)
    before = x.clone()
    halves = x.view(torch.float16)[:, ::2]
    for a, b, out in (
        (x, x[:, :1], x),
        (x, x[0, 0], x),
        (x.T, 2, x),
        (x[1:], 2, x[:-1]),
        (halves, 2, x),
    ):
        with pytest.raises(RuntimeError, match=r"exact_ops\.div: out overlaps an input"):
            DIV(a, b, out=out)
    for out in (x[0].expand(6, 6), x.as_strided([6, 6], [3, 1])):
        with pytest.raises(RuntimeError, match=r"exact_ops\.div: out overlaps itself"):
            DIV(before, 2, out=out)
    assert_same_bits(x, before)
    assert x._version == 0


@settings(max_examples=1000)
@given(data=st.data(), shape=st.lists(st.integers(1, 4), min_size=1, max_size=3))
def test_overlap_is_decided_exactly(data, shape):
    memory = torch.ones(200, dtype=torch.float32)
    strides = st.lists(st.integers(0, 13), min_size=len(shape), max_size=len(shape))

    def view_and_bytes(dtype):
        view = memory.view(dtype).as_strided(
            shape, data.draw(strides), data.draw(st.integers(0, 12))
        )
        starts = [
            (view.storage_offset() + sum(i * step for i, step in zip(index, view.stride())))
            * dtype.itemsize
            for index in itertools.product(*map(range, shape))
        ]
        return view, [start + byte for start in starts for byte in range(dtype.itemsize)]

    out, written = view_and_bytes(torch.float32)
    source, read = view_and_bytes(data.draw(st.sampled_from([torch.float32, torch.float16])))
    if len(set(written)) == len(written) and (written == read or set(written).isdisjoint(read)):
        wanted = DIV.expected(source, 3).float()
        assert_same_bits(DIV(source, 3, out=out), wanted)
    else:
        with pytest.raises(RuntimeError, match="out overlaps"):
            DIV(source, 3, out=out)


def test_inference_tensor_is_written_in_inference_mode_only(device):
    with torch.inference_mode():
        x = torch.ones(3, device=device)
        assert DIV(x, 2, out=x).tolist() == [0.5] * 3
    with pytest.raises(RuntimeError, match="inference"):
        DIV(x, 2, out=x)
    assert x.tolist() == [0.5] * 3
