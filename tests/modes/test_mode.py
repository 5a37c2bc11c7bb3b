"""exact_ops.mode() in eager code."""

import itertools
import threading
from contextlib import nullcontext
from fractions import Fraction

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import exact_ops
from exact_ops.testing import assert_exact, expected, judge
from spellings import WAYS, arguments
from support import FLOATS, assert_same_bits, each, ordinary

pytestmark = pytest.mark.filterwarnings("ignore:This overload of addc")


def is_exact_here(device="cpu"):
    x = ordinary((256,), device=device)
    return bool(judge(3 / x, "div", 3, x))


@each("way", WAYS)
def test_every_spelling_is_exact_and_changes_what_torch_changes(way, device):
    for dtype in FLOATS:
        ours, theirs, before = (arguments(device, dtype) for _ in range(3))
        with exact_ops.mode():
            result = way.function()(*ours)
        in_torch = way.function()(*theirs)
        assert_same_bits(result, way.expected(before))
        assert result.device == in_torch.device
        for mine, other, old in zip(ours, theirs, before):
            assert (result is mine) == (in_torch is other)
            assert (mine._version > old._version) or result is not mine
            if result is not mine:
                assert_same_bits(mine, old)


def test_integers_and_plain_numbers(device):
    a, b = (ordinary((512,), torch.int64, device, seed) for seed in range(2))
    with exact_ops.mode():
        results = a / b, a // b, a % 7, a**-1.0, a**0.5, torch.div(1076172102, 1764289183)
    wanted = [("div", a, b), ("floor_divide", a, b), ("remainder", a, 7), ("reciprocal", a)]
    for result, call in zip(results, [*wanted, ("sqrt", a), ("div", 1076172102, 1764289183)]):
        assert_exact(result, *call, strict_nan=True)


def test_numpy_numbers(device):
    x = ordinary((512,), device=device).abs()
    with exact_ops.mode():
        results = np.float32(3) / x, np.int64(3) / x, x / np.sqrt(2), x ** np.float64(-0.5)
    for result, call in zip(results, [("div", 3, x)] * 2 + [("div", x, 2**0.5), ("rsqrt", x)]):
        assert_exact(result, *call)


FOR_TORCH = {
    "complex": lambda x: 3 / torch.complex(x, x),
    "complex number": lambda x: x / 3j,
    "complex out": lambda x: torch.rsqrt(x, out=torch.complex(x, x)),
    "sparse": lambda x: (x.to_sparse() / 0.1).to_dense(),
    "nested": lambda x: (torch.nested.nested_tensor([x], layout=torch.jagged) ** -0.5).values(),
    "uint16": lambda x: (x * 100).to(torch.uint16) / 0.1,
    "integer addcmul": lambda x: torch.addcmul(*[(x * 9).long()] * 3, value=2),
    "other power": lambda x: x**1.5,
    "tensor power": lambda x: x ** torch.tensor(-0.5),
    "number to a power": lambda x: 0.5**x,
    "aten on numbers": lambda x: x * torch.ops.aten.div.int(1, 3),
    "layer_norm": lambda x: torch.nn.functional.layer_norm(x, x.shape),
}


@each("name", FOR_TORCH)
def test_what_is_not_ours_goes_to_torch(name, device):
    x = ordinary((512,), device=device).abs()
    with exact_ops.mode():
        result = FOR_TORCH[name](x)
    wanted = FOR_TORCH[name](x)
    assert result.dtype == wanted.dtype
    assert torch.equal(result, wanted)


REFUSED = {
    "string": lambda x: x // "2",
    "fraction": lambda x: x % Fraction(1, 3),
    "integer to -1": lambda x: x.long() ** -1,
    "rounding mode": lambda x: x.div(2, rounding_mode="up"),
    "float8": lambda x: x.to(torch.float8_e4m3fn).sqrt(),
    "float_power_": lambda x: x.float_power_(0.5),
    "empty list": lambda x: torch._foreach_sqrt([]),
    "uneven lists": lambda x: torch._foreach_div_([x, x], [2.0]),
    "one divisor with a dimension": lambda x: torch._foreach_div([x], x),
}


