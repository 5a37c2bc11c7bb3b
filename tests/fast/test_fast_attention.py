"""Fast attention has the bits of its formula, with each kernel, and the properties it promises."""

import math
from functools import partial

import pytest
import torch
from attention_gradients import result_and_gradients
from fast_support import BFLOAT16, assert_with_each_kernel, each_kernel, lines
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.func import grad, jvp, vmap
from torch.nn import functional

import exact_ops
from attention_support import STRUCTURES, limits
from exact_ops._oracle import fast_cases
from exact_ops.testing import expected
from line_support import gradients, layouts
from support import assert_all_same, assert_same_bits, each, needs_cuda, ordinary

ours = exact_ops.fast.scaled_dot_product_attention


def heads(queries, keys, size=64, value_size=None, device="cpu", count=(4, 2, 2), batch=2):
    shapes = zip(count, (queries, keys, keys), (size, size, value_size or size))
    return [ordinary([batch, *shape], BFLOAT16, device, seed) for seed, shape in enumerate(shapes)]


def with_each_kernel(device):
    """The CPU has one for each instruction set."""
    return each_kernel(device) if device.type == "cuda" else ["automatic"]


def check(device, operands, mask=None, g=None, **options):
    """Forward and backward, against the references."""
    options = {"enable_gqa": operands[0].dim() > 2, **options}
    g = ordinary(ours(*operands, **options).shape, BFLOAT16, seed=9) if g is None else g
    torch.manual_seed(0)
    *wanted, _ = result_and_gradients(g, *operands, mask, **options)
    function = partial(ours, attn_mask=None if mask is None else mask.to(device), **options)
    wrong = []
    for kernel in with_each_kernel(device):
        torch.manual_seed(0)
        found = gradients(function, [x.to(device) for x in operands], lambda _: g.to(device))
        for name, own, same in zip(
            ("result", "queries", "keys", "values"), found, wanted, strict=True
        ):
            try:
                assert_same_bits(own.cpu(), same)
            except AssertionError as error:
                wrong.append(f"{kernel}, {name}: {error}")
    assert not wrong, "\n".join(wrong)
    return wanted


@each("causal", [False, True])
@each(
    "sizes",
    [(1, 300, 128, 128), (70, 70, 64, 64), (200, 130, 24, 72), (5, 65, 3, 1), (66, 9, 256, 136)],
)
def test_sizes_masks_and_dropout(target, sizes, causal):
    operands = heads(*sizes, batch=1, count=(4, 2, 1 + causal))
    added = ordinary([1, *sizes[:2]], BFLOAT16, seed=5)
    check(target, operands, is_causal=causal)
    if causal:
        check(target, operands, added > -1, is_causal=True, dropout_p=0.3)
        check(target, operands, added[0, 0].float(), is_causal=True, scale=-0.7)
    else:
        check(target, operands, added.masked_fill(added > 1, -math.inf))


@each("structure", STRUCTURES)
def test_passing_over_hidden_tiles_changes_no_bit(target, structure):
    mask, causal = STRUCTURES[structure](260, 330, "cpu")
    check(target, heads(260, 330, 8, count=(2, 1, 1)), mask, is_causal=causal)


def test_the_sweeps_kinds_of_data(target):
    (operand_set,) = fast_cases.attentions()
    for chunk in range(0, 35, 3):
        *operands, mask = operand_set.operands(False, chunk)
        g = lines(
            4 * operands[0].shape[1], operands[2].shape[2], "extreme_lines" if chunk % 2 else "ties"
        )
        check(target, operands, mask, g.unflatten(0, (4, -1)), **operand_set.chunk_options(chunk))


@each("queries", [7, 70])
def test_special_values_seen_and_hidden(target, queries):
    q, k, v = heads(queries, 150, 16, count=(4, 4, 4))
    mask, g = torch.zeros(queries, 150), ordinary(q.shape, BFLOAT16, seed=3)
    mask[0], mask[3], mask[4, :100], mask[:, 70:80] = -math.inf, -3e38, -3.4e38, -math.inf
    k[:, :, 70:75], v[:, :, 73:78], v[:, :, 78:80] = math.nan, math.inf, 1e35
    k[0, 0, 90, 0], v[0, 1, 91, 3], v[1, 0, 120], q[1, 1, 5, 2] = (
        math.inf,
        2.0**100,
        math.inf,
        math.nan,
    )
    q[0, 2], k[0, 2], v[0, 3], g[1, 2, 2] = (
        q[0, 2] * 1e20,
        k[0, 2] * 1e-20,
        v[0, 3] * 1e-29,
        math.inf,
    )
    q[1, 3], v[1, 3, ::2] = q[1, 3] * 1e9, 255
    result = check(target, [q, k, v], mask, g)[0]
    assert not result[:, :, 0].any()
    assert result[0, 2:].isfinite().all()
    assert result[0, :2, 1:].isnan().all()
    check(target, [q, k, v], mask, g, is_causal=True)
    mask[1, 2], mask[2, 1] = math.inf, math.nan
    check(target, [q, k, v], mask, g)
    check(target, [q, k, v], g=g, dropout_p=1.0, scale=0.0)


