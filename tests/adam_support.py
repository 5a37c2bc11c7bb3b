"""What the optimizer's tests share: its definition, written with the referee's operations."""

import torch

from exact_ops.testing import expected
from support import SIGNED, assert_same_bits, ordinary


def _one_nan(tensor):
    integer = SIGNED[tensor.element_size()]
    bits = tensor.view(integer).masked_fill(tensor.isnan(), torch.iinfo(integer).max)
    return bits.view(tensor.dtype)


def defined_step(state, g, group):
    """`state` holds CPU tensors under torch's names, and the parameter under "param"."""
    p, m, v = state["param"], state["exp_avg"], state["exp_avg_sq"]
    lr, eps, wd = (float(group[name]) for name in ("lr", "eps", "weight_decay"))
    beta1, beta2 = map(float, group["betas"])
    t = float(state["step"] + 1)
    compute = torch.promote_types(p.dtype, torch.float32)

    def fma(*operands):
        wide = (x.to(compute) if isinstance(x, torch.Tensor) else x for x in operands)
        return expected("fma", *wide).to(p.dtype)

    if group["maximize"]:
        g = -g
    if wd != 0 and group["decoupled_weight_decay"]:
        p = fma(p, 1 - lr * wd, -0.0)
    elif wd != 0:
        g = fma(wd, p, g)
    m = expected("lerp", m, g, 1 - beta1)
    v = expected("addcmul", fma(v, beta2, -0.0), g, g, value=1 - beta2)
    after = {"exp_avg": m, "exp_avg_sq": v}
    if group["amsgrad"]:
        highest = state["max_exp_avg_sq"]
        v = after["max_exp_avg_sq"] = torch.where((highest > v) | highest.isnan(), highest, v)
    d = expected("div", expected("sqrt", v), (1 - beta2**t) ** 0.5)
    after["param"] = expected("addcdiv", p, m, fma(d, 1, eps), value=-(lr / (1 - beta1**t)))
    return {name: _one_nan(x) for name, x in after.items()} | {"step": state["step"] + 1}


def params_of(optimizer):
    return [param for group in optimizer.param_groups for param in group["params"]]


def snapshot(optimizer):
    """For each parameter, CPU copies of it and of its state."""
    return [
        {
            name: x.detach().to("cpu", copy=True)
            for name, x in ({"param": param} | optimizer.state.get(param, {})).items()
        }
        for param in params_of(optimizer)
    ]


def assert_same_snapshot(actual, wanted, any_nan=False):
    for own, other in zip(actual, wanted, strict=True):
        assert own.keys() == other.keys()
        for name in own:
            assert_same_bits(own[name], other[name], any_nan)


def defined_snapshot(optimizer):
    """What the next step has to leave."""
    groups = [group for group in optimizer.param_groups for _ in group["params"]]
    wanted = []
    for param, group, state in zip(params_of(optimizer), groups, snapshot(optimizer)):
        if param.grad is not None:
            zeros = torch.zeros_like(state["param"])
            first = dict.fromkeys(["exp_avg", "exp_avg_sq", "max_exp_avg_sq"], zeros)
            first["step"] = torch.tensor(0.0)
            state = defined_step(first | state, param.grad.cpu(), group)
        wanted.append(state)
    return wanted


def check_step(optimizer, step=None):
    """Takes a step, and compares everything that it may touch with the definition."""
    wanted = defined_snapshot(optimizer)
    grads = [(p.grad, p.grad.clone()) for p in params_of(optimizer) if p.grad is not None]
    (step or optimizer.step)()
    assert_same_snapshot(snapshot(optimizer), wanted)
    for grad, before in grads:
        assert_same_bits(grad, before)


def make_params(shapes, dtype=torch.float32, device="cpu"):
    return [
        ordinary(shape, dtype, device, seed).requires_grad_() for seed, shape in enumerate(shapes)
    ]


def set_grads(params, step=0):
    for i, param in enumerate(params):
        param.grad = ordinary(param.shape, param.dtype, param.device, 1000 * (step + 1) + i)


def check_steps(optimizer, count=3):
    for step in range(count):
        set_grads(params_of(optimizer), step)
        check_step(optimizer)
