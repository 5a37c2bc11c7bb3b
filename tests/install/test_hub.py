"""A staged kernel hub variant, loaded beside the installed package.

The variant is built once for each run. EXACT_OPS_HUB may name a folder that is staged already.
"""

import asyncio
import os
import re
import threading
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from torch._inductor.utils import run_and_get_code
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention.flex_attention import flex_attention

import exact_ops
from adam_support import check_steps, make_params
from exact_ops.testing import expected
from support import (
    CALLS,
    DIV,
    FLOATS,
    FMA,
    ROOT,
    ROUNDED,
    assert_same_bits,
    each,
    each_call_in,
    has_lowerings,
    operands_for,
    ordinary,
    run_python,
    structured,
)

pytestmark = pytest.mark.slow
kernels = pytest.importorskip("kernels", reason="it comes with the test extra")
pytest.importorskip("tomllib", reason="staging needs Python 3.11")

# kernels picks the variant by torch's build, whether or not there is a GPU.
BACKEND = "cuda" if torch.version.cuda else "xpu" if torch.version.xpu else "cpu"


@pytest.fixture(params=sorted({"cpu", BACKEND}))
def device(request):
    if not torch.get_device_module(request.param).is_available():
        pytest.skip(f"no {request.param} device")
    return torch.device(request.param)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if "EXACT_OPS_HUB" in os.environ:
        return Path(os.environ["EXACT_OPS_HUB"])
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "hub"
    with FileLock(folder.with_suffix(".lock")):
        if not any(folder.glob("build/*/metadata.json")):
            run = run_python(ROOT / "tools/stage_hub.py", folder, "--backend", BACKEND)
            assert run.returncode == 0, run.stderr
    return folder


@pytest.fixture(scope="module")
def hub(folder):
    return kernels.get_local_kernel(folder)


def through(package, call):
    return lambda *operands: getattr(package, call.name)(*operands, **call.options)


def test_it_has_the_public_names_and_kernels_of_its_own(hub):
    assert all(hasattr(hub, name) for name in exact_ops.__all__)
    assert hub.backends() == exact_ops.backends()
    a = ordinary((3,))
    graph = make_fx(lambda a: hub.sqrt(exact_ops.sqrt(a)))(a)
    operators = [str(node.target) for node in graph.graph.nodes if node.op == "call_function"]
    assert operators == ["exact._sqrt.default", f"{hub.__name__}._sqrt.default"]


def test_it_says_where_the_referee_is(hub):
    with pytest.raises(ImportError, match="the referee is only in the pip package"):
        hub.testing.expected("div", 1, 3)


@each_call_in(FLOATS)
def test_floats(hub, device, call, dtype):
    for operands in (
        structured(20_000, dtype, device, call.arity),
        operands_for(call, (20_000,), dtype, device),
    ):
        call.assert_exact(through(hub, call)(*operands), *operands)


@each("dtype", [torch.int8, torch.int32, torch.int64])
@each("call", [DIV, *ROUNDED])
def test_integers(hub, device, call, dtype):
    operands = operands_for(call, (20_000,), dtype, device)
    call.assert_exact(through(hub, call)(*operands), *operands)


def test_fast_products(hub, device):
    a, b = (ordinary([count, 300], torch.bfloat16, device, count) for count in (70, 50))
    with hub.reproducible(fast=True):
        assert_same_bits(torch.nn.functional.linear(a, b), exact_ops.fast.linear(a, b))
    assert_same_bits(hub.fast.matmul(a, b.T), expected("fast.linear", a, b))


def test_two_numbers(hub):
    DIV.assert_exact(hub.div(1076172102, 1764289183), 1076172102, 1764289183)


@each("compiled", [False, True])
def test_gradients_of_division(hub, device, compiled):
    div = torch.compile(hub.div, fullgraph=True) if compiled else hub.div
    a, b, g = operands_for(FMA, (999,), device=device)
    by_a, by_b = torch.autograd.grad(div(a.requires_grad_(), b.requires_grad_()), (a, b), g)
    DIV.assert_exact(by_a, g, b)
    FMA.assert_exact(-by_b, g, expected("div", expected("div", a, b), b), -0.0)


@each("call", CALLS)
def test_gradients_are_the_installed_packages(hub, device, call):
    operands = [x.abs().requires_grad_() for x in operands_for(call, (999,), device=device)]
    g = ordinary((999,), device=device, seed=9)
    ours, installed = (
        torch.autograd.grad(through(package, call)(*operands), operands, g)
        for package in (hub, exact_ops)
    )
    for own, other in zip(ours, installed, strict=True):
        assert_same_bits(own, other)


def test_both_packages_fuse_in_one_graph(hub, device):
    def chain(a, b):
        return hub.rsqrt(exact_ops.div(hub.div(a, 0.1), b))

    a, b = (x.abs() for x in operands_for(DIV, (999,), device=device))
    result, (code,) = run_and_get_code(torch.compile(chain, fullgraph=True), a, b)
    assert_same_bits(result, expected("rsqrt", expected("div", expected("div", a, 0.1), b)))
    native_calls = re.findall(r"^\s*buf\d+ = torch\.ops\.\w*exact", code, re.MULTILINE)
    assert len(native_calls) == (0 if has_lowerings(device) else 3)


