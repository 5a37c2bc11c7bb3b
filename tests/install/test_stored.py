"""What users stored with a release opens whole, and goes on to the same bits."""

import json
import pickle

import pytest
import torch

import exact_ops
import record_block_release as later
from exact_ops import __main__
from record_release import inputs, make_optimizer, train
from support import ROOT, assert_same_bits, each

FOLDER = ROOT / "tests/data/release_0.1.0"
LATER = ROOT / "tests/data/release_272c664"
DIGESTS = json.loads((LATER / "digests.json").read_text())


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


@each("name", ["exported", "decomposed"])
def test_exported_program_of_the_later_ops(name):
    results = torch.export.load(LATER / f"{name}.pt2").module()(*later.inputs(6))
    assert exact_ops.digest(results) == DIGESTS["results"]


def test_digests():
    assert exact_ops.digest(later.digested()) == DIGESTS["nested"]


def test_a_trace_equals_a_new_one_of_the_same_run(tmp_path, capsys):
    assert later.record_a_run(tmp_path / "new.jsonl") == DIGESTS["weights"]
    if not torch.__version__.startswith("2.13."):
        pytest.skip("another torch may take other steps to the same weights")
    status = __main__.main(["diff", str(LATER / "trace.jsonl"), str(tmp_path / "new.jsonl")])
    assert status == 0, capsys.readouterr().out


def test_pickled_block_and_error():
    functions, mode, block, error = pickle.loads((LATER / "objects.pickle").read_bytes())
    assert all(x is getattr(exact_ops, x.__name__) for x in functions)
    assert (type(mode), type(error)) == (exact_ops.mode, exact_ops.NotReproducibleError)
    with block, pytest.warns(RuntimeWarning, match="bessel_j0"):
        torch.special.bessel_j0(torch.ones(1))
