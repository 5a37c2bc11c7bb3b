"""The hashes in a trace, against the formula."""

import json

import pytest
import torch
from trace_support import entry

from exact_ops._auditing import fingerprints
from support import DTYPES, SIGNED, each

FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)
LAYOUTS = {
    "dense": lambda x: x,
    "permuted": lambda x: x.permute(2, 0, 1),
    "sliced": lambda x: x[1:, ::2, 3:],
    "strided": lambda x: x.flatten()[5::3],
    "broadcast": lambda x: x[:, :1].expand(2, -1, 3, -1),
    "overlapping": lambda x: x.flatten().unfold(0, 5, 2),
    "0-dim": lambda x: x[2, 3, 4],
    "empty": lambda x: x[:, :0],
}


def assert_right(tensors):
    known = fingerprints.Fingerprints()
    values = [known.of(x) for x in tensors]
    known.fetch()
    assert [json.loads(value) for value in values] == [entry(x) for x in tensors]


def random_bits(shape, dtype, device):
    generator = torch.Generator().manual_seed(0)
    size = (*shape[:-1], shape[-1] * dtype.itemsize)
    data = torch.randint(2 if dtype is torch.bool else 256, size, generator=generator)
    return data.to(torch.uint8).to(device).view(dtype)


def test_every_dtype_and_layout(target):
    dtypes = (*DTYPES, *FLOAT8, torch.uint16, torch.uint64, torch.complex64, torch.complex128)
    tensors = [random_bits((5, 7, 33), dtype, target) for dtype in dtypes]
    assert_right([layout(x) for x in tensors for layout in LAYOUTS.values()])


def test_more_elements_than_threads(target):
    x = random_bits((67, 61, 163), torch.float32, target)
    assert_right([layout(x) for layout in LAYOUTS.values()])


def test_all_nans_are_one_and_nothing_else_is(target):
    tensors = [
        torch.arange(256**dtype.itemsize).to(SIGNED[dtype.itemsize]).to(target).view(dtype)
        for dtype in (*FLOAT8, torch.float16, torch.bfloat16)
    ]
    for dtype in (torch.float32, torch.float64):
        edges = torch.tensor([0.0, -0.0, torch.inf, -torch.inf], dtype=dtype)
        near = edges.view(SIGNED[dtype.itemsize])[:, None] + torch.arange(-1, 2).int()
        tensors.append(near.to(target).view(dtype))
    assert_right(tensors)


def test_lazy_conjugates_and_negatives_count_by_value(device):
    x = torch.complex(*torch.arange(12.0).view(2, 6)).to(device)
    assert_right([x, x.conj(), x.imag, x.conj().imag])


def test_more_tensors_than_a_batch_holds(device, monkeypatch):
    monkeypatch.setattr(fingerprints, "_BATCHED_DEVICES", [device.type])
    monkeypatch.setattr(fingerprints, "_SLOTS", 8)
    assert_right(torch.arange(60, device=device).view(20, 3).unbind())


def test_a_freed_storage_is_forgotten():
    known, x, workspace = fingerprints.Fingerprints(), torch.ones(2), torch.ones(2)
    known.of(x)
    known.forget(x)
    known.of(x)
    known.mark_as_scratch(workspace)
    del x, workspace
    assert not known._known


def test_a_workspace_is_read_once_it_is_written():
    known, x = fingerprints.Fingerprints(), torch.ones(2)
    known.of(x)
    known.mark_as_scratch(x)
    assert json.loads(known.of(x)) == ["float32", [2], None]
    known.forget(x)
    assert json.loads(known.of(x)) == entry(x)


@each("slot", [-1, 2])
def test_the_operator_checks_its_slot(slot, device):
    sums = torch.zeros(2, dtype=torch.int64, device=device)
    with pytest.raises(RuntimeError, match="int64 vector that has the slot"):
        torch.ops.exact._fingerprint_into(sums, -1, sums, slot)
