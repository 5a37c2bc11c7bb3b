"""exact_ops.record, and python -m exact_ops run --record."""

import gc
import weakref
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from trace_support import diff, entry, ops_in, recorded

import exact_ops
from exact_ops import __main__
from exact_ops._auditing import fingerprints, trace_file
from support import assert_same_bits, each, needs_cuda, ordinary, run_python


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "a.jsonl"


@pytest.fixture
def other(tmp_path):
    return tmp_path / "b.jsonl"


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(8, 8), nn.LayerNorm(8), nn.Dropout(), nn.GELU()])

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


def train(device, optimizer=torch.optim.AdamW):
    torch.manual_seed(0)
    model = Model().to(device)
    optimizer = optimizer(model.parameters())
    for _ in range(2):
        x, labels = torch.randn(5, 8), functional.one_hot(torch.arange(5, device=device), 8)
        loss = (model(x.to(device)) * labels * torch.tensor(0.3)).sum()
        optimizer.zero_grad(set_to_none=False)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), loss.abs().item())
        optimizer.step()
    return model


def test_a_line_has_the_values_from_before_and_after(trace, device):
    x, y = ordinary((3, 4), device=device), ordinary((4,), device=device, seed=1)
    before = entry(x)
    with exact_ops.record(trace):
        x.add_(y, alpha=2)
    (op,) = ops_in(trace)
    assert (op["op"], op["args"]) == ("aten.add", "self=tensor, other=tensor, alpha=2")
    assert (op["in"], op["out"], op["device"]) == ([before, entry(y)], [entry(x)], str(device))


WRITES = {
    "view": lambda x: x[1].mul_(2),
    "copy": lambda x: x.data.copy_(x.flip(0)),
    "fill": lambda x: x.fill_(3),
    "foreach": lambda x: torch._foreach_zero_([x]),
    "out": lambda x: exact_ops.div(x, 3, out=x),
    "statistics": lambda x: functional.batch_norm(torch.eye(4).to(x), x, x.abs(), training=True),
    "numpy": lambda x: x.numpy().fill(3) if x.is_cpu else x.fill_(3),
}


@each("write", WRITES)
def test_a_tensor_that_has_changed_is_hashed_again(write, trace, device):
    x = ordinary((4,), device=device)
    with exact_ops.record(trace):
        x.neg()
        WRITES[write](x)
        x.neg()
    first, *_, last = ops_in(trace)
    assert first["in"] != last["in"] == [entry(x)]


def test_a_gpus_tensor_that_has_not_is_hashed_once(trace, gpu, monkeypatch):
    x, calls, add = torch.ones(4, device=gpu), [], fingerprints._add_fingerprint
    monkeypatch.setattr(fingerprints, "_add_fingerprint", lambda *args: calls.append(add(*args)))
    recorded(trace, lambda: (x * x + x).view(4) - x)
    assert len(calls) == 4


def test_ops_have_their_module_and_line_in_backward_too(trace, device):
    model, x = Model().to(device), ordinary((5, 8), device=device)
    recorded(trace, lambda: model(x).sum().backward())
    ops = {op["op"]: op for op in ops_in(trace)}
    line = f"{__file__}:{Model.forward.__code__.co_firstlineno + 2}"
    for name, module in [("native_layer_norm", "Model.layers.1"), ("gelu", "Model.layers.3")]:
        forward, backward = ops[f"aten.{name}"], ops[f"aten.{name}_backward"]
        assert [(op["module"], op["source"]) for op in (forward, backward)] == [(module, line)] * 2
        assert ("backward" in forward, backward["backward"][-9:]) == (False, "Backward0")


def test_a_checkpoints_second_forward_has_its_own_place(trace):
    model, x = Model(), ordinary((5, 8))
    recorded(trace, lambda: checkpoint(model, x, use_reentrant=False).sum().backward())
    assert [op["module"] for op in ops_in(trace) if op["op"] == "aten.addmm"] == 2 * [
        "Model.layers.0"
    ]


@each("block", [nullcontext, exact_ops.reproducible])
def test_training_is_unchanged(block, trace, device):
    with block():
        wanted = train(device)
        with exact_ops.record(trace):
            found = train(device)
    for x, y in zip(found.parameters(), wanted.parameters()):
        assert_same_bits(x, y)
    assert ops_in(trace)[-1]["out"] == [entry(found.layers[1].bias)]


def test_it_sees_the_same_inside_and_around_reproducible(trace, other, device, capsys):
    with exact_ops.reproducible():
        recorded(trace, train, device)
    recorded(other, exact_ops.reproducible()(train), device)
    status, text = diff(capsys, trace, other)
    assert status == 0, text
    assert "aten.gelu_backward" in {op["op"] for op in ops_in(other)}
    assert torch._C._len_torch_dispatch_stack() == 0


def test_hashes_that_come_in_batches_give_the_same_trace(trace, other, monkeypatch, capsys):
    recorded(trace, train, "cpu")
    monkeypatch.setattr(fingerprints, "_BATCHED_DEVICES", ["cpu"])
    monkeypatch.setattr(fingerprints, "_SLOTS", 50)
    status, text = diff(capsys, trace, recorded(other, train, "cpu"))
    assert status == 0, text


@each("mode", [torch.no_grad, torch.inference_mode])
def test_moves_views_and_unwritten_memory_are_left_out(mode, trace, other, device, capsys):
    def compute(x, roundabout):
        torch.full((6, 4), float(roundabout), device=device)  # for `empty` to find
        x = x.to(device)
        if roundabout:
            x = torch.empty_like(x).copy_(x.t().contiguous().t().to(device, copy=True))
            x = x.reshape(-1).view(3, 4).clone()
            x[0, 0].item()
        rows = torch.empty(6, 4, device=device)
        rows[:3] = x
        grown = x.clone().resize_(6, 4)
        return (rows * grown).half(), torch.empty(3, 4, dtype=torch.half, device=device).copy_(x)

    with mode():
        for path, roundabout in ((trace, False), (other, True)):
            recorded(path, compute, ordinary((3, 4)), roundabout)
    status, text = diff(capsys, trace, other)
    assert status == 0, text
    assert [op["op"] for op in ops_in(other)] == ["aten.mul", "cast", "cast"]


