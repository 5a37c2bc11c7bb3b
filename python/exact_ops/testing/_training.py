"""A short training run of a small transformer, whose digest is the same on every machine."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._auditing.digest import digest
from .._reproducible.context import reproducible

EXPECTED = "b6f8e130210bbbd5"
_TOKENS, _WIDTH, _HEADS, _LENGTH = 64, 32, 4, 16


class _Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Sequential(nn.RMSNorm(_WIDTH), nn.Linear(_WIDTH, 3 * _WIDTH))
        self.feed = nn.Sequential(
            nn.LayerNorm(_WIDTH),
            nn.Linear(_WIDTH, 2 * _WIDTH),
            nn.GELU(),
            nn.Dropout(0.1),
            nn.Linear(2 * _WIDTH, _WIDTH),
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.mix(x).unflatten(-1, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, dropout_p=0.1, is_causal=True)
        x = x + attended.transpose(1, 2).flatten(2)
        return x + self.feed(x)


def training_digest(device: str) -> str:
    with torch.random.fork_rng([]), reproducible():
        torch.default_generator.manual_seed(0)
        layers = nn.Embedding(_TOKENS, _WIDTH), _Layer(), _Layer(), nn.Linear(_WIDTH, _TOKENS)
        model = nn.Sequential(*layers).to(device)
        optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
        for _ in range(3):
            tokens = torch.randint(_TOKENS, (4, _LENGTH + 1), device=device)
            optimizer.zero_grad()
            functional.cross_entropy(model(tokens[:, :-1]).mT, tokens[:, 1:]).backward()
            optimizer.step()
    return digest(model.state_dict())[: len(EXPECTED)]
