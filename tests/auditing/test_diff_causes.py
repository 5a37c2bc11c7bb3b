"""What diff makes of endings, seeds, later differences, and work that a trace did not see."""

import copy
import io
import multiprocessing
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
from trace_support import diff, recorded

import exact_ops
from exact_ops import __main__
from support import run_python


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "a.jsonl"


@pytest.fixture
def other(tmp_path):
    return tmp_path / "b.jsonl"


def loading(value, device):
    model = torch.nn.Linear(2, 1, bias=False)
    model.load_state_dict({"weight": torch.tensor([[1.0, value]])})
    model.to(device)


@pytest.mark.parametrize(
    "ending",
    [
        loading,
        lambda value, device: torch.ones(3, device=device).exp()[1:].fill_(value),
        lambda value, device: torch.tensor([value], device=device),
    ],
)
def test_runs_that_end_with_other_values_are_not_equal(ending, trace, other, device, capsys):
    @exact_ops.reproducible()
    def run(value, device):
        torch.manual_seed(0)
        torch.ones(3).exp()
        kept[:] = [ending(value, device)]

    kept = []
    recorded(trace, run, 2.0, "cpu")
    assert diff(capsys, trace, recorded(other, run, 2.0, device))[0] == 0
    status, text = diff(capsys, trace, recorded(other, run, 3.0, device))
    assert status == 1
    assert text.startswith("The runs end differently")


def test_saving_a_model_is_the_same_on_every_device(trace, other, gpu, capsys):
    @exact_ops.reproducible()
    def run(device):
        torch.manual_seed(0)
        model, file = torch.nn.Linear(2, 3).to(device), io.BytesIO()
        torch.save(copy.deepcopy(model).state_dict(), file)
        file.seek(0)
        model.load_state_dict(torch.load(file))

    status, text = diff(capsys, recorded(trace, run, "cpu"), recorded(other, run, gpu))
    assert status == 0, text


def test_a_run_that_raised_is_not_equal_to_one_that_did_not(trace, other, capsys):
    recorded(trace, torch.ones(3).exp)
    with pytest.raises(ZeroDivisionError):
        recorded(other, lambda: torch.ones(3).exp().numel() / 0)
    status, text = diff(capsys, trace, other)
    assert (status, text.splitlines()[1]) == (1, "A ended normally, and B with ZeroDivisionError.")


def test_seeds_are_blamed_only_if_they_differ(trace, other, capsys):
    def advice(seed, skipped=0, change=str):
        for path, own, count in ((trace, 0, 0), (other, seed, skipped)):
            torch.manual_seed(own)
            torch.rand(count)
            recorded(path, torch.rand, 3)
        other.write_text(change(other.read_text()))
        return diff(capsys, trace, other)[1].splitlines()[1]

    assert "the seeds differ: 0 and 1" in advice(1)
    assert "have drawn other numbers before" in advice(0, 5)
    elsewhere = advice(0, 5, lambda text: text.replace('"state":"cpu', '"state":"cuda'))
    assert "depend on the device" in elsewhere
    assert "seed" not in elsewhere


def test_it_can_go_on_to_the_later_causes(trace, other, capsys):
    def run():
        torch.ones(3).exp()
        for _ in range(2):
            torch.rand(3).neg()
        torch.randn(3)

    __main__.main(["diff", "--all", str(recorded(trace, run)), str(recorded(other, run))])
    later = capsys.readouterr().out.partition("Later, ")[2].splitlines()
    assert later[0].startswith("2 ops got different inputs")
    assert re.fullmatch(r"  aten.rand at .*: 1 from op 4", later[1])
    assert re.fullmatch(r"  aten.randn at .*: 1 from op 6", later[2])


def test_a_write_through_dlpack_is_blamed_on_the_inputs(trace, other, capsys):
    def run(value):
        x = torch.ones(3) * 2
        numpy.from_dlpack(x)[0] = value
        x + 1

    assert "different inputs" in diff(capsys, recorded(trace, run, 0), recorded(other, run, 1))[1]


def test_it_says_which_work_a_trace_left_out(trace, capsys):
    def run():
        torch.ones(3).exp()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(torch.ones(3).exp).result()
        for worker in (threading.Thread(target=int), multiprocessing.Process(target=int)):
            worker.start()
            worker.join()

    with pytest.warns(RuntimeWarning, match="leaves out the ops of 1 thread and 1 process"):
        recorded(trace, run)
    assert "A leaves out the ops of 1 thread and 1 process" in diff(capsys, trace, trace)[1]


def test_names_that_the_output_cannot_encode_change_no_status(tmp_path):
    path = recorded(tmp_path / "\u674e.jsonl", torch.ones(3).exp)
    variables = os.environ | {"PYTHONIOENCODING": "cp1252"}
    process = run_python("-m", "exact_ops", "diff", path, path, env=variables)
    assert (process.returncode, "\\u674e.jsonl" in process.stdout) == (0, True)


@pytest.mark.parametrize(("folder", "status"), [("site-packages", 0), ("project", 1)])
def test_a_librarys_own_constants_are_no_ending(folder, status, trace, other, capsys, monkeypatch):
    """transformers imports torchaudio, which has one, as the first model is built."""
    (home := trace.parent / folder).mkdir()
    (home / f"constants_{status}.py").write_text("import torch\nEPSILON = torch.tensor(1e-7)\n")
    monkeypatch.syspath_prepend(home)
    for path in (trace, other):
        recorded(path, lambda: (__import__(f"constants_{status}"), torch.ones(2).neg()))
    assert diff(capsys, trace, other)[0] == status
