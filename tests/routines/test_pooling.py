"""Pooling and upsampling, where torch's float64 is exact: whole numbers and short weights."""

import math
from functools import partial

import torch
from torch.nn import functional

import exact_ops
from support import assert_all_same, assert_same_bits, each

LAYERS = {
    "average": partial(functional.avg_pool2d, kernel_size=(2, 4), stride=(1, 3), padding=1),
    "average of volumes": lambda x: functional.avg_pool3d(x[:, :, None].repeat(1, 1, 3, 1, 1), 2),
    "adaptive": partial(functional.adaptive_avg_pool2d, output_size=(2, 3)),
    "max": partial(functional.max_pool2d, kernel_size=3, stride=2, padding=1, ceil_mode=True),
    "dilated max": partial(functional.max_pool2d, kernel_size=2, stride=1, dilation=(2, 3)),
    "nearest": partial(functional.interpolate, size=(19, 5)),
    "bilinear": partial(functional.interpolate, scale_factor=2, mode="bilinear"),
    "bicubic": partial(functional.interpolate, scale_factor=0.5, mode="bicubic"),
}


def whole_numbers(shape):
    return (torch.arange(math.prod(shape)) ** 2 % 1009 % 19 - 9).double().view(*shape)


def results(layer, x):
    y = layer(x := x.detach().requires_grad_())
    return [y.detach() + 0, torch.autograd.grad(y, x, whole_numbers(y.shape).to(y))[0] + 0]


@each("dtype", [torch.float16, torch.float32, torch.float64])
@each("name", LAYERS)
def test_each_result_is_the_real_one_in_either_layout(target, name, dtype):
    x = whole_numbers([3, 11, 16, 12])
    wanted = [y.to(dtype) for y in results(LAYERS[name], x)]
    with exact_ops.reproducible():
        for layout in (torch.contiguous_format, torch.channels_last):
            assert_all_same(
                results(LAYERS[name], x.to(target, dtype, memory_format=layout)), wanted
            )


def test_the_first_largest_element_wins_or_the_last_nan(target):
    nan, inf = torch.nan, torch.inf
    x = torch.tensor([[-inf, -inf, -inf, 1, 2, 2, nan, 5, nan, -0.0, 0, -1]], device=target)
    with exact_ops.reproducible():
        y, indices = functional.max_pool1d(x, 3, return_indices=True)
    assert indices.tolist() == [[0, 4, 8, 9]]
    assert_same_bits(y, torch.tensor([[-inf, 2, nan, -0.0]]), any_nan=True)


@each("length", [1, 5])
def test_huge_shares_that_cancel_leave_the_small_ones(target, length):
    """One element is upsampled, or wins every window."""
    layer = (
        partial(functional.max_pool1d, kernel_size=5, stride=1, padding=2)
        if length > 1
        else partial(functional.interpolate, size=5)
    )
    x = torch.eye(length, device=target)[length // 2]
    g = torch.tensor([2.0**120, 2.0**60, 3, -(2.0**120), -(2.0**60)], device=target)
    with exact_ops.reproducible():
        (found,) = torch.autograd.grad(layer(x.requires_grad_()[None, None]), x, g[None, None])
    assert_same_bits(found, 3 * x.detach())
