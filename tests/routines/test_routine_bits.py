"""The routines keep their bits on every back end, in any batch and layout, and are accurate.

`PYTHONPATH=tests python tests/routines/test_routine_bits.py` prints the digests. Once released,
those in the file never change.
"""

import json

import pytest
import torch
from routine_calls import CALLS, OF_FLOAT64, RANDOM, normal
from torch.utils._pytree import tree_leaves

import exact_ops
from support import ROOT, assert_all_same, assert_same_bits, each

PINNED = ROOT / "tests/data/routine_digests.json"
ALL = CALLS | OF_FLOAT64 | RANDOM


def operands(dtype, device="cpu"):
    """Float64 ones have all their bits."""
    found = [
        normal([4, 6, 10, 12], seed).double() + normal([4, 6, 10, 12], 9) * 2**-24
        for seed in (1, 2)
    ]
    return [x.to(dtype).to(device) for x in found]


def dtypes_of(name):
    return [torch.float64] if name in OF_FLOAT64 else [torch.float32, torch.float64]


def results_and_gradients(name, x, y, call=None):
    torch.manual_seed(0)
    inputs = x.detach().requires_grad_(), y.detach().requires_grad_()
    results = tree_leaves((call or ALL[name])(*inputs))
    tracked = [z for z in results if z.requires_grad]
    slopes = [normal(z.shape[1:], 3).to(z).expand(z.shape) for z in tracked]
    found = torch.autograd.grad(tracked, inputs, slopes, allow_unused=True) if tracked else ()
    return [z.detach() for z in (*results, *found) if z is not None]


def digest_of(name, device):
    inputs = [operands(dtype, device) for dtype in dtypes_of(name)]
    with exact_ops.reproducible():
        return exact_ops.digest([results_and_gradients(name, *own) for own in inputs])[:16]


@each("name", ALL)
def test_the_bits_are_the_pinned_ones(name, target):
    assert digest_of(name, target) == json.loads(PINNED.read_text())[name]


@each("name", CALLS | OF_FLOAT64)
def test_batch_layout_and_grad_mode_change_no_bit(name, device):
    x, y = operands(dtypes_of(name)[0], device)
    with exact_ops.reproducible():
        wanted = results_and_gradients(name, x, y)
        moved = x.contiguous(memory_format=torch.channels_last), y.mT.contiguous().mT
        assert_all_same(results_and_gradients(name, *moved), wanted)
        assert_all_same(results_and_gradients(name, x[2:3], y[2:3]), [z[2:3] for z in wanted])
        with torch.inference_mode():
            assert_same_bits(tree_leaves(ALL[name](x, y))[0], wanted[0])


@each("name", CALLS)
def test_float32_is_about_as_accurate_as_torchs(name):
    x, y = operands(torch.float32)
    with exact_ops.reproducible():
        ours = results_and_gradients(name, x, y)
    theirs, reals = (
        results_and_gradients(name, x, y),
        results_and_gradients(name, x.double(), y.double()),
    )
    for own, other, real in zip(ours, theirs, reals, strict=True):
        assert (own.dtype, own.shape) == (other.dtype, other.shape)
        error, torchs = (
            float((z - real).norm() / real.norm().clamp(min=1e-30)) for z in (own, other)
        )
        assert error <= 2 * torchs + 2.0**-23


@each("name", CALLS | OF_FLOAT64)
def test_float64_is_near_torchs(name):
    x, y = operands(torch.float64)
    with exact_ops.reproducible():
        ours = results_and_gradients(name, x, y)
    # torch's trigamma and incomplete gamma functions have about 9 digits.
    allowed = 1e-8 if name in ("digamma", "igamma") else 1e-12
    for own, other in zip(ours, results_and_gradients(name, x, y), strict=True):
        assert (own - other).norm() <= allowed * other.norm()


@pytest.mark.thorough
@pytest.mark.filterwarnings("error:exact_ops:RuntimeWarning")
def test_compiled_code_has_the_same_bits(device):
    names = [
        "digamma",
        "solve_triangular",
        "cholesky",
        "stft",
        "grid_sample, bicubic, border",
        "gamma",
    ]

    def all_of_them(x, y):
        wide = x.double() @ y.double().mT
        return [
            [ALL[name](x, y) for name in names[:-1]],
            wide.cos(),
            torch._standard_gamma(x.abs()),
        ]

    given = operands(torch.float32, device)
    compiled = torch.compile(all_of_them, backend="exact_ops", fullgraph=True)
    with exact_ops.reproducible():
        assert_all_same(
            *(results_and_gradients("", *given, call) for call in (compiled, all_of_them))
        )


if __name__ == "__main__":
    print(json.dumps({name: digest_of(name, "cpu") for name in ALL}, indent=2))
