"""Records what torch's CUDA eager kernels give, for machines without a GPU.

Run `python tests/record_cuda.py` on a machine with one. It does not call our ops.
"""

import json
from pathlib import Path

import torch

from exact_ops._oracle.samples import cast
from support import FLOATS, ordinary, structured

FORMULAS_PATH = Path(__file__).parent / "data" / "cuda_formulas.json"
ADAM_PATH = Path(__file__).parent / "data" / "cuda_adam.json"

ADAM_RUNS = {
    "Adam": ("Adam", {}),
    "AdamW": ("AdamW", {}),
    "Adam-options": ("Adam", {"weight_decay": 0.03, "betas": (0.4, 0.9), "maximize": True}),
    "AdamW-options": ("AdamW", {"weight_decay": 0.5, "betas": (0.8, 0.95), "amsgrad": True}),
}


def formula_calls():
    calls = {"lerp": lambda ops, a, b, c: ops.lerp(a, b, c)}
    for weight in (0.1, 0.9):
        calls[f"lerp {weight}"] = lambda ops, a, b, c, w=weight: ops.lerp(a, b, w)
    for value in (1, -0.3):
        calls[f"addcdiv {value}"] = lambda ops, a, b, c, v=value: ops.addcdiv(a, b, c, value=v)
        calls[f"addcmul {value}"] = lambda ops, a, b, c, v=value: ops.addcmul(a, b, c, value=v)
    return calls


def to_hex(tensor):
    return bytes(tensor.cpu().view(torch.uint8).tolist()).hex()


def from_hex(text, dtype):
    return torch.tensor(list(bytes.fromhex(text)), dtype=torch.uint8).view(dtype)


def source():
    return f"torch {torch.__version__}, {torch.cuda.get_device_name()}"


def record_formulas():
    recording = {"source": source()}
    for dtype in FLOATS:
        edges = structured(32, dtype, "cuda", 3)
        operands = [
            torch.cat([ordinary([64], dtype, "cuda", seed), x]) for seed, x in enumerate(edges)
        ]
        results = {name: to_hex(call(torch, *operands)) for name, call in formula_calls().items()}
        recording[str(dtype)] = {"operands": [to_hex(x) for x in operands], **results}
    FORMULAS_PATH.write_text(json.dumps(recording, indent=1) + "\n")


def train(module, run, shapes, dtype, device):
    """200 steps with a falling lr, on values made from integers so that all machines draw alike."""
    generator = torch.Generator().manual_seed(0)

    def draw(*shape):
        integers = torch.randint(-(2**52), 2**52, shape, generator=generator)
        return cast(integers.double() * 2.0**-52, dtype).to(device)

    name, options = ADAM_RUNS[run]
    eps = 1e-4 if dtype == torch.float16 else 1e-8  # the default is zero in float16
    params = [draw(*shape) for shape in shapes]
    optimizer = getattr(module, name)(params, eps=eps, foreach=True, **options)
    for step in range(200):
        optimizer.param_groups[0]["lr"] = (220 - step) / 7000
        for param in params:
            param.grad = draw(*param.shape)
        optimizer.step()
    return optimizer


def record_adam():
    recording = {"source": source()}
    for dtype in FLOATS:
        recording[str(dtype)] = {}
        for run in ADAM_RUNS:
            ((param, state),) = train(torch.optim, run, [[48]], dtype, "cuda").state.items()
            tensors = {"param": param, **state}
            del tensors["step"]
            recording[str(dtype)][run] = {name: to_hex(x) for name, x in tensors.items()}
    ADAM_PATH.write_text(json.dumps(recording, indent=1) + "\n")


if __name__ == "__main__":
    record_formulas()
    record_adam()
