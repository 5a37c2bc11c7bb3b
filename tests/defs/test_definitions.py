"""Each op's definition is complete. Exports, sweeps and most tests are generated from it."""

import builtins
import dataclasses
import re

import pytest
import torch

import exact_ops
from exact_ops._core.op import DTYPE_NUMBERS, OPS
from exact_ops._mode.spellings import SPELLINGS
from exact_ops._oracle.checks import CHECKS, FAMILIES
from exact_ops._transforms.derivatives import needs
from exact_ops.testing import _verify
from support import ROOT, each

EACH_OP = each("op", OPS.values())


def test_every_native_operator_has_a_definition():
    names = (schema.name for schema in torch._C._jit_get_all_schemas())
    native = {match[1] for name in names if (match := re.fullmatch(r"exact::_(\w+)_bare", name))}
    assert native == {*OPS, "philox"}


@EACH_OP
def test_it_is_exported_and_in_the_contract(op):
    module, pages = (exact_ops.fast, "fast*.md") if op.is_fast else (exact_ops, "contract.md")
    name = op.function.__name__
    assert name in module.__all__ or hasattr(builtins, name)
    assert getattr(module, name) is op.function
    assert any(f"`{op.path}(" in page.read_text() for page in (ROOT / "docs").glob(pages))


@EACH_OP
def test_it_has_a_sweep_and_a_reference_that_agrees(op):
    own = list(_verify.sweeps(op.name, full=False))
    assert len(own) == len(CHECKS[op.name].sweeps) > 0
    first = dataclasses.replace(own[0], ops=(op.name,), chunks=1)
    ((row,),) = _verify.verify([_verify.on_device("cpu")], [first])
    assert (row.cases > 0, row.wrong) == (True, 0)


@EACH_OP
def test_it_has_a_derivative_for_each_operand(op):
    assert op.has_gradient != ("There is no gradient" in op.function.__doc__)
    assert len(op.partials) in (0, op.arity)
    assert {name for f in op.partials for name in needs(f)} <= {*"abcd"[: op.arity], "result"}


@EACH_OP
def test_the_mode_reroutes_torchs_op_of_the_same_name(op):
    if (
        not hasattr(torch, op.name)
        or op.name in FAMILIES["functions"]
        or not op.shapes.is_pointwise
    ):
        pytest.skip("torch has no such op, or the mode leaves it to torch")
    assert SPELLINGS[getattr(torch, op.name)].op == op.name


def test_every_check_is_of_an_op():
    assert CHECKS.keys() == OPS.keys()


def test_dtypes_have_torchs_numbers():
    numbers = {dtype: torch.ops.prim.dtype(torch.empty(0, dtype=dtype)) for dtype in DTYPE_NUMBERS}
    assert numbers == DTYPE_NUMBERS
