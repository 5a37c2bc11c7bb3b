"""Selection gives the places of a stable sort, in which zeros tie and NaNs come above all."""

import math

import torch
from routine_calls import normal

import exact_ops
from support import assert_same_bits, each


def rows_with_ties(length, dtype):
    x = (normal([4, length]) * 2).round()
    x[0, ::7], x[1, 3::5], x[2] = torch.nan, -torch.nan, normal([length], 1)
    return x.to(dtype)


def in_order(row, descending=False):
    keys = [math.inf if x != x else x for x in row]
    return sorted(range(len(row)), key=lambda i: -keys[i] if descending else keys[i])


@each("dtype", [torch.float32, torch.bfloat16])
@each(("length", "k"), [(5, 5), (100, 8), (9001, 50), (9001, 2000)])
def test_topk(target, length, k, dtype):
    x = rows_with_ties(length, dtype)
    for largest in (True, False):
        with exact_ops.reproducible():
            values, places = x.to(target).T.topk(k, 0, largest)
        assert places.T.tolist() == [in_order(row, largest)[:k] for row in x.tolist()]
        assert_same_bits(values, x.T.gather(0, places.cpu()))


@each("length", [1, 100, 9001])
def test_one_place(target, length):
    x = rows_with_ties(length, torch.float32)
    orders, numbers = [in_order(row) for row in x.tolist()], (x == x).sum(1).tolist()
    with exact_ops.reproducible():
        x = x.to(target)
        found = [
            own.indices.tolist()
            for own in (x.kthvalue(length // 3 + 1), x.nanmedian(1), x.median(1))
        ]
    middles = [order[max(n - 1, 0) // 2] for order, n in zip(orders, numbers)]
    first_nans = [
        order[n] if n < length else own for order, n, own in zip(orders, numbers, middles)
    ]
    assert found == [[order[length // 3] for order in orders], middles, first_nans]
