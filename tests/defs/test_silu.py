"""The gate of a transformer's MLP, silu(x) * y, with its division spelt out."""

import torch

from support import DIV, FLOATS, each, ordinary


@each("dtype", FLOATS)
def test_silu_times_y(target, dtype):
    x, y = ordinary([64, 2 * 1024], dtype, target).mul(4).chunk(2, dim=-1)
    # exp varies with the device, so the division is judged on the operands that reach it.
    gate = DIV.check(x, 1 + torch.exp(-x))
    wanted = torch.nn.functional.silu(x.cpu().double()) * y.cpu().double()
    # Four roundings, and exp's error. In float16, exp(-x) overflows where the gate is below 2^-12.
    floor = 2**-12 * y.abs().max().item() if dtype == torch.float16 else 0
    torch.testing.assert_close(
        (gate * y).cpu().double(), wanted, rtol=4 * torch.finfo(dtype).eps, atol=floor
    )
