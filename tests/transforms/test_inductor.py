"""Compiled bits equal eager bits, and the ops fuse. One graph holds many calls, to save time."""

import re

import pytest
import torch
from torch._inductor import config
from torch._inductor.utils import run_and_get_code

import exact_ops
from exact_ops._oracle import hard_cases
from exact_ops._oracle.samples import Sampler
from support import (
    BINARY,
    CALLS,
    DIV,
    FLOATS,
    FLOOR,
    FMA,
    FORMULAS,
    FUNCTIONS,
    INTEGERS,
    ROUNDED,
    UNARY,
    assert_same_bits,
    calls_in,
    each,
    every_float32_significand,
    has_lowerings,
    needs_cuda,
    ordinary,
    specials,
    structured,
)


def require_lowerings(device):
    if not has_lowerings(device):
        pytest.skip("there are no lowerings for this device")


def compare_with_eager(function, *operands, **options):
    """Returns the generated code."""
    results, sources = run_and_get_code(
        torch.compile(function, fullgraph=True, **options), *operands
    )
    for position, (compiled, eager) in enumerate(zip(results, function(*operands), strict=True)):
        assert (compiled.device, compiled.stride()) == (eager.device, eager.stride())
        try:
            assert_same_bits(compiled, eager, any_nan=True)
        except AssertionError as error:
            raise AssertionError(f"result {position}: {error}") from None
    return "\n".join(sources)


def native_calls(code):
    return set(re.findall(r"= torch\.ops\.exact\._(\w+)_compiled\.default\(", code))


def kernel_count(code):
    return len(re.findall(r"^ +(cpp_fused\w+\(|triton_\w+\.run\()", code, re.MULTILINE))


def hard_triple(dtype, device, count=20_003):
    draw = Sampler(count)
    groups = (
        structured(count, dtype, "cpu", 3),
        (*hard_cases.quotients(draw, dtype), draw.normal(dtype)),
        hard_cases.sums(draw, dtype),
        (hard_cases.squares(draw, dtype), draw.normal(dtype), draw.normal(dtype)),
        torch.meshgrid([specials(dtype)] * 3, indexing="ij"),
    )
    return [torch.cat([x.flatten() for x in parts]).to(device) for parts in zip(*groups)]


@pytest.mark.slow
@each("dtype", FLOATS)
def test_every_op_on_hard_operands(device, dtype):
    code = compare_with_eager(
        lambda *x: [call(*x[: call.arity]) for call in calls_in(dtype)], *hard_triple(dtype, device)
    )
    require_lowerings(device)
    opaque = {"fmod", "remainder"} if device.type == "cpu" else set()
    functions = {"gelu_tanh", *(call.name for call in FUNCTIONS)}
    assert native_calls(code) == opaque | ({"rsqrt"} if dtype == torch.float64 else functions)


def test_rsqrt_of_every_float32_significand(device):
    operands, results = every_float32_significand()
    assert_same_bits(torch.compile(exact_ops.rsqrt)(operands.to(device)), results)


def test_every_pair_of_bfloat16(gpu):
    # On a GPU this lowering has a shortcut of its own.
    values = torch.arange(-(2**15), 2**15, dtype=torch.int16, device=gpu).view(torch.bfloat16)
    compiled = torch.compile(DIV, fullgraph=True)
    for divisors in values[:, None].split(2**12):
        fused, native = compiled(values, divisors), DIV(values, divisors)
        same = fused.view(torch.int16) == native.view(torch.int16)
        assert (same | (fused.isnan() & native.isnan())).all()


@pytest.mark.slow
@each("dtype", FLOATS)
def test_numbers(device, dtype):
    def function(a, b, c):
        results = [
            DIV(a, number) for number in (0.1, 3, 0.0, -0.0, 1e-42, 1e300, 2**62 + 2**38 + 1, 2**63)
        ]
        results += [DIV(3, a), FLOOR(a, 0.1), FLOOR(-7, a), ROUNDED[2](a, 0.3), exact_ops.div(1, 3)]
        results += [FMA(a, 1 + 2**-20, c), FMA(a, b, -0.0), FMA(a, 1e-30, 1e-44)]
        results += [exact_ops.lerp(a, b, weight) for weight in (0.1, 0.9, 1)]
        return [*results, exact_ops.addcdiv(a, b, c), exact_ops.addcmul(a, b, c, value=1 + 2**-30)]

    code = compare_with_eager(function, *hard_triple(dtype, device, 2001))
    require_lowerings(device)
    assert native_calls(code) <= {"div", "remainder"}  # by 2**63, and on the CPU


@each("dtype", FLOATS[:2])
def test_16_bit_values_are_rounded_between_fused_ops(device, dtype):
    def function(a, b, c):
        chained = exact_ops.lerp(DIV(a * 1.7, b), exact_ops.sqrt(c), 0.3)
        return chained, DIV(a, b).float(), DIV(a * b, c.float())

    compare_with_eager(function, *hard_triple(dtype, device, 2001))


@each("dtype", FLOATS[:2])
def test_rounding_to_16_bits_at_and_beside_every_midpoint(device, dtype):
    tails = torch.tensor([-1, 0, 1], dtype=torch.int32)
    patterns = (torch.arange(-(2**19), 2**19, dtype=torch.int32)[:, None] << 12) + tails
    x = patterns.view(torch.float32).to(device)
    compare_with_eager(lambda x: [DIV(x.to(dtype), torch.ones_like(x))], x)


