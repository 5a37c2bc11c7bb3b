"""Products whose results cancel or whose elements have outliers, which take a finer estimate."""

import torch

from exact_ops.testing import expected
from product_support import assert_on_each_path, checked
from support import each


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def orthogonal(rows, side):
    q = torch.linalg.qr(normal(side, side)).Q
    return q[:rows], q


def hadamard(rows, side):
    h = torch.full([1, 1], 2048**-0.5)
    while len(h) < side:
        h = torch.kron(torch.tensor([[1.0, 1], [1, -1]]), h)
    return h[:rows], h


def outliers(rows, side):
    return [
        x * torch.where(x.flip(0) > 2.5, 3000, 1) for x in (normal(rows, side), normal(side, side))
    ]


def uneven(rows, side):
    """Orthogonal lines of all sizes. Some are zero, and some are too large to be split."""
    a, b = orthogonal(rows, side)
    a, b = (x * 2.0 ** (torch.arange(len(x)) * 37 % 150 - 110)[:, None] for x in (a, b))
    a[3], b[-1] = 0, b[-1] * 2.0**110
    return a, b


@each("dtype", [torch.float32, torch.bfloat16])
@each("data", [orthogonal, hadamard, outliers, uneven])
def test_each_result_is_rounded_once(target, data, dtype):
    a, b = (x.to(target, dtype) for x in data(70, 128))
    wanted = checked("linear", a, b, b[0], out_dtype=torch.float32)
    assert_on_each_path(
        wanted, "linear", a.T.contiguous().T, b.T.contiguous().T, b[0], out_dtype=torch.float32
    )
    checked("linear", a, b)
    checked("linear", a[:3], b)


def test_a_run_of_tiles_that_cancel(device):
    """The CPU goes straight to the finer product after the first, until that is not needed."""
    a, b = orthogonal(9, 64)
    checked("linear", a.to(device), torch.cat([b[9:].repeat(16, 1), normal(900, 64), b]).to(device))


@each("dtype", [torch.float32, torch.bfloat16])
def test_a_batch_of_other_data_in_each_product(gpu, dtype):
    a, b = (
        torch.stack(own).to(gpu, dtype)
        for own in zip(orthogonal(70, 128), outliers(70, 128), hadamard(70, 128))
    )
    checked("matmul", a.expand(2, -1, -1, -1), b.mT)


@each("dtype", [torch.float32, torch.float16])
def test_more_terms_than_an_int32_holds_products_of_bytes(gpu, dtype):
    a, b = normal(3, 70_001).to(gpu, dtype), normal(5, 70_001).to(gpu, dtype)
    a[1], b[2] = -1, -1
    assert_on_each_path(expected("linear", a, b), "linear", a, b)
