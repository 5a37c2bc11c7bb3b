"""quantize under the compiler, the tracers and torch.func."""

import io

import pytest
import torch
from torch._inductor.utils import run_and_get_code

from exact_ops import div, quantize
from exact_ops.testing import edge_cases, expected, hard_cases
from support import (
    CODES,
    FLOAT8,
    assert_same_bits,
    each,
    has_lowerings,
    jit_traces,
    ordinary,
    specials,
)

INT8, E4M3 = torch.int8, torch.float8_e4m3fn


def compiled(function, *operands, **options):
    """The result, and whether the native kernel was called for it."""
    result, sources = run_and_get_code(
        torch.compile(function, fullgraph=True, **options), *operands
    )
    return result, "= torch.ops.exact._quantize" in "".join(sources)


def fuses(device, codes):
    lacks_float8 = device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 9)
    return has_lowerings(device) and not (codes in FLOAT8 and lacks_float8)


@each("codes", [x for x in CODES if x is not torch.int32])
def test_fused_codes_are_the_referees(device, codes):
    pairs = torch.cartesian_prod(specials(torch.float32), specials(torch.float32)).T
    edges = (edge_cases(seed=seed) for seed in (0, 1))
    x, scale = map(torch.cat, zip(hard_cases("quantize", result_dtype=codes), edges, pairs))
    every = torch.arange(2**16).short()
    narrow = {"min": 0, "max": 96} | ({} if codes in FLOAT8 else {"zero_point": 3})

    def run(function, x, scale, halves, bfloats):
        return [
            function(x, scale, codes),
            function(x, scale, codes, **narrow),
            function(halves, 0.1, codes),
            function(bfloats, scale[:9, None], codes),
        ]

    operands = (x, scale, every.view(torch.float16), every.view(torch.bfloat16))
    results, is_native = compiled(lambda *xs: run(quantize, *xs), *(y.to(device) for y in operands))
    assert is_native != fuses(device, codes)
    for result, wanted in zip(
        results, run(lambda *a, **k: expected("quantize", *a, **k), *operands)
    ):
        assert_same_bits(result, wanted)


@each("codes", [INT8, E4M3])
def test_a_whole_quantiser_and_its_reader_have_eagers_bits(device, codes):
    def quantiser(w):
        w = w * 3
        scale = div(w.abs().amax(1, keepdim=True), 127)
        q = quantize(w, scale, codes)
        return q, q.float() + 1

    w = ordinary((300, 257), torch.bfloat16, device)
    results, is_native = compiled(quantiser, w)
    assert is_native != fuses(device, codes)
    for result, wanted in zip(results, quantiser(w)):
        assert_same_bits(result, wanted)


@pytest.mark.parametrize(
    ("dtype", "codes", "zero_point", "is_fused"),
    [
        (torch.float32, INT8, torch.tensor([-5], dtype=torch.int16), True),
        (torch.float32, INT8, torch.tensor([-(2**24) - 1], dtype=torch.int32), False),
        (torch.float32, INT8, -(2**24) - 1, False),
        (torch.float32, torch.int32, 0, False),
        (torch.float64, E4M3, 0, False),
    ],
)
def test_what_float32_cannot_do_is_left_to_the_native_kernel(
    device, dtype, codes, zero_point, is_fused
):
    x = (torch.arange(-300, 300, dtype=torch.float64) - zero_point).to(device, dtype) * 3
    zero_point = zero_point.to(device) if torch.is_tensor(zero_point) else zero_point
    result, is_native = compiled(lambda x: quantize(x, 3, codes, zero_point=zero_point), x)
    assert is_native != (is_fused and fuses(device, codes))
    assert_same_bits(result, expected("quantize", x, 3, codes, zero_point=zero_point))


def test_numbers_and_shapes_that_change(device):
    def run(x, scale, zero_point, most, out):
        return quantize(x, scale, INT8, zero_point=zero_point, min=-most, max=most, out=out)

    function = torch.compile(run, fullgraph=True, dynamic=True)
    for size, *numbers in ((50, 0.1, 2, 7), (60, 0.03, 5, 100), (70, 0.007, -4, 100)):
        x, out = ordinary((size,), device=device), torch.empty(size, dtype=INT8, device=device)
        function(x, *numbers, out)
        assert_same_bits(out, run(x, *numbers, None))


class Quantiser(torch.nn.Module):
    def forward(self, x, scale):
        return quantize(x, scale, INT8, zero_point=1, min=-8, max=7), quantize(x, 0.01, E4M3)


@each("strict", [False, True])
@each("decomposed", [False, True])
def test_export(device, strict, decomposed):
    shapes = ({0: torch.export.Dim("rows")},) * 2
    example = (ordinary((4, 8), device=device), ordinary((4, 1), device=device))
    program = torch.export.export(Quantiser(), example, dynamic_shapes=shapes, strict=strict)
    torch.export.save(program.run_decompositions() if decomposed else program, file := io.BytesIO())
    file.seek(0)
    operands = (ordinary((50, 8), device=device), ordinary((50, 1), device=device, seed=1))
    for result, wanted in zip(torch.export.load(file).module()(*operands), Quantiser()(*operands)):
        assert_same_bits(result, wanted)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_tracers():
    operands = (ordinary((50, 8)), ordinary((50, 1), seed=1))
    for traced in (
        *jit_traces(Quantiser(), (operands[0][:2], operands[1][:2])),
        torch.fx.symbolic_trace(Quantiser()),
        torch.func.functionalize(Quantiser()),
        torch.vmap(Quantiser()),
    ):
        for result, wanted in zip(traced(*operands), Quantiser()(*operands)):
            assert_same_bits(result, wanted)


def test_a_straight_through_estimator_differentiates_around_it():
    def fake_quantised(x):
        return (x + (quantize(x, 0.5, E4M3).float() * 0.5 - x).detach()).sum()

    x = ordinary((9,))
    for gradient in (torch.func.grad, torch.func.jacfwd):
        assert torch.equal(gradient(fake_quantised)(x), torch.ones(9))


@each("codes", [INT8, E4M3])
def test_opcheck(device, codes):
    x, scale = ordinary((5, 6), device=device).T, ordinary((5,), device=device)
    arguments = (x, scale, torch.tensor(0), -8.0, 7.0, codes)
    # Its other checks do arithmetic on the result, which float8 lacks.
    utils = {"test_utils": "test_faketensor"} if codes in FLOAT8 else {}
    torch.library.opcheck(torch.ops.exact._quantize.default, arguments, **utils)
