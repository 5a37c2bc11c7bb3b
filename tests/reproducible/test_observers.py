"""Other modes, hooks and subclasses: the block hides no op from them, nor they from it."""

from contextlib import nullcontext

import pytest
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import exact_ops
from exact_ops import NotReproducibleError, reproducible
from support import assert_all_same, assert_same_bits, each, ordinary, specials

OPERANDS = [3 * ordinary([4, 4], seed=seed) for seed in (1, 2)]


class Functions(TorchFunctionMode):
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


def layer(x, weight):
    y = x.float()
    y = (y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)
    y = functional.silu(functional.linear(y, weight)).view(2, 2, -1).transpose(0, 1)
    y = torch.cat((-y[..., 2:], y[..., :2]), dim=-1) * 0.3
    return functional.scaled_dot_product_attention(y, y, y, is_causal=True).reshape(x.shape) + x


def test_a_layers_gradients_are_the_same_under_another_mode(device):
    x = ordinary([4, 4], torch.bfloat16, device).requires_grad_()
    weight = torch.nn.Parameter(x + 1)

    @reproducible()
    def gradients():
        return torch.autograd.grad(layer(layer(x, weight), weight), (x, weight), x)

    with Operators():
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


def test_item_adds_up_a_sparse_tensor_exactly():
    x = torch.sparse_coo_tensor([[0, 0, 0]], [1.0, 2**24, 1], [1], check_invariants=True)
    with reproducible():
        assert x.item() == 2**24 + 2


def test_the_ops_of_saved_tensor_hooks_are_checked():
    x = torch.ones(2, requires_grad=True)
    hooks = torch.autograd.graph.saved_tensors_hooks(torch.special.bessel_j0, torch.exp)
    with reproducible(), hooks, pytest.raises(NotReproducibleError, match="bessel_j0"):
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
            return (
                torch.special.bessel_j0(args[0])
                if func is torch.mul
                else func(*args, **(kwargs or {}))
            )

    x = torch.ones(2)
    with Adds(), reproducible(), pytest.raises(NotReproducibleError, match="bessel_j0"):
        torch.mul(x, x)


def test_a_trusted_op_of_torchs_is_torchs():
    x = torch.tensor([2.0**100, 1, -(2.0**100)])
    with reproducible():
        assert x.sum().item() == 1
        with reproducible(trusted=["aten::sum"]):
            total = x.sum().item()
    assert total == x.sum().item()


@each("around", [nullcontext, Functions, Operators])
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


def test_the_ops_of_another_dispatch_mode_are_checked():
    class Adds(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return torch.special.bessel_j0(args[0])

    x = torch.ones(2)
    with Adds(), reproducible(), pytest.raises(NotReproducibleError, match="bessel_j0"):
        x * x


@each("is_inside", [False, True])
def test_flops_are_counted_as_in_torch(is_inside):
    def step():
        x = torch.ones(2, 3, 4, 8, requires_grad=True)
        y = functional.linear(x, x[0, 0]) @ x
        functional.conv2d(y, x).sum().backward()

    with FlopCounterMode(display=False) as theirs:
        step()
    ours = FlopCounterMode(display=False)
    first, second = (reproducible(), ours) if is_inside else (ours, reproducible())
    with first, second:
        step()
        assert ours.get_total_flops() == theirs.get_total_flops()
        q = torch.ones(2, 3, 4, 8, requires_grad=True)
        functional.scaled_dot_product_attention(q, q, q).sum().backward()
    products_of_attention = 2 + 5
    assert ours.get_total_flops() - theirs.get_total_flops() == products_of_attention * 2 * 96 * 8


class Deferring(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return super().__torch_dispatch__(func, types, args, kwargs or {})


def test_a_subclass_is_exact_if_its_ops_come_back_and_else_refused():
    x = ordinary([4999])
    pair, deferring = TwoTensor(x, x.clone()), x.as_subclass(Deferring)
    with reproducible():
        assert_same_bits((pair.sigmoid() * 2).a, exact_ops.sigmoid(x) * 2)
        assert (deferring + deferring).view(-1, 1).tolist() == (x + x).view(-1, 1).tolist()
        for call in (torch.sigmoid, torch.special.bessel_j0, torch.Tensor.exp_):
            with pytest.raises(NotReproducibleError, match="Deferring ran it unseen"):
                call(deferring)
