"""Conversions from and to float64 inside a kernel. SYCL's are written in integer arithmetic."""

import torch

from exact_ops._oracle.samples import Sampler
from support import DIV, FLOATS, FLOOR, INTEGERS, assert_same_bits, each, specials, structured

COUNT = 1 << 16


def test_float64_operand_is_rounded_once_to_float32(target):
    draw = Sampler(COUNT)
    below = draw.structured(torch.float32)
    midpoints = (below.double() + below.nextafter(below * torch.inf).double()) / 2
    beside_the_limits = draw.floats(
        torch.float64, draw.one_of(draw.between(-153, -124), draw.between(126, 129))
    )
    groups = (midpoints, draw.nudged(midpoints), beside_the_limits, specials(torch.float64))
    x = torch.cat([*groups, draw.structured(torch.float64)])
    # A float64 operand of a float32 result is 0-dim, except for the native operator.
    result = torch.ops.exact._div(x.to(target), torch.tensor(1.0), torch.float32)
    assert_same_bits(result, DIV.expected(x.float(), 1))


@each("dtype", [*FLOATS[:3], *INTEGERS])
def test_result_is_cast_to_a_float64_out(target, dtype):
    (x,) = structured(COUNT, dtype, "cpu", 1)
    if dtype == torch.int64:
        x = torch.cat([x, x >> 10 << 10 | 512])  # ties, from 2^62 up
    out = torch.empty_like(x, dtype=torch.float64, device=target)
    (DIV if dtype in FLOATS else FLOOR)(x.to(target), 1, out=out)
    assert_same_bits(out, DIV.expected(x.double(), 1))