@each("name", REFUSED)
def test_torch_refuses_in_its_own_words(name):
    with pytest.raises((TypeError, RuntimeError, ValueError)) as outside:
        REFUSED[name](torch.ones(3))
    with exact_ops.mode(), pytest.raises(outside.type) as inside:
        REFUSED[name](torch.ones(3))
    assert str(inside.value) == str(outside.value)


def test_an_unknown_operand_gets_its_reflected_method():
    class Unit:
        def __rfloordiv__(self, other):
            return "mine"

    with exact_ops.mode():
        assert torch.ones(2) // Unit() == "mine"


@each("function", ["_foreach_pow", "_foreach_pow_"])
def test_a_list_is_split_between_us_and_torch(function, device):
    x = ordinary((512,), device=device).abs()
    tensors = [x.clone(), x.clone(), torch.complex(x, x), x.double()]
    # One at a time, as the mode passes them on: on CUDA a uniform list gets a kernel of its own.
    wanted = [torch._foreach_pow([t], [power])[0] for t, power in zip(tensors, [2, 2, -0.5])]
    with exact_ops.mode():
        results = getattr(torch, function)(tensors, [-0.5, 2, -0.5, -1])
    assert_exact(results[0], "rsqrt", x)
    assert torch.equal(results[1], wanted[1])
    assert torch.equal(results[2], wanted[2])
    assert_exact(results[3], "reciprocal", x.double())


@each("grad", [False, True])
def test_in_place_forms_keep_dtype_and_shape(grad, device):
    wide = ordinary((2, 64), device=device).requires_grad_(grad)
    half = ordinary((2, 64), torch.float16, device, seed=1)
    with exact_ops.mode():
        assert_same_bits(half.clone().div_(wide), expected("div", half, wide).half())
        for target in (half.long(), half[0], half.new_empty(0)):
            with pytest.raises(RuntimeError, match=r"exact_ops\.div: .*(shape|cast|in place)"):
                target /= wide[:, :1]
        with pytest.raises(RuntimeError, match=r"exact_ops\.sqrt"):
            half.long().sqrt_()


def test_it_nests_and_ends_with_its_block():
    shared = exact_ops.mode()
    with shared:
        with shared, exact_ops.mode():
            assert is_exact_here()
        assert is_exact_here()
    assert not is_exact_here()
    with pytest.raises(KeyError), exact_ops.mode():
        raise KeyError
    assert not is_exact_here()


def test_it_belongs_to_one_thread():
    seen = []
    with exact_ops.mode():
        for check in (is_exact_here, exact_ops.mode()(is_exact_here)):
            thread = threading.Thread(target=lambda check=check: seen.append(check()))
            thread.start()
            thread.join()
        assert is_exact_here()
    assert seen == [False, True]


def test_it_decorates_functions_and_generators():
    @exact_ops.mode()
    def steps():
        """Kept."""
        yield is_exact_here()
        yield is_exact_here()

    assert (steps.__name__, steps.__doc__) == ("steps", "Kept.")
    assert [(inside, is_exact_here()) for inside in steps()] == [(True, False)] * 2

    async def later():
        pass

    with pytest.raises(TypeError, match=r"exact_ops\.mode: cannot decorate an async"):
        exact_ops.mode()(later)


def test_it_works_with_other_modes_and_subclasses(device):
    class Tagged(torch.Tensor):
        pass

    x = ordinary((512,), device=device)
    with torch.device(device), exact_ops.mode():
        result = 3 / x.as_subclass(Tagged)
        updated = x.clone().as_subclass(Tagged).div_(0.1)
        assert (torch.ones(2, device="meta") / 3).is_meta
    assert type(result) is type(updated) is Tagged
    assert_exact(result.as_subclass(torch.Tensor), "div", 3, x)
    assert_exact(updated.as_subclass(torch.Tensor), "div", x, 0.1)


