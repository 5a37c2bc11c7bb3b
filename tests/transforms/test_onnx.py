"""The ONNX translations, in onnxruntime's CPU back end, which follows IEEE 754."""

import pytest
import torch

import exact_ops
from exact_ops._core.op import OPS
from exact_ops.testing import assert_exact, edge_cases, expected, hard_cases
from support import (
    CALLS,
    CODES,
    FLOAT8,
    FUNCTIONS,
    ROUNDED,
    UNARY,
    assert_same_bits,
    calls_in,
    each,
    ordinary,
    specials,
)

onnxruntime = pytest.importorskip("onnxruntime", reason="it comes with the test extra")
pytest.importorskip("onnxscript", reason="it comes with the test extra")

IN_FLOAT64 = [
    call for call in CALLS if str(call) in ("div", "reciprocal", "sqrt", "fmod", "remainder")
]


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, operands):
        return self.function(*operands)


def export(function, operands, **options):
    table = exact_ops.onnx.translations()
    model, example = Model(function).eval(), (list(operands),)
    return torch.onnx.export(
        model, example, custom_translation_table=table, verbose=False, **options
    )


def run(program, operands):
    session = onnxruntime.InferenceSession(
        program.model_proto.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    feed = {given.name: x.numpy() for given, x in zip(session.get_inputs(), operands)}
    return [torch.from_numpy(x) for x in session.run(None, feed)]


def as_numpy_can(x):
    return x.float() if x.dtype in (torch.bfloat16, *FLOAT8) else x


def check(function, operands):
    """`function` takes the function to call ops with, and gives a list of results."""
    dtypes = [x.dtype for x in operands]

    def model(*given):
        def op(name, *args, **options):
            return getattr(exact_ops, name)(*args, **options)

        return [as_numpy_can(x) for x in function(op, *map(torch.Tensor.to, given, dtypes))]

    given = [as_numpy_can(x) for x in operands]
    results, references = run(export(model, given), given), function(expected, *operands)
    assert len(results) == len(references)
    for result, reference in zip(results, references):
        assert_same_bits(result, as_numpy_can(reference), any_nan=True)


def hard(name, dtype, **options):
    cases = hard_cases(name, dtype, 1 << 14, **options)
    edges = [edge_cases(dtype, 1 << 13, seed=seed) for seed in range(len(cases))]
    if not dtype.is_floating_point:
        return list(map(torch.cat, zip(cases, edges)))
    grid = torch.meshgrid(*[specials(dtype)] * len(cases), indexing="ij")
    return list(map(torch.cat, zip(cases, edges, map(torch.flatten, grid))))


@pytest.mark.slow
@each("call", calls_in(torch.float64))
@each("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_floats_have_the_contracts_bits(call, dtype):
    check(lambda op, *xs: [op(call.name, *xs, **call.options)], hard(call.name, dtype))


@each("dtype", [torch.float32, torch.float16])
def test_functions_are_within_an_ulp_but_for_those_on_erf(dtype):
    def function(x, y):
        return [call(*(x, y)[: call.arity]) for call in FUNCTIONS]

    operands = [
        torch.cat([ordinary((4000,), dtype, seed=k) * 4, edge_cases(dtype, 4000, seed=k)])
        for k in range(2)
    ]
    for call, result in zip(FUNCTIONS, run(export(function, operands), operands), strict=True):
        on_erf = str(call) in ("erf", "gelu")
        # Its error is absolute, and so large beside a tiny result.
        kept = operands[0].abs().sub(1).abs() < 0.9 if on_erf else slice(None)
        given = (x[kept] for x in operands[: call.arity])
        assert_exact(result[kept], call.name, *given, max_ulps=64 if on_erf else 1, **call.options)


def test_a_power_of_integers_fails_by_name():
    with pytest.raises(torch.onnx.OnnxExporterError, match=r"exact_ops\.pow: ONNX cannot"):
        export(lambda x: exact_ops.pow(x, 3), [torch.arange(4)])


@each("call", IN_FLOAT64)
def test_float64(call):
    check(lambda op, *xs: [op(call.name, *xs)], hard(call.name, torch.float64))


@each("dtype", [torch.uint8, torch.int32, torch.int64])
def test_integers(dtype):
    def function(op, a, b):
        rounded = [op(call.name, a, y, **call.options) for call in ROUNDED for y in (b, 7)]
        # True division is exact up to 2^53.
        return [
            *rounded,
            op("div", a // 2048, b // 2048) if dtype is torch.int64 else op("div", a, b),
        ]

    a, b = hard("div", dtype)
    check(function, [a, b.masked_fill(b == 0, 1)])


@each("codes", CODES)
def test_quantize(codes):
    def function(op, x, scale):
        narrow = {"min": 0, "max": 96} | ({} if codes in FLOAT8 else {"zero_point": 3})
        return [op("quantize", x, scale, codes), op("quantize", x.half(), 0.1, codes, **narrow)]

    check(function, hard("quantize", torch.float32, result_dtype=codes))


def test_numbers_and_mixed_types():
    def function(op, x, n):
        half = x.half()
        return [
            op("div", x, 0.1),
            op("div", 3, x),
            op("div", half, 524288),
            op("div", x, n),
            op("div", x, -0.0),
            op("fma", half, 0.3, 1),
            op("lerp", x, x * x, 0.7),
            *(op(call.name, n) for call in UNARY),
        ]

    check(function, [ordinary((999,)), torch.arange(999)])


def test_a_model_in_the_mode_with_a_dynamic_batch():
    def function(x):
        with exact_ops.mode():
            return x / 0.3 // torch.rsqrt(x * x + 1)

    shapes = ([{0: torch.export.Dim("batch")}],)
    program = export(function, [ordinary((3, 8))], dynamic_shapes=shapes)
    x = ordinary((50, 8))
    assert_same_bits(run(program, [x])[0], function(x))


def test_every_op_is_in_the_table():
    assert {op.forms[0] for op in OPS.values()} <= set(exact_ops.onnx.translations())


@each(
    "call",
    [
        call
        for call in calls_in(torch.float64)
        if call not in IN_FLOAT64 and "floor" not in call.options.values()
    ],
)
def test_what_onnx_cannot_express_fails_by_name(call):
    operands = [ordinary((4,), torch.float64)] * call.arity
    with pytest.raises(
        torch.onnx.OnnxExporterError, match=rf"exact_ops\.{call.name}.*: ONNX cannot"
    ):
        export(call, operands)


def test_quantize_of_float64_fails_by_name():
    with pytest.raises(torch.onnx.OnnxExporterError, match=r"exact_ops\.quantize: ONNX cannot"):
        export(lambda x: exact_ops.quantize(x, 2, torch.int8), [ordinary((4,), torch.float64)])


def test_an_opset_that_could_not_load_is_refused():
    with pytest.raises(torch.onnx.OnnxExporterError, match="needs opset_version 19"):
        export(exact_ops.sqrt, [ordinary([3])], opset_version=18)
    assert run(export(exact_ops.sqrt, [torch.ones(3)], opset_version=19), [torch.ones(3)])
