"""The fast path for plain eager calls keeps its numbers' tensors. That must never show."""

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import exact_ops
from support import (
    CALLS,
    DIV,
    FLOOR,
    FMA,
    assert_same_bits,
    each,
    needs_torchscript,
    operands_for,
    ordinary,
)


def test_numbers_that_compare_equal_are_kept_apart(device):
    x = ordinary([9], device=device)
    for number in (0.0, -0.0, 0, float("nan"), 2**62 + 2**38 + 1, float(2**62 + 2**38)):
        DIV.check(x, number)
    whole = torch.tensor([2**60 + 2**36 + 1], device=device)
    for number in (1, 1.0, True, 1):
        DIV.check(whole, number)
        FLOOR.check(whole, number)


def test_more_numbers_than_are_kept(device):
    x = ordinary([3], device=device)
    for step in [*range(1, 600), 1]:
        FMA.check(x, step / 7, step)


def test_a_kept_number_is_checked_against_each_call():
    x = torch.arange(3)
    FLOOR.check(x, 300)
    with pytest.raises(RuntimeError, match="cannot hold 300"):
        FLOOR(x.to(torch.int8), 300)
    exact_ops.lerp(x.float(), x.float(), 0.25)
    with pytest.raises(TypeError, match="end must be a tensor"):
        exact_ops.lerp(x.float(), 0.25, x.float())


def in_inference_mode(function):
    with torch.inference_mode():
        function()


def under_fake_mode(function):
    with FakeTensorMode(allow_non_fake_inputs=True):
        function()


def under_grad(function):
    torch.func.grad(lambda x: x * function().sum())(torch.ones(()))


def under_functionalize(function):
    torch.func.functionalize(function)()


def under_functionalization_of_the_thread(function):
    torch._enable_functionalization(reapply_views=True)
    try:
        function()
    finally:
        torch._disable_functionalization()


@pytest.mark.parametrize(
    ("number", "context"),
    [
        (1.01, in_inference_mode),
        (1.02, under_fake_mode),
        (1.03, under_grad),
        (1.04, under_functionalize),
        (1.05, under_functionalization_of_the_thread),
    ],
)
def test_a_number_outlives_the_context_of_its_first_use(number, context):
    x = ordinary([2, 5])
    context(lambda: DIV(x, number))
    DIV.assert_exact(DIV(x, number, out=torch.empty_like(x)), x, number)
    # vmap hides the need for a gradient, so this call takes the fast path and saves the number.
    leaf = x.clone().requires_grad_()
    torch.vmap(lambda row: DIV(row, number))(leaf).backward(x)
    assert_same_bits(leaf.grad, DIV.expected(x, number))


@needs_torchscript
def test_jit_trace_is_the_same_whether_or_not_a_number_is_kept():
    x = ordinary([5])
    for _ in range(2):
        traced = torch.jit.trace(lambda x: DIV(x, 1.06), x)  # compares two traces
        DIV.assert_exact(traced(-x), -x, 1.06)
        DIV.check(x, 1.06)


def test_parameters_need_a_gradient_only_while_grad_mode_is_on(device):
    weight = torch.nn.Parameter(ordinary([5], device=device))
    assert DIV(weight, 3).requires_grad
    with pytest.raises(RuntimeError, match="requires grad"):
        DIV(weight.detach(), 3, out=weight)
    with torch.no_grad():
        wanted = DIV.check(weight, 3)
        assert type(wanted) is torch.Tensor
        assert DIV(weight, 3, out=weight) is weight
    assert_same_bits(weight, wanted)
    assert weight._version == 1


def test_numpy_bool_is_a_bool(device):
    for x in (ordinary([5], torch.int8, device), ordinary([5], device=device)):
        assert_same_bits(FLOOR(x, np.True_), FLOOR.expected(x, True))
        assert_same_bits(DIV(np.False_, x), DIV.expected(False, x))


@each("call", CALLS)
def test_an_operator_gives_what_its_overload_gives(device, call):
    overload = getattr(torch.ops.exact, call.name).default
    operands = [x.abs().requires_grad_() for x in operands_for(call, [9], device=device)]
    results = call.operator(*operands), overload(*operands, **call.options)
    assert_same_bits(*results)
    for pair in zip(*(torch.autograd.grad(y, operands, y.detach()) for y in results), strict=True):
        assert_same_bits(*pair)


def test_arguments_that_miss_an_operators_schemas_get_torchs_error():
    x = torch.ones(2)
    for args, kwargs in (((x,), {}), ((x, "2"), {}), ((x, x), {"value": 1})):
        with pytest.raises(RuntimeError, match="exact::div"):
            torch.ops.exact.div(*args, **kwargs)


def test_a_function_mode_sees_the_operator():
    seen = []

    class Seeing(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **kwargs or {})

    x = torch.ones(2)
    with Seeing():
        torch.ops.exact.div(x, 3)
    assert seen == [torch.ops.exact.div]


def test_no_gradient_is_recorded_below_autograd():
    leaf = torch.ones(2, requires_grad=True)
    with torch._C._AutoDispatchBelowAutograd():
        assert not DIV(leaf, 3).requires_grad
