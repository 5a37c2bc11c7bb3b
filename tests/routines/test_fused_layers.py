"""A kernel that stands for a formula has the bits of that formula's steps."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import pytest
import torch
from routine_calls import normal
from torch.autograd import forward_ad
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._pytree import tree_leaves

import exact_ops
from exact_ops._reproducible import dispatch
from exact_ops._reproducible.rules import distances, embeddings, fused_recurrence, recurrent
from support import assert_all_same, assert_same_bits, each

DTYPES = [torch.float32, torch.bfloat16, torch.float16]
ACTIVATIONS = {
    **{
        name: getattr(functional, name)
        for name in ("gelu", "hardsigmoid", "hardswish", "leaky_relu", "relu6", "silu")
    },
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "in place": lambda x: functional.hardswish(x.clone()[::2], inplace=True),
    "fake_quantize": lambda x: torch.fake_quantize_per_tensor_affine(x, 0.375, 3, -8, 7),
}


def results(function, *inputs, **options):
    inputs = [x.detach().requires_grad_() for x in inputs]
    with exact_ops.reproducible():
        found = tree_leaves(function(*inputs))
        slopes = [normal(y.shape, 1).to(y) for y in found]
        return [*found, *torch.autograd.grad(found, inputs, slopes, **options)]


def without_kernels():
    rule_for = dispatch.rule_for
    return patch.object(dispatch, "rule_for", lambda op: replace(rule_for(op), kernel=None))


@each("dtype", DTYPES)
@each("name", ACTIVATIONS)
def test_activations_of_every_16_bit_pattern(target, name, dtype):
    """In float32 those are its upper halves, with other bits below."""
    x = torch.arange(-(2**15), 2**15 - 3, dtype=torch.int32)
    x = (
        (x * 65536 + x * x % 65536 * (x % 3)).view(dtype)
        if dtype is torch.float32
        else x.short().view(dtype)
    )
    with without_kernels():
        wanted = results(ACTIVATIONS[name], x.to(target))
    for own, other in zip(results(ACTIVATIONS[name], x.to(target)), wanted, strict=True):
        assert_same_bits(own, other, any_nan=True)


def called_twice(kind, dtype, device, autocast=False):
    """So that a weight's gradients join those of another use. Once, the rows have many lengths."""
    layer = getattr(torch.nn, kind)(5, 9, 2, bidirectional=True).to(device, dtype)
    names = [name for name, _ in layer.named_parameters()]

    def run(x, *weights):
        call = partial(torch.func.functional_call, layer, dict(zip(names, weights)))
        with torch.autocast(x.device.type, torch.bfloat16) if autocast else nullcontext():
            y, state = call((pack_padded_sequence(x, [7, 7, 5, 2]),))
            return y.data, call((x, state))

    weights = [normal(y.shape, k) / 3 for k, y in enumerate(layer.parameters())]
    return run, *(y.to(device, dtype) for y in (normal([7, 4, 5]), *weights))


def in_steps():
    return patch.object(recurrent, "has_kernel", lambda *_: False)


@each("dtype", [torch.float32, torch.bfloat16, "autocast"])
@each("kind", ["LSTM", "GRU", "RNN"])
def test_recurrent_layers(target, kind, dtype):
    given = called_twice(
        kind, torch.float32 if dtype == "autocast" else dtype, target, dtype == "autocast"
    )
    with in_steps():
        wanted = results(*given)
    with patch.object(fused_recurrence, "_MOST_STEPS", 3):
        assert_all_same(results(*given), wanted)


def test_second_derivatives_of_a_recurrent_layer_need_torchs_switch(device):
    run, *inputs = called_twice("LSTM", torch.float32, device)
    inputs = [x.requires_grad_() for x in inputs]
    with exact_ops.reproducible():
        with torch.backends.cudnn.flags(enabled=False):
            wanted = torch.autograd.grad(run(*inputs)[1][0].sum(), inputs, create_graph=True)
        found = torch.autograd.grad(run(*inputs)[1][0].sum(), inputs, create_graph=True)
        assert_all_same(found, wanted)
        assert torch.autograd.grad(wanted[0].square().sum(), inputs[0])[0].any()
        with pytest.raises(RuntimeError, match=r"cudnn.flags\(enabled=False\)"):
            found[0].square().sum().backward()


@each("name", ["GRU", "LSTM under autocast", "cdist", "embedding_bag"])
def test_backward_takes_a_batch_of_gradients_or_a_tangent(device, name):
    x, index = (
        normal([7, 4, 5]).to(device).requires_grad_(),
        torch.arange(6, device=device).view(2, 3),
    )
    run, _, *weights = called_twice("GRU", torch.float32, device)
    narrow_run, _, *others = called_twice("LSTM", torch.float32, device, autocast=True)
    layers = {
        "GRU": lambda: run(x, *weights)[0],
        "LSTM under autocast": lambda: narrow_run(x, *others)[0],
        "cdist": lambda: torch.cdist(x, x.flip(0)).mul_(2),
        "embedding_bag": lambda: functional.embedding_bag(index, x.flatten(1), mode="sum"),
    }
    with exact_ops.reproducible(fast=True), patch.object(distances, "_DIFFERENCES_AT_ONCE", 200):
        y = layers[name]()
        slopes = normal([2, *y.shape]).to(y)

        def gradient(g):
            return torch.autograd.grad(y, x, g, retain_graph=True)[0]

        assert_same_bits(torch.vmap(gradient)(slopes)[1], gradient(slopes[1]))
        with forward_ad.dual_level():
            found = forward_ad.unpack_dual(gradient(forward_ad.make_dual(*slopes)))
        assert_same_bits(found.primal, gradient(slopes[0]))
        assert found.tangent.any()


@each("dtype", [torch.float32, torch.bfloat16])
@each("mode", ["sum", "mean"])
def test_bags_by_runs_of_columns(device, mode, dtype):
    index, offsets = (
        torch.arange(900, device=device) ** 2 % 7,
        torch.tensor([0, 3, 3, 700], device=device),
    )
    scales = normal([900], 2).to(device, dtype) if mode == "sum" else None
    bags = partial(
        functional.embedding_bag,
        index,
        offsets=offsets,
        mode=mode,
        per_sample_weights=scales,
        padding_idx=1,
    )
    weight = normal([7, 40]).to(device, dtype)
    with patch.object(embeddings, "mode_to_go_around", lambda _: None):
        wanted = results(bags, weight)
    with patch.object(embeddings, "_ELEMENTS_AT_ONCE", 1):
        assert_all_same(results(bags, weight), wanted)


@each(("p", "dtype"), [(2, torch.float32), (2, torch.bfloat16), (3, torch.float32)])
def test_distances_without_all_their_differences(target, p, dtype):
    a, b = normal([2, 9, 21]).to(target, dtype), normal([2, 37, 21], 1).to(target, dtype)
    b[0, 3] = a[0, 2]
    wanted = results(partial(torch.cdist, p=p), a, b)
    with patch.object(distances, "_DIFFERENCES_AT_ONCE", 2000):
        assert_all_same(results(partial(torch.cdist, p=p), a, b), wanted)
