"""Writes what a user of reproducible() may have stored, for test_stored.py to open later.

python tests/record_block_release.py tests/data/release_272c664    # with that release installed
"""

import json
import pickle
import re
import sys
from pathlib import Path

import torch
from torch import nn

import exact_ops
from record_release import values


class LaterOps(nn.Module):
    def forward(self, x, weight):
        y = exact_ops.linear(exact_ops.rms_norm(x, [8]), weight)
        y = exact_ops.scaled_dot_product_attention(y, y, exact_ops.gelu(y), is_causal=True)
        codes = exact_ops.quantize(exact_ops.pow(x, 3), 0.1, torch.int8)
        return exact_ops.cumsum(exact_ops.softmax(y, -1), 0), exact_ops.mean(y), codes


def inputs(rows):
    return values(rows, 8, seed=0), values(4, 8, seed=1) - 1


def record_a_run(path):
    """Returns the digest of its weights."""
    with exact_ops.record(path), exact_ops.reproducible():
        torch.manual_seed(0)
        layers = nn.Conv1d(3, 3, 2), nn.Linear(7, 8), nn.TransformerEncoderLayer(8, 2, 8)
        model, scale = nn.Sequential(*layers), torch.ones(8, requires_grad=True)
        optimizer = torch.optim.AdamW([*model[1].parameters(), scale])
        with torch.autocast("cpu", torch.bfloat16):
            logits = model(torch.randn(2, 3, 8)).float() * exact_ops.pow(scale, 3.0)
            loss = nn.functional.cross_entropy(logits.mT, torch.randint(8, (2, 3)))
        (loss + (3 / scale).cumprod(0).prod()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return exact_ops.digest(model.state_dict())


def digested():
    return {"tensors": [values(2, 3, seed=0).to(x) for x in (torch.bfloat16, torch.int8)], 7: None}


def main(folder):
    dynamic = {0: torch.export.Dim("rows")}, None
    program = torch.export.export(LaterOps(), inputs(5), dynamic_shapes=dynamic)
    for name, form in (("exported", program), ("decomposed", program.run_decompositions())):
        for node in form.graph.nodes:
            node.meta.pop("stack_trace", None)  # it holds the writer's paths
        torch.export.save(form, folder / f"{name}.pt2")

    trace = folder / "trace.jsonl"
    digests = {"weights": record_a_run(trace), "nested": exact_ops.digest(digested())}
    digests["results"] = exact_ops.digest(LaterOps()(*inputs(6)))
    (folder / "digests.json").write_text(json.dumps(digests, indent=2) + "\n")
    trace.write_text(re.sub(r'"source":"[^"]*/', '"source":"', trace.read_text()))

    names = [getattr(exact_ops, name) for name in exact_ops.__all__]
    block, error = exact_ops.reproducible(strict=False), exact_ops.NotReproducibleError("why")
    objects = [[x for x in names if callable(x)], exact_ops.mode(), block, error]
    (folder / "objects.pickle").write_bytes(pickle.dumps(objects))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
