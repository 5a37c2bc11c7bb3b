"""Reinforcement learning: the log-probabilities of batched generation are those of training.

So the ratio of the two policies starts at exactly 1, and needs no correction.
"""

from contextlib import nullcontext

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import exact_ops

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CONFIG = LlamaConfig(
    vocab_size=512,
    hidden_size=128,
    intermediate_size=256,
    num_hidden_layers=2,
    num_attention_heads=4,
    eos_token_id=None,
)
PADDING, NEW_TOKENS = [0, 5, 2, 7], 16


def differing_log_probabilities() -> int:
    torch.manual_seed(0)
    model = LlamaForCausalLM(CONFIG).to(DEVICE)
    prompts = torch.randint(512, (len(PADDING), 12), device=DEVICE)
    mask = torch.arange(12, device=DEVICE) >= torch.tensor(PADDING, device=DEVICE)[:, None]
    rollouts = model.generate(
        prompts,
        attention_mask=mask.long(),
        max_new_tokens=NEW_TOKENS,
        do_sample=True,
        output_logits=True,
        return_dict_in_generate=True,
    )
    sampled = torch.stack(rollouts.logits, 1).log_softmax(-1)

    # Training sees one whole sequence at a time, without padding or a cache.
    count = 0
    for sequence, padding, old in zip(rollouts.sequences, PADDING, sampled):
        new = model(sequence[None, padding:-1]).logits[0, -NEW_TOKENS:].log_softmax(-1)
        chosen = sequence[-NEW_TOKENS:, None]
        count += int((new.gather(1, chosen) != old.gather(1, chosen)).sum())
    return count


for name, block in (("torch", nullcontext()), ("reproducible()", exact_ops.reproducible())):
    with block:
        count = differing_log_probabilities()
    print(f"{name}: {count} of {len(PADDING) * NEW_TOKENS} log-probabilities differ")
