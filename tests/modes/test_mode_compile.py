"""exact_ops.mode() with torch.compile and torch.export."""

import re

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import exact_ops
from exact_ops.testing import assert_exact, expected, judge
from spellings import WAYS, arguments
from support import assert_same_bits, each, ordinary, run_python

pytestmark = pytest.mark.filterwarnings("ignore:This overload of addc")


def _aot_eager_out_of_sight(graph, inputs):
    """The mode would reroute the ops of a plain aot_eager graph as it runs, and hide a miss."""
    run = torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    def out_of_sight(*arguments):
        with torch._C.DisableTorchFunction():
            return run(*arguments)

    return out_of_sight


def compiled(function, backend="aot_eager", **options):
    backend = _aot_eager_out_of_sight if backend == "aot_eager" else backend
    return torch.compile(function, fullgraph=True, backend=backend, **options)


@pytest.mark.slow
@each("way", WAYS)
def test_every_spelling_compiles_to_our_op(way, device):
    ours, eager = arguments(device), arguments(device)
    with exact_ops.mode():
        result = compiled(way.function())(*ours)
        way.function()(*eager)
    assert_same_bits(result, way.expected(arguments(device)))
    for mine, other in zip(ours, eager):
        assert_same_bits(mine, other)


def _scale(x):
    return 3 / x


class Scale(torch.nn.Module):
    def forward(self, x):
        return 3 / x


def _scale_in_a_block(x):
    with exact_ops.mode():
        return 3 / x


ARRANGEMENTS = {
    "around": lambda backend: exact_ops.mode()(compiled(_scale, backend)),
    "decorated": lambda backend: compiled(exact_ops.mode()(_scale), backend),
    "inside": lambda backend: compiled(_scale_in_a_block, backend),
    "both": lambda backend: exact_ops.mode()(compiled(_scale_in_a_block, backend)),
}


@each("backend", ["aot_eager", "inductor"])
@each("arrangement", ARRANGEMENTS)
def test_the_mode_may_be_outside_or_inside(arrangement, backend, device):
    x = ordinary((512,), device=device)
    assert_exact(ARRANGEMENTS[arrangement](backend)(x), "div", 3, x)
    assert not judge(3 / x, "div", 3, x)


def test_one_function_compiles_apart_for_inside_and_outside(device):
    x, function = ordinary((512,), device=device), compiled(_scale)
    for _ in range(2):
        assert_same_bits(function(x), 3 / x)
        with exact_ops.mode():
            assert_exact(function(x), "div", 3, x)


def test_a_graph_break_inside_the_block(device):
    def function(x):
        with exact_ops.mode():
            y = 3 / x
            torch._dynamo.graph_break()
            z = 7 / x
        return y, z, 3 / x

    x = ordinary((512,), device=device)
    y, z, after = torch.compile(function, backend=_aot_eager_out_of_sight)(x)
    assert_exact(y, "div", 3, x)
    assert_exact(z, "div", 7, x)
    assert_same_bits(after, 3 / x)


@each("backend", ["aot_eager", "inductor"])
def test_arithmetic_on_symbolic_numbers_stays_pythons(backend, device):
    def function(x, a):
        return x + (a * 1.234) // 8.234, x + (a % 5 + a // 2 + 3 / a + a**-1)

    x, traced = ordinary((8,), device=device), compiled(function, backend, dynamic=True)
    for a in (16, 32):
        with exact_ops.mode():
            results = traced(x, a)
        for result, wanted in zip(results, function(x, a)):
            assert_same_bits(result, wanted)


def test_symbolic_numbers_as_operands(device):
    def function(x, scale, power):
        return x / x.shape[0], x.shape[0] / x, scale / x, x.shape[0] % x, x**power

    traced = compiled(function, dynamic=True)
    for size, scale, power, op in ((300, 0.1, -0.5, "rsqrt"), (700, 0.7, -1.0, "reciprocal")):
        x = ordinary((size,), device=device).abs()
        with exact_ops.mode():
            results = traced(x, scale, power)
        calls = [("div", x, size), ("div", size, x), ("div", scale, x), ("remainder", size, x)]
        for result, call in zip(results, [*calls, (op, x)]):
            assert_exact(result, *call, strict_nan=True)


def test_numpy_numbers(device):
    x = arguments(device)[0]
    with exact_ops.mode():
        results = compiled(lambda x, n: (x / np.sqrt(2), x / n, n / x))(x, np.float64(0.1))
    for result, operands in zip(results, [(x, 2**0.5), (x, 0.1), (0.1, x)]):
        assert_exact(result, "div", *operands, strict_nan=True)


def test_other_types_compile_as_torchs(device):
    def function(x):
        return 3 / torch.complex(x, x), x**2, torch._foreach_pow([x, x], [2, -0.5])

    x = ordinary((512,), device=device).abs()
    with exact_ops.mode():
        quotient, square, powers = compiled(function)(x)
    assert torch.equal(quotient, 3 / torch.complex(x, x))
    assert_same_bits(square, x * x)
    assert_same_bits(powers[0], torch._foreach_pow([x], [2])[0])
    assert_exact(powers[1], "rsqrt", x)


@each("backend", ["aot_eager", "inductor"])
def test_gradients_through_in_place_forms(backend, device):
    def function(a, b):
        a = a.clone()
        a /= b
        return a.rsqrt_()

    found = []
    for run in (function, compiled(function, backend)):
        leaves = [ordinary((512,), device=device, seed=i).abs().requires_grad_() for i in range(2)]
        with exact_ops.mode():
            result = run(*leaves)
        assert_exact(result, "rsqrt", expected("div", *leaves))
        found.append(torch.autograd.grad(result.sum(), leaves))
    for eager, traced in zip(*found):
        assert_same_bits(traced, eager)