def test_one_hots_range_checks_are_left_out(trace, device):
    recorded(trace, functional.one_hot, torch.arange(3, device=device), 4)
    assert [op["op"] for op in ops_in(trace)] == ["aten.scatter"]


def test_a_foreach_call_has_a_line_for_each_element(trace, device):
    xs = [ordinary((n,), device=device) for n in (2, 3)]
    before = list(map(entry, xs))
    recorded(trace, torch._foreach_mul_, xs, [2.0, 3.0])
    wanted = [("aten.mul", [old], [entry(x)]) for old, x in zip(before, xs)]
    assert [(op["op"], op["in"], op["out"]) for op in ops_in(trace)] == wanted


def test_a_long_list_fits_a_line_and_still_counts(trace, other, capsys):
    xs = [torch.ones(1)] * 40000
    recorded(trace, torch.cat, xs)
    recorded(other, torch.cat, [*xs[1:], torch.zeros(1)])
    assert trace.stat().st_size < trace_file.LONGEST_LINE
    assert "aten.cat got different inputs" in diff(capsys, trace, other)[1]


def test_tensors_without_readable_values(trace, capsys):
    sparse = torch.eye(2).to_sparse()
    recorded(trace, lambda: (torch.ones(2, device="meta") * 2, sparse * 2))
    assert [op["out"] for op in ops_in(trace)] == [[["float32", [2, 2], None]]]
    assert "1 had a tensor whose values were not read" in diff(capsys, trace, trace)[1]


def test_compiled_code_runs_eagerly_and_compiles_afterwards(trace):
    graphs, x = [], torch.ones(2)
    compiled = torch.compile(
        lambda x: x.neg(), backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True
    )
    recorded(trace, compiled, x)
    assert ([op["op"] for op in ops_in(trace)], graphs) == (["aten.neg"], [])
    compiled(x)
    assert len(graphs) == 1


def test_it_keeps_no_tensor_alive(trace, device):
    gc.disable()
    try:
        with exact_ops.record(trace):
            y = torch.ones(4, device=device) * 2
            storage = weakref.ref(y.untyped_storage())
            del y
            assert storage() is None
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_writes_nothing(trace):
    data = torch.arange(4.0)
    loader = torch.utils.data.DataLoader(data, 2, num_workers=1, multiprocessing_context="fork")
    recorded(trace, lambda: [x.neg() for x in loader])
    names = [op["op"] for op in ops_in(trace)]
    assert (names.count("aten.neg"), names.count("aten.stack")) == (2, 0)


@each("optimizer", [torch.optim.AdamW, torch.optim.SGD, exact_ops.optim.AdamW])
def test_a_gpu_gives_the_cpus_trace(optimizer, gpu, trace, other, capsys):
    with exact_ops.reproducible():
        recorded(trace, train, "cpu", optimizer)
        recorded(other, train, gpu, optimizer)
    status, text = diff(capsys, trace, other)
    assert status == 0, text
    assert torch.get_device_module(gpu).get_device_name(gpu) in text


@each("precision", ["float32", "autocast"])
@each("name", ["llama", "resnet", "transformer"])
def test_a_gpu_gives_the_cpus_trace_of_a_model(name, precision, gpu, trace, other, capsys):
    pytest.importorskip("transformers", reason="it comes with the test extra")
    from model_support import run

    recorded(trace, run, name, precision, "cpu")
    recorded(other, run, name, precision, gpu)
    status, text = diff(capsys, trace, other)
    assert status == 0, text


@needs_cuda
def test_cuda_graph_capture_goes_on(trace):
    x, graph = ordinary((512,), device="cuda"), torch.cuda.CUDAGraph()
    with exact_ops.record(trace):
        wanted = x * 3
        with torch.cuda.graph(graph):
            found = x * 3
    graph.replay()
    assert_same_bits(found, wanted)
    assert [op["op"] for op in ops_in(trace)].count("aten.mul") == 1


def test_a_script_is_recorded_up_to_a_crash(tmp_path, trace, other, capsys):
    script = tmp_path / "script.py"
    script.write_text(
        "import os, sys, torch\n"
        "x = torch.arange(9.0).exp()\n"
        "if sys.argv[1:]: os._exit(9)\n"
        "torch.special.bessel_j0(x)\n"
    )
    assert (
        run_python("-m", "exact_ops", "run", "--record", trace, "--plain", script).returncode == 0
    )
    assert [op["op"] for op in ops_in(trace)] == [
        "aten.arange",
        "aten.exp",
        "aten.special_bessel_j0",
    ]
    assert run_python("-m", "exact_ops", "run", "--record", other, script, "crash").returncode == 9
    assert ops_in(other)[-1]["out"] == [entry(exact_ops.exp(torch.arange(9.0)))]
    status, text = diff(capsys, other, other)
    assert (status, "is cut short after 2 ops" in text) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--plain"], "--plain needs --record"),
        (["--record", "no/folder"], "cannot write 'no/folder': No such file"),
        (["--record", "script.py"], "--record would overwrite 'script.py'"),
    ],
)
def test_bad_arguments(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "script.py").touch()
    with pytest.raises(SystemExit, match="2"):
        __main__.main(["run", *arguments, "script.py"])
    assert message in capsys.readouterr().err
