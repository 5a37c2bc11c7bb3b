"""Convolutions are the real results, rounded once. With whole numbers, torch's float64 is exact."""

from functools import partial

import pytest
import torch

import exact_ops
from support import assert_all_same, assert_same_bits, each, ordinary

# The input's shape, the weight's, then stride, padding, dilation and groups.
CASES = {
    "depthwise": ((3, 20, 9, 21), (20, 1, 5, 3), 1, 2, 1, 20),
    "depthwise, in several tiles": ((2, 11, 37, 141), (11, 1, 3, 2), 2, 3, 3, 11),
    "depthwise lines": ((3, 16, 150), (16, 1, 4), 1, 3, 1, 16),
    "strided": ((2, 9, 11, 10), (18, 1, 3, 3), 2, 1, 1, 9),
    "thin": ((2, 12, 7, 17), (3, 12, 2, 3), 1, 0, 2, 1),
    "grouped volumes": ((2, 4, 5, 4, 9), (4, 2, 2, 1, 3), 2, 1, 2, 2),
    "a long filter": ((2, 1, 4099), (1, 1, 131), 1, 3, 1, 1),
    "one result": ((1, 3, 701), (1, 3, 701), 1, 0, 1, 1),
    "many samples": ((67, 2, 23, 19), (2, 1, 3, 3), 1, 1, 1, 2),
    "wide": ((2, 10, 6, 7), (12, 10, 3, 2), 2, 1, 1, 1),
    "several tiles, as they lie": ((3, 20, 9, 8), (72, 20, 2, 3), 1, 0, 2, 1),
    "wide groups": ((2, 24, 40), (20, 12, 5), 3, 2, 2, 2),
    "one tap": ((2, 12, 5, 7), (16, 12, 1, 1), 2, 0, 1, 1),
    "patches": ((2, 3, 8, 12), (16, 3, 4, 4), 4, 0, 1, 1),
}


def whole_numbers(shape, most, seed):
    return torch.randint(-most, most + 1, shape, generator=torch.Generator().manual_seed(seed))


def convolve(x, weight, bias, case, transposed=False):
    *options, groups = CASES[case][2:]
    options = [[own] * (x.dim() - 2) for own in (*options, 0)]
    return torch.convolution(x, weight, bias, *options[:3], transposed, options[3], groups)


def operands(case, transposed, most):
    """The input, weight and bias, and the gradient of the result."""
    shape, of_weight = CASES[case][:2]
    other = convolve(torch.empty(shape), torch.empty(of_weight), None, case).shape
    if transposed:
        shape, other = (
            other,
            convolve(torch.empty(other), torch.empty(of_weight), None, case, True).shape,
        )
    shapes = shape, of_weight, other[1:2], other
    return [whole_numbers(own, most, seed).double() for seed, own in enumerate(shapes)]


def results(case, transposed, x, weight, bias, g):
    inputs = [own.detach().requires_grad_() for own in (x, weight, bias)]
    y = convolve(*inputs, case, transposed)
    return [y.detach(), *torch.autograd.grad(y, inputs, g)]


@each(("dtype", "most"), [(torch.float32, 2**12), (torch.bfloat16, 9), (torch.float16, 11)])
@each("transposed", [False, True])
@each("case", CASES)
def test_results_and_gradients_are_rounded_once(target, case, transposed, dtype, most):
    """Whole numbers make many ties and zeros."""
    given = operands(case, transposed, most)
    expected = [(own + 0).to(dtype) for own in results(case, transposed, *given)]
    moved = [own.to(target, dtype) for own in given]
    channels_last = [
        x.movedim(1, -1).contiguous().movedim(-1, 1) if x.dim() > 1 else x for x in moved
    ]
    with exact_ops.reproducible():
        for own in (moved, channels_last):
            assert_all_same(results(case, transposed, *own), expected)


def test_huge_terms_that_cancel_leave_the_small_ones(target):
    """In the result they come from two channels, and in the weight's gradient from two samples."""
    x, weight, bias, g = operands("thin", False, 99)
    x, g = (own.repeat(9, 1, 1, 1) for own in (x, g))
    weight[:, 1], g[1] = weight[:, 0], g[0]
    x[:, :2], x[:2] = 0, 0
    expected = [own.float() for own in results("thin", False, x, weight, bias, g)]
    x[2:, 0], x[2:, 1], x[0, 2:], x[1, 2:] = 2.0**100, -(2.0**100), 2.0**90, -(2.0**90)
    with exact_ops.reproducible():
        found = results("thin", False, *(own.float().to(target) for own in (x, weight, bias, g)))
    assert_same_bits(found[0][2:], expected[0][2:] + 0)
    assert_same_bits(found[2][:, 2:], expected[2][:, 2:] + 0)


