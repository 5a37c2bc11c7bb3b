"""What computes without the dispatcher, or picks its ops before it, is covered or refused."""

import inspect
import math
import os

import pytest
import torch
from block_support import Noise, is_exact
from torch import nn
from torch._higher_order_ops import while_loop
from torch.nn import functional
from torch.nn.attention.flex_attention import flex_attention
from torch.utils._python_dispatch import TorchDispatchMode

import exact_ops
from exact_ops import NotReproducibleError, reproducible
from support import (
    assert_all_same,
    assert_same_bits,
    each,
    needs_cuda,
    needs_torchscript,
    ordinary,
    run_python,
    specials,
)


def with_gradient(function, x):
    x = x.detach().requires_grad_()
    y = function(x)
    return [y, *torch.autograd.grad(y, x, y)]


@reproducible()
def test_cond_and_while_loop_have_the_bits_of_python(device):
    def looped(x):
        start = torch.tensor(0, device=device), x
        return while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y.sigmoid()), start)[1]

    x = ordinary([999], device=device)
    for sign, wanted in ((1, torch.exp), (-1, torch.sin)):
        found = with_gradient(
            lambda y, s=sign: torch.cond(y.abs().sum() * s > 0, torch.exp, torch.sin, (y,)), x
        )
        assert_all_same(found, with_gradient(wanted, x))
    wanted = with_gradient(lambda y: y.sigmoid().sigmoid().sigmoid(), x)
    assert_all_same(with_gradient(looped, x), wanted)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_other_higher_order_operators_are_refused_by_name():
    def branch(x):
        return torch.cond(x.sum() > 0, lambda y: y.exp(), lambda y: y.sin(), (x,))

    q = ordinary([1, 1, 16, 16])
    with reproducible():
        with pytest.raises(NotReproducibleError, match=r"higher_order\.flex_attention"):
            flex_attention(q, q, q)
        with pytest.raises(NotReproducibleError, match=r"higher_order\.cond.*vmap"):
            torch.vmap(branch)(q[0, 0])
    with reproducible(strict=False), pytest.warns(RuntimeWarning, match="flex_attention"):
        found = flex_attention(q, q, q)
    assert_same_bits(found, flex_attention(q, q, q))
    assert_same_bits(branch(q.abs()), q.abs().exp())


