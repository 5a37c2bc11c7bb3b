"""What the optimizers refuse, and that a refused step changes nothing."""

import math

import pytest
import torch

from adam_support import (
    assert_same_snapshot,
    check_steps,
    make_params,
    params_of,
    set_grads,
    snapshot,
)
from exact_ops import optim
from support import each, ordinary


@each("name", ["Adam", "AdamW"])
@each("option", ["fused", "capturable", "differentiable"])
def test_option_that_asks_for_other_bits(name, option):
    make, message = getattr(optim, name), rf"exact_ops\.optim\.{name}: {option}=True cannot keep"
    with pytest.raises(ValueError, match=message):
        make(make_params([[3]]), **{option: True})
    optimizer = make(make_params([[3]]))
    with pytest.raises(ValueError, match=message):
        optimizer.add_param_group({"params": make_params([[3]]), option: True})
    assert len(optimizer.param_groups) == 1


@each("options", [{"lr": -1}, {"eps": -1}, {"betas": (1.0, 0.5)}, {"weight_decay": -1}])
def test_torchs_checks_of_the_arguments(options):
    with pytest.raises(ValueError, match="Invalid"):
        optim.AdamW(make_params([[3]]), **options)


def assert_refused(optimizer, message, kind=RuntimeError):
    def versions():
        return [
            x._version
            for p in params_of(optimizer)
            for x in (p, *optimizer.state.get(p, {}).values())
        ]

    before = snapshot(optimizer), versions(), len(optimizer.state)
    with pytest.raises(kind, match=rf"^exact_ops\.optim\.AdamW: .*{message}"):
        optimizer.step()
    assert_same_snapshot(snapshot(optimizer), before[0])
    assert (versions(), len(optimizer.state)) == before[1:]


def ready_to_step(device):
    """Its first group is in order, on the CPU; one parameter there has no state yet."""
    groups = [make_params([[40]]), make_params([[4, 6]], device=device)]
    optimizer = optim.AdamW([{"params": params} for params in groups])
    check_steps(optimizer, 1)
    optimizer.param_groups[0]["params"] += make_params([[3]])
    set_grads(params_of(optimizer))
    return optimizer, groups[1][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fused": True}, "fused=True"),
        ({"differentiable": True}, "differentiable=True"),
        ({"betas": (0.9, 1.0)}, "betas must be at least 0 and below 1"),
        ({"lr": math.nan}, "lr must be a number, not nan"),
        ({"eps": "1e-8"}, "eps must be a number"),
        ({"weight_decay": None}, "weight_decay must be a number"),
        ({"lr": torch.ones(2)}, "lr must have one element"),
    ],
)
def test_bad_option_set_later(device, options, message):
    optimizer, _ = ready_to_step(device)
    optimizer.param_groups[1].update(options)
    assert_refused(optimizer, message, ValueError)


def test_amsgrad_switched_on_later(device):
    optimizer, _ = ready_to_step(device)
    optimizer.param_groups[1]["amsgrad"] = True
    assert_refused(optimizer, "state or group has no 'max_exp_avg_sq'")


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("exp_avg", lambda x: x.double(), r"exp_avg of a float32 \[4, 6\] parameter is float64"),
        ("exp_avg_sq", lambda x: x.T, r"exp_avg_sq .* is float32 \[6, 4\]"),
        ("exp_avg", lambda x: x[0].expand(4, 6), "overlaps itself"),
        ("step", lambda x: x.long(), "step .* must be one float32 or float64 element"),
        ("step", lambda x: x.repeat(2), "step .* must be one float32 or float64 element"),
        ("step", lambda x: -x, "step .* is negative or NaN"),
    ],
)
def test_bad_state(device, name, spoil, message):
    optimizer, param = ready_to_step(device)
    optimizer.state[param][name] = spoil(optimizer.state[param][name])
    assert_refused(optimizer, message)


