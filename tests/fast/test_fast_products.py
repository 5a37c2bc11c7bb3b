"""The fast products' bits, with each kernel, and their errors."""

import itertools
import math
from fractions import Fraction

import pytest
import torch
from fast_support import BFLOAT16, KINDS, assert_with_each_kernel, checked, each_kernel, lines

import exact_ops
from exact_ops import fast
from exact_ops.testing import expected
from support import (
    assert_same_bits,
    each,
    flushing_subnormals,
    needs_cuda,
    ordinary,
    run_python,
    thread_count,
)

FLOAT32 = {"out_dtype": torch.float32}


def by_the_manual(a, b):
    """Steps 1 to 4 of docs/fast.md for two lines, in fractions."""

    def segments(line):
        for part in line.split(128):
            terms = [*map(Fraction, part.tolist())]
            if top := max(map(abs, terms)):
                u = Fraction(2) ** (math.frexp(top)[1] - 1 - 7)
                squares = sum(math.ceil(abs(x) / u) ** 2 for x in terms)
                powers = (u * Fraction(2) ** k for k in range(-20, 20))
                q = next(q for q in powers if squares * u**2 < 2**24 * q**2)
                yield q, [round(x / q) * q for x in terms]
            else:
                yield 0, terms

    a, b = [*segments(a)], [*segments(b)]
    grid = 4 * max(q for q, _ in a) * max(q for q, _ in b)
    products = [sum(x * y for x, y in zip(left, right)) for (_, left), (_, right) in zip(a, b)]
    return grid and grid * sum(round(p / grid) for p in products)


@each("kind", KINDS)
def test_the_reference_follows_the_manual(kind):
    a, b = (lines(5, 400, kind, seed).nan_to_num(0, 0, 0) for seed in (1, 2))
    totals = [[float(by_the_manual(x, y)) for y in b] for x in a]  # exact, as they are short
    wanted = torch.tensor(totals, dtype=torch.float64).float()
    assert_same_bits(expected("fast.linear", a, b, **FLOAT32), wanted)


@each("kind", KINDS)
@each("shape", [(5, 1024, 72), (40, 520, 264), (300, 384, 136), (131, 333, 259)])
def test_values(shape, kind, target):
    rows, terms, columns = shape
    a, b = lines(rows, terms, kind, 1, target), lines(columns, terms, kind, 2, target)
    checked("linear", a, b, **FLOAT32)
    checked("linear", a, b, ordinary([columns], BFLOAT16, target))


@each("rows", [1, 7, 9, 16, 17, 33, 64, 65, 128, 129, 257])
def test_rows_around_each_tile(rows, target):
    checked("linear", lines(rows, 264, device=target), lines(144, 264, seed=1, device=target))


