"""scatter_add is rounded once, and in scatter the last write wins, for short and long lines."""

import pytest
import torch

import exact_ops
from exact_ops._defs import routines
from support import assert_same_bits, each


def drawn(most, shape):
    return torch.randint(most, shape, generator=torch.Generator().manual_seed(most))


@each(("dtype", "most"), [(torch.float32, 2**24), (torch.bfloat16, 2**8), (torch.float16, 99)])
@each(("size", "terms"), [(1, 300), (9, 1), (700, 130), (5000, 2048), (50, 2049)])
@each("dim", [0, 1, -1])
def test_sums_are_rounded_once(target, dim, size, terms, dtype, most):
    """With whole numbers, torch's float64 is exact."""
    x, source = ((drawn(most, (n, 3, 5)) - most // 2).movedim(0, dim) for n in (size, terms))
    index = drawn(size, source.shape)
    expected = x.double().scatter_add(dim, index, source.double()).to(dtype)
    x, source = (own.contiguous().to(target, dtype) for own in (x, source))
    with exact_ops.reproducible():
        assert_same_bits(x.scatter_add(dim, index.to(target), source), expected)


def test_terms_that_cancel_and_zeros(target):
    x = torch.tensor([[1.0, -0.0, -0.0, 0]], device=target)
    source = torch.tensor([[2.0**120, 2**-24, -0.0, 2**-120, -(2.0**120), torch.inf]])
    index = torch.tensor([[0, 0, 1, 0, 0, 3]], device=target)
    with exact_ops.reproducible():
        found = x.scatter_add(1, index, source.to(target))
    assert_same_bits(found, torch.tensor([[1 + 2**-23, 0.0, -0.0, torch.inf]]))


def test_an_index_out_of_range_changes_nothing():
    x = torch.zeros(2, 3)
    with exact_ops.reproducible(), pytest.raises(RuntimeError, match="out of bounds"):
        x.scatter_add_(1, torch.tensor([[0], [3]]), torch.ones(2, 1))
    assert not x.any()


@each("dtype", [torch.float32, torch.bfloat16, torch.float16])
@each(("size", "terms"), [(1, 300), (700, 130), (5000, 2048)])
def test_the_kernel_copies_the_bits_of_the_last_write(target, size, terms, dtype):
    """They are any bits, NaNs among them. A block leaves the CPU's scatter to torch."""
    whole = {2: torch.int16, 4: torch.int32}[dtype.itemsize]
    x, source = (drawn(2**32, (3, n, 2)).to(whole) for n in (size, terms))
    index, expected = drawn(size, source.shape), x.clone()
    for k in range(terms):
        expected.scatter_(1, index[:, k, None], source[:, k, None])
    x, source, index = x.view(dtype).to(target), source.view(dtype).to(target), index.to(target)
    with exact_ops.reproducible():
        assert_same_bits(x.scatter(1, index, source), expected.view(dtype), any_nan=True)
    routines.run("scatter", [index, source], [x], False)
    assert_same_bits(x.view(whole), expected)


@each("dim", [0, 1])
def test_the_last_write_wins_in_a_large_scatter(device, dim):
    """On the CPU it is torch's kernel, which must not share a line among threads."""
    order = torch.arange(100_000.0, device=device).expand(3, -1).movedim(1, dim).contiguous()
    with exact_ops.reproducible():
        found = order.narrow(dim, 0, 4).scatter(dim, order.long() % 4, order)
    assert_same_bits(found, order.narrow(dim, 99_996, 4))
