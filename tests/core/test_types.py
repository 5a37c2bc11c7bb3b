"""Rules 3 and 4: the result's dtype is torch's, and mixed operands convert straight."""

import itertools

import pytest
import torch

import exact_ops
from support import (
    BINARY,
    CALLS,
    DIV,
    DTYPES,
    FMA,
    FORMULAS,
    FUNCTIONS,
    POW,
    UNARY,
    assert_same_bits,
    each,
    ordinary,
)

NUMBERS = (True, 3, 0.3)


def kinds(dtypes, device, numbers=()):
    tensors = [ordinary(shape, dtype, device) for dtype in dtypes for shape in ([], [67])]
    return tensors + list(numbers)


def check_against_torch(call, operands):
    """Either torch's dtype and the referee's bits, or an error where torch gives one."""
    # torch's two remainders do not take numbers on both sides. Nor does its pow.
    takes_numbers = torch.is_tensor(operands[0]) or call.name not in ("remainder", "fmod")
    as_torch = call.in_torch if takes_numbers and call != POW else torch.floor_divide
    try:
        dtype = as_torch(
            *(torch.ones_like(x, device="cpu") if torch.is_tensor(x) else x for x in operands)
        ).dtype
    except RuntimeError:
        dtype = None
    if dtype is None or not call.takes(dtype):
        with pytest.raises(RuntimeError, match=f"exact_ops.{call.name}.*torch\\."):
            call(*operands)
        return
    divisor = operands[-1]
    if not dtype.is_floating_point and torch.is_tensor(divisor) and (divisor.to(dtype) == 0).any():
        operands = (*operands[:-1], torch.ones_like(divisor))
    assert call.check(*operands).dtype == dtype


@each("default", [torch.float32, torch.float64, torch.bfloat16])
@each("call", [*BINARY, *UNARY, POW, *(call for call in FUNCTIONS if call.name in ("log", "gelu"))])
def test_every_mix_of_two_operands(device, call, default, default_dtype):
    choices = kinds(DTYPES, device, NUMBERS if call.arity == 2 else ())
    default_dtype(default)
    for operands in itertools.product(choices, repeat=call.arity):
        check_against_torch(call, operands)


@each("call", [FMA, *FORMULAS[:3]])
def test_mixes_of_three_operands(device, call):
    tensors = kinds([torch.float16, torch.bfloat16, torch.float64, torch.int32, torch.bool], device)
    numbers = {"fma": (NUMBERS,) * 3, "lerp": ((), (), NUMBERS)}.get(call.name, ((),) * 3)
    for operands in itertools.product(*([*tensors, *allowed] for allowed in numbers)):
        check_against_torch(call, operands)


@each("length", [4096, 4099])
@each("other", DTYPES)
def test_long_rows_of_mixed_types(target, other, length):
    x = ordinary([3, length], other, target)
    for dtype in (torch.float16, torch.float32, torch.float64, torch.int32, torch.int64):
        DIV.check(x, ordinary([3, 1], dtype, target))
        DIV.check(ordinary([3, length], dtype, target, seed=1), x)


def test_two_numbers_give_a_0_dim_cpu_tensor(device):
    with device:
        results = [
            exact_ops.div(1, 3),
            torch.ops.exact.floor_divide(7, 2),
            exact_ops.fma(0.1, 10, -1),
        ]
    assert [(x.shape, x.device.type) for x in results] == [((), "cpu")] * 3
    assert [x.item() for x in results] == [0.3333333432674408, 3, 2**-26]


def test_numpy_scalars_are_numbers():
    numpy = pytest.importorskip("numpy")
    x = ordinary([5], torch.int16)
    assert_same_bits(exact_ops.div(x, numpy.float32(0.1)), DIV(x, float(numpy.float32(0.1))))
    assert_same_bits(exact_ops.div(numpy.float64(0.1), x), DIV(0.1, x))
    assert_same_bits(exact_ops.floor_divide(x, numpy.int64(3)), exact_ops.floor_divide(x, 3))


@each("call", CALLS)
def test_tensor_subclasses_keep_their_type(call):
    class Marked(torch.Tensor):
        pass

    operands = [ordinary([5], seed=k).as_subclass(Marked) for k in range(call.arity)]
    assert type(call.check(*operands)) is Marked
