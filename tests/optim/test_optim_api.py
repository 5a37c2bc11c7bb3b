"""The optimizers as drop-ins for torch's: interface, checkpoints and the tools around them."""

import copy
import inspect
import io
import pickle

import pytest
import torch

from adam_support import (
    assert_same_snapshot,
    check_step,
    check_steps,
    make_params,
    params_of,
    set_grads,
    snapshot,
)
from exact_ops import optim
from support import assert_same_bits, each, ordinary

NAMES = ["Adam", "AdamW"]
SHAPES = [[33], [4, 20]]


def reloaded(state_dict, **options):
    file = io.BytesIO()
    torch.save(state_dict, file)
    file.seek(0)
    return torch.load(file, **options)


def copies(optimizer):
    return [param.detach().clone().requires_grad_() for param in params_of(optimizer)]


@each("name", NAMES)
def test_arguments_and_defaults_are_torchs(name):
    ours, theirs = getattr(optim, name), getattr(torch.optim, name)
    assert issubclass(ours, theirs)
    assert inspect.signature(ours) == inspect.signature(theirs)
    assert ours(make_params(SHAPES)).defaults == theirs(make_params(SHAPES)).defaults


@each("name", NAMES)
def test_each_class_has_its_own_weight_decay(device, name):
    optimizer = getattr(optim, name)(make_params(SHAPES, device=device), weight_decay=0.1)
    assert optimizer.param_groups[0]["decoupled_weight_decay"] == (name == "AdamW")
    check_steps(optimizer)


@each("foreach", [True, False])
def test_foreach_changes_nothing(device, foreach):
    check_steps(optim.AdamW(make_params(SHAPES, device=device), foreach=foreach))


@each("shape", [[], [1, 1]])
def test_tensor_options_are_read_as_python_floats(device, shape):
    lr, *betas = (torch.full(shape, x, device=device) for x in (0.01, 0.8, 0.99))
    optimizer = optim.AdamW(make_params(SHAPES, torch.float64, device), lr=lr, betas=betas)
    check_steps(optimizer)
    lr.mul_(0.3)
    check_steps(optimizer)


def test_no_gradient_means_no_state(device):
    optimizer = optim.AdamW([{"params": make_params(SHAPES, device=device)}, {"params": []}])
    check_step(optimizer)
    assert not optimizer.state


def test_group_added_later_counts_from_one(device):
    optimizer = optim.AdamW(make_params(SHAPES, device=device))
    check_steps(optimizer)
    optimizer.add_param_group({"params": make_params([[7]], device=device), "lr": 0.5})
    check_steps(optimizer, 1)
    assert [state["step"].item() for state in optimizer.state.values()] == [4, 4, 1]


def test_closure_and_hooks_run_once(device):
    (param,) = make_params([[5]], device=device)
    optimizer, calls = optim.AdamW([param]), []
    optimizer.register_step_pre_hook(lambda *_: calls.append("before"))
    optimizer.register_step_post_hook(lambda *_: calls.append("after"))

    def closure():
        calls.append("closure")
        param.sum().backward()
        return 1.5

    with torch.no_grad():
        assert optimizer.step(closure) == 1.5
    assert calls == ["before", "closure", "after"]
    assert optimizer.state[param]["step"] == 1


def test_autograd_sees_the_write(device):
    (param,) = make_params([[5]], device=device)
    optimizer = optim.AdamW([param], amsgrad=True)
    check_steps(optimizer, 1)
    versions = [x._version for x in optimizer.state[param].values()]
    loss = (param * param).sum()
    optimizer.step()
    assert [x._version - 1 for x in optimizer.state[param].values()] == versions
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_lazy_copy_of_a_parameter_keeps_its_values(device):
    (param,) = make_params([[5]], device=device)
    before, lazy = param.detach().clone(), param.detach()._lazy_clone()
    check_steps(optim.AdamW([param]), 1)
    assert_same_bits(lazy, before)


@pytest.mark.filterwarnings("error")
def test_scheduler_of_lr_and_beta1(device):
    optimizer = optim.AdamW(make_params(SHAPES, device=device))
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=6)
    seen = set()
    for _ in range(5):
        check_steps(optimizer, 1)
        scheduler.step()
        seen.add((optimizer.param_groups[0]["lr"], optimizer.param_groups[0]["betas"]))
    assert len(seen) == 5


def test_grad_scaler_unscales_and_skips_overflow(device):
    scaled, plain = (optim.AdamW(make_params([[40]], device=device)) for _ in range(2))
    scaler = torch.amp.GradScaler(device.type)
    for step, overflows in enumerate([False, True, False]):
        grad = ordinary([40], device=device, seed=step + 1)
        scaled.zero_grad()
        scaler.scale((params_of(scaled)[0] * grad).sum() * (1e38 if overflows else 1)).backward()
        scaler.step(scaled)
        scaler.update()
        params_of(plain)[0].grad = None if overflows else grad
        check_step(plain)
        assert_same_snapshot(snapshot(scaled), snapshot(plain))


