"""Dynamo, symbolic shapes and numbers, torch.export and opcheck."""

import io

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad

import exact_ops
from support import (
    CALLS,
    DIV,
    FLOOR,
    FMA,
    assert_same_bits,
    each,
    needs_torchscript,
    operands_for,
    ordinary,
)

NAMESPACES = pytest.mark.parametrize(
    "ops", [exact_ops, torch.ops.exact], ids=["functions", "operators"]
)


def assert_compiles_once(function, calls, backend="inductor"):
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(function, backend=counter, dynamic=True, fullgraph=True)
    frames = []
    for arguments in calls:
        for ours, eager in zip(compiled(*arguments), function(*arguments), strict=True):
            assert_same_bits(ours, eager, any_nan=True)
            assert ours.device == eager.device
        frames.append(counter.frame_count)
    assert frames == frames[:1] * len(calls)


@each("form", ["__call__", "operator"])
def test_every_op_with_dynamic_shapes(device, form):
    def function(*operands):
        return [getattr(call, form)(*operands[: call.arity]) for call in CALLS]

    sizes = ((5, 7), (9, 4), (33, 70))
    calls = [
        [ordinary(shape, device=device, seed=k) for k, shape in enumerate(([m, n], [n], [m, 1]))]
        for m, n in sizes
    ]
    assert_compiles_once(function, calls)


@NAMESPACES
@each("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_symbolic_floats(device, ops, dtype):
    def function(x, y, a):
        return (
            ops.floor_divide(x, a * 1.234),
            x + ops.floor_divide(a * 1.234, 8.234),
            ops.div(a, x),
            ops.addcdiv(x, y, x, value=a),
            ops.addcmul(x, y, x, value=-a),
            ops.lerp(x, y, a),
            ops.fma(x, a, 0.1),
        )

    x, y = operands_for(DIV, [300], dtype, device)
    assert_compiles_once(function, [(x, y, a) for a in (0.3, 1.0, 17.1, 0.0, -2.5e-3)])


@NAMESPACES
def test_symbolic_ints(device, ops):
    def function(x, integers, a):
        return (
            ops.floor_divide(x, a * 1.234),
            x + ops.floor_divide(a * 1.234, 8.234),
            ops.div(x, x.shape[0]),
            ops.div(a, x.shape[0]),
            ops.div(integers, a),
            ops.floor_divide(integers, a),
            ops.remainder(a + 5, integers),
            ops.addcmul(x, x, x, value=a),
        )

    def arguments(size, a):
        return ordinary([size], device=device), ordinary([size], torch.int32, device), a

    assert_compiles_once(
        function,
        [arguments(10, 3), arguments(17, 41), arguments(90, 2**24 + 1), arguments(4, 1001)],
    )


def test_symbolic_int_is_checked_like_a_python_int(device):
    compiled = torch.compile(lambda x, n: FLOOR(x, n - 5), backend="aot_eager", dynamic=True)
    x = torch.ones(4, dtype=torch.int8, device=device)
    assert compiled(x, 4).tolist() == [-1] * 4
    for n, cause in ((5, "division by zero"), (300, "cannot hold")):
        with pytest.raises(RuntimeError, match=cause):
            compiled(x, n)


def test_sizes_that_depend_on_data():
    def function(x):
        chosen = x[x > 0]
        return DIV(chosen[:, None], x), DIV(x, chosen.shape[0]), FLOOR(x.long(), chosen.shape[0])

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_compiles_once(
            function, [[ordinary([20], seed=seed)] for seed in range(2)], "aot_eager"
        )


@NAMESPACES
def test_out(device, ops):
    def function(x, y, wide):
        ops.div(x, y, out=x)
        ops.sqrt(y, out=wide)
        return ops.addcmul(x, y, y, value=0.1, out=y), x, wide

    def arguments():
        return *operands_for(DIV, [4, 5], device=device), torch.zeros(
            4, 5, dtype=torch.float64, device=device
        )

    given, eager = arguments(), arguments()
    results = torch.compile(function, fullgraph=True)(*given)
    for ours, wanted in zip((*results, *given), (*function(*eager), *eager)):
        assert_same_bits(ours, wanted, any_nan=True)


def test_out_that_is_strided_or_empty():
    def function(x):
        exact_ops.div(x[:, :2], 3, out=x[:, 2:])
        return x, exact_ops.sqrt(x, out=torch.empty(0))

    compiled = torch.compile(
        function, backend="aot_eager"
    )  # resizing breaks the graph, as in torch
    for ours, wanted in zip(compiled(ordinary([3, 4])), function(ordinary([3, 4]))):
        assert_same_bits(ours, wanted)


class EveryOp(torch.nn.Module):
    def forward(self, a, b, c):
        results = [call(*(a, b, c)[: call.arity]) for call in CALLS]
        return *results, DIV(a, a.shape[0]), torch.ops.exact.div(3, b), exact_ops.fma(a, 0.1, -0.0)


@each("decomposed", [False, True])
@each("strict", [False, True])
def test_export_save_and_load(device, strict, decomposed):
    batch = {0: torch.export.Dim("batch")}
    example = tuple(operands_for(FMA, [4, 6], device=device))
    program = torch.export.export(EveryOp(), example, dynamic_shapes=[batch] * 3, strict=strict)
    file = io.BytesIO()
    torch.export.save(program.run_decompositions() if decomposed else program, file)
    file.seek(0)
    assert_behaves_like_every_op(torch.export.load(file).module(), device)


def assert_behaves_like_every_op(module, device):
    def run(module):
        leaves = [x.abs().requires_grad_() for x in operands_for(FMA, [9, 6], device=device)]
        results = module(*leaves)
        return *results, *torch.autograd.grad(results[0].sum(), leaves[:2])

    for ours, eager in zip(run(module), run(EveryOp()), strict=True):
        assert_same_bits(ours, eager)


@each("backend", ["eager", "aot_eager", "inductor"])
def test_forward_mode_inside_a_compiled_function(backend):
    def function(x, tangent):
        with forward_ad.dual_level():
            result = DIV(forward_ad.make_dual(x, tangent), x.flip(0))
            by_hand = forward_ad.unpack_dual(result).tangent
        _, by_jvp = torch.func.jvp(lambda x: DIV(x, 3.0) + x, (x,), (tangent,))
        return by_hand, by_jvp, torch.func.hessian(lambda x: exact_ops.sqrt(x).sum())(x)

    x, tangent = torch.tensor([[4.0, 16.0], [3.0, 7.0]])
    compiled = torch.compile(function, backend=backend, fullgraph=True)(x.clone(), tangent.clone())
    for ours, eager in zip(compiled, function(x, tangent)):
        assert_same_bits(ours + 0.0, eager + 0.0)  # a zero derivative has no particular sign
    assert compiled[0].tolist() == [3 / 16, 7 / 4]


def test_compiled_autograd():
    x = ordinary([50]).requires_grad_()
    (wanted,) = torch.autograd.grad(DIV(3, x).sum(), x)
    loss = DIV(3, x).sum()
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda loss: loss.backward(), backend="aot_eager")(loss)
    assert_same_bits(x.grad, wanted)


