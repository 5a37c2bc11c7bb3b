"""The block's random numbers: their bits, their distributions, and generators."""

import math

import pytest
import torch
from formulas import normal
from torch.nn import functional, init

import exact_ops
from exact_ops._defs import attention_steps
from exact_ops._defs.random_bits import words_at
from support import FLOATS, assert_all_same, assert_same_bits, each, needs_cuda, ordinary

COUNT = 200_001


def philox(counter, key):
    """Philox4x32-10, on lists of 32-bit words."""
    for _ in range(10):
        first, second = counter[0] * 0xD2511F53, counter[2] * 0xCD9E8D57
        high = [second >> 32 ^ counter[1] ^ key[0], first >> 32 ^ counter[3] ^ key[1]]
        counter = [high[0], second % 2**32, high[1], first % 2**32]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return counter


def test_the_stream_is_philox(target):
    # Random123's known answer.
    assert philox([0] * 4, [0] * 2) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    counters = [*range(300), 2**32 - 1, 2**32, 2**61 + 5]
    positions = torch.tensor([2 * n + half for n in counters for half in (0, 1)], device=target)
    for key in (0, -1, 0x0123456789ABCDEF):
        words = words_at(positions, torch.tensor(key)).view(torch.int32).view(-1, 4).long() % 2**32
        halves = [key % 2**32, key % 2**64 >> 32]
        assert words.tolist() == [philox([n % 2**32, n >> 32, 0, 0], halves) for n in counters]


def drawn(draw):
    with exact_ops.reproducible():
        torch.manual_seed(0)
        return draw()


def assert_follows(samples, distribution):
    """Kolmogorov and Smirnov's test, at the level 1e-4; and neighbours are uncorrelated."""
    levels = distribution(samples.double().flatten().cpu())
    ideal = (torch.arange(len(levels)) + 0.5) / len(levels)
    assert (levels.sort().values - ideal).abs().max() < 2.23 / len(levels) ** 0.5
    for lag in (1, 2, 4):
        pairs = torch.stack([levels[lag:], levels[:-lag]])
        assert pairs.corrcoef()[0, 1].abs() < 4 / len(levels) ** 0.5


def assert_shares(samples, shares):
    counts = samples.flatten().long().cpu().bincount(minlength=len(shares))
    wanted = torch.tensor(shares, dtype=torch.float64) * samples.numel()
    assert ((counts - wanted).abs() <= 4.5 * wanted.sqrt()).all()


def truncated(a, b):
    def above(z):
        return torch.special.erfc(torch.as_tensor(z, dtype=torch.float64) / math.sqrt(2))

    def draw(x):
        return init.trunc_normal_(x, 1, 2, 1 + 2 * a, 1 + 2 * b)

    return draw, lambda y: (above(a) - above((y - 1) / 2)) / (above(a) - above(b))


CONTINUOUS = {
    "rand": (torch.rand_like, lambda y: y),
    "uniform": (lambda x: x.uniform_(-3, 5), lambda y: (y + 3) / 8),
    "randn": (torch.randn_like, torch.special.ndtr),
    "normal": (lambda x: init.normal_(x, 2, 0.5), lambda y: torch.special.ndtr(2 * y - 4)),
    "log_normal": (lambda x: x.log_normal_(0, 1), lambda y: torch.special.ndtr(y.log())),
    "exponential": (lambda x: x.exponential_(3), lambda y: 1 - (-3 * y).exp()),
    "kaiming": (lambda x: init.kaiming_uniform_(x.view(-1, 3)), lambda y: (y / 2**0.5 + 1) / 2),
    "wide randint": (lambda x: torch.randint_like(x.long(), 3 << 61), lambda y: y / (3 << 61)),
    "randperm": (lambda x: torch.randperm(COUNT, device=x.device), lambda y: (y + 0.5) / COUNT),
    "truncated": truncated(-2, 2),
    "truncated narrowly": truncated(-0.1, 0.3),
    "truncated tail": truncated(6, math.inf),
}


@each("name", CONTINUOUS)
@each("dtype", [torch.float32, torch.float64])
def test_continuous_distributions(name, dtype):
    draw, distribution = CONTINUOUS[name]
    assert_follows(drawn(lambda: draw(torch.zeros(COUNT, dtype=dtype))), distribution)


def test_discrete_distributions(device):
    ones, shares = torch.ones(COUNT, device=device), [0.5, 0, 0.3, 0.2, 0]
    weights = torch.tensor(shares, device=device).expand(COUNT, -1) * 7
    assert_shares(drawn(lambda: torch.randint_like(ones, -2, 5) + 2), [1 / 7] * 7)
    assert_shares(drawn(lambda: ones.bernoulli(0.3)), [0.7, 0.3])
    assert_shares(drawn(lambda: (ones / 1000).bernoulli()), [0.999, 0.001])
    assert_shares(drawn(lambda: functional.dropout(ones, 0.75)), [0.75, 0, 0, 0, 0.25])
    assert_shares(drawn(lambda: weights.multinomial(1)), shares)
    assert_shares(drawn(lambda: weights[0].multinomial(COUNT, True)), shares)
    first, second = drawn(lambda: weights.multinomial(2)).T
    assert_shares(first, shares)
    assert_shares(second[first == 0], [0, 0, 0.6, 0.4, 0])
    for p in (0, 1):
        assert (drawn(lambda p=p: ones.bernoulli(p)) == p).all()
        assert (drawn(lambda p=p: functional.dropout(ones, p)) == 1 - p).all()