def test_the_gradient_of_a_mask(target):
    operands, g = heads(70, 90, 8, count=(2, 2, 2)), ordinary([2, 2, 70, 8], BFLOAT16, seed=3)
    mask = ordinary([2, 70, 90], seed=4)
    mask[:, :, 80:] = -math.inf
    of_scores = result_and_gradients(g, *operands, mask, is_causal=True)[-1]
    function = partial(ours, *(x.to(target) for x in operands), is_causal=True)
    for _ in with_each_kernel(target):
        found = gradients(function, [mask.to(target)], lambda _: g.to(target))[1]
        assert_same_bits(found.cpu(), of_scores[0] + of_scores[1] + 0)


@each("wanted", range(3))
def test_one_gradient_alone(target, wanted):
    operands = heads(70, 130, 72, 8, target, batch=1)

    def function(x):
        return ours(*operands[:wanted], x, *operands[wanted + 1 :], enable_gqa=True)

    whole = gradients(partial(ours, enable_gqa=True), operands)
    assert_same_bits(gradients(function, [operands[wanted]])[1], whole[1 + wanted])


def test_layouts_broadcasts_and_empty_operands(target):
    operands = heads(20, 70, 24, device=target, count=(2, 2, 2))
    wanted = gradients(ours, operands)
    for own in zip(*map(layouts, operands)):
        assert_all_same(gradients(ours, own), wanted)
        assert_same_bits(ours(own[0][:, :, :1], *own[1:]), wanted[0][:, :, :1])
    with limits(target, most_scores=1):
        assert_all_same(gradients(ours, operands), wanted)
    q, k, v = (x.cpu() for x in operands)
    check(target, [q[0, 0], k, v[0]])
    for shape in ((0, 4, 8), (4, 0, 8), (4, 4, 0, 3)):
        operands = heads(*shape, device=target, count=(2, 2, 2))
        assert_same_bits(ours(*operands), expected(ours, *operands, None))
        assert [x.shape for x in gradients(ours, operands)[1:]] == [x.shape for x in operands]


