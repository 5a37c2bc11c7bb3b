"""The gradients of layers.RMSNorm. tests/install/test_hub.py has its results."""

import torch

import exact_ops
from support import each, ordinary

# The CPU's.
PINNED = {torch.float32: "1ce38f3a13a5985e", torch.bfloat16: "cf8049b037c86a22"}


@each("dtype", PINNED)
def test_its_gradients_are_the_same_on_every_device(dtype, target):
    layer, x = exact_ops.layers.RMSNorm(), ordinary([5, 300, 101], dtype, target).requires_grad_()
    layer.weight = ordinary([101], dtype, target, seed=1).requires_grad_()
    layer.variance_epsilon = 1e-5
    gradients = torch.autograd.grad(layer(x), (x, layer.weight), x.flip(0))
    assert exact_ops.digest(gradients)[:16] == PINNED[dtype]
