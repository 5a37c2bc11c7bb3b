"""paged_attention has the bits of attention on each gathered sequence, in both arithmetics."""

import itertools
import math

import pytest
import torch

import exact_ops
from attention_support import limits
from exact_ops.testing import expected
from line_support import layouts
from support import assert_same_bits, each, needs_cuda, ordinary, run_python

KINDS = {
    "float32": (exact_ops, torch.float32),
    "float16": (exact_ops, torch.float16),
    "bfloat16": (exact_ops, torch.bfloat16),
    "fast": (exact_ops.fast, torch.bfloat16),
}
# The queries and the keys of each sequence.
MIXED = ((1, 300), (70, 70), (0, 9), (1, 1), (3, 140), (0, 0), (130, 200))
DECODING = ((1, 700), (1, 1), (0, 0), (1, 33), (2, 65))


def paged(lengths, dtype, device="cpu", page=16, window=None, heads=(6, 2), size=24):
    """The pages are shuffled. Where no key is read there are NaNs, and the table has no page."""
    counts = [-(-keys // page) for _, keys in lengths]
    order = torch.randperm(sum(counts) + 2, generator=torch.Generator().manual_seed(0)).int()
    table = torch.full((len(lengths), max(counts) + 1), -1, dtype=torch.int32)
    caches = [
        torch.full((len(order), page, heads[1], size), math.nan, dtype=dtype) for _ in range(2)
    ]
    for k, ((queries, keys), pages) in enumerate(zip(lengths, order[2:].split(counts))):
        tokens = torch.arange(max(keys - queries + 1 - (window or keys + 1), 0), keys)
        table[k, tokens // page] = pages[tokens // page]
        for seed, cache in enumerate(caches, 2 * k):
            cache[pages[tokens // page].long(), tokens % page] = ordinary(
                [len(tokens), heads[1], size], dtype, seed=seed
            )
    starts = torch.tensor([0, *itertools.accumulate(queries for queries, _ in lengths)])
    q = ordinary([int(starts[-1]), heads[0], size], dtype, seed=99)
    described = {
        "query_starts": starts.int(),
        "key_lengths": torch.tensor(lengths)[:, 1].int(),
        "page_table": table,
    }
    return [x.to(device) for x in (q, *caches)], {
        name: x.to(device) for name, x in described.items()
    }


def gathered(ops, operands, described, scale=None, window=None):
    q, *caches = (x.cpu() for x in operands)
    starts, lengths, table = (x.cpu() for x in described.values())
    result = torch.zeros_like(q)
    for first, end, keys, pages in zip(starts, starts[1:], lengths, table):
        k, v = (x[pages.long()].flatten(0, 1)[:keys].transpose(0, 1) for x in caches)
        behind = torch.arange(keys - (end - first), keys)[:, None] - torch.arange(keys)
        mask = (behind >= 0) & (behind < (window or keys))
        given = q[first:end].transpose(0, 1), k, v, mask
        own = expected(ops.scaled_dot_product_attention, *given, scale=scale, enable_gqa=True)
        result[first:end] = own.transpose(0, 1)
    return result.to(operands[0].device)


@each("kind", KINDS)
@each(
    ("lengths", "page", "window"),
    [(MIXED, 16, None), (MIXED, 7, 50), (DECODING, 1, 100), (DECODING, 256, None)],
)
def test_prefill_and_decode_in_one_call(target, kind, lengths, page, window):
    ops, dtype = KINDS[kind]
    operands, described = paged(lengths, dtype, target, page, window, (6, 2) if window else (2, 2))
    wanted = gathered(ops, operands, described, window=window)
    for own in {}, {"most_scores": 1}, {"few_queries": 0}, {"few_queries": 2**20}:
        with limits(target, **own):
            assert_same_bits(ops.paged_attention(*operands, **described, window=window), wanted)


@each("kind", ["bfloat16", "fast"])
def test_any_strides_wide_heads_and_tokens_of_no_sequence(device, kind):
    ops, dtype = KINDS[kind]
    operands, described = paged(((1, 40), (9, 30)), dtype, device, heads=(9, 1), size=200)
    operands[0] = torch.cat([operands[0][:2], operands[0], operands[0][:3]])
    described["query_starts"] += 2
    wanted = gathered(ops, operands, described, scale=0.2)
    assert not wanted[[0, -1]].any()
    for *own, starts, lengths, table in zip(*map(layouts, (*operands, *described.values()))):
        given = {"query_starts": starts, "key_lengths": lengths, "page_table": table}
        assert_same_bits(ops.paged_attention(*own, **given, scale=0.2), wanted)
    none = {name: x[: int(name == "query_starts")] for name, x in described.items()}
    assert_same_bits(ops.paged_attention(*operands, **none), torch.zeros_like(wanted))
    assert ops.paged_attention(operands[0][:0], *operands[1:], **none).shape == (0, 9, 200)


@needs_cuda
@each("kind", ["bfloat16", "fast"])
def test_a_cuda_graph_follows_new_lengths(kind):
    ops, dtype = KINDS[kind]
    operands, described = paged(MIXED, dtype, "cuda")
    ops.paged_attention(*operands, **described)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = ops.paged_attention(*operands, **described)
    described["key_lengths"][0], described["query_starts"][1] = 250, 50
    graph.replay()
    assert_same_bits(result, gathered(ops, operands, described))


@each("kind", ["bfloat16", "fast"])
def test_it_compiles_runs_in_the_block_and_has_no_gradient(device, kind):
    ops, dtype = KINDS[kind]
    operands, described = paged(DECODING, dtype, device)
    wanted = ops.paged_attention(*operands, **described)
    compiled = torch.compile(ops.paged_attention, backend="aot_eager", fullgraph=True)
    assert_same_bits(compiled(*operands, **described), wanted)
    with exact_ops.reproducible():
        result = ops.paged_attention(operands[0].requires_grad_(), *operands[1:], **described)
        with pytest.raises(RuntimeError, match="paged_attention: it has no gradient"):
            result.sum().backward()
    assert_same_bits(result, wanted)


@each("kind", ["float32", "fast"])
def test_bad_calls_are_refused(kind):
    ops, dtype = KINDS[kind]
    (q, k, v), described = paged(DECODING, dtype)
    starts, lengths, table = described.values()
    for message, operands, changed in [
        ("q must be", (q[0], k, v), {}),
        ("q must be", (q, k, v[..., :8]), {}),
        ("multiple of the key heads", (q[:, :5], k, v), {}),
        ("must all be", (q, k, v.half()), {}),
        ("must be int32", (q, k, v), {"page_table": table.long()}),
        (r"must be \(sequences \+ 1\)", (q, k, v), {"query_starts": starts[1:]}),
        ("window must be positive", (q, k, v), {"window": 0}),
        ("must be in the cache", (q, k, v), {"page_table": table + len(k)}),
        ("must be in the cache", (q, k, v), {"key_lengths": lengths + 16}),
        ("the table's room", (q, k, v), {"key_lengths": lengths * 9}),
        ("the table's room", (q, k, v), {"key_lengths": lengths * 0}),
        ("must ascend", (q, k, v), {"query_starts": starts.flip(0)}),
        ("must ascend", (q, k, v), {"query_starts": starts + 1}),
    ]:
        with pytest.raises(RuntimeError, match=f"paged_attention: .*{message}"):
            ops.paged_attention(*operands, **{**described, **changed})


@needs_cuda
def test_a_bad_page_is_a_device_side_assertion():
    script = """if True:
        import torch, exact_ops
        q, x = torch.ones(1, 1, 8, device="cuda"), torch.arange(2, device="cuda").int()
        pages = {"query_starts": x, "key_lengths": x[1:], "page_table": x[None, 1:]}
        exact_ops.paged_attention(q, q[None], q[None], **pages).cpu()
    """
    assert "a page or a length is out of range" in run_python("-c", script).stderr
