"""The derivatives whose steps torch has changed have the same bits under every torch."""

import math

import pytest
import torch
from torch.autograd import forward_ad
from torch.func import jacfwd, jacrev

import exact_ops
from support import assert_same_bits, each, ordinary

LOG10 = {
    "function": torch.log10,
    "in place": lambda x: x.clone().log10_(),
    "changed later": lambda x: x.log10().add_(1),
    "foreach": lambda x: torch._foreach_log10([x])[0],
    "foreach in place": lambda x: torch._foreach_log10_([x.clone()])[0],
}


def backward(function, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(function(x).sum(), x)[0]


def forward(function, x):
    with torch.no_grad(), forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, torch.ones_like(x))))[1]


def around_vmap(function, x):
    return torch.func.grad(lambda y: torch.vmap(function)(y).sum())(x)


def compiled(function, x):
    return backward(torch.compile(function, backend="exact_ops", fullgraph=True), x)


WAYS = [backward, forward, around_vmap, pytest.param(compiled, marks=pytest.mark.slow)]


@each(
    ("way", "form"),
    [(backward, form) for form in LOG10]
    + [(forward, "function"), (forward, "in place"), (around_vmap, "function")]
    + [pytest.param(compiled, "function", marks=pytest.mark.slow)],
)
def test_log10(way, form, device):
    values = [k / 7 for k in range(1, 200)]
    wanted = [1 / (value * 2.3025850929940456) for value in values]
    with exact_ops.reproducible():
        found = way(LOG10[form], torch.tensor(values, dtype=torch.float64, device=device))
    assert_same_bits(found.cpu(), torch.tensor(wanted, dtype=torch.float64))


@each("way", WAYS)
@each("dtype", [torch.float32, torch.float64])
def test_log_ndtr(way, dtype, device):
    x = ordinary([199]).to(device, dtype)
    with exact_ops.reproducible():
        bell = (-(torch.special.log_ndtr(x) + x * x / 2)).exp()
        wanted = torch.ones_like(x) / math.sqrt(2 * math.pi) * bell
        assert_same_bits(way(torch.special.log_ndtr, x), wanted)


@each("function", [torch.log10, torch.special.log_ndtr])
@each("outer", [jacfwd, jacrev])
@each("inner", [jacfwd, jacrev])
def test_second_derivatives_round_as_torchs(function, outer, inner):
    x = torch.tensor([0.3, 1.0, 2.5], dtype=torch.float64)
    wanted = jacrev(jacrev(function))(x).sum((1, 2))
    with exact_ops.reproducible():
        for own in (function, torch.vmap(function)):
            assert_same_bits(outer(inner(own))(x).sum((1, 2)).float(), wanted.float())
