"""What the tests of the products and attention share."""

import torch

import exact_ops
from exact_ops._oracle import product_cases
from exact_ops.testing import expected
from support import assert_same_bits, ordinary

KINDS = {kind.__name__.strip("_"): k for k, kind in enumerate(product_cases.KINDS)}
CUDA_PATHS = ("tiles", "single_rows", "few_rows", "portable_int8", "int8")
ATTENTION = "scaled_dot_product_attention"


def on_each_path(device, function):
    """Its result by each of the device's paths, and by the automatic choice last."""
    results = []
    for path in CUDA_PATHS if device.type == "cuda" else ():
        try:
            torch.ops.exact._cuda_product_path(path)
        except RuntimeError as error:
            if "this GPU lacks" in str(error):
                continue
            raise
        try:
            results.append((path, function()))
        finally:
            torch.ops.exact._cuda_product_path("automatic")
    return [*results, ("automatic", function())]


def assert_on_each_path(wanted, name, *args, **options):
    function = getattr(exact_ops, name)
    for path, result in on_each_path(args[0].device, lambda: function(*args, **options)):
        try:
            assert_same_bits(result, wanted)
        except AssertionError as error:
            raise AssertionError(f"{path}: {error}") from None
    return result


def checked(name, *args, **options):
    return assert_on_each_path(expected(name, *args, **options), name, *args, **options)


def factors(kind, shape, dtype, device="cpu"):
    """a, and b as linear takes it."""
    return [x.to(device) for x in product_cases.factors(dtype, shape, KINDS[kind])]


def attend(ops, *args, **options):
    return getattr(ops, ATTENTION)(*args, **options)


# For x of shape [..., 4, 5, 6], y of the same, w of [5, 6] and b of [5]. `ops` is a namespace.
USES = {
    "matmul": lambda ops, x, y, w, b: ops.matmul(x, y.mT),
    "matmul, broadcast": lambda ops, x, y, w, b: ops.matmul(x[..., :1, :, :].mT, y[0]),
    "matrix by batch": lambda ops, x, y, w, b: ops.matmul(w, x.mT),
    "vector by batch": lambda ops, x, y, w, b: ops.matmul(b, x),
    "batch by vector": lambda ops, x, y, w, b: ops.matmul(x.mT, b),
    "dot": lambda ops, x, y, w, b: ops.matmul(b, w[:, 0]),
    "linear": lambda ops, x, y, w, b: ops.linear(x, w, b),
    "linear of vectors": lambda ops, x, y, w, b: ops.linear(x, w[1], b[0]),
    "attention": lambda ops, x, y, w, b: attend(ops, x, y, w, is_causal=True),
    "attention, grouped": lambda ops, x, y, w, b: attend(
        ops, x, y[..., :2, :, :], y[..., 2:, :, :], b[None], scale=0.3, enable_gqa=True
    ),
    "attention, masked": lambda ops, x, y, w, b: attend(ops, x, y, -y, w[:, :5]),
}


def operands_of_uses(dtype=torch.float32, device="cpu", batch=3):
    shapes = ([batch, 4, 5, 6], [batch, 4, 5, 6], [5, 6], [5])
    return [ordinary(shape, dtype, device, seed) for seed, shape in enumerate(shapes)]
