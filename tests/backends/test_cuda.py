"""Streams and graphs, and the formulas against torch's own CUDA kernels."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

import exact_ops
from line_support import USES, gradients, operands_of_uses, summands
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
    run_python,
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
def test_cuda_graph_replays_sums_and_rows_forward_and_backward():
    operands = operands_of_uses(device="cuda")
    long, index = ordinary([13, 1 << 16], device="cuda"), torch.arange(13, device="cuda") % 2

    def run():
        uses = (partial(use, exact_ops) for name, use in USES.items() if name != "index_add")
        results = [x for use in uses for x in gradients(use, operands, g=torch.clone)]
        sums = exact_ops.sum(long, 1), exact_ops.cumsum(long, 1)
        return [*results, *sums, exact_ops.index_add(long, 0, index, long)]

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = run()
    # These lines need the exact passes, which those in the capture did not.
    long.copy_(summands(*long.shape, long.dtype))
    for x in (*operands, index):
        x.copy_(x.flip(-1) if x.dim() > 1 else x.roll(1))
    graph.replay()
    for result, same in zip(results, run(), strict=True):
        assert_same_bits(result, same)


@needs_cuda
@each("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_scratch_memory_is_a_small_share_of_a_large_input(dtype):
    x = torch.ones(1 << 26, dtype=dtype, device="cuda")
    index = torch.arange(1 << 16, device="cuda") % 7
    calls = [lambda: exact_ops.index_add(x.view(-1, 1024), 0, index, x.view(-1, 1024))]
    for width, dim, op in itertools.product((1, 64, 4096, 1 << 20), (0, 1), ("sum", "cumsum")):
        calls.append(partial(getattr(exact_ops, op), x.view(-1, width), dim))
    for call in calls:
        torch.cuda.reset_peak_memory_stats()
        result = call()
        scratch = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        assert scratch < 0.04 * x.nbytes, (call, result.shape)
        del result


@needs_cuda
@each("wrong", [-1, 3])
def test_an_index_out_of_range_is_a_device_side_assertion(wrong):
    script = f"""if True:
        import torch, exact_ops
        x = torch.ones(3, 2, device="cuda")
        exact_ops.index_add(x, 0, torch.tensor([0, {wrong}, 1], device="cuda"), x)
        torch.cuda.synchronize()
    """
    result = run_python("-c", script)
    assert "exact_ops.index_add: an index is out of range" in result.stdout + result.stderr
    assert result.returncode != 0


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
