"""backend="exact_ops" has the bits of the block."""

import numpy
import pytest
import torch
from formulas import FORMULAS, RANDOM, normal
from torch._inductor.utils import run_and_get_code
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from exact_ops import NotReproducibleError, digest, reproducible
from exact_ops._reproducible import block
from exact_ops.testing._training import _Layer
from support import assert_all_same, assert_same_bits, each, has_lowerings, needs_cuda, specials

pytestmark = pytest.mark.filterwarnings("error:exact_ops:RuntimeWarning")


def compiled(function, **options):
    return torch.compile(function, backend="exact_ops", **{"fullgraph": True, **options})


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.first, self.second = torch.nn.Embedding(50, 32), _Layer(), _Layer()

    def forward(self, tokens):
        x = self.first(self.embedding(tokens))
        x = checkpoint(lambda y: self.second(y) + 3 / (y.abs() + 1), x, use_reentrant=False)
        logits = functional.linear(x, self.embedding.weight) * 0.1
        return functional.cross_entropy(logits.mT, tokens.roll(1, 1))


@pytest.mark.slow
@each("precision", ["float32", pytest.param("bfloat16", marks=pytest.mark.thorough), "autocast"])
def test_training_with_dropout_a_checkpoint_and_dynamic_shapes(precision, device):
    def trained(wrap):
        torch.manual_seed(0)
        model = Model().to(device, torch.bfloat16 if precision == "bfloat16" else torch.float32)
        optimizer, loss_of, losses = torch.optim.AdamW(model.parameters()), wrap(model), []
        for shape in ([2, 9], [3, 20], [5, 7]):
            with torch.autocast(device.type, torch.bfloat16, enabled=precision == "autocast"):
                losses.append(loss_of(torch.randint(50, shape, device=device)))
            optimizer.zero_grad()
            losses[-1].backward()
            optimizer.step()
        return [*losses, *model.parameters(), torch.rand(3)]

    with reproducible(), torch._dynamo.config.patch(error_on_recompile=True):
        found = trained(lambda model: compiled(model, dynamic=True))
        assert_all_same(found, trained(lambda model: model))


def test_it_needs_no_block_and_pays_for_none(device, monkeypatch):
    def function(x):
        for _ in range(20):
            x = (x * 0.9 + 0.1).sin()
        return x.sum()

    def with_gradient(function):
        x = normal([99]).to(device).requires_grad_()
        y = function(x)
        return [y, *torch.autograd.grad(y, x)]

    wanted, fast = reproducible()(with_gradient)(function), compiled(function)
    assert_all_same(with_gradient(fast), wanted)
    seen = []
    through_table = block.through_table
    monkeypatch.setattr(block, "through_table", lambda *x: seen.append(1) or through_table(*x))
    assert_all_same(reproducible()(with_gradient)(fast), wanted)
    assert 0 < len(seen) < 20


@each("dtype", [torch.float32, torch.bfloat16])
def test_fused_code_keeps_roundings_zeros_and_subnormals(dtype, device):
    def function(x, y):
        mask = x > 0.1
        results = [x * y + x, -x, (x + y) * y - 0.1, x.relu(), x.maximum(y), x.clamp(-0.1, 0.3)]
        results += [(x.float() * 1.1).bfloat16().float(), x.masked_fill(mask, 0.1).float(), mask]
        results += [torch.where(mask, -0.0, y), torch.zeros_like(x) * y, x + 0, x.abs(), x / 3]
        return [*results, x == y, x < 1e-40, x.to(torch.int8), x.floor(), x.view(-1, 24).amax(1)]

    values = specials(dtype)
    pairs = torch.cat([torch.cartesian_prod(values, values), normal([2400, 2]).to(dtype)])
    x, y = pairs.T.contiguous().to(device)
    found, code = run_and_get_code(compiled(function), x, y)
    wanted = reproducible()(function)(x, y)
    assert [k for k, own in enumerate(found) if digest(own) != digest(wanted[k])] == []
    if has_lowerings(device):
        assert "= torch.ops.exact._addcmul" not in code[0]
        assert "= torch.ops.aten.mul" not in code[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    [
        ["conv2d", "batch_norm", "max_pool", "bilinear upsampling", "nearest", "softshrink"],
        ["grouped_mm", "index", "embedding", "order", "variance", "randn", "multinomial"],
    ],
)
def test_formulas_and_their_gradients(names, device):
    if "conv2d" in names and torch.__version__ < "2.11":
        pytest.skip("Inductor raises an AttributeError on this graph before torch 2.11")

    def function(inputs):
        calls = FORMULAS | RANDOM
        return [calls[name](*own) for name, own in zip(names, inputs)]

    @reproducible()
    def outcome(function):
        torch.manual_seed(0)
        inputs = [
            [normal([4, 6, 10, 12], k).to(device, torch.bfloat16).requires_grad_() for k in (1, 2)]
            for _ in names
        ]
        results = torch.utils._pytree.tree_leaves(function(inputs))
        sum(y.sin().sum() for y in results if y.requires_grad).backward()
        return digest([results, [[x.grad for x in own] for own in inputs]])

    assert outcome(compiled(function)) == outcome(function)


