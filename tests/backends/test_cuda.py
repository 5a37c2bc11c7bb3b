"""Streams and graphs, and the formulas against torch's own CUDA kernels."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import exact_ops
from record_cuda import FORMULAS_PATH, formula_calls, from_hex
from support import (
    CALLS,
    DIV,
    FLOATS,
    FLOOR,
    FMA,
    assert_same_bits,
    each,
    needs_cuda,
    operands_for,
    ordinary,
    structured,
)


@needs_cuda
def test_runs_on_the_current_stream():
    x = torch.zeros(1000, device="cuda")
    DIV(x, 4)  # CUDA waits for the device when it loads a kernel
    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        x.fill_(1)
        result = DIV(x, 4)
    assert not stream.query(), "the call waited for the device"
    stream.synchronize()
    assert (result == 0.25).all()


@needs_cuda
def test_many_threads_with_a_stream_each():
    def work(seed):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = ordinary([100_003], device="cuda", seed=seed)
            return chain(x).cpu()

    def chain(x):
        for step in range(20):
            x = DIV(x, 1.1 + step, out=x) if step % 2 else exact_ops.lerp(x, x.flip(0), 0.3)
        return x

    with ThreadPoolExecutor(16) as pool:
        for seed, result in enumerate(pool.map(work, range(16))):
            assert_same_bits(result, chain(ordinary([100_003], seed=seed)))


@needs_cuda
def test_first_call_of_a_thread_that_has_not_touched_cuda():
    a, b, out = operands_for(FMA, [1000], device="cuda")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(DIV, a, b, out=out).result()
    DIV.assert_exact(out, a, b)


@needs_cuda
@each("graphed", [False, True])
def test_waits_for_a_kernel_that_lets_its_successor_start_early(graphed):
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("kernels overlap from sm_90 on")
    source = """__global__ void write_late(float* x) {
        asm volatile("griddepcontrol.launch_dependents;");
        for (int i = 0; i < 10; ++i) __nanosleep(500000);
        x[threadIdx.x] = 1;
    }"""
    write_late = torch.cuda._compile_kernel(source, "write_late")
    x, out = torch.zeros(2, 64, device="cuda")

    def write_and_divide():
        write_late(block=(64, 1, 1), args=[x])
        DIV(x, 4, out=out)

    write_and_divide()  # loading a kernel would wait for the device
    if graphed:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            write_and_divide()
    x.zero_()
    graph.replay() if graphed else write_and_divide()
    assert (out == 0.25).all()


@needs_cuda
def test_runs_on_the_operands_device():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    assert DIV.check(*operands_for(DIV, [100], device="cuda:1")).device.index == 1
    assert torch.cuda.current_device() == 0


@needs_cuda
def test_cuda_graph_replays_every_op():
    # A capture fails at any synchronisation.
    floats, integers = (
        operands_for(FMA, [3000], device="cuda"),
        operands_for(FLOOR, [3000], torch.int32, "cuda"),
    )
    scale = torch.tensor(0.3, dtype=torch.float64, device="cuda")
    calls = [(call, floats[: call.arity]) for call in CALLS]
    calls += [
        (FLOOR, integers),
        (DIV, (floats[0], 0.1)),
        (DIV, (floats[0], scale)),
        (DIV, (torch.tensor(3), floats[0])),
    ]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = [call(*operands) for call, operands in calls]
    for x in (*floats, *integers, scale):
        x.copy_(ordinary(x.shape, x.dtype, seed=7))
    graph.replay()
    for (call, operands), result in zip(calls, results):
        call.assert_exact(result, *operands)


@needs_cuda
@each("dtype", FLOATS)
def test_formulas_equal_torch_cuda_eager(dtype):
    for operands in (
        structured(1 << 18, dtype, "cuda", 3),
        operands_for(FMA, [1 << 18], dtype, "cuda"),
    ):
        for call in formula_calls().values():
            assert_same_bits(call(exact_ops, *operands), call(torch, *operands), any_nan=True)


@each("dtype", FLOATS)
def test_formulas_equal_the_recording_of_torch_cuda_eager(target, dtype):
    recording = json.loads(FORMULAS_PATH.read_text())[str(dtype)]
    operands = [from_hex(text, dtype).to(target) for text in recording["operands"]]
    for name, call in formula_calls().items():
        assert_same_bits(call(exact_ops, *operands), from_hex(recording[name], dtype), any_nan=True)
