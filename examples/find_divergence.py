"""Trains one model with one thread and with four, and finds the op where the runs diverge."""

import subprocess
import sys
import tempfile
from contextlib import nullcontext

import torch
from torch import nn

import exact_ops


def train(threads: int) -> None:
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 64), nn.LayerNorm(64), nn.Tanh())
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.randn(2048, 16)).square().mean().backward()
        optimizer.step()


with tempfile.TemporaryDirectory() as folder:
    for title, block in (("Plain torch", nullcontext), ("reproducible()", exact_ops.reproducible)):
        for threads in (1, 4):
            with block(), exact_ops.record(f"{folder}/{threads}.jsonl"):
                train(threads)
        print(f"\n=== {title} ===", flush=True)
        diff = [sys.executable, "-m", "exact_ops", "diff", "1.jsonl", "4.jsonl"]
        subprocess.run(diff, cwd=folder, check=False)