@pytest.mark.parametrize(
    "block", [_scale, torch.nn.Sequential(Scale())], ids=["function", "module"]
)
def test_a_compiled_checkpoint(block, device):
    x, y = (ordinary((512,), device=device).requires_grad_() for _ in range(2))
    with exact_ops.mode():
        result = compiled(lambda x: checkpoint(block, x, use_reentrant=False))(x)
    result.sum().backward()
    exact_ops.div(3, y).sum().backward()
    assert_exact(result, "div", 3, x)
    assert_same_bits(x.grad, y.grad)


def test_control_flow_operators(device):
    def function(x):
        branch = torch.cond(x.abs().sum() > 0, _scale, lambda x: x + 1, (x,))
        count = torch.zeros((), device=device)
        _, loop = torch.while_loop(lambda i, x: i < 1, lambda i, x: (i + 1, 3 / x), (count, x))
        return branch, loop

    x = ordinary((512,), device=device)
    with exact_ops.mode():
        results = (*function(x), *compiled(function)(x))
    for result in results:
        assert_exact(result, "div", 3, x)


def test_autocast_dtypes_when_compiled(device):
    def function(x):
        return x.rsqrt(), 3 / x, x / 3, x**0.5

    x = ordinary((512,), torch.bfloat16, device).abs()
    with torch.autocast(device.type, torch.bfloat16):
        dtypes = [result.dtype for result in function(x)]
        with exact_ops.mode():
            results, eager = compiled(function)(x), function(x)
    assert [result.dtype for result in results] == dtypes
    for result, wanted in zip(results, eager):
        assert_same_bits(result, wanted)


class Normalise(torch.nn.Module):
    def forward(self, x):
        return torch.rsqrt(x) / 0.1


def test_export(device):
    x = ordinary((512,), device=device).abs()
    wanted = expected("div", expected("rsqrt", x), 0.1)
    plain = torch.export.export(Normalise(), (x,)).module()
    with exact_ops.mode():
        assert_same_bits(plain(x), wanted)

    class Exact(Normalise):
        forward = exact_ops.mode()(Normalise.forward)

    assert_same_bits(torch.export.export(Exact(), (x,)).module()(x), wanted)


def test_the_first_mode_of_a_process_may_come_after_a_compilation():
    process = run_python(
        "-c",
        "import torch, exact_ops\n"
        "def roots(x):\n"
        "    with exact_ops.mode():\n"
        "        return torch._foreach_rsqrt([x])[0]\n"
        "x = torch.arange(1.0, 512)\n"
        "torch.compile(lambda x: torch.sin(x), backend='eager')(x)\n"
        "result = torch.compile(roots, backend='eager', fullgraph=True)(x)\n"
        "exact_ops.testing.assert_exact(result, 'rsqrt', x)",
    )
    assert process.returncode == 0, process.stderr


@each("strict", [False, True])
def test_program_exported_under_the_mode_keeps_its_gradients(strict):
    class Model(torch.nn.Module):
        def forward(self, x):
            return x / 4 + x.clone().div_(x.detach())

    with exact_ops.mode():
        program = torch.export.export(Model(), (torch.ones(2),), strict=strict)
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    program.module()(x).sum().backward()
    assert x.grad.tolist() == [1.25, 0.75]
    assert not re.search("_bare|_into", str(program.graph))


@pytest.mark.skipif(torch.__version__ < "2.11", reason="torch itself cannot compile this")
def test_power_by_data_compiles_under_the_mode():
    def function(x):
        return x ** x.long().sum().item()

    with exact_ops.mode():
        result = torch.compile(function, backend="aot_eager", fullgraph=True)(
            torch.tensor([1.0, 2.0])
        )
    assert result.tolist() == [1, 8]


@each("decorated", [False, True])
def test_custom_backward_in_one_graph(decorated):
    def divide(ctx, gradient):
        return 3 / gradient

    class Custom(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 1)
        backward = staticmethod(exact_ops.mode()(divide) if decorated else divide)

    x, gradient = ordinary((512,)).requires_grad_(), ordinary((512,), seed=1)
    compiled = torch.compile(lambda x: Custom.apply(x), fullgraph=True, backend="aot_eager")
    with torch.enable_grad() if decorated else exact_ops.mode():
        result = compiled(x)
    assert_same_bits(torch.autograd.grad(result, x, gradient)[0], exact_ops.div(3, gradient))


def test_decorated_function_in_a_compiled_branch():
    third = exact_ops.mode()(lambda x: 3 / x)
    x = ordinary((512,))
    compiled = torch.compile(
        lambda x: torch.cond(x[0] == x[0], lambda x: third(x), torch.neg, (x,)),
        fullgraph=True,
        backend="aot_eager",
    )
    assert_same_bits(compiled(x), exact_ops.div(3, x))


def test_decorated_function_that_breaks_the_graph_and_raises_leaves_the_mode():
    @exact_ops.mode()
    def function(x, fail):
        torch._dynamo.graph_break()
        if fail:
            raise ValueError("mine")
        return 3 / x

    x = ordinary((512,))
    compiled = torch.compile(lambda x, fail: function(x + 0, fail), backend="aot_eager")
    assert_same_bits(compiled(x, False), exact_ops.div(3, x))
    with pytest.raises(ValueError, match="mine"):
        compiled(x, True)
    assert not torch.overrides._get_current_function_mode_stack()


def test_unflatten_compiles_in_the_mode():
    function = torch.compile(lambda x: x.unflatten(0, (2, 2)) / 3, backend="eager", fullgraph=True)
    with exact_ops.mode():
        assert function(torch.full([4], 6.0)).tolist() == [[2, 2], [2, 2]]