@each("threads", [1, 3])
def test_threads_change_no_bit(threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        check(torch.device("cpu"), heads(200, 200, 16, count=(1, 1, 1), batch=1), is_causal=True)
    finally:
        torch.set_num_threads(before)


@settings(max_examples=15)
@given(st.integers(0, 2**20), st.integers(1, 200), st.integers(0, 200), st.integers(1, 70))
def test_where_the_keys_lie_and_what_is_hidden_changes_no_bit(device, seed, keys, padding, queries):
    q, k, v = heads(queries, keys + padding, 40, device=device, batch=1)
    v = v * 2.0 ** ordinary([keys + padding, 1], BFLOAT16, device, seed).mul(4).round()
    wanted = ours(q * 3, k[:, :, :keys], v[:, :, :keys], enable_gqa=True)
    k[:, :, keys:], v[:, :, keys:] = math.nan, math.inf
    order = torch.randperm(keys + padding, generator=torch.Generator().manual_seed(seed)).to(device)
    moved = partial(ours, q * 3, k[:, :, order], v[:, :, order], enable_gqa=True)
    for mask in order < keys, (order < keys).to(BFLOAT16).log():
        assert_with_each_kernel(wanted, partial(moved, mask), device)


def test_what_hidden_keys_hold_changes_no_gradient(device):
    operands = heads(100, 150, 16, device=device)
    seen = torch.arange(150, device=device) % 7 != 3
    function = partial(ours, attn_mask=seen, is_causal=True, enable_gqa=True)
    wanted = gradients(function, operands)
    for garbage in (math.nan, 1e20):
        for x in operands[1:]:
            x[:, :, ~seen], x[:, :, 100:] = garbage, garbage
        assert_all_same(gradients(function, operands), wanted)


def test_decoding_has_the_bits_of_a_prefill(device):
    q, k, v = heads(300, 300, 128, device=device)
    whole = ours(q, k, v, is_causal=True, enable_gqa=True)
    for end in (1, 129, 300):
        step = ours(q[1:, :, end - 1 : end], k[1:, :, :end], v[1:, :, :end], enable_gqa=True)
        assert_same_bits(step, whole[1:, :, end - 1 : end])


@each("queries", [1, 65])
def test_65535_small_keys_keep_their_share_and_sums_outgrow_an_int32(device, queries):
    q = torch.ones(queries, 1, dtype=BFLOAT16, device=device)
    k, v = q.new_zeros(2**16, 1), q.new_full((2**16, 1), 255)
    k[0], v[0] = 1, -128
    real = (255 - 128) / 2
    result = ours(q, k, v, scale=math.log(2**16 - 1))
    assert abs(float(result[0]) - real) < 0.75
    for scale in math.log(2**16 - 1), 0.0:
        wanted = expected(ours, q[:1], k, v, None, scale=scale).expand(queries, 1)
        assert_with_each_kernel(wanted, partial(ours, q, k, v, scale=scale), device)


@needs_cuda
def test_decoding_whose_guess_of_the_largest_values_is_too_low():
    q, k, v = heads(1, 20_000, 128, device="cuda", count=(8, 2, 2), batch=2)
    v[0, :, ::1000] *= 4096
    assert_same_bits(
        ours(q, k, v, enable_gqa=True).cpu(), ours(q.cpu(), k.cpu(), v.cpu(), enable_gqa=True)
    )


@needs_cuda
def test_131072_tokens_take_memory_in_proportion():
    q, k, v = heads(2**17, 2**17, 64, device="cuda", count=(1, 1, 1), batch=1)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result, *found = gradients(partial(ours, is_causal=True), [q, k, v])
    assert torch.cuda.max_memory_allocated() - before < 20 * q.nbytes
    assert_same_bits(
        result[:, :, -2:-1].cpu(),
        ours(q[:, :, -2:-1].cpu(), k[:, :, :-1].cpu(), v[:, :, :-1].cpu()),
    )
    assert all(x.isfinite().all() for x in found)


def test_transforms_get_the_bits_of_the_kernels(device):
    operands = heads(20, 30, 8, device=device, count=(2, 2, 2))
    function = partial(ours, is_causal=True)
    wanted = gradients(function, operands, torch.ones_like)
    assert_all_same(gradients(function, operands, torch.ones_like, create_graph=True), wanted)
    assert_same_bits(vmap(function)(*operands), wanted[0])
    assert_all_same(vmap(grad(lambda *x: function(*x).sum(), (0, 1, 2)))(*operands), wanted[1:])

    def higher(function, given):
        def slope(*x):
            return grad(lambda *y: function(*y, is_causal=True).square().sum())(*x)

        return [jvp(slope, given, given)[1], grad(lambda *x: slope(*x).square().sum(), 1)(*given)]

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        real = higher(
            functional.scaled_dot_product_attention, tuple(x.cpu().double() for x in operands)
        )
    for own, same in zip(higher(ours, tuple(operands)), real):
        assert (own.cpu() - same).norm() < 0.03 * same.norm()


def test_the_block_takes_it_for_bfloat16_heads_that_fit(device):
    q, k, v = heads(9, 9, 16, device=device, count=(2, 2, 2))
    wide = heads(9, 9, 264, device=device, count=(2, 2, 2))
    with exact_ops.reproducible(fast=True):
        found = [
            functional.scaled_dot_product_attention(*x) for x in ((q, k, v), wide, (q.half(),) * 3)
        ]
    rounded = exact_ops.scaled_dot_product_attention
    assert_all_same(found, [ours(q, k, v), rounded(*wide), rounded(*(q.half(),) * 3)])
    assert not torch.equal(found[0], rounded(q, k, v))


def test_bad_calls_are_refused(device):
    q, k, v = heads(3, 5, 16, device=device, count=(2, 2, 2))
    out = torch.ones_like(q)
    for message, args in {
        "float32": [q.float(), k.float(), v.float()],
        "at most 256": heads(3, 5, 264, 16, device, (2, 2, 2)),
        "the number of keys": [q, k, v[:, :, :4]],
    }.items():
        with pytest.raises(
            (RuntimeError, TypeError), match=f"fast.scaled_dot_product_attention: .*{message}"
        ):
            ours(*args, out=out)
    assert (out == 1).all()
