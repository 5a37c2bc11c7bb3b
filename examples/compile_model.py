"""A training step has one digest, eager or compiled."""

import torch

import exact_ops

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def loss_of(model: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
    return (model(x) - x).square().mean()


compiled = torch.compile(loss_of, backend="exact_ops", fullgraph=True)
for name, function in (("eager", loss_of), ("compiled", compiled)):
    with exact_ops.reproducible():
        torch.manual_seed(0)
        layers = torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Dropout(0.1)
        model = torch.nn.Sequential(*layers).to(DEVICE)
        function(model, torch.randn(32, 64, device=DEVICE)).backward()
        torch.optim.AdamW(model.parameters()).step()
    print(f"{name:9}{exact_ops.digest(model.state_dict())[:16]}")
