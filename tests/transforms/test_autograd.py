"""Reverse mode, forward mode and torch.func."""

import itertools
import warnings

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import exact_ops
from exact_ops.testing import expected
from support import (
    BINARY,
    CALLS,
    DIV,
    FLOATS,
    FMA,
    ROUNDED,
    assert_same_bits,
    calls_in,
    each,
    each_call_in,
    flushing_subnormals,
    jit_traces,
    operands_for,
    ordinary,
)

SHAPES = ([2, 3], [3], [2, 1])
FORMS = ("__call__", "operator")


def positive(call, dtype=torch.float64, device="cpu", shapes=SHAPES):
    return [
        (ordinary(shape, dtype, device, k).abs() + 0.25).requires_grad_()
        for k, shape in enumerate(shapes[: call.arity])
    ]


def short_numbers(call, device):
    """Operands for which every derivative up to the second is exact, whatever its formula."""
    values = ([[16.0, 64.0, 0.25], [1.0, 4.0, 16.0]], [0.5, 32.0, 2.0], [[0.25], [2.0]])
    return [torch.tensor(x, device=device) for x in values[: call.arity]]


def with_short_value(call):
    return type(call)(call.name, call.arity, {"value": -0.75}) if "value" in call.options else call


def assert_equal_trees(ours, theirs):
    ours, theirs = (torch.utils._pytree.tree_leaves(tree) for tree in (ours, theirs))
    assert len(ours) == len(theirs) > 0
    for x, y in zip(ours, theirs):
        assert_same_bits(x + 0.0, y + 0.0)  # a zero derivative has no particular sign


def differentiable_in_torch(call):
    return (
        (lambda a, b: torch.div(a, b, rounding_mode="floor"))
        if call.name == "floor_divide"
        else call.in_torch
    )


@each("form", FORMS)
@each("call", calls_in(torch.float64))
def test_against_finite_differences(device, call, form):
    function, operands = getattr(call, form), positive(call, device=device)
    assert torch.autograd.gradcheck(
        function,
        operands,
        check_forward_ad=True,
        check_batched_grad=True,
        check_batched_forward_grad=True,
    )
    assert torch.autograd.gradgradcheck(
        function, operands, check_fwd_over_rev=True, check_batched_grad=True
    )


@each("name", ["addcdiv", "addcmul"])
def test_value_may_need_a_gradient(device, name):
    operands = positive(FMA, device=device)
    value = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda a, b, c, v: getattr(exact_ops, name)(a, b, c, value=v),
        [*operands, value],
        check_forward_ad=True,
    )


@each("form", FORMS)
@each("call", [with_short_value(call) for call in calls_in(torch.float64)])
def test_second_derivatives_in_any_mix_of_modes(device, call, form):
    operands, every = short_numbers(call, device), tuple(range(call.arity))
    theirs = func.jacrev(func.jacrev(differentiable_in_torch(call), every), every)(*operands)
    for outer, inner in itertools.product((func.jacrev, func.jacfwd), repeat=2):
        with warnings.catch_warnings():
            warnings.filterwarnings("error", message=".*(performance drop|autograd kernel)")
            ours = outer(inner(getattr(call, form), every), every)(*operands)
        assert_equal_trees(ours, theirs)


@each("strategy", ["reverse-mode", "forward-mode"])
def test_vectorised_jacobian_can_be_differentiated(strategy):
    def second(sqrt):
        x = torch.tensor([4.0, 16.0], requires_grad=True)
        if strategy == "forward-mode":
            return torch.autograd.functional.hessian(
                lambda x: sqrt(x).sum(), x, vectorize=True, outer_jacobian_strategy=strategy
            )
        jacobian = torch.autograd.functional.jacobian(sqrt, x, create_graph=True, vectorize=True)
        return torch.autograd.grad(jacobian.sum(), x)

    assert_equal_trees(second(exact_ops.sqrt), second(torch.sqrt))


