"""Fake quantisation rounds the real quotient once, and trains as torch's does."""

import copy
import math
from fractions import Fraction

import pytest
import torch
from routine_calls import normal
from torch.ao import quantization
from torch.ao.quantization._learnable_fake_quantize import _LearnableFakeQuantize

import exact_ops
from support import assert_same_bits, each

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Please use quant_min")


@each("dtype", [torch.float32, torch.bfloat16])
def test_ties_and_saturation(target, dtype):
    scale = torch.tensor(0.1).item()
    x = torch.cat([(torch.arange(-30, 30) + 0.5) * scale, torch.tensor([3e38, -3e38, -0.0])]).to(
        dtype
    )
    codes = [round(Fraction(y) / Fraction(scale)) + 3 for y in x.tolist()]
    wanted = ((torch.tensor([min(max(k, -16), 15) - 3 for k in codes]) * scale).float()).to(dtype)
    with exact_ops.reproducible():
        given = x.to(target).requires_grad_()
        found = torch.fake_quantize_per_tensor_affine(given, 0.1, 3, -16, 15)
        (slopes,) = torch.autograd.grad(found.sum(), given)
        assert (
            torch.fake_quantize_per_tensor_affine(given * math.nan, 0.1, 3, -16, 15).isnan().all()
        )
    assert_same_bits(found, wanted)
    assert slopes.tolist() == [-16 <= k <= 15 for k in codes]


def learnable(**options):
    module = _LearnableFakeQuantize(**options, quant_min=0, quant_max=15, scale=0.2, zero_point=7.0)
    return module.enable_param_learning()


SIGNED = {"dtype": torch.qint8, "quant_min": -128, "quant_max": 127}
BY_CHANNEL = {"observer": quantization.MovingAveragePerChannelMinMaxObserver}
FUSED = quantization.FusedMovingAvgObsFakeQuantize
MODULES = {
    "moving average": quantization.FakeQuantize,
    "by channel": lambda: quantization.FakeQuantize(**BY_CHANNEL, qscheme=torch.per_channel_affine),
    "histogram": quantization.default_histogram_fake_quant,
    "float zero points": quantization.default_embedding_fake_quant,
    "fused": FUSED,
    "fused, symmetric": lambda: FUSED(**SIGNED, qscheme=torch.per_tensor_symmetric),
    "fused, by channel": lambda: FUSED(**SIGNED, **BY_CHANNEL, qscheme=torch.per_channel_affine),
    "learnable": lambda: learnable(observer=quantization.MovingAverageMinMaxObserver),
    "learnable, by channel": lambda: learnable(
        **BY_CHANNEL, channel_len=5, qscheme=torch.per_channel_affine
    ),
}


@each("name", MODULES)
def test_observers(device, name):
    def outcome(device):
        module, found = copy.deepcopy(start).to(device), []
        for step in range(3):
            x = (normal([5, 40], step) * (step + 1)).to(device).requires_grad_()
            y = module(x)
            inputs = [x, *(z for z in module.parameters() if z.requires_grad)]
            found += [y, *torch.autograd.grad(y, inputs, normal([5, 40], 9).to(device))]
        return [z.detach().cpu() for z in (*found, module.scale, module.zero_point)]

    start = MODULES[name]()
    with exact_ops.reproducible():
        ours = outcome(device)
        assert exact_ops.digest(ours) == exact_ops.digest(outcome("cpu"))
    for own, other in zip(ours, outcome("cpu"), strict=True):
        assert (own - other).double().norm() <= 1e-5 * other.double().norm()