class Sigmoid(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x.sigmoid()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def backward(ctx, g):
        return g * (3 / ctx.saved_tensors[0].exp())

    jvp = backward


def test_a_custom_function_is_exact_under_torch_func(device):
    x, ones = ordinary([3, 999], device=device), torch.ones(3, 999, device=device)
    slope = exact_ops.div(3, exact_ops.exp(x))
    with reproducible():
        assert_same_bits(torch.vmap(Sigmoid.apply)(x), exact_ops.sigmoid(x))
        assert_same_bits(torch.vmap(torch.func.grad(lambda y: Sigmoid.apply(y).sum()))(x), slope)
        assert_same_bits(torch.func.jvp(Sigmoid.apply, (x,), (ones,))[1], slope)
        y = x.clone().requires_grad_()
        assert_same_bits(torch.autograd.grad(Sigmoid.apply(y), y, ones)[0], slope)


def gate(a: torch.Tensor, b: torch.Tensor, shift: float = 0.5) -> torch.Tensor:
    return torch.tanh(a + b + shift) * torch.sigmoid(a)


class Gated(nn.Module):
    def forward(self, a: torch.Tensor, b: torch.Tensor, shift: float = 0.5) -> torch.Tensor:
        return gate(a, b, shift)


@needs_torchscript
@pytest.mark.filterwarnings("ignore:.*torch.jit")
@each("is_warm", [False, True])
@each("kind", ["function", "module", "trace"])
def test_torchscript_has_the_bits_of_eager_code_on_every_call(kind, is_warm, device):
    x = ordinary([4999], device=device)
    if kind == "trace":
        scripted = torch.jit.trace(gate, (x, x))
    else:
        scripted = torch.jit.script(Gated() if kind == "module" else gate)
    for _ in range(4 * is_warm):  # after which it has an optimised plan
        with_gradient(lambda y: scripted(y, y), x)
    with reproducible():
        for _ in range(4):
            found = with_gradient(lambda y: scripted(y, b=y), x)
            assert_all_same(found, with_gradient(lambda y: gate(y, y), x))


@needs_torchscript
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchs_wrapped_functions_still_script_and_compile_after_a_block():
    layer, x = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval(), ordinary([2, 3, 8])
    reproducible()(layer)(x)
    assert_same_bits(torch.jit.script(layer)(x), layer(x))

    def function(x):
        return layer(3 / x), torch.func.grad(lambda y: y.sin().sum())(x)

    assert_all_same(torch.compile(function, backend="eager", fullgraph=True)(x), function(x))


TRITON = """
import torch, exact_ops
from exact_ops import reproducible

with reproducible():  # before Triton's interpreter is loaded
    pass

import triton, triton.language as tl

@triton.heuristics({"N": lambda arguments: 4})
@triton.jit
def doubling(x, N: tl.constexpr):
    tl.store(x + tl.arange(0, N), tl.load(x + tl.arange(0, N)) * 2)

@torch.library.custom_op("elsewhere::double_", mutates_args=["x"])
def double_(x: torch.Tensor) -> None:
    doubling[(1,)](x)

x = torch.ones(4, device=DEVICE)
launches = [lambda: doubling[(1,)](x)]
if x.is_cuda:
    built = doubling[(1,)](x.clone())
    launches += [lambda: built[(1, 1, 1)](x, 4), torch.compile(launches[0], backend="exact_ops")]
for launch in launches:
    x.fill_(1)
    try:
        reproducible()(launch)()
    except exact_ops.NotReproducibleError as error:
        assert "Triton kernel doubling" in str(error) and "triton::doubling" in str(error), error
    assert x[0] == 1
    for name in (doubling, "triton::doubling"):
        reproducible(trusted=[name])(launch)()
    assert x[0] == 4
reproducible(trusted=[double_])(lambda: double_(x))()
launches[0]()
assert x[0] == 16
"""


def test_a_triton_launch_is_refused_unless_it_is_trusted(device, tmp_path):
    pytest.importorskip("triton", reason="it comes with torch's builds for GPUs")
    (script := tmp_path / "launch.py").write_text(TRITON.replace("DEVICE", repr(device.type)))
    process = run_python(script, env=os.environ | {"TRITON_INTERPRET": f"{device.type == 'cpu':d}"})
    assert process.returncode == 0, process.stderr


@each("fullgraph", [False, True])
def test_another_back_end_runs_eagerly_in_a_block_and_compiles_after_it(fullgraph):
    def spoiling(graph, inputs):
        return lambda *args: [x * torch.nan for x in graph(*args)]

    def function():  # without a tensor for Dynamo to guard on
        return torch.arange(999.0).sqrt().exp()

    compiled = torch.compile(function, backend=spoiling, fullgraph=fullgraph)
    for _ in range(2):
        with reproducible():
            assert_same_bits(compiled(), function())
        assert compiled().isnan().all()


def test_a_block_within_a_compiled_function_is_exact():
    def function(x):
        with reproducible():
            return x.sigmoid(), is_exact()

    x = ordinary([4999])
    found, answer = torch.compile(function, backend="eager")(x)
    assert answer
    assert_same_bits(found, exact_ops.sigmoid(x))


def test_the_fused_transformer_is_off_in_a_block_alone():
    with reproducible():
        assert not torch.backends.mha.get_fastpath_enabled()
    assert torch.backends.mha.get_fastpath_enabled()


def test_each_detour_of_the_deterministic_setting_is_known():
    """In torch.nn.functional, for a GPU. python_code.py undoes these."""
    detours = {"interpolate", "max_pool3d_with_indices", "pad"}
    found = {
        name
        for name, function in inspect.getmembers(functional, inspect.isfunction)
        if "are_deterministic_algorithms_enabled" in function.__code__.co_names
    }
    assert {"interpolate", "pad"} <= found <= detours


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU, autocast for it works")
@pytest.mark.parametrize("make", [lambda: torch.autocast("cuda"), torch.amp.GradScaler])
def test_mixed_precision_for_a_missing_gpu_is_refused(make):
    with reproducible():
        torch.autocast("cuda", enabled=False)
        with pytest.raises(NotReproducibleError, match="without a GPU"):
            make()


@each("mode", [torch.no_grad, torch.inference_mode])
def test_composite_ops_have_the_same_casts_in_each_grad_mode(mode, device):
    def results():
        x = ordinary([6, 32], torch.bfloat16, device)
        loss = functional.cross_entropy(x, torch.arange(6, device=device))
        return [loss, x.square(), torch.linalg.norm(x, dim=1), x.nanmean(), torch.inner(x, x)]

    with reproducible(), torch.autocast(device.type, torch.bfloat16):
        assert_all_same(mode()(results)(), results())


def test_autocast_widens_what_has_no_16_bit_form(device):
    x = ordinary([8, 8], torch.bfloat16, device)
    for call in (lambda x: torch.fft.rfft(x).abs(), torch.linalg.inv, torch.linalg.svdvals):
        with reproducible():
            wanted = call(x.float())
            with torch.autocast(device.type, torch.bfloat16):
                assert_all_same([call(x)], [wanted])


def test_an_op_that_is_not_covered_gets_torchs_casts_where_it_only_warns():
    x = ordinary([8, 8], torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        wanted = torch.linalg.eigvals(x)
        with reproducible(strict=False), pytest.warns(RuntimeWarning, match="linalg_eig"):
            assert torch.equal(torch.linalg.eigvals(x), wanted)


class EachStep(TorchDispatchMode):
    """Under another mode, an optimizer takes torch's own steps."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}))


@each("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weight_decay": 0.1, "maximize": True},
        {"weight_decay": 0.1, "decoupled_weight_decay": True, "amsgrad": True, "foreach": True},
        {"betas": (0.3, 0.0), "eps": 0, "lr": 1, "fused": True},
    ],
)
def test_adams_kernel_has_the_bits_of_its_steps(options, dtype, device):
    @reproducible()
    def trained():
        values = torch.cartesian_prod(specials(dtype), specials(dtype)).T
        start, slope = torch.cat([values, ordinary([2, 4999], dtype)], 1).to(device)
        x = start.clone().requires_grad_()
        optimizer = torch.optim.Adam([x], **options)
        for step in range(4):
            x.grad = slope.roll(step * 24)
            optimizer.step()
        return exact_ops.digest([x, optimizer.state_dict()["state"]])

    with EachStep():
        wanted = trained()
    assert trained() == wanted


def test_adam_takes_one_kernel():
    x = torch.ones(9, requires_grad=True)
    optimizer, x.grad = torch.optim.AdamW([x]), torch.ones(9)
    with reproducible(), torch.profiler.profile() as profile:
        optimizer.step()
    names = {event.name.rpartition("::")[2] for event in profile.events()}  # of any copy
    assert ("_adam_step" in names, "lerp_" in names) == (True, False)


@needs_cuda
def test_a_block_does_not_start_cuda():
    script = "import torch; torch.rand(3).exp(); assert not torch.cuda.is_initialized()"
    process = run_python("-m", "exact_ops", "run", "-m", "timeit", "-n1", "-r1", script)
    assert process.returncode == 0, process.stderr


def test_persistent_workers_from_before_the_block_start_again():
    loader = torch.utils.data.DataLoader(Noise(), None, num_workers=1, persistent_workers=True)
    assert not any(own for _, own in loader)
    with exact_ops.reproducible():
        assert all(own for _, own in loader)


def test_a_scheduler_takes_the_blocks_cosine():
    """The C library's misses the nearest value at some of these, and at others without FMA."""
    mpmath = pytest.importorskip("mpmath")
    with exact_ops.reproducible(), mpmath.workprec(200):
        cosine = torch.optim.lr_scheduler.math.cos
        angles = [math.pi * step / 3000 for step in range(3000)]
        assert [*map(cosine, angles)] == [float(mpmath.cos(x)) for x in angles]


@needs_cuda
def test_a_cuda_graph_from_outside_the_block_is_refused():
    x, graphs = torch.ones(1, device="cuda"), [torch.cuda.CUDAGraph() for _ in range(3)]
    with exact_ops.reproducible(), torch.cuda.graph(graphs[1]):
        x.div_(4)
    with torch.cuda.graph(graphs[2]), exact_ops.reproducible():
        x.div_(2)
    with torch.cuda.graph(graphs[0]):
        x.div_(3)
    with exact_ops.reproducible():
        graphs[1].replay()
        graphs[2].replay()
        with pytest.raises(exact_ops.NotReproducibleError, match="captured outside"):
            graphs[0].replay()
    assert x.item() == 0.125
