"""A few writes to a large tensor, which are sorted, have the bits of those to a small one."""

import pytest
import torch

import exact_ops
from support import assert_same_bits, each

INDEX = torch.tensor([5, 1, 5, 0, 5, 1])
VALUES = torch.tensor([2.0**60, 3, 1, -0.0, -(2.0**60), 4])
LAST, ADDED = [-0.0, 4, -0.0, -0.0, -0.0, -(2.0**60)], [0.0, 7, -0.0, -0.0, -0.0, 1]
WRITES = {
    "index_put_": (lambda x, i, v: x.index_put_((i - len(x),), v), LAST),
    "index_copy_": (lambda x, i, v: x.index_copy_(0, i, v), LAST),
    "scatter_": (lambda x, i, v: x.scatter_(0, i, v), LAST),
    "accumulate": (lambda x, i, v: x.index_put_((i.int(),), v, True), ADDED),
    "scatter_add_": (lambda x, i, v: x.scatter_add_(0, i, v), ADDED),
    "a column": (lambda x, i, v: x.view(-1, 1).scatter_add_(0, i[:, None], v[:, None]), ADDED),
}


@each("size", [6, 50_000])
@each("name", WRITES)
def test_the_last_write_wins_and_sums_are_exact(device, name, size):
    (write, expected), x = WRITES[name], torch.full([size], -0.0, device=device)
    with exact_ops.reproducible():
        write(x, INDEX.to(device), VALUES.to(device))
    assert_same_bits(x, torch.tensor(expected + [-0.0] * (size - 6)))


@each("name", WRITES)
def test_nothing_is_written_if_an_index_is_out_of_range(name):
    x = torch.zeros(50_000)
    with exact_ops.reproducible(), pytest.raises((IndexError, RuntimeError), match="out of"):
        WRITES[name][0](x, INDEX + (INDEX == 0) * 10**6, VALUES)
    assert not x.any()


@each("name", ["index_put_", "accumulate", "scatter_"])
def test_memory_does_not_grow_with_the_tensor(name):
    x = torch.zeros(2**22)
    with torch.autograd.profiler.profile(profile_memory=True) as profile, exact_ops.reproducible():
        WRITES[name][0](x, INDEX, VALUES)
    assert max(event.cpu_memory_usage for event in profile.function_events) < 2**16


@each("reduce", ["sum", "mean"])
def test_an_expanded_index_has_the_bits_of_its_copy(device, reduce):
    x, source = torch.full([7, 3], -0.0, device=device), VALUES.to(device).repeat(3, 1).T
    index = INDEX.to(device)[:, None].expand(-1, 3)
    with exact_ops.reproducible():
        assert_same_bits(
            *(x.scatter_reduce(0, own, source, reduce) for own in (index, index.contiguous()))
        )
        assert_same_bits(*(x.scatter_add(0, own, source) for own in (index, index.contiguous())))
