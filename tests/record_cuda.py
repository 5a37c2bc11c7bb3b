"""Records what torch's CUDA eager kernels give, for machines without a GPU.

Run `python tests/record_cuda.py` on a machine with one. It does not call our ops.
"""

import json
from pathlib import Path

import torch

from support import FLOATS, ordinary, structured

FORMULAS_PATH = Path(__file__).parent / "data" / "cuda_formulas.json"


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


if __name__ == "__main__":
    record_formulas()