def _dtypes_under_autocast(device, dtype, context):
    dtypes = {}
    for way in WAYS:
        # A 0-dim float32 would not widen the result without autocast.
        a, b, c, s = (torch.ones(shape, dtype=dtype, device=device) for shape in (4, 4, 4, ()))
        if "addc" in way.source and "_foreach_" not in way.source:
            c = s.float()
        with context():
            dtypes[way.source] = way.function()(a, b, c, s).dtype
    return dtypes


@each("dtype", [torch.float16, torch.bfloat16])
def test_autocast_gives_torchs_dtypes(dtype, device):
    x = ordinary((512,), dtype, device).abs()
    with torch.autocast(device.type, dtype):
        wanted = _dtypes_under_autocast(device, dtype, nullcontext)
        assert _dtypes_under_autocast(device, dtype, exact_ops.mode) == wanted
        with exact_ops.mode():
            result = x.rsqrt()
    assert_exact(result, "rsqrt", x.to(wanted["a.rsqrt()"]))


def test_cuda_autocast_on_fake_tensors():
    """Holds the mode to the GPU's rules on machines that have none."""
    ways = (
        lambda x, s: (x.rsqrt(), x.sqrt(), x.reciprocal(), x**0.5, 3 / x, x / 3, 3 // x, 3 % x),
        lambda x, s: (x.addcmul(x, x), x.addcdiv(x, s), x.lerp(x, 0.5), x.double().rsqrt()),
    )
    with FakeTensorMode():
        x, s = torch.empty(4, dtype=torch.float16, device="cuda"), torch.empty((), device="cuda")
        torch.set_autocast_enabled("cuda", True)
        try:
            wanted = [result.dtype for way in ways for result in way(x, s)]
            with exact_ops.mode():
                found = [result.dtype for way in ways for result in way(x, s)]
        finally:
            torch.set_autocast_enabled("cuda", False)
    assert found == wanted
    assert found[:2] == [torch.float32, torch.float16]


def _gradients(function, device):
    leaves = [x.nan_to_num(1).requires_grad_() for x in arguments(device)[:3]]
    result = function(*(x * 1 for x in leaves), arguments(device)[3])
    upstream = ordinary(result.shape, result.dtype, device, seed=5)
    gradients = torch.autograd.grad(result, leaves, upstream, materialize_grads=True)
    return [gradient + 0.0 for gradient in gradients]  # a sum of zeros may lose the sign


@each("way", [way for way in WAYS if "out=" not in way.source])
def test_gradients_are_those_of_the_exact_op(way, device):
    direct = eval(f"lambda a, b, c, s: exact_ops.{way.meaning}")
    found = _gradients(exact_ops.mode()(way.function()), device)
    assert found[0].any() or "floor" in way.meaning or "trunc" in way.meaning
    for gradient, wanted in zip(found, _gradients(direct, device)):
        assert_same_bits(gradient, wanted)


def test_in_place_on_a_view_and_on_itself_keeps_gradients(device):
    def in_place(a, b, c, s):
        a[::2] /= b[::2]
        return a.addcmul_(a, c)

    def functional(a, b, c, s):
        a = a.slice_scatter(exact_ops.div(a[::2], b[::2]), step=2)
        return exact_ops.addcmul(a, a, c)

    found = _gradients(exact_ops.mode()(in_place), device)
    for gradient, wanted in zip(found, _gradients(functional, device)):
        assert_same_bits(gradient, wanted)


def test_autograd_still_guards_in_place_forms(device):
    leaf = torch.nn.Parameter(ordinary((64,), device=device))
    before = leaf.detach().clone()
    with exact_ops.mode():
        with pytest.raises(RuntimeError, match="leaf Variable"):
            leaf /= 3
        with pytest.raises(RuntimeError, match="out="):
            torch.sqrt(leaf, out=torch.empty_like(before))
        loss = (leaf * leaf).sum()
        with torch.no_grad():
            leaf /= 0.1
    assert_exact(leaf, "div", before, 0.1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_in_place_forms_under_function_transforms(device):
    a, b = (ordinary((4, 16), device=device, seed=seed).requires_grad_() for seed in range(2))
    ours = exact_ops.mode()(lambda a, b: (a * 1).div_(b))
    for transform in (
        lambda f: torch.autograd.grad(torch.vmap(f)(a, b).sum(), b)[0],
        lambda f: torch.func.grad(lambda b: f(a, b).sum())(b),
        lambda f: torch.func.jvp(f, (a, b), (b, a))[1],
    ):
        assert_same_bits(transform(ours), transform(exact_ops.div))


def _half_in_the_mode(x, w):
    with exact_ops.mode():
        y = x / w
    return (3 / y).sin()


@each("reentrant", [False, True])
@each("where", ["around", "inside", "nested"])
def test_a_checkpoint_is_recomputed_as_it_first_ran(where, reentrant, device):
    def gradients(run):
        leaves = [ordinary((512,), device=device, seed=i).requires_grad_() for i in range(2)]
        if where == "inside":
            result = run(_half_in_the_mode, *leaves)
        else:
            inner = run if where == "nested" else lambda f, *args: f(*args)
            with exact_ops.mode():
                result = run(
                    lambda x, w: inner(torch.div, x, w).sin().rsqrt().nan_to_num(), *leaves
                )
        result.sum().backward()
        return [leaf.grad for leaf in leaves]

    found = gradients(lambda f, *args: checkpoint(f, *args, use_reentrant=reentrant))
    for gradient, wanted in zip(found, gradients(lambda f, *args: f(*args))):
        assert_same_bits(gradient, wanted, any_nan=True)


def test_torchs_adam_has_the_same_bits_on_every_device(device):
    def train(device, foreach):
        parameter = ordinary((512,), device=device).requires_grad_()
        optimizer = torch.optim.Adam([parameter], foreach=foreach)
        for step in range(3):
            parameter.grad = ordinary((512,), device=device, seed=step + 1)
            with exact_ops.mode():
                optimizer.step()
        return parameter

    for foreach in (False, True):
        assert_same_bits(train(device, foreach), train("cpu", not foreach))


@each("way", [way for way in WAYS if "out=" not in way.source and "floor" not in way.meaning])
def test_a_tensor_that_torch_does_not_save_may_change_before_backward(way):
    def gradient(context, learnt, changed):
        given = dict(zip("abcs", arguments("cpu", torch.float64)))
        leaf = given[learnt].requires_grad_()
        given[learnt] = leaf * 1
        with context():
            given["result"] = way.function()(*given.values())
        total = given["result"].sum()
        if changed:
            given[changed].mul_(3)
        return torch.autograd.grad(total, leaf)[0]

    def works_in_torch(case):
        try:
            gradient(nullcontext, *case)
        except (RuntimeError, TypeError):
            return False
        return True

    cases = list(filter(works_in_torch, itertools.product("abcs", [*"abcs", "result"])))
    if not cases:
        pytest.skip("torch does not differentiate this spelling")
    for learnt, changed in cases:
        wanted = gradient(exact_ops.mode, learnt, None)
        assert_same_bits(gradient(exact_ops.mode, learnt, changed), wanted)


def test_numpy_bool(device):
    x = ordinary((512,), torch.int64, device)
    with exact_ops.mode():
        result = x / np.True_
    assert_exact(result, "div", x, True)


class Third(torch.nn.Module):
    def __init__(self, enter):
        super().__init__()
        self.enter = enter

    def forward(self, x):
        with self.enter():
            return 3 / x


def test_symbolic_trace_refuses_a_mode_that_it_would_lose():
    made_before = exact_ops.mode()
    for module in (Third(exact_ops.mode), Third(lambda: made_before)):
        with pytest.raises(RuntimeError, match=r"exact_ops\.mode: torch\.fx\.symbolic_trace"):
            torch.fx.symbolic_trace(module)
        assert not is_exact_here()
        x = ordinary((512,))
        assert_exact(module(x), "div", 3, x)
        assert_exact(make_fx(module)(x)(x), "div", 3, x)


def test_a_mode_around_a_symbolic_trace_serves_the_traced_module():
    x = ordinary((512,))
    with exact_ops.mode():
        result = torch.fx.symbolic_trace(Third(nullcontext))(x)
    assert_exact(result, "div", 3, x)