@each("dtype", FLOATS)
def test_uniform_numbers_stay_below_their_bound(device, dtype):
    x = drawn(lambda: torch.rand(COUNT, dtype=dtype, device=device))
    assert 0 <= x.min() < x.max() < 1


def test_orthogonal():
    q = drawn(lambda: init.orthogonal_(torch.empty(20, 50))).double()
    assert (q @ q.T - torch.eye(20)).abs().max() < 2.0**-23


def test_a_saved_state_and_a_cpu_generator_repeat_the_numbers(device):
    with exact_ops.reproducible():
        torch.manual_seed(5)
        state = torch.get_rng_state()
        first, second = torch.randn(99), torch.randn(99)
        assert not (first == second).any()
        torch.set_rng_state(state)
        own = torch.randn(99, device=device, generator=torch.Generator().manual_seed(5))
        assert_all_same([own, torch.randn(99, device=device)], [first, first])
        torch.empty(9, device="meta").normal_()
        assert_same_bits(torch.randn(99, out=torch.empty(0, device=device)), second)


def test_a_gpus_generator_is_refused(gpu):
    with exact_ops.reproducible(), pytest.raises(exact_ops.NotReproducibleError, match="Generator"):
        torch.rand(3, device=gpu, generator=torch.Generator(gpu))


@needs_cuda
def test_a_cuda_graph_is_refused_random_numbers():
    x = torch.ones(9, device="cuda")
    with exact_ops.reproducible(), torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.mul_(2)
        with pytest.raises(exact_ops.NotReproducibleError, match="CUDA graph"):
            x.normal_()


@pytest.mark.parametrize(
    "call",
    [
        lambda: torch.rand(3, dtype=torch.int32),
        lambda: torch.randint(5, 5, (3,)),
        lambda: torch.randint(300, (3,), dtype=torch.uint8),
        lambda: torch.ones(3).normal_(0, -1),
        lambda: torch.ones(3).uniform_(2, 1),
        lambda: torch.full([3], 1.5).bernoulli(),
        lambda: torch.zeros(3).multinomial(1),
        lambda: torch.tensor([1, math.nan]).multinomial(1),
        lambda: torch.ones(3).multinomial(4),
    ],
)
def test_bad_arguments_raise(call):
    with pytest.raises(RuntimeError, match=r"^(uniform|random|normal|bernoulli|multinomial): "):
        drawn(call)


def attended(q, k, v, **options):
    torch.manual_seed(0)
    return exact_ops.scaled_dot_product_attention(q, k, v, dropout_p=0.25, **options)


def test_attention_drops_weights_and_their_derivatives(device):
    q, k, v, g = (ordinary([2, 3, 150, 8], device=device, seed=seed) for seed in range(4))
    kept = attended(q, k, torch.eye(150, device=device)) != 0
    assert_shares(kept, [0.25, 0.75])

    def in_float64(q, k, v):
        return ((q @ k.mT / 8**0.5).softmax(-1) * kept / 0.75) @ v

    def with_derivatives(function, *inputs):
        result, back = torch.func.vjp(function, *inputs)
        slopes = g.to(result.dtype)
        return result, *back(slopes), torch.func.jvp(function, inputs, (slopes,) * 3)[1]

    ours = with_derivatives(attended, q, k, v)
    for own, real in zip(ours, with_derivatives(in_float64, q.double(), k.double(), v.double())):
        assert (own - real).norm() < 2.0**-22 * real.norm()
    inputs = [x.requires_grad_() for x in (q, k, v)]
    assert_all_same(torch.autograd.grad(attended(*inputs), inputs, g), ours[1:4])


def test_attentions_dropout_is_that_of_any_blocks_device_and_padding(device, monkeypatch):
    def run(device, **options):
        inputs = [normal([2, 301, 8], k).to(device).requires_grad_() for k in range(3)]
        result = attended(*inputs, **options)
        return [result, *torch.autograd.grad(result, inputs, result)]

    wanted = run("cpu", attn_mask=torch.ones(301, 301, dtype=torch.bool).tril())
    monkeypatch.setattr(attention_steps, "_LINES", 32)
    assert_all_same(run(device, is_causal=True), wanted)
    with exact_ops.reproducible():
        assert_all_same(run(device, is_causal=True), wanted)


@each("randomness", ["same", "different"])
def test_attentions_dropout_under_vmap(randomness):
    x = ordinary([9, 4]).expand(2, -1, -1)
    first, second = torch.func.vmap(lambda y: attended(y, y, y), randomness=randomness)(x)
    assert torch.equal(first, second) == (randomness == "same")


def test_attentions_dropout_compiles():
    def run(function):
        torch.manual_seed(0)
        x = ordinary([2, 9, 4]).requires_grad_()
        result = function(x, x, x, dropout_p=0.5)
        return [result, *torch.autograd.grad(result, x, result)]

    attend = exact_ops.scaled_dot_product_attention
    assert_all_same(run(torch.compile(attend, backend="aot_eager", fullgraph=True)), run(attend))