def test_mode(hub, device):
    b = ordinary((999,), device=device)
    assert not exact_ops.testing.judge(3 / b, "div", 3, b)
    with hub.mode():
        alone = 3 / b
        with exact_ops.mode():
            nested = 3 / b
    DIV.assert_exact(alone, 3, b)
    DIV.assert_exact(nested, 3, b)


def test_each_copy_takes_its_own_block_into_a_thread(hub):
    for package in (exact_ops, hub, exact_ops):
        found = []
        with package.reproducible():
            thread = threading.Thread(target=lambda: found.append(3 / torch.tensor(7.0)))  # noqa: B023
            thread.start(), thread.join()
        assert found == [exact_ops.div(3, torch.tensor(7.0))]


def test_each_copy_has_a_block_of_its_own(hub, device):
    x = ordinary((9, 99), device=device)
    for package in (exact_ops, hub, exact_ops):
        with package.reproducible():
            found = torch.nn.functional.linear(3 / x, x).exp()
        assert_same_bits(found, exact_ops.exp(exact_ops.linear(exact_ops.div(3, x), x)))


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_each_copy_judges_higher_order_operators_in_its_own_block(hub):
    x, q = ordinary([999]), ordinary([1, 1, 16, 16])
    for package in (exact_ops, hub, exact_ops):
        with package.reproducible():
            found = torch.cond(x.abs().sum() > 0, torch.exp, torch.sin, (x,))
            with pytest.raises(package.NotReproducibleError, match="flex_attention"):
                flex_attention(q, q, q)
        assert_same_bits(found, expected("exp", x))


def test_a_task_outside_the_block_is_plain_torch_for_both_copies(hub):
    async def is_plain():
        return torch.backends.mha.get_fastpath_enabled()

    async def beside_block(package):
        task = asyncio.create_task(is_plain())
        with package.reproducible():
            return await is_plain(), await task

    for package in (exact_ops, hub, exact_ops):
        assert asyncio.run(beside_block(package)) == (False, True)


@each("name", ["Adam", "AdamW"])
def test_optim(hub, device, name):
    params = make_params([(999,), (7, 33)], device=device)
    check_steps(getattr(hub.optim, name)(params, lr=0.01, weight_decay=0.1))


@kernels.use_kernel_forward_from_hub("RMSNorm")
class ModelsNorm(torch.nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight = torch.nn.Parameter(weight)
        self.variance_epsilon = 1e-5

    def forward(self, hidden_states):
        return torch.rms_norm(hidden_states, self.weight.shape, self.weight, self.variance_epsilon)


def defined_norm(x, weight, epsilon):
    wide = x.detach().cpu().to(torch.promote_types(x.dtype, torch.float32))
    terms = list(expected("fma", wide, wide, -0.0).unbind(-1))
    while len(terms) > 1:
        half = (len(terms) + 1) // 2
        sums = [expected("fma", a, 1, b) for a, b in zip(terms, terms[half:])]
        terms = sums + terms[len(sums) : half]
    mean_square = expected("div", terms[0], x.shape[-1])
    scale = expected("rsqrt", expected("fma", mean_square, 1, epsilon))
    normalised = expected("fma", wide, scale[..., None], -0.0).to(x.dtype)
    return expected("fma", weight, normalised, -0.0)


@pytest.fixture
def kernelized(folder, device):
    def kernelized(width, dtype):
        model = torch.nn.Sequential(ModelsNorm(ordinary((width,), dtype, device, seed=1)))
        layer = kernels.LocalLayerRepository(folder, layer_name="RMSNorm")
        mode = kernels.Mode.TRAINING | kernels.Mode.TORCH_COMPILE
        with kernels.use_kernel_mapping({"RMSNorm": {device.type: layer}}, inherit_mapping=False):
            return kernels.kernelize(model, mode=mode, use_fallback=False)

    return kernelized


@each("dtype", FLOATS)
@each("width", [1, 64, 101])
def test_kernelize_swaps_in_rms_norm(kernelized, device, width, dtype):
    model, x = kernelized(width, dtype), ordinary((3, 40, width), dtype, device)
    assert_same_bits(model(x), defined_norm(x, model[0].weight, 1e-5))


@each("dtype", [torch.bfloat16, torch.float32])
def test_compiled_rms_norm(kernelized, device, dtype):
    model, x = kernelized(101, dtype), ordinary((120, 101), dtype, device)
    with torch.no_grad():
        result = torch.compile(model, fullgraph=True)(x)
    assert_same_bits(result, defined_norm(x, model[0].weight, 1e-5))


def test_rms_norm_has_gradients(kernelized, device):
    model = kernelized(5, torch.float64)

    def norm(x, weight):
        return torch.func.functional_call(model, {"0.weight": weight}, x)

    x = ordinary((2, 5), torch.float64, device).requires_grad_()
    assert torch.autograd.gradcheck(norm, (x, model[0].weight))


@pytest.mark.parametrize(("width", "dtype"), [(1, torch.float32), (8, torch.int32)])
def test_rms_norm_refuses_other_widths_and_integers(kernelized, device, width, dtype):
    with pytest.raises(RuntimeError, match=r"RMSNorm: expected floats .* weight's \[8\]"):
        kernelized(8, torch.float32)(ordinary((2, width), dtype, device))
