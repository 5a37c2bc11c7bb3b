"""What the block refuses, how it nests, and what it leaves of torch."""

import functools
import re
import warnings

import pytest
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import exact_ops
from exact_ops import NotReproducibleError, reproducible
from exact_ops._reproducible.autocast import POLICIES
from exact_ops._reproducible.rules.table import TABLE
from support import ROOT, assert_all_same, assert_same_bits, each, ordinary, run_python


@torch.library.custom_op("elsewhere::halve", mutates_args=())
def halve(x: torch.Tensor) -> torch.Tensor:
    return x / 2


def test_an_error_names_the_op_the_line_and_the_way_out(device):
    x = torch.ones(3, device=device)
    with reproducible(), pytest.raises(NotReproducibleError) as caught:
        torch.special.bessel_j0(x, out=x)
    place = f"{__file__}:{caught.traceback[0].lineno + 1}"
    assert re.search(
        rf"aten.special_bessel_j0.out.*{re.escape(place)}.*strict=False", str(caught.value)
    )
    assert x.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: x.cfloat().acos(), "acos.*complex64"),
        (lambda x: torch.linalg.inv_ex(x.cfloat()), "inv_ex.*complex64"),
        (lambda x: torch._foreach_acos([x.cdouble()]), "acos.*complex128"),
        (lambda x: x.to(torch.uint32), "uint32"),
        (lambda x: x.to_sparse().sin(), "sin.*sparse"),
        (halve, r"elsewhere.halve.*trusted=\['elsewhere::halve'\]"),
    ],
)
def test_what_is_not_covered_raises_or_warns_once(call, cause):
    with reproducible(), pytest.raises(NotReproducibleError, match=cause):
        call(torch.ones(2, 2))
    with reproducible(strict=False), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(torch.ones(2, 2))
        count = len(caught)
        call(torch.ones(2, 2))
    assert len(caught) == count
    assert re.search(cause, str(caught[0].message))


@pytest.mark.parametrize(
    "name",
    ["elsewhere::halve", torch.ops.elsewhere.halve, torch.ops.elsewhere.halve.default, halve],
)
def test_a_trusted_operator_runs(name):
    with reproducible(trusted=[name]), reproducible():
        assert halve(torch.ones(1)).item() == 0.5
    with pytest.raises(TypeError, match="trusted takes"):
        reproducible(trusted=[torch.exp])


@torch.library.custom_op("elsewhere::version", mutates_args=())
def version() -> int:
    return 7


def test_an_operator_without_tensors_needs_no_trust():
    assert reproducible()(lambda: version())() == 7


def test_the_inner_block_decides_on_strictness():
    x = torch.ones(1)
    with reproducible():
        torch.manual_seed(0)
        wanted = torch.rand(9)
        with reproducible(strict=False):
            with pytest.warns(RuntimeWarning, match="bessel_j0"):
                torch.special.bessel_j0(x)
            torch.manual_seed(0)
            assert_same_bits(torch.rand(9), wanted)
        with pytest.raises(NotReproducibleError):
            torch.special.bessel_j0(x)
    assert torch.special.bessel_j0(x * 0).item() == 1


def test_it_wins_over_mode():
    def results():
        x = torch.cat([ordinary([99]).abs(), torch.tensor([-0.0])]).requires_grad_()
        y = x**0.5, x.flip(0) / x
        return [*y, *torch.autograd.grad(y[1][1:-1].sum(), x)]

    with reproducible():
        wanted = exact_ops.digest(results())
        with exact_ops.mode():
            assert exact_ops.digest(results()) == wanted
    with exact_ops.mode():
        assert exact_ops.digest(results()) != wanted
        with reproducible():
            assert exact_ops.digest(results()) == wanted


def test_flushing_subnormals_raises():
    x = torch.ones(1)
    try:
        with reproducible():
            if not torch.set_flush_denormal(True):
                pytest.skip("this CPU cannot flush subnormals")
            with pytest.raises(NotReproducibleError, match="set_flush_denormal"):
                x + x
        with pytest.raises(NotReproducibleError, match="set_flush_denormal"), reproducible():
            pass
    finally:
        torch.set_flush_denormal(False)


def test_threads_that_inherited_flushing_stop_it():
    script = """if True:
        import torch, exact_ops
        torch.set_num_threads(4)
        torch.set_flush_denormal(True)
        x = torch.full([1 << 20], 1e-20)
        torch.set_flush_denormal(False)
        print(int((x * x).view(torch.int32).count_nonzero()) < len(x))
        with exact_ops.reproducible():
            print(int((x * x).view(torch.int32).count_nonzero()) < len(x))
    """
    assert run_python("-c", script).stdout.split() == ["True", "False"]


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, g):
        return g * 2