@each("dtype", [torch.bfloat16, torch.float32, torch.float64])
@each("case", ["depthwise", "strided", "grouped volumes", "wide", "wide groups"])
def test_an_infinity_reaches_only_its_own_window(target, case, dtype):
    """In a transposed convolution, and so in the gradient of an input."""
    for which in (0, 1):
        given = operands(case, True, 3)[:3]
        given[which].view(-1)[[0, 17, -1]] = torch.tensor([1, -1, torch.nan]).double() * torch.inf
        expected = scattered(*given, case).to(dtype)
        assert expected.isinf().any()
        with exact_ops.reproducible():
            found = convolve(*(own.to(target, dtype) for own in given), case, True).cpu()
        assert_same_bits(found.nan_to_num(0.5), expected.nan_to_num(0.5))


def scattered(x, weight, bias, case):
    """A transposed convolution by its definition: each input adds its window."""
    stride, padding, dilation, groups = CASES[case][2:]
    sizes, taps = x.shape[2:], weight.shape[2:]
    whole = [(n - 1) * stride + (k - 1) * dilation + 1 for n, k in zip(sizes, taps)]
    y = x.new_zeros(len(x), len(bias), *whole)
    for tap in torch.ones(taps).nonzero().tolist():
        factors = weight[(..., *tap)].view(groups, -1, weight.shape[1], *[1] * len(taps))
        terms = x.unflatten(1, (groups, -1, 1)) * factors
        window = [
            slice(k * dilation, k * dilation + n * stride, stride) for k, n in zip(tap, sizes)
        ]
        y[(..., *window)] += terms.sum(2).flatten(1, 2)
    inner = [slice(padding, n - padding) for n in whole]
    return y[(..., *inner)] + bias.view(-1, *[1] * len(taps))


def test_no_samples(device):
    x, weight, bias, g = (own.float().to(device) for own in operands("depthwise", False, 3))
    with exact_ops.reproducible():
        y, _, of_weight, _ = results("depthwise", False, x[:0], weight, bias, g[:0])
    assert y.shape == g[:0].shape
    assert_same_bits(of_weight, torch.zeros_like(weight))


def test_terms_that_cancel_in_gathered_windows(target):
    x, weight, bias, g = operands("wide", False, 99)
    weight[:, 1], x[:, :2] = weight[:, 0], 0
    x[1], g[1] = x[0], -g[0]
    expected = results("wide", False, x, weight, bias, g)
    x[:, 0], x[:, 1] = 2.0**100, -(2.0**100)
    with exact_ops.reproducible():
        found = results("wide", False, *(own.float().to(target) for own in (x, weight, bias, g)))
    assert_all_same(found, [own.float() + 0 for own in expected])


@each("size", [2.0**32, 2.0**70])
@each(("outputs", "side"), [(20, 44), (72, 12), (136, 44)])
def test_a_weight_gradient_that_is_cut_into_parts(target, outputs, side, size):
    """Two samples cancel in a few outputs, whose results a GPU has to repair after the merge."""
    x, g = (whole_numbers([9, n, side, side], 2**12, n).double() for n in (12, outputs))
    find = partial(torch.nn.grad.conv2d_weight, weight_size=[outputs, 12, 3, 3], padding=1)
    g[0] = g[-1] = g[0] * (torch.arange(outputs) % 67 == 3)[:, None, None]
    x[0] = x[-1] = 0
    expected = find(x, grad_output=g).float()
    x[0] = ordinary(x.shape[1:], torch.float32) * size
    x[-1] = -x[0]
    with exact_ops.reproducible():
        found = find(x.float().to(target), grad_output=g.float().to(target))
    assert_same_bits(found, expected)


@each("groups", [1, 16])
def test_no_copy_is_made_for_each_tap(groups):
    x, weight = torch.ones(2, 16, 64, 64), torch.ones(16, 16 // groups, 7, 7)
    with torch.autograd.profiler.profile(profile_memory=True) as profile, exact_ops.reproducible():
        y = torch.conv2d(x.requires_grad_(), weight.requires_grad_(), None, 1, 3, 1, groups)
        y.backward(y)
    assert max(event.cpu_memory_usage for event in profile.function_events) < 4 * x.nbytes


def test_channels_must_fit():
    image, weight, out = (torch.ones(1, n, 3) for n in (4, 3, 1))
    with pytest.raises(RuntimeError, match="do not fit the groups"):
        torch.ops.exact._routine_into("convolve", [image, weight, torch.ones(0)], [out], [1] * 11)


def test_an_input_whose_rows_overlap(target):
    x = whole_numbers([1, 60], 9, 0).float().to(target).unfold(1, 45, 1)
    weight = whole_numbers([16, 16, 3], 9, 1).float().to(target).requires_grad_()
    with exact_ops.reproducible():
        found = [
            torch.autograd.grad(torch.conv_transpose1d(own, weight).square().sum(), weight)
            for own in (x, x.contiguous())
        ]
    assert_all_same(*found)
