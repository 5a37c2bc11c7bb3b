"""The reference for fast attention's gradients. It follows docs/fast_attention.md."""

import math

import torch

from exact_ops._defs.random_bits import draw_key, happens, words_at
from exact_ops._oracle import fast_attention as forward
from exact_ops._oracle.referee import converted
from exact_ops._oracle.rows import plus, step, times
from exact_ops._oracle.sums import total


def _kept(shape, share):
    """Draws as the op does."""
    rows = torch.arange(math.prod(shape[:-1])).view(*shape[:-1], 1)
    words = words_at(rows * 2**31 + torch.arange((shape[-1] + 1) // 2), draw_key())
    return happens(words.view(torch.int32)[..., : shape[-1]], share)


def _by_segments(entries, other, factor):
    """entries @ other, times the factor."""
    other = other.masked_fill(~forward.is_finite(other), 0)
    sums = torch.zeros(*entries.shape[:-1], other.shape[-1])
    for a, b in zip(converted(entries, torch.bfloat16).split(64, -1), other.split(64, -2)):
        sums = step("fma", *forward.products_in_quanta(a, b.mT), sums)
    return converted(plus(times(sums, factor), 0.0), torch.bfloat16)


def _summed_to(g, operand):
    if operand.dim() > 2 and 1 < operand.shape[-3] < g.shape[-3]:
        return total(g.unflatten(-3, (operand.shape[-3], -1)), -3, False)
    dims = [d for d in range(-g.dim(), 0) if -d > operand.dim() or operand.shape[d] < g.shape[d]]
    return (total(g, dims, True) if dims else g).view(operand.shape)


def result_and_gradients(
    g, query, key, value, attn_mask=None, dropout_p=0, is_causal=False, scale=None, enable_gqa=False
):
    """For CPU tensors. The last is the gradient of the scores."""
    q, k, v = forward.repeated(query, key, value, enable_gqa)
    scale = 1 / math.sqrt(q.shape[-1] or 1) if scale is None else scale
    found = forward.weights_of(q, k, attn_mask, is_causal, scale)
    share = 1 - dropout_p or 1.0
    kept = _kept(found.scores.shape, 1 - dropout_p) if dropout_p else torch.tensor(True)
    result = forward.attend(found, v, kept, share)

    products, quanta = forward.products_in_quanta(g, v)
    along = times(*forward.products_in_quanta(g[..., None, :], result[..., None, :]))[..., 0]
    inverse = forward.inverse_of(found.total).masked_fill(quanta.isnan(), math.nan)
    p = times(converted(found.weights, torch.float32), inverse)
    of_p = step("fma", products.masked_fill(~kept, 0), step("div", quanta, share), -along)
    of_scores = times(p, of_p).masked_fill(~found.present, 0)
    p = p.masked_fill(~(found.present & kept), 0)
    gradients = (
        _by_segments(of_scores, k.masked_fill(~found.present.any(-2)[..., None], 0), scale),
        _by_segments(of_scores.mT, q, scale),
        _by_segments(p.mT, g, step("div", 1.0, share)),
    )
    return [result, *map(_summed_to, gradients, (query, key, value)), of_scores]
