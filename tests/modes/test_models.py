"""The mode and the audit on T5, whose layers have RMSNorm, with its pretrained weights."""

import copy

import pytest
import torch

import exact_ops
from exact_ops.testing import expected
from support import assert_same_bits, each

transformers = pytest.importorskip("transformers", reason="transformers is not installed")

pytestmark = pytest.mark.slow  # they download a model
NAME = "google-t5/t5-small"


@pytest.fixture(scope="module")
def pretrained():
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
        model = transformers.T5ForConditionalGeneration.from_pretrained(NAME)
    except OSError as error:
        pytest.skip(f"cannot get {NAME} from the Hugging Face hub: {error}")
    inputs = tokenizer("translate English to German: The house is wonderful.", return_tensors="pt")
    inputs["labels"] = tokenizer("Das Haus ist wunderbar.", return_tensors="pt").input_ids
    return model, inputs


@pytest.fixture
def t5(pretrained, device):
    model, inputs = pretrained
    return copy.deepcopy(model).to(device), {name: x.to(device) for name, x in inputs.items()}


def norms(model):
    return [module for module in model.modules() if type(module).__name__ == "T5LayerNorm"]


def test_every_norm_has_the_referees_root(t5):
    model, inputs = t5
    seen = []
    for norm in norms(model):
        norm.register_forward_hook(lambda norm, args, result: seen.append((norm, args[0], result)))
    with exact_ops.mode(), torch.no_grad():
        model(**inputs)
    assert len(seen) == 32
    differs_from_torch = False
    for norm, x, result in seen:
        variance = x.pow(2).mean(-1, keepdim=True) + norm.variance_epsilon
        assert_same_bits(result, norm.weight * (x * expected("rsqrt", variance).to(x.device)))
        differs_from_torch |= not torch.equal(result, norm.forward(x))
    assert differs_from_torch


def test_it_translates_and_trains(t5):
    model, inputs = t5
    with exact_ops.mode():
        tokens = model.generate(inputs["input_ids"], max_new_tokens=10)
        gradients = torch.autograd.grad(model(**inputs).loss, [n.weight for n in norms(model)])
    assert tokens[0, 1:].tolist() == inputs["labels"][0].tolist()
    assert all(gradient.isfinite().all() and gradient.any() for gradient in gradients)


def test_gradient_checkpointing_changes_no_gradient(t5):
    model, inputs = t5
    encoder, found = model.encoder.train(), []
    for prepare in (encoder.gradient_checkpointing_disable, encoder.gradient_checkpointing_enable):
        prepare()
        torch.manual_seed(0)
        with exact_ops.mode():
            loss = encoder(inputs["input_ids"]).last_hidden_state.sum()
        found.append(torch.autograd.grad(loss, [norm.weight for norm in norms(encoder)]))
    for plain, checkpointed in zip(*found):
        assert_same_bits(checkpointed, plain)


def test_a_compiled_block_has_the_eager_bits(t5):
    model, inputs = t5
    layer = model.encoder.block[0].layer[1]
    torch.compiler.reset()
    with exact_ops.mode(), torch.no_grad():
        x = model.shared(inputs["input_ids"])
        assert_same_bits(torch.compile(layer, fullgraph=True, backend="aot_eager")(x), layer(x))


def test_the_audit_finds_the_norm_and_the_mode_mends_it(t5):
    model, inputs = t5
    (site,) = (s for s in exact_ops.audit(model, **inputs).sites if s.op == "rsqrt")
    assert (site.file.endswith("modeling_t5.py"), site.calls) == (True, 32)
    assert site.wrong > 0
    with exact_ops.mode():
        sites = exact_ops.audit(model, **inputs).sites
    assert {"rsqrt", "div"} <= {s.op for s in sites}
    assert not any(s.wrong or s.unchecked for s in sites)


def int8_per_channel(weights, divide):
    scales = divide(weights.abs().amax(dim=1, keepdim=True), 127)
    return divide(weights, scales).round().clamp(-127, 127).to(torch.int8), scales


def int4_per_group(weights, divide):
    groups = weights.view(len(weights), -1, 128)
    low, high = groups.aminmax(dim=-1, keepdim=True)
    steps_per_unit = divide(15, high - low)
    return ((groups - low) * steps_per_unit).round().clamp(0, 15).to(torch.uint8), steps_per_unit


@each("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("quantise", [int8_per_channel, int4_per_group])
def test_quantised_codes_are_the_referees(quantise, dtype, pretrained, device):
    layers = [m for m in pretrained[0].encoder.block[0].modules() if isinstance(m, torch.nn.Linear)]
    assert len(layers) == 6
    for layer in layers:
        weights = layer.weight.detach().to(dtype)
        with exact_ops.mode():
            found = quantise(weights.to(device), lambda a, b: a / b)
        for tensor, wanted in zip(found, quantise(weights, lambda a, b: expected("div", a, b))):
            assert_same_bits(tensor, wanted)
