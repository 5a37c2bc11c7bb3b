"""No setting of torch, the compiler or the environment changes a bit."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import exact_ops._referee
from support import (
    CALLS,
    DIV,
    FLOATS,
    FMA,
    ROOT,
    assert_same_bits,
    calls_in,
    each,
    flushing_subnormals,
    large_allocations,
    operands_for,
    run_python,
    structured,
    thread_count,
)


@each("dtype", FLOATS)
def test_flush_denormal_is_ignored_and_kept(target, dtype):
    operands = structured(100_000, dtype, target, 3)
    subnormals = (
        torch.tensor(1e-310 if dtype == torch.float64 else 1e-40, dtype=torch.float64),
        1e-40,
    )
    calls = [(call, operands[: call.arity]) for call in calls_in(dtype)] + [
        (DIV, (x, operands[0])) for x in subnormals
    ]
    before = [call(*arguments) for call, arguments in calls]
    tiny = torch.tensor(1e-40)
    with flushing_subnormals():
        during = [call(*arguments) for call, arguments in calls]
        still_flushing = (tiny * 1).view(torch.int32).item() == 0
    assert still_flushing
    for result, wanted in zip(during, before):
        assert_same_bits(result, wanted)


def test_worker_threads_that_were_started_flushing():
    script = """if True:
        import torch, exact_ops
        x = torch.arange(1, 1 << 20, dtype=torch.int32).view(torch.float32)
        torch.set_flush_denormal(True)
        torch.set_num_threads(4)
        exact_ops.testing.assert_exact(exact_ops.div(x, 3), "div", x, 3)
    """
    result = run_python("-c", script)
    assert result.returncode == 0, result.stderr


@each("threads", [1, 3, 7])
def test_thread_count(threads):
    a, b = operands_for(DIV, [701, 703])
    with thread_count(threads):
        DIV.check(a, b)
        DIV.check(a.T, b.view(703, 701))


def test_calls_from_many_threads(device):
    a, b = operands_for(DIV, [16, 50_000], device=device)
    with ThreadPoolExecutor(8) as pool:
        DIV.assert_exact(torch.stack(list(pool.map(DIV, a, b))), a, b)


@each("dtype", [torch.bfloat16, torch.float32])
@each("call", CALLS)
def test_autocast(device, call, dtype):
    operands = operands_for(call, [50], dtype, device)
    with torch.autocast(device.type, torch.bfloat16):
        results = call(*operands), call.operator(*operands)
    for result in results:
        call.assert_exact(result, *operands)


def test_variable_chooses_the_instruction_set():
    script = "import exact_ops; print(exact_ops.backends()['cpu'])"
    chosen = run_python("-c", script, env=os.environ | {"EXACT_OPS_CPU_ISA": "baseline"})
    assert chosen.stdout.strip() == "baseline"
    refused = run_python("-c", script, env=os.environ | {"EXACT_OPS_CPU_ISA": "sse9"})
    assert refused.returncode == 1
    assert "EXACT_OPS_CPU_ISA is 'sse9', but this CPU can run only: " in refused.stderr


def test_widest_instruction_set_is_the_default():
    if "EXACT_OPS_CPU_ISA" in os.environ or "ATEN_CPU_CAPABILITY" in os.environ:
        pytest.skip("the environment chooses an instruction set")
    widest = {"AVX2": "avx2", "AVX512": "avx512"}.get(
        torch.backends.cpu.get_cpu_capability(), "baseline"
    )
    assert exact_ops.backends()["cpu"] == widest


@each(
    "flag",
    [
        "-O2",
        "-ffast-math",
        "-freciprocal-math",
        "-ffinite-math-only",
        "-fno-signed-zeros",
        "-fsingle-precision-constant",
    ],
)
def test_inexact_compiler_flags_fail_the_build(flag):
    if not shutil.which("g++"):
        pytest.skip("no g++")
    command = ["g++", "-std=c++17", "-fsyntax-only", "-xc++", flag, ROOT / "csrc/math/ops.h"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 0 if flag == "-O2" else "exact-ops needs IEEE 754" in run.stderr


@pytest.mark.skipif(not shutil.which("objdump"), reason="it needs objdump")
def test_no_mmx_register_spoils_long_double():
    """GCC 13 would use one in the referee."""
    code = subprocess.check_output(["objdump", "-d", exact_ops._referee.__file__], text=True)
    assert "referee" in code
    assert "%mm0" not in code


@each("call", CALLS)
def test_no_memory_beyond_the_output(device, call):
    a, b, c = operands_for(FMA, [256, 256], device=device)
    operands = [a.T, b[:, :1], c if call.name == "lerp" else c.bfloat16()][-call.arity :]
    out = torch.empty(256, 256, dtype=torch.float64, device=device)
    sizes = large_allocations(lambda: (call(*operands), call(*operands, out=out)))
    assert sizes == [call(*operands).nbytes]
