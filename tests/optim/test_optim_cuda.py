"""The optimizers against torch's own on CUDA, and with streams and graphs."""

import json

import pytest
import torch

from adam_support import (
    assert_same_snapshot,
    check_steps,
    defined_snapshot,
    make_params,
    params_of,
    set_grads,
    snapshot,
)
from exact_ops import optim
from record_cuda import ADAM_PATH, ADAM_RUNS, from_hex, train
from support import FLOATS, assert_same_bits, each, needs_cuda, structured


@needs_cuda
@each("dtype", FLOATS)
@each("run", ADAM_RUNS)
def test_200_steps_equal_torch_foreach(run, dtype):
    shapes = [[257, 300], [4096], [7]]
    ours, theirs = (train(module, run, shapes, dtype, "cuda") for module in (optim, torch.optim))
    assert_same_snapshot(snapshot(ours), snapshot(theirs))
    assert all(param.isfinite().all() for param in params_of(ours))


@needs_cuda
@each("dtype", FLOATS)
@each("run", ADAM_RUNS)
def test_values_near_every_edge_equal_torch_foreach(run, dtype):
    name, options = ADAM_RUNS[run]
    results = []
    for module in (optim, torch.optim):
        param, *grads = structured(1 << 16, dtype, "cuda", 3)
        optimizer = getattr(module, name)([param], foreach=True, **options)
        for param.grad in grads:
            optimizer.step()
        results.append(snapshot(optimizer))
    assert_same_snapshot(*results, any_nan=True)


@each("dtype", FLOATS)
def test_200_steps_equal_the_recording_of_torch_foreach(target, dtype):
    recording = json.loads(ADAM_PATH.read_text())[str(dtype)]
    for run in ADAM_RUNS:
        (actual,) = snapshot(train(optim, run, [[48]], dtype, target))
        assert actual.pop("step") == 200
        assert actual.keys() == recording[run].keys()
        for name, text in recording[run].items():
            assert_same_bits(actual[name], from_hex(text, dtype))


@needs_cuda
def test_runs_on_the_current_stream_without_waiting():
    optimizer = optim.AdamW(make_params([[1000]], device="cuda"))
    check_steps(optimizer, 1)
    wanted = defined_snapshot(optimizer)
    grad = params_of(optimizer)[0].grad
    values = grad.clone()
    grad.zero_()
    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(500_000_000)
        grad.copy_(values)
        optimizer.step()
    assert not stream.query(), "the step waited for the device"
    stream.synchronize()
    assert_same_snapshot(snapshot(optimizer), wanted)


@needs_cuda
def test_step_allocates_nothing():
    params = make_params([[300, 200], [9]], device="cuda")
    optimizer = optim.Adam(params, weight_decay=0.1, maximize=True)
    check_steps(optimizer, 1)
    params[0].grad = params[0].grad.T.contiguous().T
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    optimizer.step()
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == before


@needs_cuda
def test_parameters_on_two_gpus():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    check_steps(optim.AdamW([make_params([[100]], device=f"cuda:{i}")[0] for i in (1, 0)]))


@needs_cuda
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_graph_capture_is_refused():
    optimizer = optim.AdamW(make_params([[100]], device="cuda"))
    set_grads(params_of(optimizer))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), pytest.raises(RuntimeError, match="cannot be captured"):
        optimizer.step()
    assert not optimizer.state
    check_steps(optimizer, 1)
