"""Fast attention is about as near float64 as torch's is in bfloat16."""

import math
from functools import partial

import pytest
import torch
from fast_support import BFLOAT16
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from exact_ops._oracle import fast_attention
from exact_ops.fast import scaled_dot_product_attention as ours
from line_support import gradients
from support import ROOT, each, ordinary


def test_the_cubic_is_within_its_bound_and_stays_below_each_power_of_two():
    x = torch.linspace(-1, 0, 2**16 + 1)
    weights = fast_attention._exponentials(x) / 2**23
    assert (weights / x.double().exp2() - 1).abs().max() < 0.00009
    assert weights.max() < 1
    assert weights[0] < 0.5


def errors_over_torchs(operands, g=None, **options):
    """Of the result and the gradients, from float32 operands, against float64."""
    g = ordinary([*operands[0].shape[:-1], operands[2].shape[-1]], seed=7) if g is None else g

    def found(function, dtype):
        return gradients(
            partial(function, **options), [x.to(dtype) for x in operands], lambda _: g.to(dtype)
        )

    real = found(functional.scaled_dot_product_attention, torch.float64)
    errors = [
        torch.stack([(x - y).norm() for x, y in zip(found(function, BFLOAT16), real)])
        for function in (ours, functional.scaled_dot_product_attention)
    ]
    return errors[0] / errors[1]


@each("size", [64, 128, 256])
@each("case", ["normal", "offset", "peaked"])
def test_it_is_about_as_near_float64_as_torchs(case, size):
    q, k, v = (ordinary([1, 2, 512, size], seed=seed) for seed in range(3))
    k[..., 5] += 100 * (case == "offset")
    assert (
        errors_over_torchs([q * (4 if case == "peaked" else 1), k, v], is_causal=True).max() < 1.5
    )


@pytest.mark.slow
@each("of_sink", [1, 0.01])
def test_it_is_as_near_with_an_attention_sink_among_65536_keys(of_sink):
    # Several heads, as a few elements of the sink's gradient decide each head's error.
    q, k, v = (
        ordinary([1, 8, count, 64], seed=seed) for seed, count in enumerate((32, 2**16, 2**16))
    )
    q[..., 0], k[..., 0], k[..., 0, :] = 8, 0, 0
    k[..., 0, 0], v[..., 0, :] = math.log(2**16) + 0.5, v[..., 0, :] * of_sink
    assert errors_over_torchs([q, k, v]).max() < 1.5


def layers_of_a_real_model(length=512):
    """The operands of each attention in float32, the gradient of its result, and its options."""
    transformers = pytest.importorskip("transformers", reason="it comes with the test extra")
    name, calls = "HuggingFaceTB/SmolLM2-135M-Instruct", []
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    except OSError:
        pytest.skip("SmolLM2-135M-Instruct cannot be downloaded")

    class Calls(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if function is functional.scaled_dot_product_attention:
                calls.append((args, result, kwargs))
            return result

    tokens = tokenizer((ROOT / "LICENSE").read_text(), return_tensors="pt").input_ids[:, :length]
    with Calls():
        loss = model(tokens, labels=tokens).loss
    found = torch.autograd.grad(loss, [result for _, result, _ in calls])
    return [([x.detach() for x in args], g, options) for (args, _, options), g in zip(calls, found)]


@pytest.mark.thorough
def test_it_is_as_near_in_each_layer_of_a_real_model():
    layers = layers_of_a_real_model()
    assert len(layers) == 30
    for operands, g, options in layers:
        assert errors_over_torchs(operands, g, **options).max() < 1.5
