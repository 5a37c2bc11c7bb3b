"""torch's own samples of shapes and dtypes for these ops."""

import functools

import pytest
import torch

import exact_ops
from support import DTYPES, each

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
]


@functools.cache
def opinfos():
    pytest.importorskip("expecttest", reason="torch's OpInfo database imports expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    return {info.full_name: info for info in op_db}


@each("name", OPINFOS)
def test_samples(device, name):
    info = opinfos()[name]
    float_only = name in ("lerp", "addcdiv", "addcmul")
    checked = 0
    for dtype in DTYPES:
        if not info.supports_dtype(dtype, device.type) or (
            float_only and not dtype.is_floating_point
        ):
            continue
        torch.manual_seed(0)
        for sample in info.sample_inputs(str(device), dtype):
            operands = (sample.input, *sample.args)
            theirs = info.op(*operands, **sample.kwargs)
            ours = getattr(exact_ops, info.name)(*operands, **sample.kwargs)
            assert (ours.dtype, ours.shape, ours.device) == (
                theirs.dtype,
                theirs.shape,
                theirs.device,
            )
            exact_ops.testing.assert_exact(
                ours, info.name, *operands, strict_nan=True, **sample.kwargs
            )
            checked += 1
    assert checked >= 4
