"""CUDA's fused attention kernels give the bits of the steps, which the CPU runs."""

import math
from functools import partial

import pytest
import torch

import exact_ops
from attention_support import WAYS, limits
from exact_ops._oracle import product_cases
from line_support import SHORT_FLOATS, gradients, layouts
from product_support import KINDS, attend, factors
from support import assert_all_same, each, needs_cuda, ordinary

pytestmark = needs_cuda


@pytest.fixture
def check():
    def everything(operands, mask, **options):
        torch.manual_seed(0)
        return gradients(partial(attend, exact_ops, attn_mask=mask, **options), operands)

    def check(operands, mask=None, **options):
        on_cpu = everything(
            [x.cpu() for x in operands], None if mask is None else mask.cpu(), **options
        )
        wanted = [x.cuda() for x in on_cpu]
        for way, own in WAYS.items():
            with limits("cuda", **own):
                found = everything(
                    [x.cuda() for x in operands], None if mask is None else mask.cuda(), **options
                )
            try:
                assert_all_same(found, wanted)
            except AssertionError as error:
                raise AssertionError(f"{way}, {found[0].shape}, {options}: {error}") from None

    return check


def heads(queries, keys, size, dtype, shared=2, value_size=None):
    shapes = (4, queries, size), (shared, keys, size), (shared, keys, value_size or size)
    return [ordinary([2, *shape], dtype, seed=seed) for seed, shape in enumerate(shapes)]


@each("dtype", SHORT_FLOATS)
@each("causal", [False, True])
@each("sizes", [(1, 2100, 64), (33, 31, 3), (130, 130, 64), (70, 200, 136), (257, 90, 16)])
def test_sizes_masks_and_dropout(check, sizes, causal, dtype):
    operands = heads(*sizes, dtype, value_size=sizes[2] + 5 * causal)
    added = ordinary([2, 1, *sizes[:2]], dtype, seed=5)
    masks = None, added > -1, added.masked_fill(added > 1, -math.inf), added[0, 0, 0].float()
    for mask, dropout in zip(masks * 2, (0, 0, 0, 0, 0.3, 0.1, 1)):
        check(operands, mask, is_causal=causal, enable_gqa=True, dropout_p=dropout)


@each("causal", [False, True])
def test_long_rows_that_several_blocks_of_threads_share(check, causal):
    sizes = (700, 600) if causal else (100, 2100)
    operands = [x[:1, :1] for x in heads(*sizes, 8, torch.bfloat16)]
    check(operands, is_causal=causal, dropout_p=0.1 * causal)


@each("keys", [1500, 8300])
def test_long_rows_with_a_warp_or_a_block_for_their_exponentials(check, keys):
    q, k, v = (x[:1, :1] for x in heads(70, keys, 8, torch.bfloat16))
    place, first = torch.arange(keys), torch.arange(70)[:, None] * 9 + 200
    window = (place >= first) & (place < first + keys // 2) & (first != 218)
    for dropout in (0, 0.2):
        check([q, k, v], window, dropout_p=dropout)
    # These weights add up to just under a tie, which leaves the total's estimate open.
    added, rest = torch.full([keys], -90.0), 2.0**-24
    added[0] = 0
    for key in (200, 900, -3):
        added[key] = math.log(rest) - 1e-5
        rest -= float(exact_ops.exp(added[key]))
    check([q * 0, k, v], added)


@each("dtype", SHORT_FLOATS)
@each("kind", KINDS)
def test_each_kind_of_data(check, kind, dtype):
    q, k = factors(kind, (70, 48, 130), dtype)
    v = factors(kind, (1, 130, 40), dtype)[1].T
    for scale in (None, 2.0**-40, 0.0):  # the last gives equal weights, and so hard sums of values
        check([q, k, v], scale=scale, is_causal=scale is None)


def test_the_sweeps_hard_rows(check):
    for operand_set in product_cases.attentions():
        for chunk in range(20):
            *operands, mask = operand_set.operands(False, chunk)
            check(operands, mask, **operand_set.chunk_options(chunk))


@each("dtype", [torch.float32, torch.bfloat16])
def test_special_values_seen_and_hidden(check, dtype):
    q, k, v = heads(100, 150, 16, dtype, shared=4)
    mask = torch.zeros(100, 150)
    mask[0], mask[3], mask[:, 70:80] = -math.inf, -3e38, -math.inf
    k[:, :, 70:75], v[:, :, 73:78], v[:, :, 78:80] = math.nan, math.inf, math.nan
    k[0, 0, 90, 0], v[0, 1, 91, 3], v[1, 0, 120], q[1, 1, 40, 2] = (math.inf,) * 3 + (math.nan,)
    k[1, 2, :, 0], q[1, 2, 4, 0], q[1, 3] = 1, -math.inf, q[1, 3] * 60
    for causal in (False, True):
        check([q, k, v], mask, is_causal=causal)
    mask[1, 2], mask[2, 1] = math.inf, math.nan
    check([q, k, v], mask)


def test_layouts_and_broadcasts(check):
    q, k, v = (x.cuda() for x in heads(70, 80, 24, torch.bfloat16, shared=4))
    mask = ordinary([4, 70, 80], torch.bfloat16, "cuda", seed=5)
    for *operands, own in zip(*map(layouts, (q, k, v, mask))):
        check(operands, own)
    check([x.transpose(1, 2).contiguous().transpose(1, 2) for x in (q, k, v)], is_causal=True)
    check([q[0, 0], k, v[0]])
    check([q, k[:1, :1], v])
    check([q[0], k[0, :1], v[0, 0]], mask[:, :1] > 0)


@each("wanted", range(3))
def test_one_gradient_alone(wanted):
    def gradient(operands):
        def function(x):
            given = [*operands[:wanted], x, *operands[wanted + 1 :]]
            return attend(exact_ops, *given, is_causal=True, enable_gqa=True)

        return [x.cpu() for x in gradients(function, [operands[wanted]])]

    operands = heads(140, 140, 8, torch.float32)
    with limits("cuda", most_scores=1):
        assert_all_same(gradient([x.cuda() for x in operands]), gradient(operands))
