"""matmul and linear against exact integer arithmetic, on every path."""

import itertools
import math
from fractions import Fraction

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import exact_ops
from exact_ops.testing import expected
from line_support import SHORT_FLOATS, layouts
from product_support import KINDS, assert_on_each_path, checked, factors
from support import assert_same_bits, each, needs_cuda, ordinary, specials

EACH_DTYPE = each("dtype", SHORT_FLOATS)


def test_the_reference_agrees_with_fractions():
    for kind in KINDS:
        a, b = (x.nan_to_num(1, 2, 3) for x in factors(kind, (13, 30, 4), torch.float32))
        found = expected("linear", a, b, b[:, 0])
        for (i, x), (j, y) in itertools.product(enumerate(a.tolist()), enumerate(b.tolist())):
            real = sum(Fraction(p) * Fraction(q) for p, q in zip(x, y)) + Fraction(y[0])
            if (own := found[i, j]).isfinite():
                around = [torch.nextafter(own, torch.tensor(s * math.inf)) for s in (1, -1)]
                errors = [abs(Fraction(z.item()) - real) for z in around if z.isfinite()]
                assert abs(Fraction(own.item()) - real) <= min(errors)
            else:
                assert real * own.sign().long().item() >= 2**128 - 2**103


@EACH_DTYPE
@each("kind", KINDS)
def test_each_kind_of_data(target, kind, dtype):
    for shape in ((1, 520, 37), (7, 1100, 33), (67, 300, 70)):
        a, b = factors(kind, shape, dtype, target)
        wanted = checked("linear", a, b)
        assert_on_each_path(wanted, "matmul", a.T.contiguous().T, b.T.contiguous())
    checked("linear", a[:20], b, b[:, 1])
    checked("linear", a[:20], b, b[:, 1].float(), out_dtype=torch.float32)


@each("terms", [1, 2, 3, 15, 16, 17, 127, 129, 256, 257, 2049, 65_536, 65_537, 10**6])
def test_any_number_of_terms(target, terms):
    kind, lines = ("hard_sums", 13) if terms < 10**4 else ("outliers", 1)
    checked("linear", *factors(kind, (lines, terms, 2), torch.float32, target))
    checked("linear", *factors("cancelling", (lines, terms, 2), torch.bfloat16, target))


def test_the_largest_int8_sums(device):
    # Whatever the residues are, the sums are 65,536 times their product.
    values = ordinary([40, 1], torch.bfloat16, device)
    a = values.expand(-1, 65_536)
    wanted = (values.double() * values.T.double() * 65_536).float().bfloat16()
    assert_on_each_path(wanted, "linear", a, a)


@EACH_DTYPE
def test_special_values(target, dtype):
    values = specials(dtype).to(target)
    pairs = torch.cartesian_prod(values, values)
    checked("linear", pairs[::5], pairs[::7], pairs[::7, 0].flip(0))
    checked("linear", values[:, None], values[:, None])
    checked("linear", values[:, None], values[:, None], torch.full_like(values, -math.inf))


def test_ties_far_terms_overflow_and_zeros(target):
    def dot(a, b, dtype=torch.float32):
        return checked("matmul", *(torch.tensor(x, dtype=dtype, device=target) for x in (a, b)))

    assert dot([1, 2**-24], [1, 1]) == 1
    assert dot([1, 2**-24, 2**-149], [1, 1, 2**-149]) == 1 + 2**-23
    assert dot([2**127, 3, -(2**127)], [2**127, 1, 2**127]) == 3
    assert dot([1, 2**-8, 2**-100], [1, 1, 2**-100], torch.bfloat16) == 1 + 2**-7
    assert dot([2**-75, 2**-149], [2**-75, 2**-149]) == 2**-149
    assert not dot([-0.0, 1, -1], [1, 1, 1]).signbit()
    assert dot([-(2**-100)], [2**-100]).signbit()
    assert dot([math.inf, 1], [0, 1]).isnan()


def test_the_bias_is_inside_the_rounding(target):
    x = torch.tensor([[1 + 2**-12]], device=target)
    assert checked("linear", x, x, -torch.ones(1, device=target)) == 2**-11 + 2**-24


SHAPES = [
    ((5,), (5,)),
    ((5,), (5, 3)),
    ((4, 5), (5,)),
    ((2, 4, 5), (5,)),
    ((5,), (2, 5, 3)),
    ((2, 4, 5), (5, 3)),
    ((4, 5), (2, 5, 3)),
    ((2, 1, 4, 5), (3, 5, 3)),
    ((2, 1, 2, 1, 2, 1, 5), (3, 1, 3, 1, 5, 2)),
    ((0, 5), (5, 3)),
    ((4, 0), (0, 3)),
    ((0,), (0,)),
    ((0, 4, 5), (1, 5, 3)),
    ((60, 0), (0, 70)),
]


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_torchs_shapes_in_any_layout(target, shapes):
    a, b = (ordinary(shape, torch.bfloat16, target, seed) for seed, shape in enumerate(shapes))
    wanted = expected("matmul", a, b)
    assert wanted.shape == torch.matmul(a.cpu().float(), b.cpu().float()).shape
    for x, y in itertools.product(layouts(a), layouts(b)):
        assert assert_on_each_path(wanted, "matmul", x, y).is_contiguous()


