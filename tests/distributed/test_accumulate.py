"""`accumulate` in one process. accumulate_checks.py holds other world sizes to that."""

import random

import numpy as np
import pytest
import torch
from accumulate_support import Model, batches, train
from sum_oracle import binned_sum
from torch import nn

import exact_ops
from exact_ops import digest
from exact_ops.distributed import accumulate
from support import assert_same_bits, each

PINNED = "68f9c143787973705d56d6b8fa018b3bfa2d4087e30a9d14c4ce2a5f1cbe21e4"


def without_dropout(monkeypatch):
    monkeypatch.setattr(nn.functional, "dropout", lambda x, p: x)


@each("dtype", [torch.float32, torch.bfloat16])
@each("count", [1, 3, 7])
def test_gradients_gain_the_sum_and_buffers_end_as_in_a_plain_loop(
    device, dtype, count, monkeypatch
):
    without_dropout(monkeypatch)
    with exact_ops.reproducible():
        model, plain = (Model().to(device, dtype) for _ in range(2))
        terms = {name: [] for name, _ in plain.named_parameters()}
        for batch in batches(count, device):
            plain.zero_grad()
            plain(*batch).backward()
            for name, x in plain.named_parameters():
                terms[name] += [] if x.grad is None else [x.grad.flatten().cpu()]
        earlier = model.head.bias.grad = torch.full_like(model.head.bias, 0.3)
        for batch in accumulate(model, batches(count, device)):
            model(*batch).backward()
    assert digest(dict(model.named_buffers())) == digest(dict(plain.named_buffers()))
    assert model.head.bias.grad is earlier
    for name, x in model.named_parameters():
        if not terms[name]:
            assert x.grad is None
            continue
        wanted = binned_sum(torch.stack(terms[name]), count, dtype).view(x.shape)
        assert_same_bits(x.grad, wanted + wanted.new_tensor(0.3) if x.grad is earlier else wanted)


def test_the_pinned_digest(target):
    with exact_ops.reproducible():
        model = Model().to(target)
        train(model, 5, target)
    assert digest(model.state_dict()) == PINNED


@pytest.mark.slow
def test_compiled_code_gives_the_same_bits_and_is_compiled_once(device):
    with exact_ops.reproducible():
        wanted = train(Model([0.1, 0.2]).to(device), 3, device)
        model = Model([0.1, 0.2]).to(device)
        model.layers[0].compile(backend="exact_ops", fullgraph=True)
        with torch._dynamo.config.patch(recompile_limit=1):
            assert train(model, 3, device) == wanted


def test_random_numbers_go_by_index_and_the_generators_move_on_as_for_any_count():
    def draws(count, skipped=()):
        torch.manual_seed(0), random.seed(0), np.random.seed(0)
        loop = accumulate(nn.Identity(), range(count))
        found = [k in skipped or draw() for k in loop]
        return found, draw(), [draw() for _ in accumulate(nn.Identity(), range(1))]

    def draw():
        return torch.rand(()).item(), random.random(), np.random.rand()

    (first, *after), (second, *after_fewer) = draws(4), draws(3, skipped=[0])
    assert (first[1:3], after) == (second[1:], after_fewer)
    assert len({x for own in (*first, *after[1]) for x in own}) == 15


@each("way", ["break", "raise", "close"])
def test_leaving_early_changes_nothing(way):
    model = Model()
    earlier = model.head.bias.grad = torch.ones(7)
    before, loop = digest(model.state_dict()), accumulate(model, batches(3, "cpu"))
    if way == "close":
        model(*next(loop)).backward()
        loop.close()
    else:
        try:
            for k, batch in enumerate(loop):
                model(*batch).backward()
                if k == 2 and way == "break":
                    break
                1 / (2 - k)
        except ZeroDivisionError:
            pass
    assert [x.grad for x in model.parameters() if x.grad is not None] == [earlier]
    assert (earlier.tolist(), digest(model.state_dict())) == ([1] * 7, before)
    assert "forward" not in vars(model.layers[0].norm)
    assert list(accumulate(model, "ab")) == ["a", "b"]


def test_layouts_empty_parameters_and_reused_gradients(device):
    weight = torch.ones(2, 3, 2, 2, device=device).contiguous(memory_format=torch.channels_last)
    model = nn.ParameterList([weight, weight.new_ones(0, 2), weight.new_ones(())])
    reused = [torch.empty_like(x) for x in model]
    for value in accumulate(model, [1, 2, 4]):
        for x, gradient in zip(model, reused):
            x.grad = gradient.copy_(torch.arange(x.numel()).view(x.shape) * value + value)
    assert model[0].grad.stride() == weight.stride()
    assert [x.grad.flatten().tolist() for x in model] == [[*range(7, 175, 7)], [], [7]]


def test_bad_input():
    model = nn.Linear(2, 2)
    for arguments, error, cause in [
        (([model], [1]), TypeError, "model must be a Module, not list"),
        ((model, iter([1])), TypeError, "must be a sequence"),
        ((model, {"x": 1}), TypeError, "must be a sequence"),
        ((model, [1], 0), TypeError, "group must be a ProcessGroup"),
        ((nn.Linear(2, 2).double(), [1]), TypeError, "weight is torch.float64"),
        ((nn.Linear(2, 2, device="meta"), [1]), TypeError, "weight is on meta"),
        ((model, range(8192)), ValueError, "8192 micro-batches are more than 8191"),
    ]:
        with pytest.raises(error, match=f"distributed.accumulate: .*{cause}"):
            next(accumulate(*arguments))
    for _ in accumulate(model, [1]):
        with pytest.raises(RuntimeError, match="another loop over this model has not ended"):
            next(accumulate(model, [1]))