def test_code_between_graphs_is_covered_and_refusals_come_through():
    @torch.compiler.disable
    def eager(x):
        return x.cumsum(0)

    x = torch.tensor([2.0**100, 1, -(2.0**100)])
    assert compiled(lambda x: eager(x * 1) * 1, fullgraph=False)(x)[2] == 1
    refused = compiled(lambda x: torch.special.bessel_j0(x))
    with reproducible(strict=False), pytest.warns(RuntimeWarning, match="bessel_j0"):
        refused(x)
    with pytest.raises(NotReproducibleError, match="bessel_j0"):
        refused(x)


def test_a_graph_that_cannot_be_traced_runs_eagerly_and_says_so():
    def function():
        return torch.randint(3 << 61, (9,))

    torch.manual_seed(0)
    with pytest.warns(RuntimeWarning, match="runs eagerly"):
        found = compiled(function)()
    torch.manual_seed(0)
    assert_same_bits(found, reproducible()(function)())


def test_a_compiled_optimizer_is_refused():
    x = torch.ones(3, requires_grad=True)
    optimizer, x.grad = torch.optim.Adam([x]), torch.ones(3)
    with pytest.raises(RuntimeError, match="compiled optimizer"):
        compiled(lambda: optimizer.step(), fullgraph=False)()
    assert x.tolist() == [1, 1, 1]


@needs_cuda
@each("wrap", ["eager", "compiled"])
def test_a_decode_step_replays_in_a_cuda_graph(wrap):
    def step(token, place, cache):
        x = functional.rms_norm(functional.embedding(token, table), [32])
        q, k, v = functional.linear(x, weight).view(2, 1, 3, 4, 8).permute(2, 0, 3, 1, 4)
        cache[0].index_copy_(2, place, k)
        cache[1].index_copy_(2, place, v)
        mask = torch.arange(6, device="cuda")[None] <= place
        x = functional.scaled_dot_product_attention(q, *cache, mask).reshape(2, 1, 32)
        logits = functional.linear(functional.silu(x) * 0.7 + x, table)
        token.copy_(logits.argmax(-1))
        place.add_(1)
        return logits

    def state():
        cache = [torch.zeros(2, 4, 6, 8, device="cuda", dtype=torch.bfloat16) for _ in range(2)]
        return torch.tensor([[1], [2]], device="cuda"), torch.tensor([0], device="cuda"), cache

    table, weight = (normal([n, 32], n).to("cuda", torch.bfloat16) for n in (50, 96))
    function, graph = compiled(step) if wrap == "compiled" else step, torch.cuda.CUDAGraph()
    with reproducible(), torch.no_grad():
        own, held = state(), state()
        wanted = [step(*own) for _ in range(5)]
        function(*state())
        with torch.cuda.graph(graph):
            logits = function(*held)
        for expected in wanted:
            graph.replay()
            assert_same_bits(logits, expected)


@needs_cuda
def test_a_cuda_graph_is_refused_a_compiled_random_op():
    x, function = torch.ones(9, device="cuda"), compiled(lambda x: functional.dropout(x))
    function(x)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.mul_(2)
        with pytest.raises(NotReproducibleError, match="CUDA graph"):
            function(x)


def test_an_input_that_is_used_outside_too_gets_its_gradients_in_eager_order(device):
    def model(a, w):
        b = (a @ w).tanh()
        return b * a + functional.normalize(a) @ w, b

    @reproducible()
    def gradients(function):
        x, w = (normal([n, 37], n).to(device).requires_grad_() for n in (16, 37))
        u, v = function(x * x, w)
        u, v = function(x, w)[0] * u, v @ w
        return torch.autograd.grad((u * v + v * x).sum(), (x, w))

    assert_all_same(gradients(compiled(model)), gradients(model))


@pytest.mark.filterwarnings("ignore:exact_ops. a graph runs eagerly")
def test_numpys_numbers_compile_and_cond_has_the_blocks_bits():
    scale, x = 1 / numpy.sqrt(64), normal([99])

    def function(x):
        return torch.cond(x.sum() > 0, lambda y: y.exp(), lambda y: 3 / y, (scale * x,))

    assert_same_bits(compiled(lambda x: scale * x)(x), x / 8)
    with pytest.warns(RuntimeWarning, match="runs eagerly, with the same bits"):
        found = [compiled(function)(x * sign) for sign in (1, -1)]
    assert_all_same(found, [reproducible()(function)(x * sign) for sign in (1, -1)])