@EACH_DTYPE
def test_larger_operands_and_out_in_any_layout(target, dtype):
    a, b = factors("bell", (72, 136, 80), dtype, target)
    bias = ordinary([72, 1], dtype, target)
    wanted = expected("linear", a, b, bias)
    for x, y, out in zip(layouts(a), layouts(b), layouts(wanted.to(target) * 0)):
        assert_on_each_path(wanted[:3], "linear", x[:3], y, bias[:3])
        assert assert_on_each_path(wanted, "linear", x, y, bias, out=out) is out
    checked("linear", a[:1].expand(50, -1), b[:, :1].expand(-1, 136))


@settings(max_examples=25)
@given(
    st.tuples(st.integers(1, 90), st.integers(1, 700), st.integers(1, 90)),
    st.sampled_from(list(KINDS)),
    st.sampled_from(SHORT_FLOATS),
    st.integers(0, 40),
)
def test_order_padding_batch_and_transposition_change_no_bit(device, shape, kind, dtype, extra):
    a, b = factors(kind, shape, dtype, device)
    wanted = exact_ops.linear(a, b)
    order = torch.randperm(shape[1], generator=torch.Generator().manual_seed(extra))
    padded = (torch.nn.functional.pad(x[:, order], (extra, 1)) for x in (a, b))
    assert_on_each_path(wanted, "linear", *padded)
    assert_on_each_path(wanted.T, "linear", b, a)
    assert_on_each_path(wanted[-1], "linear", a[-1], b)


def test_threads_change_no_bit():
    a, b = factors("outliers", (800, 200, 700), torch.float32)
    before = torch.get_num_threads()
    try:
        results = [torch.set_num_threads(n) or exact_ops.linear(a, b) for n in (1, 3, 16)]
    finally:
        torch.set_num_threads(before)
    assert_same_bits(results[0][::53], expected("linear", a[::53], b))
    for result in results[1:]:
        assert_same_bits(result, results[0])


@EACH_DTYPE
@each("kind", ["bell", "outliers", "sparse", "integers"])
def test_large_products_agree_on_all_paths(gpu, kind, dtype):
    a, b = factors(kind, (1100, 1536, 2100), dtype)
    wanted = exact_ops.linear(a, b, b[:, 0])
    assert_same_bits(wanted[-3:], expected("linear", a[-3:], b, b[:, 0]))
    assert_on_each_path(wanted, "linear", a.to(gpu), b.to(gpu), b[:, 0].to(gpu))


@each("terms", [384, 512, 640])
def test_many_tiles_with_about_as_many_terms_as_the_int8_kernel_buffers(gpu, terms):
    a, b = factors("bell", (1100, terms, 1500), torch.bfloat16)
    assert_on_each_path(exact_ops.linear(a, b), "linear", a.to(gpu), b.to(gpu))


@needs_cuda
def test_scratch_memory_is_bounded_and_blocks_join_up():
    a, b = (torch.randn(n, 16_384, dtype=torch.bfloat16, device="cuda") for n in (5000, 3000))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result = exact_ops.linear(a, b)
    assert torch.cuda.max_memory_allocated() - before - result.nbytes <= 772 << 20
    assert_on_each_path(result, "linear", a, b)


@each("kind", ["bell", "outliers", "integers"])
def test_long_bfloat16_products_agree_on_all_paths(gpu, kind):
    a, b = factors(kind, (70, 40_000, 130), torch.bfloat16)
    wanted = exact_ops.linear(a, b)
    assert_on_each_path(wanted, "linear", a.to(gpu), b.to(gpu))
    assert_on_each_path(wanted, "linear", *(x.to(gpu).T.contiguous().T for x in (a, b)))


@each("kind", KINDS)
@each("shape", [(70, 1500, 1), (67, 1500, 5), (13, 1500, 64), (5, 1500, 100)])
def test_short_rows_of_results_whose_terms_are_cut_into_parts(target, shape, kind):
    checked("linear", *factors(kind, shape, torch.float32, target))


