"""A fast convolution is the fast product of its windows, in which each tap starts a segment."""

from functools import partial

import pytest
import torch
from fast_support import BFLOAT16, lines
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from exact_ops import fast, reproducible
from exact_ops.testing import expected
from support import assert_all_same, assert_same_bits, each, ordinary

# The channels in and out, the side of the kernel, the stride and the padding.
CASES = {
    "one tap": (72, 64, 1, 1, 0),
    "padded": (136, 128, 3, 1, 1),
    "strided": (128, 130, 3, 2, 1),
    "patches": (128, 128, 2, 2, 0),
}

_NOISE = torch.randn(2**20, generator=torch.Generator().manual_seed(0)).to(BFLOAT16)


def operands(case):
    inputs, outputs, side, stride, padding = CASES[case]
    x = lines(2 * 4 * 6, inputs).view(2, 4, 6, inputs).movedim(-1, 1)
    weight = ordinary([outputs, inputs, side, side], BFLOAT16, seed=1)
    convolve = partial(functional.conv2d, stride=stride, padding=padding)
    return convolve, x, weight, ordinary([outputs], BFLOAT16, seed=2)


def in_segments(*taps):
    return torch.cat([functional.pad(x, [0, -x.shape[-1] % 128]) for x in taps], -1)


def by_definition(case, x, weight, bias, g):
    *_, side, stride, padding = CASES[case]
    x, g = (y.movedim(1, -1) for y in (functional.pad(x, [padding] * 4), g))
    taps = [(i, j) for i in range(side) for j in range(side)]
    met = [x[:, i::stride, j::stride][:, : g.shape[1], : g.shape[2]] for i, j in taps]
    y = expected(
        fast.linear, in_segments(*met), in_segments(*(weight[..., i, j] for i, j in taps)), bias
    )
    of_taps = [expected(fast.matmul, g.flatten(0, 2).T, own.flatten(0, 2)) for own in met]
    of_x = torch.zeros_like(x)
    for row in range(stride):
        for column in range(stride):
            own = [(i, j) for i, j in taps if (i % stride, j % stride) == (row, column)]
            shares = [g.new_zeros(*x.shape[:3], g.shape[3]) for _ in own]
            for (i, j), share in zip(own, shares):
                share[:, i::stride, j::stride][:, : g.shape[1], : g.shape[2]] = g
            factors = (
                in_segments(*shares)[:, row::stride, column::stride],
                in_segments(*(weight[..., i, j].T for i, j in own)),
            )
            of_x[:, row::stride, column::stride] = expected(fast.linear, *factors)
    of_x = functional.pad(of_x.movedim(-1, 1), [-padding] * 4)
    return [
        y.movedim(-1, 1),
        of_x,
        torch.stack(of_taps, -1).view(weight.shape),
        g.double().sum([0, 1, 2]).to(BFLOAT16),
    ]