@each("terms", [0, 1, 8, 127, 128, 129, 509 * 128, 509 * 128 + 8, 140_000])
def test_lengths(terms, target):
    """Sums at the bound outgrow an int32 after 512 segments."""
    a, b = (lines(count, terms, "at_the_bound", count, target) for count in (3, 8))
    wanted = checked("linear", a, b, **FLOAT32)
    assert terms < 140_000 or wanted[0, 0].abs() > 2**32  # the grid is 1
    ends = torch.tensor([terms // 16 * 8, terms], dtype=torch.int32, device=target)
    checked("grouped_mm", a, b.T, torch.full_like(ends, terms), **FLOAT32)  # one group has them all
    checked("grouped_mm", a, b.T, ends, **FLOAT32)


LAYOUTS = {
    "along": lambda x: x,
    "across": lambda x: x.T.contiguous().T,
    "padded": lambda x: torch.cat([x, x[:, :3]], 1)[:, :-3],
    "offset": lambda x: torch.cat([x.flatten()[:1], x.flatten()])[1:].view_as(x),
    "strided": lambda x: torch.stack([x, x], -1)[..., 0],
    "across, odd": lambda x: torch.cat([x, x[:1]]).T.contiguous().T[:-1],
    "repeated line": lambda x: x[:1].expand_as(x),
    "repeated term": lambda x: x[:, :1].expand_as(x),
}


@each("layout", LAYOUTS)
@each("rows", [6, 70])
def test_layouts(layout, rows, target):
    a, b = lines(rows, 1288, device=target), lines(88, 1288, seed=1, device=target)
    arrange = LAYOUTS[layout]
    wanted = checked("linear", arrange(a), arrange(b), **FLOAT32)
    if "repeated" not in layout:
        out = arrange(torch.zeros_like(wanted, device=target))
        assert_with_each_kernel(wanted, lambda: fast.linear(a, b, out=out, **FLOAT32), target)


@each(
    "shapes",
    [
        ([300], [300]),
        ([3, 5, 300], [300]),
        ([300], [2, 300, 9]),
        ([3, 20, 264], [3, 264, 50]),
        ([2, 1, 70, 136], [3, 136, 48]),
        ([50, 136], [2, 3, 136, 48]),
        ([0, 5, 7], [7, 3]),
    ],
)
def test_batches_and_vectors(shapes, target):
    a, b = (ordinary(shape, BFLOAT16, target, seed) for seed, shape in enumerate(shapes))
    wanted = checked("matmul", a, b, **FLOAT32)
    if b.dim() > 1:
        b = b.mT.contiguous().mT
        assert_with_each_kernel(wanted, lambda: fast.matmul(a, b, **FLOAT32), target)


@each("shape", [[], [48], [50, 1], [50, 48]])
@each("dtype", [BFLOAT16, torch.float32])
def test_biases(shape, dtype, target):
    a, b = ordinary([50, 200], BFLOAT16, target), ordinary([48, 200], BFLOAT16, target, 1)
    checked("linear", a, b, ordinary(shape, dtype, target), out_dtype=dtype)


def test_special_values(target):
    def product(a, b, bias=None):
        a, b, bias = (x and torch.tensor(x, dtype=BFLOAT16, device=target) for x in (a, b, bias))
        return str(checked("linear", a, b[None], bias, **FLOAT32).item())

    assert product([1, -1], [1, 1]) == product([-0.0], [1]) == product([0], [0], [-0.0]) == "0.0"
    assert product([math.inf], [1]) == product([0, 0], [1, math.nan]) == "nan"
    assert product([-(2.0**-100)], [2.0**-100]) == "-0.0"
    assert product([2.0**127, -(2.0**127)], [2.0**127] * 2) == "0.0"
    assert product([2.0**-133], [2.0**127]) == str(2.0**-6)
    assert product([2.0**127], [2]) == "inf"


GROUPS = {
    "even": [100, 200, 300],
    "empty ones": [0, 0, 129, 129, 300],
    "rows left over": [3, 260],
    "many": [*range(2, 300, 7)],
    "none": [],
}


@each("groups", GROUPS)
@each("is_along", [True, False])
def test_groups(groups, is_along, target):
    ends = torch.tensor(GROUPS[groups], dtype=torch.int32, device=target)
    a, g = lines(300, 264, device=target), lines(300, 40, seed=2, device=target)
    b = lines(len(ends) * 40, 264, seed=1, device=target).view(len(ends), 40, 264).mT
    checked("grouped_mm", a, b if is_along else b.contiguous(), ends)
    checked("grouped_mm", a.T.contiguous() if is_along else a.T, g, ends, **FLOAT32)


def test_more_groups_than_rows(target):
    ends = torch.tensor([0, 0, 1, 1, 1, 4, 4, 5, 5], dtype=torch.int32, device=target)
    b = lines(9 * 24, 256, seed=1, device=target).view(9, 24, 256).mT
    checked("grouped_mm", lines(6, 256, device=target), b, ends)


def normal(*shape, device, seed):
    generator = torch.Generator(device).manual_seed(seed)
    return torch.randn(shape, dtype=BFLOAT16, device=device, generator=generator)


def assert_large(a, b, bias=None):
    """All kernels agree, and the reference agrees on some lines."""
    result = fast.linear(a, b, bias, **FLOAT32)
    for kernel in each_kernel(a.device):
        assert torch.equal(fast.linear(a, b, bias, **FLOAT32), result), kernel
    rows, columns = (
        torch.linspace(0, len(x) - 1, 6).double().long().clamp(max=len(x) - 1).unique()
        for x in (a, b)
    )
    wanted = expected(
        "fast.linear", a[rows], b[columns], None if bias is None else bias[columns], **FLOAT32
    )
    assert_same_bits(result[rows][:, columns], wanted)


@each(
    "shape",
    [
        (3000, 4096, 4104),  # several tiles for each block
        (600, 1024, 14_336),
        (768, 16_384, 768),  # blocks share the segments
        (20, 14_336, 4096),
        (5000, 140_000, 2100),  # the scratch memory holds only some lines and terms
        (2, 2**21 + 136, 3),
        (2**22 + 300, 8, 48),
    ],
)
@each("is_along", [True, False])
def test_large_products(shape, is_along, gpu):
    rows, terms, columns = shape
    a, b = (
        normal(count, terms, device=gpu, seed=count)
        if is_along
        else normal(terms, count, device=gpu, seed=count).T
        for count in (rows, columns)
    )
    assert_large(a, b, normal(columns, device=gpu, seed=0))


@pytest.mark.slow
def test_terms_beyond_the_scratch_memory(target):
    a, b = (lines(count, 2**21 + 136, seed=count, device=target) for count in (1, 2))
    checked("linear", a, b, **FLOAT32)


def test_many_small_matrices(device):
    a, b = normal(20_000, 2, 3, device=device, seed=0), normal(20_000, 3, 2, device=device, seed=1)
    checked("matmul", a, b)


def test_large_groups(gpu):
    sizes = torch.tensor([0, 70_000, 1, 513, 256, 30_000, 255, 0, 4000])
    ends, rows = sizes.cumsum(0).int().to(gpu), int(sizes.sum())
    a, g = normal(rows, 6144, device=gpu, seed=0), normal(rows, 264, device=gpu, seed=1)
    b, pieces = normal(len(sizes), 264, 6144, device=gpu, seed=2).mT, a.split(sizes.tolist())
    forward = torch.cat([fast.matmul(x, w) for x, w in zip(pieces, b)])
    backward = torch.stack([fast.matmul(x.T, y) for x, y in zip(pieces, g.split(sizes.tolist()))])
    for kernel in each_kernel(gpu):
        assert torch.equal(fast.grouped_mm(a, b, ends), forward), kernel
        assert torch.equal(fast.grouped_mm(a.T, g, ends), backward), kernel


def test_beyond_2_to_the_31_elements(gpu):
    if torch.get_device_module(gpu).mem_get_info(gpu)[0] < 40 << 30:
        pytest.skip("it needs 40 GiB")
    big = normal(2**19 + 256, 4096, device=gpu, seed=0)
    assert_large(big, normal(72, 4096, device=gpu, seed=1))
    assert_large(big[:, :128], normal(4104, 128, device=gpu, seed=2))
    repeated = big[0, :128].clone()
    line = big.view(-1, 128).copy_(repeated).flatten()
    one = by_the_manual(repeated.cpu(), repeated.cpu())
    wanted = torch.tensor(float(one * (len(line) // 128)), dtype=torch.float64).float()
    assert_same_bits(fast.matmul(line, line, **FLOAT32), wanted)


def test_scratch_memory_is_bounded_and_freed(gpu):
    memory = torch.get_device_module(gpu)
    a, b = normal(40_000, 8192, device=gpu, seed=0), normal(8192, 20_000, device=gpu, seed=1)
    before = memory.memory_allocated()
    memory.reset_peak_memory_stats()
    result = fast.matmul(a, b)
    assert memory.max_memory_allocated() - before - result.nbytes < 1200 << 20
    assert memory.memory_allocated() - before < result.nbytes + (2 << 20)


@each("rows", [4, 300])
def test_a_graph_follows_new_weights_and_offsets(rows, gpu):
    if gpu.type != "cuda":
        pytest.skip("only CUDA has graphs")
    a, b = normal(rows, 384, device=gpu, seed=0), normal(3, 72, 384, device=gpu, seed=1)
    ends = torch.tensor([1, 2, rows], dtype=torch.int32, device=gpu)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = fast.linear(a, b[0]), fast.grouped_mm(a, b.mT, ends)
    b.copy_(b.flip(1)), ends.copy_(torch.tensor([0, 3, 4]))
    graph.replay()
    assert_same_bits(results[0], expected("fast.linear", a, b[0]))
    assert_same_bits(results[1], expected("fast.grouped_mm", a, b.mT, ends))


def test_threads_and_flushing_change_nothing():
    a, b = lines(90, 700, "tiny_results"), lines(400, 700, "extreme_lines")
    wanted = expected("fast.linear", a, b, **FLOAT32)
    for count in (1, 3):
        with thread_count(count), flushing_subnormals():
            assert_same_bits(fast.linear(a, b, **FLOAT32), wanted)


@each("terms", [128, 4096])
def test_the_error_is_near_that_of_rounding_once(terms):
    a, b = (normal(200, terms, device="cpu", seed=seed) for seed in (0, 1))
    real = a.double() @ b.double().T
    ours, least = ((x.double() - real).norm() for x in (fast.linear(a, b), real.to(BFLOAT16)))
    assert 1 < ours / least < 1.5


def test_bad_arguments_name_the_op_and_leave_out_alone():
    a, ends = torch.ones(4, 4, dtype=BFLOAT16), torch.tensor([2, 4], dtype=torch.int32)
    out, b = torch.zeros_like(a), a.expand(2, 4, 4)
    others = [torch.float16, torch.float32, torch.float64, torch.int8]
    for name, dtype in itertools.product(("linear", "matmul"), others):
        with pytest.raises(RuntimeError, match=f"fast.{name}: input must be bfloat16, not {dtype}"):
            getattr(fast, name)(a.to(dtype), a.to(dtype), out=out)
    for cause, call in {
        "matmul: .* differ in the number of terms": lambda: fast.matmul(a, a[:3], out=out),
        "matmul: out_dtype must be": lambda: fast.matmul(a, a, out_dtype=torch.half, out=out),
        "linear: bias must have": lambda: fast.linear(a, a, a[0].float(), out=out),
        "linear: out overlaps": lambda: fast.linear(out, a, out=out),
        "grouped_mm: offs must be": lambda: fast.grouped_mm(a, b, ends.long(), out=out),
        "grouped_mm: .* number of groups": lambda: fast.grouped_mm(a, b, ends[:1], out=out),
        "grouped_mm: the offsets must ascend": lambda: fast.grouped_mm(a, b, ends.flip(0), out=out),
        "grouped_mm: the offsets must ascend within": lambda: fast.grouped_mm(
            a, b, ends + 1, out=out
        ),
    }.items():
        with pytest.raises(RuntimeError, match=f"exact_ops.fast.{cause}"):
            call()
    assert not out.any()
    with pytest.raises(RuntimeError, match="must be bfloat16"):
        torch.ops.exact._fast_matmul(a.float(), a.float(), torch.float32)


def test_judge_knows_them_by_any_name():
    a = lines(3, 200)
    for op in ("fast.matmul", "fast_matmul", fast.matmul, torch.ops.exact.fast_matmul):
        assert exact_ops.testing.judge(fast.matmul(a, a.T, **FLOAT32), op, a, a.T, **FLOAT32)
        assert not exact_ops.testing.judge(
            exact_ops.matmul(a, a.T, **FLOAT32), op, a, a.T, **FLOAT32
        )


@each("shape", [(5, 640, 9), (140, 1280, 264)])
def test_sums_of_parts_of_the_lines_add_up(shape, target):
    """The operators behind a product that is split among ranks."""
    ops, (rows, terms, columns) = torch.ops.exact, shape
    a, b = lines(rows, terms, device=target), lines(columns, terms, seed=1, device=target)
    parts = [x.split([384, 0, terms - 384], 1) for x in (a, b)]
    largest = [torch.stack([*map(ops._largest_quanta, own)]).amax(0) for own in parts]
    grids = torch.ldexp(
        torch.tensor(4.0).double(), (largest[0][:, None] + largest[1]).cpu().double()
    )

    def total():
        return (sum(ops._fast_sums(*pair, *largest) for pair in zip(*parts)).cpu() * grids).float()

    assert_with_each_kernel(expected("fast.linear", a, b, **FLOAT32), total, target)


@needs_cuda
def test_the_probe_runs_within_a_capture_and_bad_offsets_are_an_assertion():
    script = """if True:
        import torch, exact_ops
        x = torch.ones(300, 256, dtype=torch.bfloat16, device="cuda")
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            results = exact_ops.fast.linear(x, x), exact_ops.fast.linear(x[:2], x)
        graph.replay()
        print(*(y.unique().item() for y in results), flush=True)
        ends = torch.tensor([200, 900], dtype=torch.int32, device="cuda")
        exact_ops.fast.grouped_mm(x, x.T.expand(2, -1, -1), ends).cpu()
    """
    process = run_python("-c", script)
    assert process.stdout.split() == ["256.0", "256.0"], process.stderr
    assert "offsets of a grouped product must ascend" in process.stderr
    assert "does not add exactly" not in process.stderr