@each("dtype", FLOATS)
def test_gradient_bits_follow_the_documented_formulas(device, dtype):
    a, b, g = (ordinary([4000], dtype, device, seed).abs() for seed in range(3))

    def times(x, y, scale=1):
        return expected("addcmul", torch.full_like(x, -0.0), x, y, value=scale)

    def over(x, y):
        return expected("div", x, y)

    def gradients(function, *operands):
        return func.vjp(function, *operands)[1](g)

    inverse, root, inverse_root = (expected(name, a) for name in ("reciprocal", "sqrt", "rsqrt"))
    pairs = [
        (gradients(DIV, a, b), (over(g, b), times(g, over(over(a, b), b), -1))),
        (gradients(lambda a: DIV(a, 0.1), a), (over(g, 0.1),)),
        (gradients(exact_ops.remainder, a, b), (g, times(g, expected("floor_divide", a, b), -1))),
        (gradients(exact_ops.reciprocal, a), (times(g, times(inverse, inverse), -1),)),
        (gradients(exact_ops.sqrt, a), (over(g, root * 2),)),
        (
            gradients(exact_ops.rsqrt, a),
            (times(g, times(times(inverse_root, inverse_root), inverse_root), -0.5),),
        ),
    ]
    for ours, wanted in pairs:
        for x, y in zip(ours, wanted):
            assert_same_bits(x, y)


@each_call_in(FLOATS)
def test_derivatives_are_equal_across_devices(gpu, call, dtype):
    def derivatives(device):
        *operands, g = (ordinary([4000], dtype, device, seed) for seed in range(call.arity + 1))
        return *func.vjp(call, *operands)[1](g), func.jvp(call, tuple(operands), (g,) * call.arity)[
            1
        ]

    for on_gpu, on_cpu in zip(derivatives(gpu), derivatives("cpu")):
        assert_same_bits(on_gpu, on_cpu, any_nan=True)


@each("call", ROUNDED[:2])
def test_rounded_division_has_zero_gradients(device, call):
    a, b = positive(call, device=device)
    call(a, b).sum().backward()
    assert_same_bits(a.grad, torch.zeros_like(a))
    assert_same_bits(b.grad, torch.zeros_like(b))


@each("call", BINARY)
def test_mixed_operands_get_gradients_of_their_own_type_and_device(device, call):
    half = torch.tensor([3.0, 6.0], dtype=torch.float16, device=device, requires_grad=True)
    scale = torch.tensor(4.0, dtype=torch.float64, requires_grad=True)
    integers = torch.tensor([2, 8], device=device)
    for operands in (
        (half, scale),
        (scale, half * 0 + 2),
        (half, integers),
        (integers, scale),
        (half, 2),
    ):
        leaves = [x for x in operands if torch.is_tensor(x) and x.is_leaf and x.requires_grad]
        ours = torch.autograd.grad(call(*operands).sum(), leaves)
        theirs = torch.autograd.grad(differentiable_in_torch(call)(*operands).sum(), leaves)
        assert [x.device for x in ours] == [x.device for x in leaves]
        assert_equal_trees(ours, theirs)


def test_0_dim_gradients_are_those_of_a_batch():
    a, b = (ordinary([100], torch.bfloat16, seed=seed) for seed in range(2))
    for function in (DIV, lambda a, b: exact_ops.lerp(a, b, 0.9)):
        gradient = func.grad(lambda a, b, function=function: function(a, b).sum(), (0, 1))
        one_by_one = [torch.stack(parts) for parts in zip(*map(gradient, a, b))]
        assert_equal_trees(one_by_one, gradient(a, b))


def test_sparse_gradient():
    weight = torch.ones(3, 1, requires_grad=True)
    torch.nn.functional.embedding(torch.tensor([1]), DIV(weight, 2), sparse=True).sum().backward()
    assert weight.grad.tolist() == [[0], [0.5], [0]]


def test_subnormal_tangent_under_flush_denormal():
    x, tangent = torch.ones(3), torch.full([3], 1e-40)
    with flushing_subnormals():
        _, result = func.jvp(lambda x: DIV(x, 1), (x,), (tangent,))
    assert_same_bits(result, tangent)


def test_only_what_backward_needs_is_saved():
    a, b = positive(DIV)
    numerator = a * 1
    result = DIV(numerator, b.detach())
    numerator.zero_()
    result.round_()
    result.sum().backward()
    divisor = b * 1
    stale = DIV(a, divisor)
    divisor.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.sum().backward()