def test_step_inside_a_compiled_function(device):
    torch.compiler.reset()
    optimizer = optim.AdamW(make_params(SHAPES, device=device))

    @torch.compile
    def train(lr):
        optimizer.param_groups[0]["lr"] = lr  # makes Dynamo set `capturable`
        optimizer.step()
        optimizer.zero_grad()

    for step, lr in enumerate([0.1, 0.03, 0.02]):
        set_grads(params_of(optimizer), step)
        optimizer.param_groups[0]["lr"] = lr
        check_step(optimizer, lambda lr=lr: train(lr))
    assert not optimizer.state_dict()["param_groups"][0]["capturable"]


def test_compiled_step_compiles_once(device):
    torch.compiler.reset()
    optimizer = optim.Adam(make_params(SHAPES, device=device))
    step = torch.compile(optimizer.step)
    set_grads(params_of(optimizer))
    check_step(optimizer, step)
    with torch.compiler.set_stance("fail_on_recompile"):
        for lr in (0.1, 0.2):
            optimizer.param_groups[0]["lr"] = lr
            check_step(optimizer, step)


@each("name", NAMES)
def test_state_dict_moves_to_torch_and_back(device, name):
    ours = getattr(optim, name)(make_params(SHAPES, device=device), lr=0.02, amsgrad=True)
    check_steps(ours)
    theirs = getattr(torch.optim, name)(copies(ours))
    theirs.load_state_dict(reloaded(ours.state_dict()))
    assert_same_snapshot(snapshot(theirs), snapshot(ours))
    set_grads(params_of(theirs))
    theirs.step()
    ours = getattr(optim, name)(copies(theirs))
    ours.load_state_dict(reloaded(theirs.state_dict(), map_location=device))
    assert_same_snapshot(snapshot(ours), snapshot(theirs))
    assert ours.param_groups[0]["lr"] == 0.02
    check_steps(ours)


@each("name", NAMES)
def test_state_dict_has_torchs_form(device, name):
    forms = []
    for module in (optim, torch.optim):
        optimizer = getattr(module, name)(make_params(SHAPES, torch.bfloat16, device), amsgrad=True)
        set_grads(params_of(optimizer))
        optimizer.step()
        packed = optimizer.state_dict()
        tensors = [
            (index, key, x.dtype, x.shape, x.device)
            for index, state in packed["state"].items()
            for key, x in state.items()
        ]
        forms.append((packed.keys(), packed["param_groups"], tensors))
    assert forms[0] == forms[1]


def test_checkpoint_of_torchs_fused_variant(device):
    theirs = torch.optim.AdamW(make_params(SHAPES, device=device), fused=True)
    set_grads(params_of(theirs))
    theirs.step()
    packed = reloaded(theirs.state_dict())
    ours = optim.AdamW(copies(theirs))
    ours.load_state_dict(packed)
    assert packed["param_groups"][0]["fused"]
    assert ours.state_dict()["param_groups"][0]["fused"] is None
    check_steps(ours)


def test_checkpoint_of_an_old_torch():
    ours = optim.AdamW(make_params(SHAPES))
    check_steps(ours)
    packed = reloaded(ours.state_dict())
    for state in packed["state"].values():
        state["step"] = int(state["step"])
    kept = ("params", "lr", "betas", "eps", "weight_decay")
    packed["param_groups"] = [{key: packed["param_groups"][0][key] for key in kept}]
    old = optim.AdamW(copies(ours))
    old.load_state_dict(packed)
    check_steps(ours)
    check_steps(old)
    assert_same_snapshot(snapshot(old), snapshot(ours))


def test_state_moved_to_the_gpu_by_hand(gpu):
    optimizer = optim.AdamW(make_params(SHAPES, device=gpu))
    check_steps(optimizer, 1)
    for state in optimizer.state.values():
        state.update({name: x.to(gpu) for name, x in state.items()})
    check_steps(optimizer, 1)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copy_goes_on_alike(device, duplicate):
    optimizer = optim.AdamW(make_params(SHAPES, device=device))
    check_steps(optimizer)
    twin = duplicate(optimizer)
    check_steps(optimizer)
    check_steps(twin)
    assert_same_snapshot(snapshot(twin), snapshot(optimizer))


def test_integer_step_count_in_a_checkpoint_loads():
    params = make_params([[3], [4]])
    set_grads(params)
    optimizer = optim.AdamW(params)
    optimizer.step()
    saved = optimizer.state_dict()
    counts = [state["step"].item() for state in saved["state"].values()]
    saved["state"] = {k: x | {"step": x["step"].long()} for k, x in saved["state"].items()}
    optimizer.load_state_dict(saved)
    optimizer.step()
    assert [state["step"].item() - 1 for state in optimizer.state.values()] == counts


def test_state_may_be_a_plain_dict():
    ours, usual = (optim.AdamW(make_params(SHAPES)) for _ in range(2))
    ours.state = {}
    for step in range(2):
        for optimizer in (ours, usual):
            set_grads(params_of(optimizer), step)
            optimizer.step()
    assert_same_snapshot(snapshot(ours), snapshot(usual))


def test_a_state_dict_hook_may_return_any_dict():
    optimizer = optim.AdamW(make_params(SHAPES))
    optimizer.param_groups[0]["capturable"] = True  # as Dynamo leaves it
    optimizer.register_state_dict_post_hook(lambda _, state: {"wrapped": state})
    assert optimizer.state_dict()["wrapped"]["param_groups"][0]["capturable"] is False
