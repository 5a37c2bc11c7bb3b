"""torch's optimizers give one result in the block, whichever of their forms runs."""

import contextlib

import pytest
import torch
from formulas import normal

import exact_ops
from support import assert_all_same, each, ordinary

OPTIMIZERS = {
    "SGD": {"momentum": 0.9, "nesterov": True, "weight_decay": 0.01},
    "Adam": {"amsgrad": True, "weight_decay": 0.01, "maximize": True},
    "AdamW": {},
}


def trained(name, device, dtype=torch.float32, scales=False, block=exact_ops.reproducible, **form):
    weights = [ordinary([9, n], torch.bfloat16, device, n).to(dtype) for n in (1, 300)]
    with block():
        weights = [x.requires_grad_() for x in weights]
        optimizer = getattr(torch.optim, name)(weights, 0.03, **OPTIMIZERS.get(name, {}), **form)
        average = torch.optim.swa_utils.AveragedModel(model := torch.nn.ParameterList(weights))
        scaler = torch.amp.GradScaler(
            torch.device(device).type, 3.0, growth_interval=2, enabled=scales
        )
        for step in range(5):
            optimizer.zero_grad()
            loss = sum(x.sin().square().sum() for x in weights)
            scaler.scale(loss * (torch.inf if scales and step == 2 else 1)).backward()
            if step % 2:
                scaler.unscale_(optimizer)
                torch.nn.utils.clip_grad_norm_(weights, 3)
                torch.nn.utils.clip_grad_value_(weights, 0.1)
            scaler.step(optimizer)
            scaler.update()
            average.update_parameters(model)
    return [*weights, *average.parameters()]


@pytest.mark.parametrize(
    ("dtype", "scales"), [(torch.float32, False), (torch.float32, True), (torch.bfloat16, False)]
)
@each("name", OPTIMIZERS)
def test_every_form_has_the_same_bits(name, dtype, scales, device):
    wanted = trained(name, "cpu", dtype, scales)
    for form in ({}, {"foreach": False}, {"foreach": True}, {"fused": True}):
        assert_all_same(trained(name, device, dtype, scales, **form), wanted)


@each("name", [*OPTIMIZERS, "Adadelta", "Adagrad", "Adamax", "NAdam", "RAdam", "RMSprop"])
def test_the_default_form_is_alike_everywhere_and_near_float64(name, device):
    ours = trained(name, device)
    assert_all_same(ours, trained(name, "cpu", foreach=False))
    for own, real in zip(ours, trained(name, "cpu", torch.float64, block=contextlib.nullcontext)):
        assert (own.cpu() - real).norm() < 1e-6 * real.norm()


def test_our_own_optimizer_runs_as_outside_the_block(device):
    def stepped():
        x = normal([99]).to(device).requires_grad_()
        x.grad = normal([99], 1).to(device)
        exact_ops.optim.AdamW([x]).step()
        return [x]

    assert_all_same(exact_ops.reproducible()(stepped)(), stepped())
