"""The block beside other modes, hooks and subclasses: it hides no op, and they hide none from it."""

from contextlib import nullcontext

import pytest
import torch
from exact_ops._reproducible.shortcuts import SHORTCUTS
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import exact_ops
from exact_ops import NotReproducibleError, reproducible
from exact_ops._reproducible.block import Block
from support import assert_all_same, assert_same_bits, each, ordinary, specials

OPERANDS = [3 * ordinary([4, 4], seed=seed) for seed in (1, 2)]


class Functions(TorchFunctionMode):
    """Around a block, it turns the fast path off."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.seen.add(func)
        return func(*args, **(kwargs or {}))


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.append(func.overloadpacket.__name__)
        return func(*args, **(kwargs or {}))


def argument_lists(x, y):
    """Good ones for each function with a shortcut, which are bad ones for most others."""
    index, half = torch.zeros(4, 4, dtype=torch.int64), torch.tensor(0.3).double()
    seconds = [y, y[0], y.float(), index, index[0], y > 0, half, x[:, :1], x.t(), y[:3], y[:0]]
    seconds += [0.1, -0.0, 0, 1, 2, True, 1j, None, (0, 1), [-1], (4, 4), (..., slice(1, 3))]
    seconds += [torch.int8, torch.float16, torch.uint32, "cpu"]
    rest = [(), *((z,) for z in seconds), (y, y), (y, 0.3), (y, y[0]), (y, half), (2, y), (0, 1)]
    rest += [(0, index), (0, index[0]), (y > 0, 0.1), (1, 1, 2), (1, True), (y, y, y > 0)]
    yield from (((x, *own), {}) for own in rest)
    for keywords in (
        *({"alpha": z} for z in (0.3, 2, half)),
        *({"value": z} for z in (0.3, half)),
        *({"dtype": z} for z in (torch.float32, torch.int8)),
        *({"dim": 1, "keepdim": True}, {"axis": 0}, {"other": y}, {"rounding_mode": "floor"}),
        *({"approximate": "tanh"}, {"inplace": True}, {"is_causal": True, "scale": 0.3}),
    ):
        yield from (((x, *[y] * count), keywords) for count in range(3))
    yield from [((x[0, 0],), {}), ((x[0, 0], 0.1), {}), ((x[None], y[None]), {}), ((3, x), {})]
    yield ([x, y],), {}
    yield ((x, y.float()),), {"dim": 1}


def outcomes(function, dtype, needs_gradient):
    x, y = (z.to(dtype).requires_grad_(needs_gradient).clone() for z in OPERANDS)
    start = x.detach().clone()
    for args, kwargs in list(argument_lists(x, y)):
        try:
            result = function(*args, **kwargs)
        except (RuntimeError, TypeError, IndexError, ValueError, AttributeError) as error:
            yield type(error)
        else:
            results = list(result) if isinstance(result, tuple) else [result]
            yield [
                (z.detach().clone(), z.stride(), z is x, type(z.grad_fn))
                if isinstance(z, torch.Tensor)
                else (torch.tensor(0), repr(z))
                for z in (*results, x)
            ]
        x.detach().copy_(start)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("dtype", "needs_gradient"),
    [
        *((dtype, False) for dtype in (torch.float32, torch.bfloat16, torch.float64, torch.int64)),
        (torch.bfloat16, True),
    ],
)
def test_each_shortcut_gives_what_the_dispatch_mode_gives(dtype, needs_gradient):
    for function in SHORTCUTS:
        with reproducible():
            quick = list(outcomes(function, dtype, needs_gradient))
        with Functions(), reproducible():
            slow = list(outcomes(function, dtype, needs_gradient))
        assert dtype is not torch.float32 or any(type(x) is list for x in slow), function
        for case, (ours, wanted) in enumerate(zip(quick, slow)):
            if type(wanted) is not list or type(ours) is not list:
                assert ours is wanted, (function, case)
                continue
            assert [x[1:] for x in ours] == [x[1:] for x in wanted], (function, case)
            for (a, *_), (b, *_) in zip(ours, wanted):
                assert_same_bits(*(torch.view_as_real(z) if z.is_complex() else z for z in (a, b)))


def layer(x, weight):
    y = x.float()
    y = (y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)
    y = functional.silu(functional.linear(y, weight)).view(2, 2, -1).transpose(0, 1)
    y = torch.cat((-y[..., 2:], y[..., :2]), dim=-1) * 0.3
    return functional.scaled_dot_product_attention(y, y, y, is_causal=True).reshape(x.shape) + x


@each("mode", [torch.no_grad, torch.inference_mode])
def test_a_layer_does_not_reach_the_dispatch_mode(mode, device, monkeypatch):
    x = ordinary([4, 4], torch.bfloat16, device)
    weight = torch.nn.Parameter(x + 1)
    with Functions(), reproducible(), mode():
        wanted = layer(x, weight)
    monkeypatch.setattr(Block, "__torch_dispatch__", None)
    with reproducible(), mode():
        result = layer(x, weight)
    assert_same_bits(result, wanted)


def test_a_layers_gradients_are_those_of_the_dispatch_mode(device):
    x = ordinary([4, 4], torch.bfloat16, device).requires_grad_()
    weight = torch.nn.Parameter(x + 1)

    @reproducible()
    def gradients():
        return torch.autograd.grad(layer(layer(x, weight), weight), (x, weight), x)

    with Functions():
        wanted = gradients()
    assert_all_same(gradients(), wanted)


@each("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_silus_gradient_has_the_same_bits_with_a_graph(dtype, device):
    x = torch.cat([specials(dtype), 9 * ordinary([99_999], dtype)]).to(device).requires_grad_()
    y = exact_ops.silu(x)
    with_graph, without = (torch.autograd.grad(y, x, x, True, flag)[0] for flag in (True, False))
    assert_same_bits(without, with_graph.detach())


def test_lazily_conjugated_operands(device):
    x, y = (torch.complex(z, z.T).to(device) for z in OPERANDS)
    wide = x.cdouble() * y.conj().cdouble()  # whose products are exact
    with reproducible():
        results = x * y.conj(), x + y.conj(), -y.conj()
    for ours, wanted in zip(results, (wide.cfloat(), x + y.conj(), -y.conj())):
        assert_same_bits(*(torch.view_as_real(z.resolve_conj()) for z in (ours, wanted)))


def test_item_does_not_add_up_a_sparse_tensor_unchecked():
    x = torch.sparse_coo_tensor([[0, 0, 0]], [1.0, 2**24, 1], [1], check_invariants=True)
    with reproducible(), pytest.raises(NotReproducibleError):
        x.item()


def test_the_ops_of_saved_tensor_hooks_are_checked():
    x = torch.ones(2, requires_grad=True)
    hooks = torch.autograd.graph.saved_tensors_hooks(torch.lgamma, torch.exp)
    with reproducible(), hooks, pytest.raises(NotReproducibleError, match="lgamma"):
        x * x


def test_a_graph_is_guarded_among_many_freed_ones_unless_it_is_older():
    x = torch.ones(2, requires_grad=True)
    older = x * x
    with reproducible():
        assert older.float() is older
        kept, written = x * x, torch.ones(2).mul_(x)
        for _ in range(3000):
            x * x
    older.sum().backward()
    for y in (kept, written):
        with pytest.raises(NotReproducibleError, match="has ended"):
            y.sum().backward()


@each("is_inside", [False, True])
def test_another_dispatch_mode_sees_each_op(is_inside):
    x, other = torch.ones(2), Operators()
    first, second = (reproducible(), other) if is_inside else (other, reproducible())
    with first, second:
        x.view(1, 2) * x
    assert other.seen == ["view", "mul"]


def test_the_ops_of_another_function_mode_are_checked():
    class Adds(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return args[0].lgamma() if func is torch.mul else func(*args, **(kwargs or {}))

    x = torch.ones(2)
    with Adds(), reproducible(), pytest.raises(NotReproducibleError, match="lgamma"):
        torch.mul(x, x)


def test_a_trusted_op_of_torchs_is_torchs():
    x = torch.tensor([2.0**100, 1, -(2.0**100)])
    with reproducible():
        assert x.sum().item() == 1
        with reproducible(trusted=["aten::sum"]):
            total = x.sum().item()
    assert total == x.sum().item()


@each("around", [nullcontext, Functions])
@each("dtype", [torch.float32, torch.bfloat16])
def test_an_op_in_place_has_the_bits_of_the_plain_one(around, dtype, device):
    x, y = (ordinary([9, 9], dtype, device, seed=seed) for seed in (1, 2))
    calls = [("add", [y], {"alpha": 0.3}), ("mul", [0.3], {}), ("lerp", [y, 0.3], {})]
    calls += [("addcdiv", [y, y], {"value": 0.3}), ("sub", [y.double()], {"alpha": 3})]
    with around(), reproducible():
        for name, args, kwargs in calls:
            target = x.clone()
            version = target._version
            assert getattr(target, f"{name}_")(*args, **kwargs) is target
            assert target._version > version
            assert_same_bits(target, getattr(x, name)(*args, **kwargs).to(dtype))
        target = x.clone()
        assert_same_bits(target.div_(target[:, :1]), x / x[:, :1])
