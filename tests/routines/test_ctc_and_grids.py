"""The edges of ctc_loss and grid_sample. test_routine_bits.py has their usual cases."""

import itertools
import math

import pytest
import torch
from torch.nn import functional

import exact_ops
from support import assert_same_bits, each, ordinary


def test_the_loss_is_that_of_all_paths(target):
    logs = ordinary([5, 3], torch.float64).log_softmax(1)
    for labels in ([], [1], [1, 1], [2, 1, 2], [1, 1, 1, 1]):
        paths = [
            path
            for path in itertools.product(range(3), repeat=5)
            if [k for k, _ in itertools.groupby(path) if k] == labels
        ]
        total = math.fsum(math.exp(logs[range(5), path].sum()) for path in paths)
        with exact_ops.reproducible():
            given = logs.to(target), torch.tensor(labels, dtype=torch.int64), [5], [len(labels)]
            found = functional.ctc_loss(*given, reduction="sum").item()
        assert found == pytest.approx(-math.log(total) if paths else math.inf, rel=1e-14)


def loss_and_gradient(logs, *args, **options):
    logs = logs.detach().requires_grad_()
    losses = functional.ctc_loss(logs, *args, reduction="none", **options)
    return losses, torch.autograd.grad(losses.sum(), logs)[0]


def test_padding_and_an_impossible_neighbour_change_no_bit(target):
    logs, labels = ordinary([30, 3, 7], device=target), torch.tensor([3, 3, 1, 4, 5, 5, 5, 2, 6, 1])
    logs[20:, 0], logs[:, :, 0] = math.nan, logs[:, :, 0] - 1
    with exact_ops.reproducible():
        losses, slopes = loss_and_gradient(logs, labels, [20, 4, 30], [4, 3, 3], zero_infinity=True)
        alone = loss_and_gradient(logs[:20, :1], labels[None], [20], [4])
    assert_same_bits(losses[:1], alone[0])
    assert_same_bits(slopes[:20, :1], alone[1])
    assert not any(x.any() for x in (slopes[20:, 0], slopes[:, 1], losses[1]))


@pytest.mark.parametrize(
    ("labels", "times", "cause"),
    [([[1, 9]], [4], "one of the classes"), ([[1, 2]], [5], "exceeds"), ([[1]], [4], "do not fit")],
)
def test_bad_targets_are_named(labels, times, cause):
    with exact_ops.reproducible(), pytest.raises(RuntimeError, match=f"ctc_loss: .*{cause}"):
        functional.ctc_loss(torch.zeros(4, 1, 3), torch.tensor(labels), times, [2])


@each("mode", ["bilinear", "nearest", "bicubic"])
@each("padding", ["zeros", "border", "reflection"])
def test_coordinates_far_outside_read_nothing_outside(target, mode, padding):
    x = torch.full([1, 1, 3, 2], 2.0, device=target, requires_grad=True)
    values = torch.tensor([math.nan, 1e30, -3e38, math.inf, -math.inf, 1e9], device=target)
    grid = torch.stack([values, torch.zeros_like(values)], 1)[None, None]
    with exact_ops.reproducible():
        y = functional.grid_sample(x, grid, mode, padding, False).flatten()
        y.sum().backward()
    assert y[0].isnan()
    if padding != "reflection":
        assert y[1:].tolist() == [0 if padding == "zeros" else 2] * 5


def test_the_inputs_gradient_is_an_exact_sum(target):
    x = torch.ones(1, 1, 2, 2, device=target, requires_grad=True)
    g = torch.tensor([2.0**100, 4, 2**-100, -(2.0**100)], device=target).view(1, 1, 1, 4)
    with exact_ops.reproducible():
        functional.grid_sample(x, x.new_zeros(1, 1, 4, 2), align_corners=False).backward(g)
    assert x.grad.flatten().tolist() == [1] * 4
