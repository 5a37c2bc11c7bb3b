"""CPU tensors whose elements start at any byte, as those mapped from a safetensors file can."""

import pytest
import torch

import exact_ops
from adam_support import check_step
from exact_ops import optim
from exact_ops._core.op import OPS
from exact_ops._oracle.checks import CHECKS
from exact_ops.testing import expected
from support import DIV, FLOATS, assert_same_bits, each, ordinary

pytestmark = pytest.mark.parametrize("target", ["baseline", "avx2", "avx512"], indirect=True)


def misaligned(x):
    if not isinstance(x, torch.Tensor):
        return x
    moved = torch.frombuffer(bytearray(x.nbytes + 1), dtype=x.dtype, offset=1).view(x.shape)
    assert moved.data_ptr() % 2 == 1
    return moved.copy_(x)


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_operands_and_out(target, op):
    for example in CHECKS[op.name].examples:
        for dtype in filter(op.takes, (*FLOATS, torch.int64)):
            tensors = [
                CHECKS[op.name].domain(ordinary([1 << 16], dtype, seed=seed)) for seed in range(3)
            ]
            if example.arranged:
                args = example.arranged(*tensors)
            else:
                given = example.operands or [None] * len(op.positional)
                args = [tensor if x is None else x for x, tensor in zip(given, tensors)]
            options = op.keywords | example.options
            wanted = expected(op.public_name, *args, **options)
            args = [*map(misaligned, args)]
            assert_same_bits(op.function(*args, **options), wanted)
            out = misaligned(torch.zeros_like(wanted))
            op.function(*args, **options, out=out)
            assert_same_bits(out, wanted)


@each("dtype", [torch.bfloat16, torch.float32])
def test_out_too_large_for_the_cache(target, dtype):
    """Stores that bypass the cache fault unless they are aligned."""
    row = ordinary([2003], dtype)
    rows = (17 << 20) // row.nbytes
    out = misaligned(torch.zeros(rows * len(row), dtype=dtype))
    DIV(row.repeat(rows), 3, out=out)
    assert_same_bits(out, DIV.expected(row, 3).repeat(rows))
    exact_ops.tanh(row.repeat(rows), out=out)
    assert_same_bits(out, expected("tanh", row).repeat(rows))


@each("dtype", [torch.bfloat16, torch.float32])
@each("rows", [1, 5, 70])
def test_a_weight_in_either_layout(target, dtype, rows):
    x, weight = ordinary([rows, 131], dtype), misaligned(ordinary([131, 131], dtype, seed=1))
    for laid_out in (weight, weight.T):
        assert_same_bits(exact_ops.linear(x, laid_out), expected("linear", x, laid_out.clone()))


@each("dtype", FLOATS)
def test_an_optimizers_parameter(target, dtype):
    param = misaligned(ordinary([2503], dtype)).requires_grad_()
    param.grad = misaligned(ordinary([2503], dtype, seed=1))
    check_step(optim.AdamW([param]))
