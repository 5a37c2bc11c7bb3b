"""testing.invariances finds each kind of break, where it is, and no other."""

import pytest
import torch
from torch import nn

import exact_ops
from exact_ops.testing import invariances
from support import each

TOKENS = torch.arange(3, 27).view(2, 12)


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def broken(found):
    return {name: own.module for name, own in found.items() if own.holds is False}


@each("samples", [1, 3])
def test_the_first_module_that_breaks_is_named(device, samples):
    for name, function in {
        "batch": lambda x: x - x.mean(0),
        "grad mode": lambda x: x * (1 + torch.is_inference_mode_enabled()),
        "layout": lambda x: x * (1 + (x.stride(-1) == 1)),
    }.items():
        model = nn.Sequential(nn.Tanh(), nn.Sequential(Step(function), nn.Linear(5, 2))).to(device)
        found = invariances(model, torch.randn(samples, 4, 5, device=device))
        assert broken(found) == {name: "1.0"}
        assert not found
        assert f"{name}: breaks in 1.0 (Step)" in str(found)


def test_a_break_between_modules_is_their_parents():
    class Parent(nn.Sequential):
        def forward(self, x, scale):
            return self[1](self[0](x) * len(x) * scale)

    model = Parent(nn.Linear(3, 3), nn.Linear(3, 3))
    for inputs in ((torch.randn(2, 3), 2), {"x": torch.randn(2, 3), "scale": torch.tensor(2)}):
        assert broken(invariances(model, inputs)) == {"batch": ""}


def test_the_model_and_the_generator_are_left_as_they_were():
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Dropout())
    images, before = torch.randn(4, 2, 6, 6), exact_ops.digest(model.state_dict())
    state = torch.get_rng_state()
    assert broken(invariances(model, images)) == {"batch": "1"}
    assert exact_ops.digest(model.state_dict()) == before
    assert torch.equal(torch.get_rng_state(), state)
    assert not any(module._forward_hooks for module in model.modules())
    found = invariances(model.eval(), images)
    assert found
    assert [name for name, own in found.items() if own.holds is None] == ["padding", "decode"]


def test_outputs_that_cannot_be_lined_up_hide_no_break():
    model = nn.Sequential(nn.BatchNorm1d(4), nn.Flatten(0, 1))
    assert broken(invariances(model, torch.randn(3, 4, 5))) == {"batch": "0"}
    assert invariances(model.eval(), torch.randn(3, 4, 5))["batch"].holds is None


def test_errors():
    with pytest.raises(TypeError, match="invariances: model must be a Module"):
        invariances(torch.tanh, torch.ones(2))
    with pytest.raises(ValueError, match="invariances: inputs must hold a tensor"):
        invariances(nn.Tanh(), torch.ones(0, 2))
    with pytest.raises(exact_ops.NotReproducibleError):
        invariances(Step(torch.special.bessel_j0), torch.ones(2))
    found = invariances(Step(lambda x: x.view(2, 3)), torch.ones(2, 3))
    assert not found
    assert str(found["batch"]).startswith("raises RuntimeError")


# Each of these is in the model's code: another formula for decoding, or positions that count pads.
LANGUAGE_MODELS = {
    "LlamaForCausalLM": ("llama", {}),
    "MixtralForCausalLM": ("mixtral", {}),
    "T5ForConditionalGeneration": ("t5", {}),
    "BertModel": ("bert", {}),
    "Mamba2ForCausalLM": (
        "mamba2",
        dict.fromkeys(["padding", "decode"], "backbone.layers.0.mixer"),
    ),
    "BartForCausalLM": ("bart", {"padding": "model.decoder.embed_positions"}),
}


@each("head", LANGUAGE_MODELS)
def test_language_models(device, head, monkeypatch):
    pytest.importorskip("transformers", reason="it comes with the test extra")
    import architectures

    name, expected = LANGUAGE_MODELS[head]
    monkeypatch.setitem(architectures.HEADS, name, head)
    tokens = TOKENS.to(device)
    inputs = {"input_ids": tokens, "attention_mask": (tokens != 3).long()}
    with exact_ops.reproducible():
        torch.manual_seed(0)
        model = architectures.build(name).to(device).eval()
    found = invariances(model, inputs | ({"decoder_input_ids": tokens} if name == "t5" else {}))
    assert broken(found) == expected
    assert found["padding"].holds is not None
    assert (found["decode"].holds is None) == (name == "bert")
    if name == "mamba2":
        wrapped = invariances(torch.compile(model, backend="eager"), inputs)
        assert broken(wrapped) == {kind: f"_orig_mod.{own}" for kind, own in expected.items()}