def written_through_a_view(x):
    buffer = torch.zeros(2, 9, device=x.device)
    buffer[0] = x
    return buffer


@pytest.mark.parametrize(
    "forward",
    [
        torch.exp,
        lambda x: x.expand(5, 9),
        lambda x: x.split(3)[1],
        lambda x: functional.linear(x, x),
        lambda x: torch._foreach_sin([x])[0],
        lambda x: checkpoint(torch.sin, x, use_reentrant=False),
        lambda x: checkpoint(torch.sin, x, use_reentrant=True),
        Doubled.apply,
        written_through_a_view,
    ],
)
def test_backward_needs_a_block(forward, device):
    x = ordinary([9], device=device).requires_grad_()
    with reproducible():
        forward(x).sum().backward()
        wanted, x.grad = x.grad, None
        early, late = forward(x), forward(x)
    with pytest.raises(NotReproducibleError, match=r"backward.*has ended"):
        (early * 2).sum().backward()
    assert x.grad is None
    with reproducible():
        late.sum().backward()
    assert_same_bits(x.grad, wanted)
    forward(x).sum().backward()  # a graph that no block made


def test_the_pullback_of_vjp_needs_a_block():
    x = ordinary([9])
    with reproducible():
        _, back = torch.func.vjp(torch.tanh, x)
    with pytest.raises(NotReproducibleError, match="has ended"):
        back(x)


def test_a_gradient_penalty_has_the_same_bits_on_every_device(gpu):
    @reproducible()
    def gradients(device):
        torch.manual_seed(0)
        x, w = (torch.randn(9, 9, device=device, requires_grad=True) for _ in range(2))
        y = (((x @ w).tanh() @ w).tanh() @ w).sum()
        (slope,) = torch.autograd.grad(y, x, create_graph=True)
        return torch.autograd.grad(y + (x * w).sum() + slope.square().sum(), (x, w))

    assert_all_same(gradients(gpu), gradients("cpu"))


def test_lazy_modules_and_meta_tensors():
    with reproducible():
        assert torch.nn.LazyLinear(3)(torch.ones(2, 5)).shape == (2, 3)
        assert (1 / torch.special.bessel_j0(torch.ones(2, device="meta"))).is_meta


@pytest.mark.parametrize(
    "call",
    [
        lambda x: functional.scaled_dot_product_attention(x, x, x),
        lambda x: functional.conv2d(
            x.contiguous(), x.contiguous(memory_format=torch.channels_last)
        ),
        lambda x: x.topk(2).indices,
        lambda x: x.prod(0),
        lambda x: x.sigmoid().bernoulli(),
        lambda x: torch.normal(x),
        functional.logsigmoid,
    ],
)
def test_results_can_be_viewed_as_torchs_can(call):
    x = ordinary([2, 3, 4, 8]).transpose(1, 2)
    assert reproducible()(call)(x).is_contiguous() == call(x).is_contiguous()


def test_a_block_ends_although_a_write_has_spoilt_a_view():
    x = torch.ones(2, 3, requires_grad=True)
    with reproducible():
        y = x * 2
        rows = y.unbind()
        y.mul_(3)
    assert rows[0].tolist() == [6, 6, 6]
    with pytest.raises(exact_ops.NotReproducibleError, match="has ended"):
        y.backward(x)


@reproducible()
def test_a_reduction_works_in_the_dtype_of_out():
    x = torch.tensor([256.0, 1, 1, 1]).bfloat16()
    assert torch.sum(x, 0, out=torch.empty(())).item() == 259
    assert torch.cumsum(x, 0, out=torch.empty(4)).tolist() == [256, 257, 258, 259]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: functional.interpolate(x.long(), 5, mode="bilinear"),
        lambda x: torch.randperm(300, dtype=torch.uint8),
        lambda x: torch.randint(2**20, (3,), dtype=torch.float16),
        lambda x: functional.batch_norm(x.long(), None, None, training=True),
        lambda x: x.put(torch.tensor([0, 1]), torch.ones(1)),
        lambda x: functional.embedding_bag(torch.tensor([0]), x[0, 0], torch.tensor([0, 5])),
        lambda x: functional.conv_transpose2d(x, x, output_padding=1),
        lambda x: functional.conv2d(x, x[:, :1]),
        lambda x: x[0, 0].clone().div_(x),
    ],
)
def test_what_torch_rejects_is_rejected(call):
    for function in (call, reproducible()(call)):
        with pytest.raises((RuntimeError, IndexError)):
            function(torch.ones(2, 2, 2, 2))


