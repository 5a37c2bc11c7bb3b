"""Small models of each architecture, and the run whose digest tests/data/model_digests.json pins.

`python tests/model_support.py [device]` prints the digests.
"""

import json
import sys

import torch
import transformers
from torch import nn

import exact_ops

VOCABULARY, WIDTH, LENGTH = 96, 32, 12
_TEXT = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "pad_token_id": 0,
}
_DECODER = _TEXT | {"num_key_value_heads": 2, "attention_dropout": 0.1, "eos_token_id": None}
_DROPOUT = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1}
_WIDE = {"hidden_size": 160, "intermediate_size": 264}
CONFIGS = {
    "llama": ("LlamaForCausalLM", _DECODER),
    "mixtral": ("MixtralForCausalLM", _DECODER | {"num_local_experts": 4}),
    "gpt2": ("GPT2LMHeadModel", _TEXT | {"bos_token_id": 1, "eos_token_id": None}),
    "bert": ("BertForMaskedLM", _TEXT | _DROPOUT),
    "t5": (
        "T5ForConditionalGeneration",
        {"vocab_size": VOCABULARY, "d_model": WIDTH, "d_kv": 8, "d_ff": 48, "num_layers": 2}
        | {"num_heads": 4, "decoder_start_token_id": 0, "eos_token_id": None},
    ),
    "vit": ("ViTForImageClassification", _TEXT | _DROPOUT | {"image_size": 32, "patch_size": 8}),
    "resnet": (
        "ResNetForImageClassification",
        {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]},
    ),
}
NAMES = (*CONFIGS, "transformer")
OF_IMAGES, GENERATING = ("vit", "resnet"), ("llama", "mixtral", "gpt2", "t5")
PRECISIONS = ("float32", "bfloat16", "autocast")


class Translator(nn.Module):
    def __init__(self, width, inner):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.transformer = nn.Transformer(width, 4, 2, 2, inner, batch_first=True)
        self.head = nn.Linear(width, VOCABULARY)

    def forward(self, input_ids, attention_mask, labels):
        later = torch.ones(2 * labels.shape[1:], dtype=torch.bool, device=labels.device).triu(1)
        padding = attention_mask == 0
        hidden = self.transformer(
            self.embedding(input_ids),
            self.embedding(labels),
            tgt_mask=later,
            src_key_padding_mask=padding,
            memory_key_padding_mask=padding,
        )
        logits = self.head(hidden)
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), labels.roll(1, 1).flatten())
        return transformers.modeling_outputs.MaskedLMOutput(loss, logits)


def build(name, is_wide=False):
    """A wide one has layers of more than one segment."""
    if name == "transformer":
        return Translator(*(_WIDE.values() if is_wide else (WIDTH, 48)))
    kind, options = CONFIGS[name]
    if is_wide:
        options = options | dict(
            zip(("d_model", "d_ff") if name == "t5" else _WIDE, _WIDE.values())
        )
    model = getattr(transformers, kind)
    return model(model.config_class(**options))


def batch(name, device, dtype=torch.float32):
    if name in OF_IMAGES:
        images = torch.randn(3, 3, 32, 32, device=device, dtype=dtype)
        return {"pixel_values": images, "labels": torch.randint(2, (3,), device=device)}
    tokens = torch.randint(1, VOCABULARY, (3, LENGTH), device=device)
    mask = torch.ones_like(tokens)
    mask[1, -3:] = 0
    return {"input_ids": tokens, "attention_mask": mask, "labels": tokens}


def run(name, precision, device, fast=False):
    with exact_ops.reproducible(fast=fast):
        return _digest_of_run(name, precision, device, is_wide=fast)


def _digest_of_run(name, precision, device, is_wide):
    """Initialisation, three steps with dropout, and sampling."""
    torch.manual_seed(0)
    dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
    model = build(name, is_wide).to(device, dtype).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    kind = torch.device(device).type
    autocast = torch.autocast(kind, torch.bfloat16, enabled=precision == "autocast")
    outputs = []
    for _ in range(3):
        with autocast:
            outputs.append(model(**batch(name, device, dtype)).loss)
        optimizer.zero_grad()
        outputs[-1].backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    assert torch.stack(outputs).isfinite().all()
    inputs = batch(name, device, dtype)
    with autocast, torch.no_grad():
        outputs.append(model.eval()(**inputs).logits)
        if name in GENERATING:
            options = {"do_sample": True, "top_k": 20, "top_p": 0.9, "temperature": 0.8}
            options |= {"output_logits": True, "return_dict_in_generate": True}
            generated = model.generate(inputs["input_ids"], max_new_tokens=5, **options)
            outputs += [generated.sequences, generated.logits]
    return exact_ops.digest([list(model.state_dict().values()), outputs])[:16]


if __name__ == "__main__":
    device = [*sys.argv, "cpu"][1]
    digests = {f"{x}, {y}": run(x, y, device) for x in NAMES for y in PRECISIONS}
    digests |= {f"{x}, {y}, fast": run(x, y, device, True) for x in NAMES for y in PRECISIONS[1:]}
    print(json.dumps(digests, indent=2))
