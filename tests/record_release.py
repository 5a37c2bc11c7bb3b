"""Writes what a user may have stored with a release, for test_stored.py to open in later ones.

python tests/record_release.py tests/data/release_0.1.0    # with that release installed
"""

import pickle
import sys
from pathlib import Path

import torch

import exact_ops


def values(*shape, seed):
    count = torch.Size(shape).numel()
    return ((torch.arange(count) * (37 + 2 * seed) + seed) % 101 + 1).view(shape) * 0.03


class EveryOp(torch.nn.Module):
    def forward(self, a, b, c):
        with exact_ops.mode():
            rerouted = 3 / a, a // 0.1
        return (
            *rerouted,
            exact_ops.div(a, b),
            exact_ops.div(a, a.shape[0]),
            exact_ops.div(a, b, rounding_mode="trunc"),
            exact_ops.remainder(a, b),
            torch.ops.exact.fmod(a, 0.7),
            exact_ops.reciprocal(a),
            exact_ops.sqrt(a),
            exact_ops.rsqrt(a),
            exact_ops.fma(a, b, -0.0),
            exact_ops.lerp(a, b, 0.3),
            exact_ops.addcdiv(a, b, c, value=0.1),
            exact_ops.addcmul(a, b, c),
        )


def inputs(rows):
    return tuple(values(rows, 3, seed=seed) for seed in range(3))


def make_optimizer():
    params = [values(5, 3, seed=0).requires_grad_(), values(7, seed=1).bfloat16().requires_grad_()]
    groups = [{"params": params[:1]}, {"params": params[1:], "amsgrad": True, "lr": 0.1}]
    return params, exact_ops.optim.AdamW(groups)


def train(params, optimizer, steps):
    for step in steps:
        for param in params:
            param.grad = (values(*param.shape, seed=step) - 1).to(param)
        optimizer.step()


def main(folder):
    dynamic = [{0: torch.export.Dim("rows")}] * 3
    program = torch.export.export(EveryOp(), inputs(4), dynamic_shapes=dynamic)
    for name, form in (("exported", program), ("decomposed", program.run_decompositions())):
        for node in form.graph.nodes:
            node.meta.pop("stack_trace", None)  # it holds the writer's paths
        torch.export.save(form, folder / f"{name}.pt2")

    params, optimizer = make_optimizer()
    train(params, optimizer, range(3))
    torch.save({"params": params, "optimizer": optimizer.state_dict()}, folder / "checkpoint.pt")
    torch.save(optimizer, folder / "optimizer.pt")
    train(params, optimizer, range(3, 6))
    torch.save({"results": EveryOp()(*inputs(6)), "params": params}, folder / "expected.pt")

    verdict = exact_ops.testing.judge(torch.ones(1), "div", torch.ones(1), 3)
    report = exact_ops.audit(eval, "3 / x", {"x": values(99, seed=0)})
    names = [getattr(exact_ops, name) for name in exact_ops.__all__]
    objects = [[x for x in names if callable(x)], exact_ops.mode(), verdict, report]
    (folder / "objects.pickle").write_bytes(pickle.dumps(objects))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
