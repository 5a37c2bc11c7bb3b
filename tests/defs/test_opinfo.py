"""torch's own samples of shapes and dtypes for these ops."""

import functools

import pytest
import torch

import exact_ops
from exact_ops._core.op import OPS
from support import DTYPES, FUNCTIONS, each

OPINFOS = [
    "div.no_rounding_mode",
    "div.floor_rounding",
    "div.trunc_rounding",
    "floor_divide",
    "remainder",
    "fmod",
    "reciprocal",
    "sqrt",
    "rsqrt",
    "lerp",
    "addcdiv",
    "addcmul",
    *(call.name for call in FUNCTIONS if hasattr(torch, call.name)),
    "nn.functional.silu",
    "nn.functional.gelu",
]


@functools.cache
def opinfos():
    pytest.importorskip("expecttest", reason="torch's OpInfo database imports expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    return {info.full_name: info for info in op_db}


@pytest.mark.slow
@each("name", OPINFOS)
def test_samples(device, name):
    info = opinfos()[name]
    op = OPS[info.name.removeprefix("nn.functional.")]
    checked = 0
    for dtype in DTYPES:
        if not info.supports_dtype(dtype, device.type) or not op.takes(dtype):
            continue
        torch.manual_seed(0)
        for sample in info.sample_inputs(str(device), dtype):
            operands = (sample.input, *sample.args)
            theirs = info.op(*operands, **sample.kwargs)
            ours = op.function(*operands, **sample.kwargs)
            assert (ours.dtype, ours.shape, ours.device) == (
                theirs.dtype,
                theirs.shape,
                theirs.device,
            )
            exact_ops.testing.assert_exact(
                ours, op.name, *operands, strict_nan=True, **sample.kwargs
            )
            checked += 1
    assert checked >= 4


@each("name", ["matmul", "nn.functional.linear", "nn.functional.scaled_dot_product_attention"])
def test_samples_of_products(device, name):
    info, op, checked = opinfos()[name], OPS[name.removeprefix("nn.functional.")], 0
    torch.manual_seed(0)
    for sample in info.sample_inputs(str(device), torch.float32):
        operands, options = (sample.input, *sample.args), sample.kwargs
        if not options.get("dropout_p"):
            ours = op.function(*operands, **options)
            assert ours.shape == info.op(*operands, **options).shape
            exact_ops.testing.assert_exact(ours, op.name, *operands, strict_nan=True, **options)
            checked += 1
    assert checked >= 4