def test_offsets_past_2_31(gpu):
    a = torch.zeros(2**31 // 64 + 5, 64, dtype=torch.bfloat16, device=gpu)
    a[-70:] = ordinary([70, 64], torch.bfloat16, gpu)
    b = ordinary([65, 64], torch.bfloat16, gpu)
    assert_same_bits(exact_ops.linear(a, b)[-80:], expected("linear", a[-80:], b))
    assert_same_bits(exact_ops.matmul(b[0], a.T)[-80:], expected("linear", a[-80:], b[0]))


@needs_cuda
def test_a_cuda_graph_sees_new_weights():
    for rows, dtype in itertools.product((1, 1500), (torch.bfloat16, torch.float32)):
        a, b = factors("bell", (rows, 2048, 1500), dtype, "cuda")
        exact_ops.linear(a, b)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result = exact_ops.linear(a, b)
        b.copy_(b.flip(0))
        graph.replay()
        assert_same_bits(result, exact_ops.linear(a.cpu(), b.cpu()))


def test_settings_of_torch_change_no_bit(device):
    a, b = factors("hard_sums", (26, 300, 20), torch.float32, device)
    wanted = expected("linear", a, b)
    torch.set_float32_matmul_precision("medium")
    torch.set_flush_denormal(True)
    try:
        with torch.autocast(device.type):
            result = exact_ops.linear(a, b)
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.set_flush_denormal(False)
    assert_same_bits(result, wanted)


@pytest.mark.slow
def test_a_real_models_activations_and_gradients(device):
    transformers = pytest.importorskip("transformers", reason="it comes with the test extra")
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    except OSError:
        pytest.skip("distilgpt2 cannot be downloaded")
    layer, seen = model.transformer.h[1].mlp.c_proj, []
    layer.register_forward_hook(lambda _, inputs, output: seen.extend([inputs[0], output]))
    tokens = torch.arange(24)[None] ** 2 + 250
    loss = model(tokens, labels=tokens).loss
    (g,) = torch.autograd.grad(loss, seen[1])
    weight = layer.weight.clone()  # UBSan stops at the file's odd offsets; see test_misaligned.py
    for dtype in SHORT_FLOATS:
        x, w, dy = (y.detach().to(device, dtype) for y in (seen[0][0], weight, g[0]))
        checked("matmul", x, w[:, 400:500])  # with the outlier feature
        checked("linear", dy, w[:300])
        checked("matmul", x.T[:100], dy[:, 400:500])


def test_out_is_cast_and_resized(device):
    a, b = factors("bell", (5, 40, 6), torch.float32, device)
    wanted = expected("linear", a, b)
    for dtype in (torch.float64, torch.bfloat16):
        out = torch.empty(0, dtype=dtype, device=device)
        assert_same_bits(exact_ops.linear(a, b, out=out), wanted.to(dtype))


def bad_calls(x):
    yield "float64 operands are not supported", lambda f, **out: f(x.double(), x.double(), **out)
    yield "must be float16, bfloat16 or float32", lambda f, **out: f(x.int(), x.int(), **out)
    yield "must have input's dtype", lambda f, **out: f(x, x.half(), **out)
    yield "at least one dimension", lambda f, **out: f(x, x[0, 0], **out)
    yield r"\[4, 3\] and \[4, 4\] differ in the number", lambda f, **out: f(x[:, :3], x, **out)
    yield "out_dtype must be", lambda f, **out: f(x, x, out_dtype=torch.bfloat16, **out)
    yield "must be a tensor", lambda f, **out: f(x, 2.0, **out)
    yield "out has shape", lambda f, **out: f(x[:2], x, **out)
    yield "share no element", lambda f, out: f(out, x, out=out)
    yield "share no element", lambda f, out: f(x, out.T, out=out)
    yield "overlaps itself", lambda f, out: f(x, x, out=out[:1].expand(4, 4))


@each("name", ["matmul", "linear"])
def test_bad_calls_are_refused_and_leave_out_alone(device, name):
    x = ordinary([4, 4], device=device)
    out = x + 1
    for message, call in bad_calls(x):
        with pytest.raises((RuntimeError, TypeError), match=f"exact_ops.{name}: .*{message}"):
            call(getattr(exact_ops, name), out=out)
    assert torch.equal(out, x + 1)


def test_bad_batches_biases_and_native_calls_are_refused(device):
    x, native = ordinary([4, 4], device=device), torch.ops.exact
    for message, call in {
        "must broadcast": lambda: exact_ops.matmul(x.expand(2, 4, 4), x.expand(3, 4, 4)),
        "matrix or a vector": lambda: exact_ops.linear(x, x[None]),
        r"bias's shape \[3\] must broadcast": lambda: exact_ops.linear(x, x, x[0, :3]),
        "bias must have the dtype": lambda: exact_ops.linear(x, x, x[0].half()),
        "do not match": lambda: native._matmul(x, x[:3], False, x.dtype),
        "wrong shape": lambda: native._linear(x, x, x[:3], x.dtype),
        "must be float16": lambda: native._linear(x, x.long(), None, x.dtype),
        "do not go together": lambda: native._linear(x, x, None, torch.int32),
    }.items():
        with pytest.raises(RuntimeError, match=message):
            call()
