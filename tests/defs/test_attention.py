"""Attention has the bits of its formula, whatever the blocks, the padding and the hidden keys."""

import math
from functools import partial

import pytest
import torch
from torch.func import jvp
from torch.utils._python_dispatch import TorchDispatchMode

import exact_ops
from attention_support import STRUCTURES, WAYS, limits
from exact_ops._defs import attention_steps
from exact_ops.testing import expected
from line_support import SHORT_FLOATS, gradients, layouts
from product_support import ATTENTION, attend, checked
from support import assert_all_same, assert_same_bits, each, needs_cuda, ordinary

ours = partial(attend, exact_ops)


def heads(queries, keys, size=16, dtype=torch.float32, device="cpu", count=(4, 4, 4)):
    shapes = zip(count, (queries, keys, keys), (size, size, size + 3))
    return [ordinary([2, *shape], dtype, device, seed) for seed, shape in enumerate(shapes)]


@each("dtype", SHORT_FLOATS)
@each("causal", [False, True])
def test_masks_groups_and_sizes(target, dtype, causal):
    for queries, keys, size in ((9, 9, 64), (1, 1500, 8), (5, 12, 1), (140, 7, 3)):
        q, k, v = heads(queries, keys, size, dtype, target, (4, 2, 1))
        added = ordinary([2, 1, queries, keys], dtype, target, 5)
        for mask in (
            None,
            added > -1,
            added.masked_fill(added > 1, -math.inf),
            added[0, 0, 0].float(),
        ):
            checked(ATTENTION, q, k, v, mask, is_causal=causal, enable_gqa=True)


def test_special_scores(target):
    q, k, v = heads(6, 5, device=target)
    mask = torch.zeros(6, 5, device=target)
    mask[0], mask[1, 2], mask[2, 3], mask[3] = -math.inf, math.inf, math.nan, -3e38
    q[:, :, 4, 0], k[..., 0] = -math.inf, 1  # scores that are -inf without being hidden
    v[0, 0, 0, 0] = math.inf
    result = checked(ATTENTION, q, k, v, mask, scale=2.0)
    assert_same_bits(result[:, :, [0, 4]], torch.zeros_like(result[:, :, :2]))
    assert result[:, :, 1:3].isnan().all()


@each("lines", [2, 128])
@each("causal", [False, True])
def test_the_backward_kernels_have_the_bits_of_the_steps(target, monkeypatch, causal, lines):
    def check(operands, **options):
        def found(create_graph):
            torch.manual_seed(0)
            function = partial(ours, is_causal=causal, **options)
            return gradients(function, operands, create_graph=create_graph)

        with limits(target, most_scores=int(lines == 2)):
            assert_all_same(found(False), found(True))

    for name, value in (("_LINES", lines), ("_SCORES_ON_CPU", 1), ("_SCORES_ON_GPU", 1)):
        monkeypatch.setattr(attention_steps, name, value)
    check([*heads(9, 140, device=target), ordinary([9, 140], device=target)], dropout_p=0.2)
    check(heads(140, 9, dtype=torch.bfloat16, device=target), scale=20.0)
    if lines == 2:
        return
    # A head for each way to choose a query's three scores and what the mask adds to them.
    scores = torch.tensor([-math.inf, math.inf, math.nan, -0.0, -100, 3e38], device=target)
    added = torch.tensor([-math.inf, math.nan, 0], device=target)
    k, mask = torch.cartesian_prod(*[scores] * 3, *[added] * 3).unsqueeze(-1).split(3, 1)
    q, v = torch.ones_like(k), ordinary(k.shape, device=target)
    check([q, k, v, mask.mT.expand(-1, 3, -1)])


def test_a_sum_that_cancels_beside_one_that_is_infinite(target):
    v = torch.tensor([[2.0**100, 1, 2**-100, -(2.0**100), -1], [math.inf] * 5], device=target).T
    checked(ATTENTION, torch.zeros_like(v[:1]), v.nan_to_num(), v)


@each("keys", [64, 20000])
def test_a_total_that_its_estimate_leaves_in_doubt(target, keys):
    """1 plus a weight above a half is a tie in every other row, but for the tiny weights."""
    scores = torch.full([32, keys], -80.0, device=target)
    scores[:, 0], scores[:, 1] = 0, -torch.arange(32, device=target) / 64
    q, k, v = (x[0, 0] for x in heads(32, keys, 4, device=target))
    checked(ATTENTION, q * 0, k, v, scores)


@each("value", [1.0, -1.0])
def test_a_key_of_weight_zero_takes_part_in_the_gradient(device, value):
    rows = [[1.0]], [[0], [-math.inf]], [[0], [value]]
    assert gradients(ours, [torch.tensor(x, device=device) for x in rows])[1].isnan()


