"""A GPU cuts large jobs into parts, and repairs a few of their results. Small cases reach little of
that, so these compare it with the CPU at the sizes of real models."""

import copy
from functools import partial

import pytest
import torch
from torch import nn

import exact_ops
from support import assert_all_same, each

# Each layer, and the shape of its input.
LAYERS = {
    "stem": (partial(nn.Conv2d, 3, 96, 7, 2, 3), (8, 3, 112, 112)),
    "3 by 3": (partial(nn.Conv2d, 128, 136, 3, 1, 1), (24, 128, 28, 28)),
    "1 by 1": (partial(nn.Conv2d, 256, 72, 1), (24, 256, 28, 28)),
    "grouped": (partial(nn.Conv2d, 48, 160, 3, 2, 1, groups=2), (16, 48, 56, 56)),
    "transposed": (partial(nn.ConvTranspose2d, 130, 40, 4, 2, 1), (8, 130, 28, 28)),
    "depthwise": (partial(nn.Conv2d, 96, 96, 7, 1, 3, groups=96), (8, 96, 56, 56)),
    "speech": (partial(nn.Conv1d, 80, 384, 3, 1, 1), (6, 80, 3000)),
    "batch norm": (partial(nn.BatchNorm2d, 96), (16, 96, 56, 56)),
    "group norm": (partial(nn.GroupNorm, 32, 96), (16, 96, 56, 56)),
    "narrow linear": (partial(nn.Linear, 96, 72), (40, 1000, 96)),
    "wide linear": (partial(nn.Linear, 768, 3072), (4, 197, 768)),
}


@pytest.mark.slow
@each("cancels", [False, True])
@each(("dtype", "fast"), [(torch.float32, False), (torch.bfloat16, False), (torch.bfloat16, True)])
@each("name", LAYERS)
def test_a_gpu_has_the_bits_of_the_cpu(gpu, name, dtype, fast, cancels):
    torch.manual_seed(0)
    make, shape = LAYERS[name]
    layer, x = make(), torch.randn(shape)
    g = torch.randn_like(layer(x))
    if cancels:  # in the gradients of the parameters
        x[-1], g[-1] = x[0].mul_(2**12), -g[0]
    found = []
    for device in ("cpu", gpu):
        own = copy.deepcopy(layer).to(device, dtype)
        inputs, slopes = x.to(device, dtype, copy=True).requires_grad_(), g.to(device, dtype)
        with exact_ops.reproducible(fast=fast):
            y = own(inputs)
            found.append([y.detach(), *torch.autograd.grad(y, [inputs, *own.parameters()], slopes)])
    assert_all_same(*found)
