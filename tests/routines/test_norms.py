"""Batch and group norm against their formulas, in torch's single operations and exact fractions."""

import math
from fractions import Fraction

import pytest
import torch
from routine_calls import normal

import exact_ops
from support import assert_all_same, assert_same_bits, each

SHAPES = [(5, 6), (3, 4, 7, 9), (70, 70, 1, 3), (1, 2, 131, 130)]


def rounded(real, dtype):
    """Through float64 rounded to odd, where that is not the dtype."""
    near = float(real)
    if dtype is not torch.float64 and near != real and not near / math.ulp(near) % 2:
        return math.nextafter(near, math.inf if real > near else -math.inf)
    return near


def total(terms):
    parts = []
    while (part := math.fsum([*terms, *(-x for x in parts)])) != 0:
        parts.append(part)
    return sum(map(Fraction, parts))


def means(x, groups, count=None):
    """For each channel, or for each group of each sample, spread over its elements."""
    rows = x.reshape(len(x) * groups, -1) if groups else x.transpose(0, 1).flatten(1)
    found = [rounded(Fraction(total(row), count or len(row)), x.dtype) for row in rows.tolist()]
    found = torch.tensor(found, dtype=torch.float64).to(x.dtype)[:, None].expand_as(rows)
    return (
        found.reshape(x.shape) if groups else found.reshape(x.transpose(0, 1).shape).transpose(0, 1)
    )


def by_channel(x):
    return x[0].reshape(x.shape[1], -1)[:, 0]


def expected(x, weight, bias, g, groups):
    step = torch.float64 if x.dtype is torch.float64 else torch.float32
    count = x[0].numel() // groups if groups else x[:, 0].numel()
    mean = means(x.double(), groups)
    variance = means((x - mean) * (x - mean), groups, 1) / count
    scale = exact_ops.testing.expected(exact_ops.rsqrt, variance + 1e-5).to(step)
    weight, bias = (y.view(-1, *[1] * (x.dim() - 2)) for y in (weight, bias))
    n, h = (x - mean.to(step)) * scale, g * weight
    of_x = (h - means(h, groups) - n * means(h * n, groups)) * scale
    sums = [by_channel(means(y, 0, 1)) for y in (g * n, g.to(step))]
    return [(n * weight + bias).to(x.dtype), of_x.to(x.dtype), *sums], by_channel(
        variance
    ) * count / (count - 1)


def found(x, weight, bias, g, groups):
    inputs = [y.detach().requires_grad_() for y in (x, weight, bias)]
    running = [x.new_zeros(x.shape[1], dtype=torch.float64) for _ in range(2)]
    with exact_ops.reproducible():
        if groups:
            y = torch.native_group_norm(*inputs, *x.shape[:2], x[0, 0].numel(), groups, 1e-5)[0]
        else:
            y = torch.native_batch_norm(*inputs, *running, True, 1.0, 1e-5)[0]
        return [y.detach(), *torch.autograd.grad(y, inputs, g)], running[1]


@each("groups", [0, 2])
@each("dtype", [torch.bfloat16, torch.float32, torch.float64])
@each("shape", SHAPES)
def test_the_formula_in_either_layout(target, shape, dtype, groups):
    """Some elements are tiny, so that their neighbours do not add exactly."""
    x, g = (normal(shape, seed) * 2.0 ** (-40 * (normal(shape, 3) > 2)) for seed in (1, 2))
    step = torch.float64 if dtype is torch.float64 else torch.float32
    given = x.to(dtype), normal(shape[1:2], 4).to(step), normal(shape[1:2], 5).to(step), g.to(dtype)
    wanted, variance = expected(*given, groups)
    for layout in (torch.contiguous_format, torch.channels_last)[: len(shape) // 2]:
        moved = [y.to(target, memory_format=layout) if y.dim() > 1 else y.to(target) for y in given]
        results, running = found(*moved, groups)
        assert_all_same(results, wanted)
        assert results[0].is_contiguous(memory_format=layout)
        if not groups:
            assert_same_bits(running, variance)


def test_a_tie_that_only_the_last_bit_of_a_wide_sum_breaks(target):
    g = torch.tensor([2.0**120, 2.0**60, 1, 2.0**-24, 2.0**-140, -(2.0**60), -(2.0**120)])[:, None]
    given = normal(g.shape), torch.ones(1), torch.ones(1), g
    assert found(*(y.to(target) for y in given), 0)[0][3].item() == 1 + 2.0**-23


def test_running_statistics_stay_if_a_weight_does_not_fit(device):
    x, mean, variance = torch.ones(4, 3, device=device), *torch.zeros(2, 3, device=device)
    with exact_ops.reproducible(), pytest.raises(RuntimeError, match="for each channel"):
        torch.native_batch_norm(x, mean[:2], None, mean, variance, True, 0.1, 1e-5)
    assert not mean.any()