@each("dtype", INTEGERS)
def test_integers(device, dtype):
    a, b = structured(20_003, dtype, device, 2)
    b = b.masked_fill(b == 0, 1) if device.type == "cpu" else b

    def function(a, b, wide):
        minus = [FLOOR(a, -1), FLOOR(a, -5), ROUNDED[2](a, -5)] if dtype.is_signed else []
        by_number = [call(a, 7) for call in BINARY] + [
            DIV(a, 2**24 + 1),
            DIV(a, 0.1),
            FLOOR(a, wide),
        ]
        return [call(a, b) for call in BINARY] + [call(a) for call in UNARY] + by_number + minus

    compare_with_eager(function, a, b, torch.tensor(2**32 + 3, device=device))


@each("dtype", [torch.int16, torch.int64])
def test_integer_division_by_a_number_fuses(device, dtype):
    require_lowerings(device)
    code = compare_with_eager(
        lambda a: [call(a, 7) for call in BINARY], *structured(1000, dtype, device, 1)
    )
    assert native_calls(code) == ({"div"} if dtype is torch.int64 else set())


def test_zero_divisor_still_raises_on_the_cpu():
    with pytest.raises(RuntimeError, match="division by zero"):
        torch.compile(FLOOR, fullgraph=True)(torch.arange(4), torch.arange(4))


def test_mixed_types_layouts_and_devices(device):
    def function(half, rows, flags, host, on_device):
        results = [DIV(half, rows), DIV(half.T, rows.T.double()), DIV(half, flags), DIV(flags, 3)]
        results += [
            DIV(half, host),
            DIV(host * 2, half),
            DIV(half, on_device),
            DIV(half[:0], rows[:0]),
        ]
        ramp = torch.arange(-3, 64, device=device).float()
        return [*results, FORMULAS[3](rows, ramp, -ramp), FORMULAS[0](ramp * 4, ramp, 0.9)]

    scalar = torch.tensor(0.1, dtype=torch.float64)
    operands = ordinary([9, 67], torch.bfloat16), ordinary([9, 1]), ordinary([67]) > 0
    compare_with_eager(
        function, *(x.to(device) for x in operands), scalar, scalar.to(device, copy=True)
    )


@each("dtype", [torch.float32, torch.bfloat16])
def test_quantisation_is_one_kernel(device, dtype):
    def quantise(x, scale):
        return [exact_ops.div(x * 1.7, scale).round().clamp(-127, 127).to(torch.int8)]

    x = ordinary([512, 1000], dtype, device)
    code = compare_with_eager(quantise, x, x.abs().amax(1, keepdim=True) / 100)
    require_lowerings(device)
    assert (kernel_count(code), native_calls(code)) == (1, set())


@pytest.mark.slow
@each("dtype", [torch.float32, pytest.param(torch.bfloat16, marks=pytest.mark.thorough)])
def test_gradients(device, dtype):
    def function(*leaves):
        calls = [call for call in CALLS if call not in ROUNDED[1:]]
        results = [call(*leaves[3 * k : 3 * k + call.arity]) for k, call in enumerate(calls)]
        return [*results, DIV(leaves[-1], 0.0), exact_ops.lerp(leaves[-2], leaves[-3], 0.9)]

    *values, gradient = structured(3001, dtype, device, 3 * len(CALLS) + 1)

    def gradients(function):
        leaves = [x.clone().requires_grad_() for x in values]
        results = function(*leaves)
        torch.autograd.backward(results, [gradient] * len(results))
        return [leaf.grad for leaf in leaves if leaf.grad is not None]

    for compiled, eager in zip(
        gradients(torch.compile(function, fullgraph=True)), gradients(function), strict=True
    ):
        assert_same_bits(compiled, eager, any_nan=True)


@each("wide", FLOATS[2:])
def test_derivative_divides_bfloat16_into_a_wider_type(device, wide):
    def function(a, b, c):
        value = torch.ones((), dtype=wide, device=device)
        return torch.func.jvp(lambda v: exact_ops.addcdiv(a, b, c, value=v), (value,), (value,))

    b, c = (ordinary([3001], torch.bfloat16, device, seed) for seed in (1, 2))
    a = ordinary([3001], wide, device)
    compare_with_eager(function, a, b, c)
    _, tangent = torch.compile(function, fullgraph=True)(a, b, c)
    DIV.assert_exact(tangent, b.to(wide), c.to(wide))


def test_native_operator_runs_under_unsafe_math(request):
    # Loading a library that GCC 12 linked with this option turns flushing on.
    request.addfinalizer(lambda: torch.set_flush_denormal(False))
    with config.patch({"cpp.enable_unsafe_math_opt_flag": True}):
        assert native_calls(compare_with_eager(lambda x: [DIV(x, 0.1)], ordinary([1000]))) == {
            "div"
        }


def test_contraction_changes_nothing():
    with config.patch({"cpp.enable_floating_point_contract_flag": "fast"}):
        compare_with_eager(
            lambda *x: [call(*x) for call in FORMULAS], *hard_triple(torch.float16, "cpu", 2001)
        )


@needs_cuda
def test_cuda_graphs():
    gpu = torch.device("cuda")

    def function(x, y):
        return exact_ops.rsqrt(DIV(x, 0.1).abs().double()) + FMA(x, y, 3) + FLOOR(y, 0.3)

    torch._dynamo.utils.counters.clear()
    compiled = torch.compile(function, mode="reduce-overhead", fullgraph=True)
    for seed in range(4):
        outcomes = []
        for run in (compiled, function):
            x, y = (
                ordinary([1000], device=gpu, seed=seed).requires_grad_(),
                ordinary([1000], device=gpu),
            )
            result = run(x, y)
            result.sum().backward()
            outcomes.append((result.detach().clone(), x.grad.clone()))
        for ours, eager in zip(*outcomes):
            assert_same_bits(ours, eager)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    assert torch._inductor.cudagraph_trees.get_manager(0, create_if_none_exists=False).roots
