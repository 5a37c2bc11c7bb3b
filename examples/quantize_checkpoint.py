"""Quantises a Hugging Face checkpoint's matrices three ways. Every device prints the same hash.

Needs transformers. The argument is a model's name on the hub, or a folder that holds one.
"""

from __future__ import annotations

import argparse
import hashlib

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

import exact_ops

# The codes' dtype, their bounds, and the weights that share a scale: a group, or else a row.
FORMATS = {
    "int8 by row": (torch.int8, -128, 127, None),
    "int4 in groups of 64": (torch.int8, -8, 7, 64),
    "float8 by row": (torch.float8_e4m3fn, -448, 448, None),
}


def torchs_recipe(w: Tensor, scale: Tensor, dtype: torch.dtype, least: int, most: int) -> Tensor:
    quotient = w / scale
    return (quotient if dtype.is_floating_point else quotient.round()).clamp(least, most).to(dtype)


def report(matrices: list[Tensor], device: str) -> None:
    digest = hashlib.sha256()
    for name, (dtype, least, most, group) in FORMATS.items():
        moved = total = 0
        for w in matrices:
            w = w.to(device)
            if group:
                w = torch.nn.functional.pad(w, (0, -w.shape[1] % group)).view(-1, group)
            scale = exact_ops.div(w.abs().amax(1, keepdim=True), most)
            codes = exact_ops.quantize(w, scale, dtype, min=least, max=most).view(torch.uint8)
            torchs = torchs_recipe(w, scale, dtype, least, most).view(torch.uint8)
            moved += int((torchs != codes).sum())
            total += codes.numel()
            for part in (codes, scale.view(torch.uint8)):
                digest.update(part.cpu().numpy())
        share = f"{moved:,} of {total:,} codes ({moved / total:.2%})"
        print(f"{device}, {name}: torch's recipe moves {share}")
    print(f"{device}, hash of all codes and scales: {digest.hexdigest()[:16]}")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
try:
    model = AutoModelForCausalLM.from_pretrained(parser.parse_args().model, dtype="auto")
except (OSError, ValueError) as error:
    parser.error(f"cannot load the model: {error}")
weights = [p.detach().contiguous() for _, p in sorted(model.named_parameters()) if p.dim() == 2]
for device in exact_ops.backends():
    report(weights, device)
