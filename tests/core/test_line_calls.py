"""The arguments, errors and out= of the sums and the row-wise ops."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import exact_ops
from exact_ops._core.op import OPS
from line_support import USES, layouts, operands_of_uses
from support import assert_same_bits, each, ordinary

NAMES = [op.name for op in OPS.values() if op.along]
X, INDEX = torch.ones(2, 3), torch.tensor([0, 1])


def writing_to(out, namespace=exact_ops):
    return SimpleNamespace(**{name: partial(getattr(namespace, name), out=out) for name in NAMES})


class Subclass(torch.Tensor):
    pass


@each("use", USES)
def test_every_way_of_calling_gives_the_same_bits(device, use):
    operands = operands_of_uses(device=device)
    wanted = USES[use](exact_ops, *operands)
    theirs = USES[use](torch, *operands)
    assert (wanted.dtype, wanted.shape, wanted.is_contiguous()) == (
        theirs.dtype,
        theirs.shape,
        True,
    )
    for namespace in (exact_ops, torch.ops.exact):
        assert_same_bits(USES[use](namespace, *operands), wanted)
        assert_same_bits(USES[use](namespace, *(x.as_subclass(Subclass) for x in operands)), wanted)
        assert_same_bits(USES[use](namespace, *(torch._neg_view(-x) for x in operands)), wanted)
        with torch.inference_mode(), torch.autocast(device.type):
            assert_same_bits(USES[use](namespace, *operands), wanted)
        assert USES[use](namespace, *(x.to("meta") for x in operands)).shape == wanted.shape


@each("use", USES)
def test_out_takes_any_layout_and_float_dtype(target, use):
    operands = operands_of_uses(device=target)
    wanted = USES[use](exact_ops, *operands)
    others = (wanted.new_empty(0), wanted.half() * 0, wanted.double() * 0)
    for out in (*layouts(torch.zeros_like(wanted)), *others):
        version = out._version
        assert USES[use](writing_to(out), *operands) is out
        assert_same_bits(out, wanted.to(out.dtype))
        assert out._version > version
    USES[use](writing_to(out := torch.zeros_like(wanted), torch.ops.exact), *operands)
    assert_same_bits(out, wanted)


@each("use", [use for use in USES if not use.startswith(("sum", "mean"))])
@each("position", [0, 1])
def test_out_may_be_an_input(target, use, position):
    operands = operands_of_uses(device=target)
    operands[0][0, :3, 0] = torch.tensor([2.0**100, 1, -(2.0**100)])  # needs a second pass
    wanted = USES[use](exact_ops, *operands)
    assert_same_bits(USES[use](writing_to(operands[position]), *operands), wanted)


@each("use", USES)
def test_a_wrong_out_is_left_untouched(device, use):
    x, *rest = operands_of_uses(device=device)
    memory = torch.cat([x.flatten(), x.flatten()])
    x = memory[: x.numel()].view_as(x)
    wanted = USES[use](exact_ops, x, *rest)
    for out, cause in (
        (wanted.new_ones(7), "out has shape"),
        (wanted.int(), "cannot be cast"),
        (wanted.clone().requires_grad_(), "automatic differentiation"),
        (memory[1 : 1 + wanted.numel()].view(wanted.shape), "overlaps"),
    ):
        before = out.detach().clone()
        with pytest.raises(RuntimeError, match=rf"exact_ops.\w+: .*{cause}"):
            USES[use](writing_to(out), x, *rest)
        assert_same_bits(out, before)


@pytest.mark.parametrize(
    ("name", "args", "options", "kind", "cause"),
    [
        ("sum", ([1.0],), {}, TypeError, "input must be a tensor, not list"),
        ("sum", (X, 2), {}, RuntimeError, r"dim must lie in \[-2, 1\], but is 2"),
        ("sum", (X, (0, -2)), {}, RuntimeError, "names a dimension twice"),
        ("sum", (X, 1.0), {}, TypeError, "dim must be an int, not float"),
        ("sum", (X, True), {}, TypeError, "dim must be an int, not bool"),
        ("sum", (X, 0, 1), {}, TypeError, "keepdim must be a bool"),
        ("sum", (X,), {"dtype": "float32"}, TypeError, "dtype must be a torch.dtype"),
        ("sum", (X,), {"dtype": torch.cfloat}, RuntimeError, "complex64 results are not"),
        ("sum", (X.cfloat(),), {}, RuntimeError, "complex64 tensors are not"),
        ("mean", (X.to_sparse(),), {}, RuntimeError, "sparse_coo tensors are not"),
        ("cumsum", (X, None), {}, TypeError, "dim must be an int, not NoneType"),
        ("index_add", (X, 0, INDEX.float(), X), {}, RuntimeError, "int32 or int64 vector"),
        ("index_add", (X, 0, INDEX[None], X), {}, RuntimeError, "int32 or int64 vector"),
        ("index_add", (X, 0, [0, 1], X), {}, TypeError, "index must be a tensor"),
        ("index_add", (X, 0, INDEX, X.half()), {}, RuntimeError, "input's dtype"),
        ("index_add", (X, 1, INDEX, X), {}, RuntimeError, r"must be \[2, 2\], but is \[2, 3\]"),
        ("index_add", (X, 0, INDEX, X), {"alpha": 1j}, TypeError, "alpha must be a real number"),
        ("index_add", (X, 0, INDEX, X), {"alpha": 2**64}, OverflowError, "must lie in"),
        ("index_add", (INDEX, 0, INDEX, INDEX), {"alpha": 0.5}, RuntimeError, "a whole number"),
        ("index_add", (X, 0, INDEX, X.to("meta")), {}, RuntimeError, "on one device"),
        ("softmax", (X.double(), 0), {}, RuntimeError, "float64 .* rounded to float32"),
        ("log_softmax", (X.int(), 0), {}, RuntimeError, "must be a float"),
        ("rms_norm", (X.double(), [3]), {}, RuntimeError, "float64 .* rounded to float32"),
        ("rms_norm", (X, 3), {}, TypeError, "a sequence of ints"),
        ("rms_norm", (X, []), {}, RuntimeError, "at least one dimension"),
        ("rms_norm", (X, [1, 2, 3]), {}, RuntimeError, r"input's shape must be \[1, 2, 3\]"),
        ("rms_norm", (X, [3], 2.0), {}, TypeError, "weight must be a tensor"),
        ("rms_norm", (X, [3], X[0].half()), {}, RuntimeError, "weight must be float32 or"),
        ("layer_norm", (X, [3], None, X), {}, RuntimeError, r"bias's shape must be \[3\]"),
        ("layer_norm", (X.half(), [3], X[0], X[0].half()), {}, RuntimeError, "the same dtype"),
        ("layer_norm", (X, [3]), {"eps": None}, TypeError, "eps must be a real number"),
    ],
)
def test_errors_name_the_op_and_the_cause(name, args, options, kind, cause):
    with pytest.raises(kind, match=f"exact_ops.{name}: .*{cause}"):
        getattr(exact_ops, name)(*args, **options)


def test_operands_on_two_devices_are_refused(gpu):
    with pytest.raises(RuntimeError, match=r"exact_ops.index_add: .*on one device"):
        exact_ops.index_add(X.to(gpu), 0, INDEX, X.to(gpu))
    with pytest.raises(RuntimeError, match=r"exact_ops.rms_norm: .*on one device"):
        exact_ops.rms_norm(X, [3], X[0].to(gpu))


def test_numpys_numbers_serve_as_options():
    x = ordinary([2, 3])
    assert_same_bits(exact_ops.sum(x, (np.int64(1),)), exact_ops.sum(x, 1))
    wanted = exact_ops.rms_norm(x, [3], eps=0.5)
    assert_same_bits(exact_ops.rms_norm(x, [np.int32(3)], eps=np.float32(0.5)), wanted)


def test_a_star_import_leaves_pythons_functions_alone():
    names = {}
    exec("from exact_ops import *", names)
    assert {"sum", "pow", "mean"} & set(names) == {"mean"}