def test_empty_operands_and_any_layout(device):
    for shape in ((0, 4, 8), (4, 0, 8), (4, 4, 0)):
        operands = heads(*shape, device=device)
        checked(ATTENTION, *operands)
        assert [x.shape for x in gradients(ours, operands)[1:]] == [x.shape for x in operands]
    operands = heads(7, 9, device=device)
    wanted = gradients(ours, operands)
    for own in zip(*map(layouts, operands)):
        assert_all_same(gradients(ours, own), wanted)
    checked(ATTENTION, operands[0][0, 0], operands[1], operands[2][0])


@each("how", ["causal", "bool", "float"])
def test_a_hidden_key_takes_no_part_forward_or_backward(target, how):
    q, k, v = heads(6, 10, device=target)
    seen = torch.arange(10, device=target) < 6
    options = {
        "causal": {"is_causal": True},
        "bool": {"attn_mask": seen},
        "float": {"attn_mask": seen.float().log()},
    }[how]
    short = partial(ours, is_causal=how == "causal")
    result, of_q, of_k, of_v = gradients(short, [q, k[:, :, :6], v[:, :, :6]])
    tangent = jvp(short, *[(q, k[:, :, :6], v[:, :, :6])] * 2)[1]
    k[:, :, 6:], v[:, :, 6:8], v[:, :, 8:] = math.nan, math.inf, math.nan
    padded = (torch.nn.functional.pad(x, (0, 0, 0, 4)) for x in (of_k, of_v))
    assert_all_same(gradients(partial(ours, **options), [q, k, v]), [result, of_q, *padded])
    assert_same_bits(jvp(partial(ours, **options), *[(q, k, v)] * 2)[1], tangent)


@each("dtype", [torch.bfloat16, torch.float32])
def test_groups_have_the_bits_of_repeated_keys_and_values(device, dtype):
    q, k, v = heads(7, 7, 8, dtype, device, (6, 2, 3))
    grouped = gradients(partial(ours, is_causal=True, enable_gqa=True), [q, k, v])
    repeated = [q, k.repeat_interleave(3, 1), v.repeat_interleave(2, 1)]
    result, of_q, *others = gradients(partial(ours, is_causal=True), repeated)
    summed = (exact_ops.sum(x.unflatten(1, (n, -1)), 2) for x, n in zip(others, (2, 3)))
    assert_all_same(grouped, [result, of_q, *summed])


def test_decoding_has_the_bits_of_a_prefill(device):
    q, k, v = heads(300, 300, 32, torch.bfloat16, device)
    whole = ours(q, k, v, is_causal=True)
    for end in (1, 129, 300):
        step = ours(q[1:, :, end - 1 : end], k[1:, :, :end], v[1:, :, :end])
        assert_same_bits(step, whole[1:, :, end - 1 : end])


@each("causal", [False, True])
@each("mask_shape", [(11, 14), (2, 1, 1, 14), (4, 11, 1), (1, 1)])
def test_the_size_of_the_blocks_changes_no_bit(device, monkeypatch, causal, mask_shape):
    def everything():
        function = partial(ours, is_causal=causal, enable_gqa=True)
        return [*gradients(function, operands), jvp(function, operands, operands)[1]]

    operands = (
        *heads(11, 14, 4, device=device, count=(4, 2, 2)),
        ordinary(mask_shape, device=device),
    )
    wanted = everything()
    for name, value in (("_LINES", 3), ("_SCORES_ON_CPU", 1), ("_SCORES_ON_GPU", 1)):
        monkeypatch.setattr(attention_steps, name, value)
    assert_all_same(everything(), wanted)


@each("structure", STRUCTURES)
def test_passing_over_hidden_tiles_changes_no_bit(target, structure):
    operands = heads(300, 400, 8, torch.bfloat16, target, (2, 1, 1))
    mask, causal = STRUCTURES[structure](300, 400, target)
    function = partial(ours, attn_mask=mask, is_causal=causal, enable_gqa=True)
    wanted = gradients(function, operands, create_graph=True)
    wanted[0] = expected(ATTENTION, *operands, mask, is_causal=causal, enable_gqa=True)
    for way in WAYS.values():
        with limits(target, **way):
            assert_all_same(gradients(function, operands), wanted)


@each("dtype", [torch.bfloat16, torch.float16])
def test_gradients_that_the_running_sums_leave_in_doubt(target, dtype):
    q, k, v = (x[:1, :1] for x in heads(300, 300, 4, dtype, target))
    g = ordinary([1, 1, 300, 7], dtype, target, 8)
    q[..., 150:, :], g[..., 150:, :] = q[..., :150, :], -g[..., :150, :]  # the two halves cancel
    mask = torch.ones(300, 300, dtype=torch.bool, device=target)
    mask[7, :140] = mask[157, :140] = mask[:, 290:] = False
    for only_the_first_keys_do_not_cancel in (False, True):
        if only_the_first_keys_do_not_cancel:
            mask[9, 140:] = mask[159] = False
        found = partial(gradients, partial(ours, attn_mask=mask), [q, k, v], lambda _: g)
        with limits(target, most_scores=1):
            assert_all_same(found(), found(create_graph=True))