def results(function, *inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    y = function(*inputs)
    return [y.detach(), *torch.autograd.grad(y, inputs, slopes(y))]


def slopes(y):
    return _NOISE[: y.numel()].view(y.shape).to(y.device)


@each("case", CASES)
def test_the_definition_in_either_layout(target, case):
    convolve, x, weight, bias = operands(case)
    wanted = by_definition(case, x, weight, bias, slopes(convolve(x, weight)))
    with reproducible(fast=True):
        for layout in (torch.contiguous_format, torch.channels_last):
            images = [y.to(target, memory_format=layout) for y in (x, weight)]
            assert_all_same(results(convolve, *images, bias.to(target)), wanted)
        assert_same_bits(convolve(images[0][1:], images[1], bias.to(target)), wanted[0][1:])


def test_a_transposed_one_is_the_gradient_of_an_input(device):
    convolve, x, weight, _ = operands("strided")
    x, weight = x.to(device), weight.to(device)
    with reproducible(fast=True):
        y, of_x, of_weight = results(convolve, x, weight)
        transposed = partial(functional.conv_transpose2d, stride=2, padding=1, output_padding=1)
        assert_same_bits(transposed(slopes(y), weight), of_x)
        given = [own.requires_grad_() for own in (slopes(y), weight)]
        assert_all_same(torch.autograd.grad(transposed(*given), given, x), [y, of_weight])


def test_pieces_of_a_large_batch_change_no_bit():
    """Its windows are more than the CPU copies at once."""
    x, weight = ordinary([1, 128, 90, 90], BFLOAT16), ordinary([128, 128, 3, 3], BFLOAT16, seed=1)
    with reproducible(fast=True):
        y, _, of_weight = results(functional.conv2d, x, weight)
        assert_same_bits(y[..., 40:50, :], functional.conv2d(x[..., 40:52, :], weight))
        assert_same_bits(
            of_weight[..., 2, 1],
            fast.matmul(slopes(y)[0].flatten(1), x[0, :, 2:, 1:-1].flatten(1).T),
        )


def test_the_error_is_near_that_of_rounding_once():
    x, weight = (torch.randn(shape).bfloat16() for shape in ([2, 256, 8, 8], [128, 256, 3, 3]))
    with reproducible(fast=True):
        found = results(functional.conv2d, x, weight)
    given = [y.double().requires_grad_() for y in (x, weight)]
    y = functional.conv2d(*given)
    for own, real in zip(
        found, [y, *torch.autograd.grad(y, given, slopes(y).double())], strict=True
    ):
        assert (own - real).norm() <= 1.5 * (real.bfloat16() - real).norm()


def test_every_way_to_call_it_keeps_the_arithmetic(device):
    convolve, *given = operands("padded")
    given = x, weight, bias = [y.to(device) for y in given]
    with reproducible(fast=True):
        wanted = results(convolve, *given)
        tracked = [y.detach().requires_grad_() for y in given]
        y = checkpoint(convolve, *tracked, use_reentrant=False)
        with torch.inference_mode():
            assert_same_bits(convolve(*given), wanted[0])
        with torch.autocast(device.type, BFLOAT16):
            assert_same_bits(convolve(*(own.float() for own in given)), wanted[0])
        assert_same_bits(torch.vmap(convolve, (0, None, None))(*given), wanted[0])
        assert_all_same(torch.func.vjp(convolve, *given)[1](slopes(y)), wanted[1:])
        assert_same_bits(
            torch.autograd.grad(
                convolve(*tracked), tracked[0], slopes(y)[None], is_grads_batched=True
            )[0][0],
            wanted[1],
        )
        options = [1, 1], [1, 1], [1, 1], False, [0, 0], 1
        assert_same_bits(
            torch.ops.aten.convolution.out(*given, *options, out=x.new_empty(0)), wanted[0]
        )
        tangent = torch.func.jvp(lambda own: convolve(own, weight, bias), (x,), (x,))[1]
        assert_same_bits(tangent, convolve(x, weight))
    with reproducible():
        assert not torch.equal(convolve(*given), wanted[0])
        assert_all_same(torch.autograd.grad(y, tracked, slopes(y)), wanted[1:])


@pytest.mark.slow
@pytest.mark.filterwarnings("error:exact_ops:RuntimeWarning")
def test_image_layers_compile_once_for_any_size(device):
    layers = [torch.nn.Conv2d(3, 64, 3, 2, 1), torch.nn.BatchNorm2d(64), torch.nn.Conv2d(64, 64, 1)]
    layers += [
        torch.nn.MaxPool2d(2),
        torch.nn.ConvTranspose2d(64, 4, 3, 2),
        torch.nn.Upsample(None, 2, "bilinear"),
    ]
    model = torch.nn.Sequential(*layers).to(device, BFLOAT16)
    compiled = torch.compile(model, backend="exact_ops", fullgraph=True, dynamic=True)
    with reproducible(fast=True):
        for shape, stance in (([2, 3, 20, 24], "default"), ([5, 3, 36, 28], "fail_on_recompile")):
            x = ordinary(shape, BFLOAT16, device)
            with torch.compiler.set_stance(stance):
                assert_all_same(results(compiled, x), results(model, x))