@each("call", CALLS)
def test_opcheck(device, call):
    operands = [x.abs().requires_grad_() for x in operands_for(call, [3, 4], device=device)]
    operator = getattr(torch.ops.exact, call.name)
    torch.library.opcheck(operator.default, operands, call.options)
    plain = [x.detach().T for x in operands]
    torch.library.opcheck(operator.out, plain, {**call.options, "out": torch.empty_like(plain[0])})
    if call.arity == 2:
        torch.library.opcheck(operator.Scalar_Tensor, (3.5, operands[0]), call.options)
    if not call.options and call.name != "addcmul":
        torch.library.opcheck(
            getattr(torch.ops.exact, f"_{call.name}").default, (*plain, torch.float32)
        )


@NAMESPACES
@each("specialised_by", ["ours", "torch"])
def test_a_float_that_is_both_boxed_and_specialised_is_never_stale(ops, specialised_by):
    div = ops.div if specialised_by == "ours" else torch.div

    def function(x, s):
        return ops.lerp(x, x * 2, s), div(x * 120, int(s * 8))

    x = torch.ones(8)
    for _ in range(2):  # the second time, the caches on disk are warm
        torch.compiler.reset()
        compiled = torch.compile(function, fullgraph=True)
        for s in (0.125, 0.25, 0.375, 0.5):
            assert [y[0].item() for y in compiled(x, s)] == [1 + s, 15 / s]


@each("backend", ["aot_eager", "inductor"])
def test_a_plain_subclass_reaches_a_native_operator(device, backend):
    class Image(torch.Tensor):
        pass

    x = ordinary([400], device=device)
    compiled = torch.compile(lambda x: exact_ops.rsqrt(x), backend=backend, fullgraph=True)
    result = compiled(x.double().as_subclass(Image))  # float64 is not fused
    assert type(result) is Image
    assert_same_bits(result.as_subclass(torch.Tensor), exact_ops.rsqrt(x.double()))


@NAMESPACES
@needs_torchscript
def test_jit_trace_does_not_freeze_the_dtype(ops):
    def function(x, y):
        into = ops.sqrt(x, out=torch.empty_like(x))
        return ops.div(x, 3), ops.div(x, y, rounding_mode="trunc"), ops.addcmul(x, y, y), into

    traced = torch.jit.trace(function, tuple(operands_for(DIV, [5])))
    for dtype in (torch.float64, torch.float16):
        operands = operands_for(DIV, [7], dtype)
        for ours, eager in zip(traced(*operands), function(*operands), strict=True):
            assert_same_bits(ours, eager)
