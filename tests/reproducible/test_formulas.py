"""The block's formulas keep their bits on every device and in every layout, and are accurate.

`PYTHONPATH=tests python tests/reproducible/test_formulas.py` prints the digests. Once released,
those in the file never change.
"""

import json
import math

import torch
from formulas import FORMULAS, RANDOM, normal
from torch.nn import functional
from torch.utils._pytree import tree_leaves

import exact_ops
from exact_ops._core.torch_private import dispatch_modes, set_dispatch_modes
from support import ROOT, NoDirectNarrowing, assert_all_same, each, ordinary

PINNED = ROOT / "tests/data/formula_digests.json"
ALL = FORMULAS | RANDOM
SHORT = (torch.float32, torch.bfloat16, torch.float16)


def operands(dtype, device="cpu"):
    return [normal([4, 6, 10, 12], seed).to(device, dtype) for seed in (1, 2)]


def results_and_gradients(name, x, y):
    torch.manual_seed(0)
    inputs = x.detach().requires_grad_(), y.detach().requires_grad_()
    results = tree_leaves(ALL[name](*inputs))
    tracked = [z for z in results if z.requires_grad]
    slopes = [normal(z.shape, 3).to(z) for z in tracked]
    found = torch.autograd.grad(tracked, inputs, slopes, allow_unused=True) if tracked else ()
    return [z.detach() for z in (*results, *found) if z is not None]


def digest_of(name, device):
    inputs = [operands(dtype, device) for dtype in SHORT]
    with exact_ops.reproducible():
        return exact_ops.digest([results_and_gradients(name, *own) for own in inputs])[:16]


@each("name", ALL)
def test_the_bits_are_the_pinned_ones(name, device):
    assert digest_of(name, device) == json.loads(PINNED.read_text())[name]


@each("name", ALL)
def test_no_step_leaves_a_cast_from_float64_to_torch(name):
    x, y = operands(torch.float16)
    with exact_ops.reproducible():
        modes, watcher = dispatch_modes(), NoDirectNarrowing()  # torch 2.10 needs it to be held
        set_dispatch_modes([watcher, *modes])  # beneath the block, to see its steps
        try:
            results_and_gradients(name, x, y)
        finally:
            set_dispatch_modes(modes)


@each("name", ALL)
def test_layout_and_grad_mode_change_no_bit(name):
    x, y = operands(torch.bfloat16)
    with exact_ops.reproducible():
        wanted = results_and_gradients(name, x, y)
        moved = x.contiguous(memory_format=torch.channels_last), y.mT.contiguous().mT
        assert_all_same(results_and_gradients(name, *moved), wanted)
        for context in (torch.no_grad, torch.inference_mode):
            torch.manual_seed(0)
            with context():
                results = tree_leaves(ALL[name](x, y))
            assert_all_same(results, wanted[: len(results)])


@each("name", FORMULAS)
def test_they_are_about_as_accurate_as_torch(name):
    x, y = operands(torch.float32)
    with exact_ops.reproducible():
        ours = results_and_gradients(name, x, y)
    theirs = results_and_gradients(name, x, y)
    for own, other, real in zip(
        ours, theirs, results_and_gradients(name, x.double(), y.double()), strict=True
    ):
        assert (own.dtype, own.shape) == (other.dtype, other.shape)
        error, torchs = (
            float((z - real).norm() / real.norm().clamp(min=1e-30)) for z in (own, other)
        )
        assert error <= 1.5 * torchs + 2.0**-24


@each(
    "name",
    ["tan", "sinh", "cosh", "asinh", "acosh", "atanh", "asin", "acos", "atan", "erfc", "erfinv"],
)
def test_a_function_is_within_four_ulps_over_the_whole_range(name):
    x = torch.arange(-(2**31), 2**31, 40009).int().view(torch.float32)
    x = torch.cat([x, 1 - x, torch.tensor([0, 1, -1, math.inf, -math.inf, 89.4])])
    with exact_ops.reproducible():
        ours = getattr(torch, name)(x)
    real = getattr(torch, name)(x.double())
    is_finite = real.float().isfinite()
    assert exact_ops.digest(ours[~is_finite]) == exact_ops.digest(real.float()[~is_finite])
    allowed = 4 * (real.abs() * 2.0**-23).clamp(min=2.0**-149)
    assert ((ours - real).abs() <= allowed)[is_finite].all()


def test_nothing_overflows_needlessly(device):
    def formulas(x):
        huge = x * 2.0**66
        found = [huge.std(), huge.norm(), huge.norm(5), (x * 2.0**-90).norm(), huge.hypot(huge)]
        found += [functional.softplus(x, 1e30, math.inf), (x * 2.0**100).logsumexp(0)]
        found += [functional.batch_norm(huge[:, None], None, None, training=True)]
        found += [functional.avg_pool1d(x[None].abs() * 2.0**126, 8)]
        return [*found, *torch.autograd.grad(found[0] + found[1] + found[5].sum(), x)]

    x = ordinary([64]).clamp(-1.9, 1.9)
    with exact_ops.reproducible():
        ours = formulas(x.to(device).requires_grad_())
    real = formulas(x.double().requires_grad_())
    real[5], real[-1] = x.double().relu(), None  # torch's softplus overflows in float64 too
    for own, wanted in zip(ours[:-1], real):
        assert (own.cpu() - wanted).abs().max() <= 2.0**-22 * wanted.abs().max()
    assert ours[-1].isfinite().all()


if __name__ == "__main__":
    print(json.dumps({name: digest_of(name, "cpu") for name in ALL}, indent=2))
