"""Whole jobs on a GPU, in unedited models with random weights: time and peak memory over torch's.

A training step includes fused AdamW. Needs transformers and torchvision.
"""

from __future__ import annotations

import argparse
import json
import re
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Callable

import torch
from torch import nn

import exact_ops
from contestants import LOADERS, Contestant, why
from timing import (
    default_device,
    peak_memory,
    print_header,
    print_profile,
    print_row,
    race_long_steps,
)

Step = Callable[[], object]
# Makes a model and its inputs, and then a step for the model as a contestant has wrapped it.
Job = Callable[[torch.device], tuple[nn.Module, Callable[[Any], Step]]]


def training(model: nn.Module, loss: Callable[[Any], Any], autocast: bool = False) -> Any:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    kind = next(model.parameters()).device.type

    def step(wrapped: Any) -> None:
        with torch.autocast(kind, torch.bfloat16) if autocast else nullcontext():
            value = loss(wrapped)
        value.backward()
        optimizer.step()
        optimizer.zero_grad()

    return model, lambda wrapped: partial(step, wrapped)


def language_training(model: Any, batch: int, length: int, autocast: bool = False) -> Any:
    tokens = torch.randint(model.config.vocab_size, [batch, length], device=model.device)
    return training(model, lambda own: own(tokens, labels=tokens, use_cache=False).loss, autocast)


def llama_8b(case: str, batch: int, length: int, device: torch.device) -> Any:
    import llama

    shape = replace(llama.LLAMA_3_8B, layers=4, batch=batch, length=length)
    model, tokens = shape.model(torch.bfloat16, device), shape.tokens(device)
    if case == "train":
        return language_training(model, batch, length)
    if case == "prefill":
        return model, lambda own: llama.prefill(own, tokens)
    options = {"do_sample": True, "min_new_tokens": 32, "max_new_tokens": 32, "pad_token_id": 0}
    return model, lambda own: partial(
        own.generate, tokens, attention_mask=torch.ones_like(tokens), **options
    )


def llama_1b(device: torch.device) -> Any:
    from llama import LLAMA_3_2_1B as shape

    return language_training(shape.model(torch.float32, device), shape.batch, shape.length)


def experts(device: torch.device) -> Any:
    from transformers import AutoModelForCausalLM, Qwen3MoeConfig

    config = Qwen3MoeConfig(num_hidden_layers=2, head_dim=128)  # the shape of Qwen3-30B-A3B
    with device:
        return language_training(
            AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16), 2, 4096
        )


def gpt2(device: torch.device) -> Any:
    from transformers import GPT2Config, GPT2LMHeadModel

    with device:
        model = GPT2LMHeadModel(GPT2Config(attn_pdrop=0))
    return language_training(model, 16, 1024, autocast=True)


def vision(name: str, device: torch.device) -> Any:
    import torchvision

    with device:
        model = torchvision.models.get_model(name).to(memory_format=torch.channels_last)
        images = torch.randn(128, 224, 224, 3).permute(0, 3, 1, 2)
        labels = torch.randint(1000, [128])
    if name.startswith("vit"):  # whose head starts as zeros, as all other gradients then would
        model.heads.head.reset_parameters()
    return training(
        model, lambda own: nn.functional.cross_entropy(own(images), labels), autocast=True
    )


def lstm(device: torch.device) -> Any:
    x = torch.randn(128, 64, 512, device=device)
    return training(nn.LSTM(512, 512, 2).to(device), lambda own: own(x)[0].square().mean())


JOBS: dict[str, Job] = {
    "Llama 8B, training on 2 rows of 4,096": partial(llama_8b, "train", 2, 4096),
    "Llama 8B, training on 16,384": partial(llama_8b, "train", 1, 16384),
    "Llama 8B, prefill of 32,768": partial(llama_8b, "prefill", 1, 32768),
    "Llama 8B, sampling 64 rows": partial(llama_8b, "generate", 64, 128),
    "Qwen3 experts, training on 2 rows of 4,096": experts,
    "GPT-2, training on 16 rows of 1,024": gpt2,
    "Llama 1B, training in float32": llama_1b,
    "ResNet-50, training": partial(vision, "resnet50"),
    "ConvNeXt-T, training": partial(vision, "convnext_tiny"),
    "MobileNetV3, training": partial(vision, "mobilenet_v3_large"),
    "ViT-B/16, training": partial(vision, "vit_b_16"),
    "LSTM, training in float32": lstm,
}


def run(name: str, contestants: list[Contestant], options: Any) -> dict[str, Any]:
    device, steps, peaks = options.device, {}, {}
    torch.compiler.reset()  # or the jobs together would pass the limit on recompiling
    model, step_of = JOBS[name](device)
    for own in contestants:
        if own.name.startswith("fast") and "float32" in name:
            continue
        try:
            with own.block():
                step = step_of(own.wrap(model))
                step()  # compiles, and makes the optimizer's state
                held = torch.accelerator.memory_allocated()
                with peak_memory(device) as peak:
                    step()
        except Exception as error:
            print_row(name, own.name, why(error))
            continue
        steps[own.name], peaks[own.name] = (own.block, step), held + peak.bytes
    times = race_long_steps(steps, device)
    found = {own: (times[own] / times["torch"], peaks[own] / peaks["torch"]) for own in times}
    for own, ratios in found.items():
        print_row(name, own, times[own] * 1000, *ratios)
    for own in options.profile:
        if own in steps:
            print(f"\nProfile: {name}, {own}\n")
            with steps[own][0]():
                print_profile(steps[own][1], device)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default=default_device())
    parser.add_argument("--only", default="", help="a regular expression for the jobs")
    parser.add_argument("--contestants", nargs="+", choices=LOADERS, default=["exact-ops", "fast"])
    parser.add_argument(
        "--profile",
        nargs="+",
        choices=LOADERS,
        default=[],
        help="list their top kernels; later jobs then launch slower",
    )
    parser.add_argument("--json", type=Path, help="also write the results here, for chart.py")
    options = parser.parse_args()
    contestants = [
        LOADERS[name](name, options.device)
        for name in dict.fromkeys(["torch", *options.contestants])
    ]
    report = {
        "title": f"{exact_ops.backends()[options.device.type]}, torch {torch.__version__}",
        "jobs": {},
    }
    print(report["title"], end="\n\n")
    print_header("job", "contestant", "ms", "times torch's", "peak memory over torch's")
    for name in filter(re.compile(options.only).search, JOBS):
        report["jobs"][name] = run(name, contestants, options)  # type: ignore[index]
        if options.json:
            options.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
