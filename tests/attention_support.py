"""What the tests of attention share."""

import math
from contextlib import contextmanager

import torch

WAYS = {
    "rows": {"few_queries": 2**30},
    "one block": {"few_queries": 0},
    "some heads": {"few_queries": 0, "most_scores": 70_000},
    "two passes": {"few_queries": 0, "most_scores": 1},
}


@contextmanager
def limits(device, most_scores=0, few_queries=-1):
    """How many scores a back end holds at a time, and how many queries count as decoding."""
    on_device = torch.empty(0, device=device)
    torch.ops.exact._attention_limits(on_device, most_scores, few_queries)
    try:
        yield
    finally:
        torch.ops.exact._attention_limits(on_device, 0, -1)


def _positions(queries, keys, device):
    return torch.arange(queries, device=device)[:, None], torch.arange(keys, device=device)


def _left_padding(queries, keys, device):
    _, key = _positions(queries, keys, device)
    return torch.stack([key >= 3, key >= keys // 2 + 5])[:, None, None], True


def _window(queries, keys, device):
    query, key = _positions(queries, keys, device)
    return (key <= query + 30) & (key > query - 70), False


def _packed(queries, keys, device):
    query, key = _positions(queries, keys, device)
    mask = torch.stack([query // length == key // length for length in (140, 64)])[:, None]
    return torch.zeros_like(mask, dtype=torch.float32).masked_fill(~mask, -math.inf), True


def _holes_by_head(queries, keys, device):
    query, key = _positions(queries, keys, device)
    return torch.stack(
        [(key < 4) | (key // 64 == query // 64 + 2), (query // 128 == 1) & (key >= 0)]
    ), False


# For a batch of two with two heads: a mask, and `is_causal`.
STRUCTURES = {
    "causal": lambda *_: (None, True),
    **{own.__name__[1:]: own for own in (_left_padding, _window, _packed, _holes_by_head)},
}
