"""Over torch's OpInfo samples, an op is refused, or else close to torch's and alike everywhere."""

import functools
import re
import warnings
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

import exact_ops
from support import ROOT, each

# Their results hold what was in memory, or lies beside a view.
UNDEFINED = re.compile("empty|as_strided|resize")
SAMPLES = 12
# Signs, or a basis, are the implementation's to choose. tests/routines checks these.
OWN_CHOICE = re.compile(r"eigh$|svd$|_lowrank|^mode$")
FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
REFUSED = set((ROOT / "tests/data/refused_ops.txt").read_text().split())
# What torch has gained since 2.13. For grid_sample, that is bicubic sampling of volumes.
LATER = {
    "linalg.matrix_sqrth",
    "linalg.polar",
    "nn.functional.grid_sample",
    "nn.functional.interpolate.inter-area",
    "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu",
}


@functools.cache
def float_ops():
    pytest.importorskip("expecttest", reason="it comes with the test extra")
    from torch.testing._internal.common_methods_invocations import op_db

    return [op for op in op_db if torch.float32 in op.supported_dtypes("cpu")]


def samples(op, dtype):
    differentiates = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    found = list(op.sample_inputs("cpu", dtype, requires_grad=differentiates))
    return found[:: len(found) // SAMPLES + 1]


def outcome(op, sample, device="cpu"):
    """The results, and then the gradients."""

    def moved(x):
        if isinstance(x, torch.Tensor) and not (
            op.name == "tensor_split" and x is not sample.input
        ):
            return x.detach().to(device, copy=device != "cpu").requires_grad_(x.requires_grad)
        return device if isinstance(x, (str, torch.device)) and str(x) == "cpu" else x

    first, args, kwargs = given = tree_map(moved, (sample.input, sample.args, sample.kwargs))
    if "batch_norm" in op.name or "instance_norm" in op.name:  # which update their statistics
        args, kwargs = tree_map(lambda x: x.clone() if torch.is_tensor(x) else x, (args, kwargs))
    torch.manual_seed(0)
    results = tree_leaves(op(first, *args, **kwargs))
    results = [x.to_dense() if torch.is_tensor(x) else x for x in results]
    inputs, tracked = (
        [x for x in tree_leaves(own) if torch.is_tensor(x) and x.requires_grad]
        for own in (given, results)
    )
    if inputs and tracked:
        slopes = [
            ((torch.arange(y.numel()) * 37 % 11 - 4) / 4).view(y.shape).to(y) for y in tracked
        ]
        results += torch.autograd.grad(tracked, inputs, slopes, materialize_grads=True)
    return [x if torch.is_tensor(x) else repr(x) for x in results]


def check(op, dtype, device):
    for sample in samples(op, dtype):
        try:
            theirs = outcome(op, sample)
        except Exception:  # a few samples fail in torch, or have no gradient
            continue
        with mock.patch("torch.randint", wraps=torch.randint) as keys, exact_ops.reproducible():
            ours = outcome(op, sample)
        if device.type == "cpu":
            if not keys.called and not OWN_CHOICE.search(op.name):
                is_rough = op.name == "matrix_exp" and dtype is torch.float32  # in torch
                tolerance = {"rtol": 1e-2 if is_rough else 1e-4, "atol": 1e-4, "equal_nan": True}
                for own, other in zip(ours, theirs, strict=True):
                    if torch.is_tensor(own):
                        torch.testing.assert_close(own, other, **tolerance)
                    else:
                        assert own == other
            continue
        try:
            with exact_ops.reproducible():
                there = outcome(op, sample, device)
        except (RuntimeError, TypeError):
            with pytest.raises((RuntimeError, TypeError)):  # torch has no such kernel there
                outcome(op, sample, device)
        else:
            assert exact_ops.digest(there) == exact_ops.digest(ours), sample.summary()


@pytest.mark.slow
@each("part", range(16))
@each(
    "dtype",
    [torch.float32, pytest.param(torch.float64, marks=pytest.mark.thorough), torch.bfloat16],
)
def test_each_op(dtype, part, device):
    if dtype.itemsize == 2 and device.type == "cpu":
        pytest.skip("torch's 16-bit results are too rough to compare with")
    ops = [op for op in float_ops()[part::16] if dtype in op.supported_dtypes("cpu")]
    refused, failures = set(), []
    for op in ops:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                if not UNDEFINED.search(op.name):
                    check(op, dtype, device)
        except exact_ops.NotReproducibleError:
            refused.add(op.full_name)
        except (Exception, pytest.fail.Exception) as error:
            failures.append(f"{op.full_name}: {error} {error.__context__ or ''}"[:400])
    assert not failures, "\n".join(failures)
    assert refused <= REFUSED | (LATER if torch.__version__ >= "2.14" else set())
    if (dtype, torch.__version__[:5]) == (torch.float32, "2.13."):  # as when the list was made
        assert refused == REFUSED & {op.full_name for op in ops}


@pytest.mark.slow
def test_19_in_20_pairs_of_an_op_and_a_dtype_are_covered():
    pairs = [op for op in float_ops() for dtype in FLOATS if dtype in op.supported_dtypes("cpu")]
    assert sum(op.full_name in REFUSED for op in pairs) <= len(pairs) / 20
