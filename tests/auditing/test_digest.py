"""digest depends on names, dtypes, shapes and values, and on nothing else."""

import hashlib
import math
import struct

import pytest
import torch

from exact_ops import digest, reproducible
from exact_ops._auditing import digest as module
from support import DTYPES, FLOAT8, FLOATS, SIGNED, each, ordinary


def test_its_format_is_the_documented_one():
    name = hashlib.sha256(b"str 77\n").hexdigest().encode()
    values = struct.pack("<ff", 1.5, -0.0) + b"\xff" * 4
    text = b"dict 1\n" + name + b"\nlist 2\ntorch.float32 1 3\n" + values + b"value 7\n"
    given = {"w": [torch.tensor([[1.5, -0.0, math.nan]]), 7]}
    assert digest(given) == hashlib.sha256(text).hexdigest()


@each("dtype", [*DTYPES, *FLOAT8, torch.complex64])
def test_device_layout_and_blocks_do_not_count(device, dtype, monkeypatch):
    x = (ordinary([5, 7, 9]).abs() * 9).to(dtype)
    wanted = digest(x)
    monkeypatch.setattr(module, "_ELEMENTS_AT_ONCE", 20)
    moved = x.to(device).permute(2, 0, 1).contiguous().permute(1, 2, 0)
    assert digest(moved) == digest(torch.nn.Parameter(x, False)) == wanted
    assert reproducible()(digest)(moved) == wanted


@each("dtype", FLOATS)
def test_all_nans_are_one(dtype):
    nan = torch.tensor([math.nan], dtype=dtype)
    other = (-nan).view(SIGNED[dtype.itemsize]).bitwise_or(1).view(dtype)
    assert digest(nan) == digest(other) != digest(nan.nan_to_num(math.inf))


def test_what_differs_has_another_digest():
    x = torch.zeros(2, 3)
    values = [x, -x, x.T, x.flatten(), x.int(), x[:0], x[0, 0], [x], [[x]], [x, x], [[x], x], []]
    values += [{}, {"a": x}, {"b": x}, {0: x}, {"0": x}, {"a": x, "b": -x}, {"a": -x, "b": x}]
    values += [None, "None", 0, 0.0, -0.0, False, "", ["a", "b"], ["ab", ""]]
    assert len({digest(value) for value in values}) == len(values)


def test_the_order_of_names_and_lazy_views_do_not_count():
    x = ordinary([4])
    assert digest({"a": x, "b": (1, 2)}) == digest({"b": [1, 2], "a": x.to_sparse()})
    assert digest(torch.complex(x, x).conj().imag) == digest(-x)


def test_an_optimizers_state_has_one():
    x = torch.ones(3, requires_grad=True)
    optimizer, x.grad = torch.optim.Adam([x]), torch.ones(3)
    before = digest(optimizer.state_dict())
    optimizer.step()
    assert digest(optimizer.state_dict()) != before


@pytest.mark.parametrize("value", [torch.nn.ReLU(), {1, 2}, [torch.ones(1, device="meta")]])
def test_other_things_are_refused(value):
    with pytest.raises(TypeError, match=r"^exact_ops.digest: "):
        digest(value)