def test_state_on_another_device(gpu):
    optimizer, param = ready_to_step(gpu)
    optimizer.state[param]["exp_avg"] = optimizer.state[param]["exp_avg"].cpu()
    assert_refused(optimizer, f"exp_avg .* is on cpu, not on {gpu}")


def test_sparse_gradient(device):
    optimizer, param = ready_to_step(device)
    param.grad = param.grad.to_sparse()
    assert_refused(optimizer, "sparse_coo tensors are not supported")


def test_gradient_of_another_dtype(device):
    optimizer, param = ready_to_step(device)
    param.grad_dtype = None
    param.grad = param.grad.bfloat16()
    assert_refused(optimizer, r"grad of a float32 \[4, 6\] parameter is bfloat16")


def test_gradient_whose_storage_was_freed(device):
    optimizer, param = ready_to_step(device)
    param.grad.untyped_storage().resize_(0)
    assert_refused(optimizer, "was it freed")


@pytest.mark.parametrize(
    ("dtype", "message"),
    [(torch.complex64, "ComplexFloat is not supported"), (torch.int32, "not floating-point")],
)
def test_parameter_of_another_kind(device, dtype, message):
    optimizer, _ = ready_to_step(device)
    param = torch.ones(3, dtype=dtype, device=device)
    param.grad = torch.ones_like(param)
    optimizer.add_param_group({"params": [param]})
    assert_refused(optimizer, message)


def test_wrapper_subclass():
    pytest.importorskip("expecttest")
    from torch.testing._internal.two_tensor import TwoTensor

    param = torch.nn.Parameter(TwoTensor(torch.ones(2), torch.ones(2)))
    param.grad = torch.ones_like(param)
    optimizer = optim.AdamW([param])
    with pytest.raises(RuntimeError, match="TwoTensor parameters are not supported"):
        optimizer.step()
    assert param.a.tolist() == [1, 1]
    assert not optimizer.state


def test_device_without_a_back_end():
    params = [*make_params([[3]]), torch.ones(3, device="meta")]
    set_grads(params)
    optimizer = optim.AdamW(params)
    with pytest.raises(RuntimeError, match="AdamW: there is no back end for meta tensors"):
        optimizer.step()
    assert not optimizer.state
    assert params[0].equal(ordinary([3]))


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.detach()[1:, 2], lambda x: x.grad[2]])
def test_parameter_that_shares_memory(device, view):
    optimizer, param = ready_to_step(device)
    other = view(param)
    other.grad = torch.ones_like(other)
    optimizer.param_groups[1]["params"].append(other)
    assert_refused(optimizer, "shares memory with")


def test_operator_checks_the_lengths_of_its_lists():
    p, g, m, v, step = *(torch.ones(3) for _ in range(4)), torch.zeros(())
    good = [[p], [g], [m], [v], [], [step], [0], *[[0.5]] * 5, *[[False]] * 3]
    for position, bad in [(1, []), (4, [v]), (6, [1]), (6, [-1]), (8, []), (13, [True])]:
        arguments = [*good[:position], bad, *good[position + 1 :]]
        with pytest.raises(RuntimeError, match="lists do not agree"):
            torch.ops.exact._adam_step(*arguments, False)
    torch.ops.exact._adam_step(*good, True)
    assert (step, p[0]) == (0, 1)
    torch.ops.exact._adam_step(*good, False)
    assert step == 1
    assert p[0] < 1


@each("name", ["step", "exp_avg", "exp_avg_sq"])
@each("value", [5, 5.0, None])
def test_state_that_is_no_tensor(name, value):
    optimizer, param = ready_to_step("cpu")
    before = snapshot(optimizer)
    state = optimizer.state[param]
    kept, state[name] = state[name], value
    with pytest.raises(RuntimeError, match=rf"^exact_ops\.optim\.AdamW: {name} must be a tensor"):
        optimizer.step()
    state[name] = kept
    assert_same_snapshot(snapshot(optimizer), before)
