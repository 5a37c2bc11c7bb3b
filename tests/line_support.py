"""What the tests of the sums and the row-wise ops share."""

import math

import torch

import exact_ops
from exact_ops._oracle import line_cases
from exact_ops._oracle.samples import Sampler
from support import ordinary

SHORT_FLOATS = (torch.float16, torch.bfloat16, torch.float32)


def checked(name, *args, **options):
    result = getattr(exact_ops, name)(*args, **options)
    exact_ops.testing.assert_exact(result, name, *args, strict_nan=True, **options)
    return result


def summands(rows, length, dtype, device="cpu", first=0):
    """13 rows have every kind of difficulty."""
    draw = Sampler(rows * length, length)
    return line_cases.summands(draw, dtype, (rows, length), first).to(device)


def activations(rows, length, dtype, device="cpu", first=0):
    """11 rows have every kind of difficulty."""
    draw = Sampler(rows * length, length)
    return line_cases.activations(draw, dtype, (rows, length), first).to(device)


def layouts(x):
    """The same values in several layouts. The gaps hold NaN or 99, so reading one shows."""
    backwards = [*reversed(range(x.dim()))]
    yield x
    yield x.permute(backwards).contiguous().permute(backwards)
    for extra, step in ((1, 1), (3, 2)):
        sizes = [size * step + extra for size in x.shape]
        wider = x.new_full(sizes, math.nan if x.is_floating_point() else 99)
        yield wider[(slice(extra, None, step),) * x.dim()].copy_(x)


INDEX = (3, 0, 3, 3, 1)
# Sample calls. x and y have the shape [..., 5, 6], and w and b [6]. `ops` is a module, such as
# exact_ops or torch.
USES = {
    "sum": lambda ops, x, y, w, b: ops.sum(x, -1),
    "sum of all": lambda ops, x, y, w, b: ops.sum(x),
    "sum, widened": lambda ops, x, y, w, b: ops.sum(x, (-1, -2), True, dtype=torch.float64),
    "mean": lambda ops, x, y, w, b: ops.mean(x, [-2], keepdim=True),
    "cumsum": lambda ops, x, y, w, b: ops.cumsum(x, -2),
    "index_add": lambda ops, x, y, w, b: ops.index_add(
        x, -2, torch.tensor(INDEX, device=x.device), y, alpha=0.75
    ),
    "softmax": lambda ops, x, y, w, b: ops.softmax(x, -1),
    "log_softmax": lambda ops, x, y, w, b: ops.log_softmax(x, dim=-2),
    "rms_norm": lambda ops, x, y, w, b: ops.rms_norm(x, x.shape[-1:], w, 1e-6),
    "rms_norm, bare": lambda ops, x, y, w, b: ops.rms_norm(x, x.shape[-2:], eps=0.5),
    "layer_norm": lambda ops, x, y, w, b: ops.layer_norm(x, [6], w, b),
    "layer_norm, bias": lambda ops, x, y, w, b: ops.layer_norm(x, [6], bias=b, eps=0.25),
}


def operands_of_uses(dtype=torch.float32, device="cpu", batch=3):
    shapes = ([batch, 5, 6], [batch, 5, 6], [6], [6])
    return [ordinary(shape, dtype, device, seed) for seed, shape in enumerate(shapes)]


def gradient_for(result):
    return ordinary(result.shape, torch.bfloat16, result.device, seed=9).to(result.dtype)


def gradients(function, operands, g=gradient_for, **options):
    """The result, and the gradients of the operands that it depends on."""
    leaves = [x.detach().requires_grad_() for x in operands]
    result = function(*leaves)
    found = torch.autograd.grad(result, leaves, g(result), allow_unused=True, **options)
    return [result, *(x for x in found if x is not None)]