def test_tangent_is_the_results_own_and_absent_ones_are_no_zeros(device):
    a, tangent = torch.tensor([0.0, 1.0], device=device), torch.ones(2, device=device)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(a, tangent)
        exact_ops.fmod(dual, 3).mul_(2)
        quotient = DIV(dual, torch.full_like(a, 1e-30))  # the slope in the divisor overflows
        assert_same_bits(forward_ad.unpack_dual(quotient).tangent, expected("div", tangent, 1e-30))
        assert forward_ad.unpack_dual(DIV(a, 2)).tangent is None
        assert forward_ad.unpack_dual(DIV(dual, 4, out=a.clone())).tangent.tolist() == [0.25] * 2
    assert tangent.tolist() == [1, 1]


@each("form", FORMS)
@each("call", CALLS)
def test_vmap(device, call, form):
    function = getattr(call, form)
    for in_dims in itertools.product((None, 0, -1), repeat=call.arity):
        if in_dims == (None,) * call.arity:
            continue
        batches = [
            ordinary([4, *shape], device=device, seed=k)
            for k, shape in enumerate(([3], [2, 1], [])[: call.arity])
        ]
        operands = [x[0] if d is None else x.movedim(0, d) for x, d in zip(batches, in_dims)]
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # the slow fallback warns
            result = torch.vmap(function, in_dims)(*operands)
        for i in range(4):
            call.assert_exact(
                result[i], *(x[0 if d is None else i] for x, d in zip(batches, in_dims))
            )


def test_vmap_promotes_as_one_sample_would(device):
    halves, scales = ordinary([5], torch.float16, device), ordinary([3], torch.float64, device)
    result = torch.vmap(lambda scale: torch.ops.exact.div(DIV(halves, scale), 0.1))(scales)
    assert_same_bits(result, torch.stack([DIV(DIV(halves, scale), 0.1) for scale in scales]))


@each("reentrant", [False, True])
def test_checkpointing_and_autocast(device, reentrant):
    def block(x, weight):
        y = x @ weight
        return DIV(y, exact_ops.sqrt(exact_ops.fma(y, y, 1)))

    def gradients(run):
        leaves = [ordinary([8, 8], device=device, seed=k).requires_grad_() for k in range(2)]
        with torch.autocast(device.type, torch.bfloat16):
            result = run(*leaves)
        assert result.dtype == torch.bfloat16
        result.sum().backward()
        return [leaf.grad for leaf in leaves]

    assert_equal_trees(
        gradients(lambda *x: checkpoint(block, *x, use_reentrant=reentrant)), gradients(block)
    )


@each("form", FORMS)
@each("call", CALLS)
def test_out_refuses_to_differentiate(call, form):
    function, operands = getattr(call, form), positive(call, torch.float32)
    out = torch.zeros(2, 3)
    with pytest.raises(RuntimeError, match="out= don't support automatic differentiation"):
        function(*operands, out=out)
    with pytest.raises(RuntimeError, match="out= don't support automatic differentiation"):
        function(*(x.detach() for x in operands), out=out.clone().requires_grad_())
    assert not out.any()
    with torch.no_grad():
        call.assert_exact(function(*operands, out=out), *operands)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_graphs_traced_without_gradients_can_be_differentiated():
    from torch.fx.experimental.proxy_tensor import make_fx

    def function(x):
        return exact_ops.sqrt(x)

    example = torch.ones(2)
    for traced in (
        make_fx(function)(example),
        *jit_traces(function, example),
        torch.fx.symbolic_trace(function),
        func.functionalize(function),
    ):
        x = torch.tensor([4.0, 16.0], requires_grad=True)
        traced(x).sum().backward()
        assert x.grad.tolist() == [0.25, 0.125]


@each("spelling", ["operator", "under a mode", "compiled"])
@each("call", CALLS)
def test_backward_through_vmap_of_the_public_operator(call, spelling):
    # A batched tensor hides that it requires grad.
    def under_a_mode(*operands):
        with torch.device("cpu"):
            return torch.vmap(call)(*operands)

    function = {
        "operator": torch.vmap(call.operator),
        "under a mode": under_a_mode,
        "compiled": torch.compile(torch.vmap(lambda *x: call(*x)), backend="eager", fullgraph=True),
    }[spelling]
    leaves = [x.abs().requires_grad_() for x in operands_for(call, [3, 4])]
    found, wanted = (torch.autograd.grad(f(*leaves).sum(), leaves) for f in (function, call))
    for ours, unbatched in zip(found, wanted):
        assert_same_bits(ours, unbatched)