def test_more_dimensions_than_a_plan_has(device):
    q, k, v = (
        ordinary([*batch, 5, 4], device=device) for batch in ([2, 3, 2, 2], [3, 1, 2], [2, 1, 2, 1])
    )
    checked(ATTENTION, q, k, v)
    for operands in (q, k, v), (q, q, q):
        found = []
        for create_graph in (False, True):
            torch.manual_seed(0)
            found.append(
                gradients(partial(ours, dropout_p=0.5), operands, create_graph=create_graph)
            )
        assert_all_same(*found)


@each("dtype", SHORT_FLOATS)
def test_it_is_as_near_float64_as_torchs(dtype):
    def errors(ops):
        found = gradients(partial(attend, ops, is_causal=True), operands)
        return torch.stack([(x - y).norm() for x, y in zip(found, real)])

    operands = heads(200, 200, 64, dtype)
    wide = [x.double() for x in operands]
    real = gradients(partial(attend, torch.nn.functional, is_causal=True), wide)
    # In 16 bits both are ruled by the last rounding, and ours starts from the rounded result.
    assert (errors(exact_ops) <= 1.3 * errors(torch.nn.functional)).all()


def test_no_step_holds_more_than_a_block_of_scores(monkeypatch):
    class Largest(TorchDispatchMode):
        elements = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if torch.is_tensor(result):
                self.elements = max(self.elements, result.numel())
            return result

    monkeypatch.setattr(attention_steps, "_SCORES_ON_CPU", 1)
    q = ordinary([1000, 4])
    given = attention_steps.Arithmetic(q.dtype, False), [q, q, q, None], [], True, None, 0, None
    with Largest() as largest:
        attention_steps.Attention(*given).gradients(q, ours(q, q, q), [True, True, True, False])
    assert 1000 < largest.elements <= 128 * 1000


@needs_cuda
def test_32768_tokens_take_little_memory():
    q, k, v = (x[:1] for x in heads(32_768, 32_768, 64, torch.bfloat16, "cuda", (2, 2, 2)))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result, *found = gradients(partial(ours, is_causal=True), [q, k, v])
    assert torch.cuda.max_memory_allocated() - before < 1 << 30  # the scores would take 8 GiB
    assert_same_bits(result[:, :, -1:], ours(q[:, :, -1:].cpu(), k.cpu(), v.cpu()))
    assert all(x.isfinite().all() for x in found)


@needs_cuda
def test_it_can_be_captured_in_a_cuda_graph():
    q, k, v = heads(1, 500, device="cuda")
    mask = torch.ones(500, dtype=torch.bool, device="cuda")
    ours(q, k, v, mask)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = ours(q, k, v, mask)
    mask[300:] = False
    graph.replay()
    assert_same_bits(result, ours(q, k[:, :, :300], v[:, :, :300]))


def test_out_is_written_last(device):
    q, k, _ = heads(200, 200, device=device)
    wanted = ours(q, k, k, is_causal=True)
    assert_same_bits(ours(q, k, k, is_causal=True, out=k), wanted)


def test_bad_calls_are_refused(device):
    q, k, v = heads(3, 5, device=device)
    out = q.new_ones(2, 4, 3, 19)
    for message, (args, options) in {
        "float64 operands": ([q.double(), k.double(), v.double()], {}),
        "value must have query's dtype": ([q, k, v.half()], {}),
        "the size of a head": ([q, v, v], {}),
        "the number of keys": ([q, k, v[:, :, :4]], {}),
        "must broadcast": ([q, k[:, :2], v[:, :2]], {}),
        "no multiple of 3": ([q, k[:, :3], v], {"enable_gqa": True}),
        "at least 2 dimensions": ([q[0, 0, 0], k, v], {}),
        r"attn_mask's shape \[4\]": ([q, k, v, q.new_ones(4)], {}),
        "attn_mask must be bool": ([q, k, v, q.new_ones(5).long()], {}),
        "dropout_p must lie in": ([q, k, v], {"dropout_p": 1.1}),
        "is_causal must be a bool": ([q, k, v], {"is_causal": 1}),
        "out has shape": ([q, k, k], {}),
    }.items():
        with pytest.raises((RuntimeError, TypeError), match=f"{ATTENTION}: .*{message}"):
            ours(*args, **options, out=out)
    assert (out == 1).all()
