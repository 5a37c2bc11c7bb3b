"""A small model with all that could make a step depend on its ranks."""

import random

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from exact_ops import digest
from exact_ops.distributed import accumulate


class Layer(nn.Module):
    def __init__(self, momentum):
        super().__init__()
        self.up, self.down = nn.Linear(10, 12), nn.Linear(12, 10)
        self.norm = nn.BatchNorm1d(10, momentum=momentum)

    def forward(self, x):
        return self.norm(x + functional.dropout(self.down(functional.gelu(self.up(x))), 0.2))


class Model(nn.Module):
    """Its embedding is tied. Only some batches use `rare`, and none uses `unused`."""

    def __init__(self, momenta=(0.1, None)):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.head = nn.Embedding(7, 10), nn.Linear(10, 7)
        self.head.weight = self.embedding.weight
        self.layers = nn.ModuleList(map(Layer, momenta))
        self.rare, self.unused = nn.Parameter(torch.randn(1, 10)), nn.Parameter(torch.ones(3))
        self.frozen = nn.Parameter(torch.ones(10), requires_grad=False)

    def forward(self, tokens, is_rare):
        x = self.embedding(tokens) * self.frozen
        x = self.layers[0](self.layers[0](x))
        x = checkpoint(self.layers[1], x, use_reentrant=False)
        return functional.cross_entropy(self.head(x + self.rare if is_rare else x), tokens)


def batches(count, device):
    generator = torch.Generator().manual_seed(count)
    return [(torch.randint(7, (5,), generator=generator).to(device), k == 1) for k in range(count)]


def train(model, count, device, group=None, autocast=None, steps=2, call=None):
    """The digest of each weight and buffer after some steps, and of the last gradients."""
    torch.manual_seed(1)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    scaler = torch.amp.GradScaler(device.type, 2.0**17, enabled=autocast is torch.float16)
    scaler.scale(torch.ones((), device=device))  # for a rank without a micro-batch
    for _ in range(steps):
        optimizer.zero_grad()
        for batch in accumulate(model, batches(count, device), group):
            with torch.autocast(device.type, autocast, autocast is not None):
                loss = (call or model)(*batch)
            scaler.scale(loss * (random.random() + np.random.rand()) / count).backward()
        scaler.step(optimizer)
        scaler.update()
    inner = getattr(model, "module", model)
    gradients = {
        name: x.grad is not None and digest(x.grad) for name, x in inner.named_parameters()
    }
    return gradients, {name: digest(x) for name, x in inner.state_dict().items()}
