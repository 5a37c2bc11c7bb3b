"""Tiny models, their training pass, and an environment in which engines stay on this machine."""

import os
import random
import subprocess
import sys
from functools import partial
from pathlib import Path

import torch

import exact_ops

HERE = Path(__file__).parent
VOCABULARY = 203
_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 96,
    "intermediate_size": 200,  # whose shards end within a block of the fast product
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "max_position_embeddings": 256,
    "initializer_range": 0.1,
    **{"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2},
}
MODELS = {
    "llama": {"num_key_value_heads": 3, "attention_bias": True, "tie_word_embeddings": True},
    "gemma2": {"num_key_value_heads": 1, "head_dim": 32, "sliding_window": 12},
    "qwen3_moe": {
        **{"num_key_value_heads": 3, "head_dim": 32},
        **{"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 40},
    },
    "phi3": {"num_key_value_heads": 3, "sliding_window": 20},
    "gpt2": dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.0),
}


def tiny_model(name, **changes):
    import transformers

    config = transformers.AutoConfig.for_model(name, **_COMMON | MODELS.get(name, {}) | changes)
    with exact_ops.reproducible():
        torch.manual_seed(0)
        return transformers.AutoModelForCausalLM.from_config(config)


def saved_model(folder, name):
    """With a tokenizer whose words are the numbers of its tokens."""
    import tokenizers
    import transformers

    path = Path(folder, name)
    tiny_model(name).save_pretrained(path)
    words = tokenizers.models.WordLevel({f"{k:03}": k for k in range(VOCABULARY)}, "000")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    special = {"pad_token": "000", "eos_token": "002"}
    transformers.TokenizersBackend(tokenizer_object=tokenizer, **special).save_pretrained(path)
    return str(path)


def prompts():
    """Of many lengths. Some share a prefix that fills pages."""
    draw = partial(random.Random(0).choices, range(3, VOCABULARY))
    prefix = draw(k=40)
    return [prefix + draw(k=n) for n in (5, 30, 1)] + [draw(k=n) for n in (1, 7, 31)]


def training_logits(model, tokens, fast):
    with exact_ops.reproducible(fast=fast):
        return model(torch.tensor([tokens], device=model.device)).logits[0].detach().float()


def engine_environment():
    paths = [str(HERE / "cpu_helpers"), str(HERE), os.environ.get("PYTHONPATH", "")]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(paths),
        "VLLM_TARGET_DEVICE": "cpu",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "VLLM_CPU_KVCACHE_SPACE": "1",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        "VLLM_HOST_IP": "127.0.0.1",
        "MASTER_ADDR": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_LOGGING_LEVEL": "WARNING",
        "OMP_NUM_THREADS": "1",
        **dict.fromkeys(["VLLM_NO_USAGE_STATS", "DO_NOT_TRACK", "HF_HUB_DISABLE_TELEMETRY"], "1"),
    }


def run_script(*arguments, **variables):
    """In a process of its own, as vLLM changes torch. Returns what it printed."""
    process = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=engine_environment() | variables,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-6000:]
    return process.stdout
