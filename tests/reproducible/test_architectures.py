"""Each architecture that can be made tiny has one digest on every machine, in both arithmetics."""

import json

import pytest
import torch

import exact_ops
from support import ROOT, each, needs_torchscript

transformers = pytest.importorskip("transformers", reason="it comes with the test extra")

import architectures  # noqa: E402

PINNED = json.loads((ROOT / "tests/data/architecture_digests.json").read_text())
SCRIPTED = ("deberta", "deberta-v2", "gpt_bigcode", "sew-d")


@pytest.mark.slow
@each("name", [pytest.param(x, marks=[needs_torchscript] * (x in SCRIPTED)) for x in PINNED])
def test_transformers(name, device):
    found = {kind: architectures.digest_of(name, device, kind == "fast") for kind in PINNED[name]}
    if transformers.__version__.startswith("5.17."):
        assert found == PINNED[name]
    else:  # whose steps may be others
        assert found == {
            kind: architectures.digest_of(name, "cpu", kind == "fast") for kind in found
        }


def test_new_embeddings_are_drawn_from_the_old_ones(device):
    with exact_ops.reproducible():
        torch.manual_seed(0)
        weight = architectures.build("llama").to(device).resize_token_embeddings(140).weight
    assert exact_ops.digest(weight)[:16] == "1a7bfa6b6393bb21"
