"""What users stored with a release opens whole, and goes on to the same bits."""

import pickle

import torch

import exact_ops
from record_release import inputs, make_optimizer, train
from support import ROOT, assert_same_bits, each

FOLDER = ROOT / "tests/data/release_0.1.0"


def assert_as_released(name, tensors):
    for ours, released in zip(tensors, torch.load(FOLDER / "expected.pt")[name], strict=True):
        assert_same_bits(ours, released)


@each("name", ["exported", "decomposed"])
def test_exported_program(name):
    assert_as_released("results", torch.export.load(FOLDER / f"{name}.pt2").module()(*inputs(6)))


def test_checkpoint(device):
    checkpoint = torch.load(FOLDER / "checkpoint.pt")
    params, optimizer = make_optimizer()
    for param, saved in zip(params, checkpoint["params"], strict=True):
        param.data = saved.to(device)
    optimizer.load_state_dict(checkpoint["optimizer"])
    train(params, optimizer, range(3, 6))
    assert_as_released("params", params)


def test_pickled_optimizer():
    optimizer = torch.load(FOLDER / "optimizer.pt", weights_only=False)
    assert type(optimizer) is exact_ops.optim.AdamW
    params = [param for group in optimizer.param_groups for param in group["params"]]
    train(params, optimizer, range(3, 6))
    assert_as_released("params", params)


def test_pickled_functions_and_results():
    functions, mode, verdict, report = pickle.loads((FOLDER / "objects.pickle").read_bytes())
    assert len(functions) == 14
    assert all(x is getattr(exact_ops, x.__name__) for x in functions)
    assert type(mode) is exact_ops.mode
    assert "1 of 1 results are wrong" in str(verdict)
    assert "<string>:1  div" in str(report)