def test_a_checkpoint_recomputes_a_reflected_division():
    x = ordinary([999]).requires_grad_()
    with reproducible():
        losses = (3 / x).sin(), checkpoint(lambda y: (3 / y).sin(), x, use_reentrant=False)
        assert_same_bits(*(torch.autograd.grad(y.sum(), x)[0] for y in losses))


def test_torch_func_and_second_derivatives(device):
    x, w = (ordinary([5, 8], device=device, seed=seed) for seed in (1, 2))

    def loss(w, x):
        return functional.gelu(functional.layer_norm(functional.linear(x, w), [5])).square().sum()

    with reproducible():
        each_row = torch.func.vmap(torch.func.grad(loss), (None, 0))(w, x)
        w.requires_grad_()
        assert_all_same(each_row, [torch.autograd.grad(loss(w, row), w)[0] for row in x])
        (slope,) = torch.autograd.grad(loss(w, x), w, create_graph=True)
        (ours,) = torch.autograd.grad(slope.square().sum(), w)
    real = torch.func.grad(lambda w: torch.func.grad(loss)(w, x.double()).square().sum())(
        w.double()
    )
    assert (ours - real).norm() < 1e-5 * real.norm()


def test_compiled_code_gives_the_same_bits_or_raises():
    def function(x):
        return (x.exp() / 3).sum(0)

    x, compiled = ordinary([999, 9]), torch.compile(function)
    compiled(x)
    with reproducible():
        assert_same_bits(compiled(x), function(x))


def test_torchs_deterministic_setting_changes_no_bit(device):
    def results():
        x = ordinary([2, 3, 9, 9], device=device).requires_grad_()
        y = functional.pad(functional.interpolate(x, 13, mode="bilinear"), [2] * 4, "replicate")
        y = functional.max_pool3d(y, 2, 1, return_indices=True)[0]
        return [y, *torch.autograd.grad(y, x, y)]

    with reproducible():
        wanted = results()
        torch.use_deterministic_algorithms(True)
        try:
            assert_all_same(results(), wanted)
            assert torch.are_deterministic_algorithms_enabled()
        finally:
            torch.use_deterministic_algorithms(False)


def autocast_dtypes(device, dtype):
    x = ordinary([4, 4], dtype, device).abs()
    target = x.argmax(1)
    with torch.autocast(device.type):
        results = [x @ x, torch.einsum("ij,jk", x, x), functional.conv1d(x, x[:, :, None])]
        results += [x.softmax(0), x.sum(), x.norm(), x**2, 3 / x, functional.layer_norm(x, [4])]
        results += [functional.cross_entropy(x, target), x.addcmul(x, x.float()), x.trace()]
        results += [x.softmax(0, dtype), x.mean(), functional.pad(x, [1, 1], "reflect")]
    return [y.dtype for y in results]


@each("dtype", [torch.float16, torch.float32])
def test_autocast_casts_alike_on_every_device(device, dtype):
    wanted = [torch.float16] * 3 + [torch.float32] * 9 + [dtype] * 3
    if device.type == "cuda":
        assert autocast_dtypes(device, dtype) == wanted
    with reproducible():
        assert autocast_dtypes(device, dtype) == wanted
    assert torch.get_autocast_dtype("cpu") is torch.bfloat16


def test_autocast_under_vmap_has_the_same_casts():
    x, target = ordinary([3, 4, 9], torch.bfloat16), torch.arange(4)
    with reproducible(), torch.autocast("cpu", torch.bfloat16):
        loss = functools.partial(functional.cross_entropy, target=target, reduction="none")
        assert_all_same(torch.func.vmap(loss)(x), [loss(y) for y in x])


def test_the_tables_name_ops_that_exist():
    for name in (*TABLE, *POLICIES):
        library, _, name = name.rpartition("::")
        # The collectives vary with torch's version; tests/distributed compares them with its list.
        assert library or hasattr(torch.ops.aten, name) or name == "cholesky"  # gone since 2.14


def test_the_page_of_covered_ops_is_up_to_date():
    if not (tool := ROOT / "tools/list_covered_ops.py").exists():
        pytest.skip("the source distribution has no tools")
    assert run_python(tool).stdout == (ROOT / "docs/covered.md").read_text()
