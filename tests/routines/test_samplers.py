"""The samplers have their distributions, and their gradients keep a draw's quantile."""

import math

import mpmath
import pytest
import torch
from mpmath import mp
from torch import distributions

import exact_ops
from support import each

COUNT = 200_000


def drawn(sample, *parameters):
    with exact_ops.reproducible():
        torch.manual_seed(0)
        return sample(*(torch.full([COUNT], x, dtype=torch.float64) for x in parameters))


def assert_follows(draws, distribution_function):
    """Kolmogorov's test at 40 points, which a right sampler fails once in 10,000 seeds."""
    ordered = draws.sort().values
    for x in ordered[COUNT // 80 :: COUNT // 40].tolist():
        assert (
            abs(float((ordered <= x).sum()) / COUNT - distribution_function(x)) < 2.23 / COUNT**0.5
        )


def lower_gamma(a, x):
    return torch.igamma(*torch.tensor([a, x], dtype=torch.float64)).item()


@each("shape", [0.02, 0.7, 1, 3.5, 1e4])
def test_gamma(shape):
    assert_follows(drawn(torch._standard_gamma, shape), lambda x: lower_gamma(shape, x))


@each(("a", "b"), [(0.1, 0.4), (2, 5), (90, 1)])
def test_beta(a, b):
    draws = drawn(lambda a, b: distributions.Beta(a, b).sample(), a, b)
    assert_follows(draws, lambda x: mp.betainc(a, b, 0, x, regularized=True))


@each("rate", [0, 0.3, 9.9, 10, 47, 1e9])
def test_poisson(rate):
    assert_follows(drawn(torch.poisson, rate), lambda k: 1 - lower_gamma(k + 1, rate))


@each(
    ("n", "p"),
    [(0, 0.5), (7, 0), (7, 1), (9, 0.4), (20, 0.5), (1000, 0.995), (400, 0.7), (5000, 0.01)],
)
def test_binomial(n, p):
    steps = torch.arange(n + 1).double()
    logs = math.lgamma(n + 1) - (steps + 1).lgamma() - (n - steps + 1).lgamma()
    sums = (logs + steps.xlogy(p) + (n - steps).xlogy(1 - p)).exp().cumsum(0)
    assert_follows(drawn(torch.binomial, n, p), lambda k: sums[int(k)])


def test_cauchy_and_geometric():
    assert_follows(
        drawn(lambda x: x.cauchy_(1, 2), 0), lambda x: 0.5 + math.atan((x - 1) / 2) / math.pi
    )
    assert_follows(drawn(lambda x: x.geometric_(0.2), 0), lambda k: 1 - 0.8**k)


def test_tiny_shapes_still_pick_a_corner():
    draws = drawn(lambda a: distributions.Dirichlet(a.view(-1, 4).float()).sample(), 1e-6)
    assert (draws.amax(1) > 0.99).float().mean() > 0.999


@mpmath.workprec(120)
@each("a", [0.01, 0.9, 4, 300, 2.0**20 + 1])
def test_the_gradient_of_a_gamma_draw(a):
    draws = drawn(torch._standard_gamma, a)[:6]
    with exact_ops.reproducible():
        found = torch._standard_gamma_grad(torch.full_like(draws, a), draws)
    for x, own in zip(draws.tolist(), found.tolist()):
        # The integral of the density's derivative by a, over the density at x.
        def slope(t, x=x):
            return (mp.log(t) - mp.digamma(a)) * mp.exp((a - 1) * mp.log(t / x) - (t - x))

        if a < 1000:
            density = mp.exp((a - 1) * mp.log(x) - x - mp.loggamma(a))
            wanted = -mp.diff(lambda b, x=x: mp.gammainc(b, 0, x, regularized=True), a) / density
        else:
            wanted = mp.quad(slope, [x + k * math.sqrt(a) for k in (0, 1, 3, 8, 20)])
        assert abs(own / wanted - 1) < 1e-11


@mpmath.workprec(120)
@each(("a", "b"), [(0.3, 0.5), (2, 1), (3, 40), (200, 150)])
def test_the_gradient_of_a_beta_draw(a, b):
    draws = drawn(lambda a, b: distributions.Beta(a, b).sample(), a, b)[:6]
    with exact_ops.reproducible():
        found = torch._dirichlet_grad(
            draws, torch.full_like(draws, a), torch.full_like(draws, a + b)
        )
    for x, own in zip(map(mp.mpf, draws.tolist()), found.tolist()):
        density = x ** (a - 1) * (1 - x) ** (b - 1) / mp.beta(a, b)
        moved = mp.diff(lambda c, x=x: mp.betainc(c, b, 0, x, regularized=True), a)
        assert abs(own / (-moved / density / (1 - x)) - 1) < 1e-11


def all_distributions(x):
    d, v, m = distributions, x.expand(3), x * torch.eye(3, device=x.device)
    return [
        *(
            kind(x)
            for kind in (d.Chi2, d.Exponential, d.HalfCauchy, d.HalfNormal, d.Poisson, d.StudentT)
        ),
        *(kind(x / 4) for kind in (d.Bernoulli, d.ContinuousBernoulli, d.Geometric)),
        *(
            kind(x, x)
            for kind in (
                d.Beta,
                d.Cauchy,
                d.FisherSnedecor,
                d.Gamma,
                d.Gumbel,
                d.InverseGamma,
                d.Kumaraswamy,
                d.Laplace,
                d.LogNormal,
                d.Pareto,
                d.VonMises,
                d.Weibull,
            )
        ),
        d.Binomial(9, x / 4),
        d.NegativeBinomial(x, x / 4),
        d.Dirichlet(v),
        d.Multinomial(5, v),
        d.MultivariateNormal(v, m),
        d.MultivariateNormal(v, precision_matrix=m),
        d.Wishart(x + 3, m),
        d.LowRankMultivariateNormal(v, v[:, None], v),
        d.LKJCholesky(3, x),
        d.RelaxedOneHotCategorical(x, v),
    ]


@pytest.mark.filterwarnings("ignore:Singular sample")
def test_torch_distributions_sample_score_and_differentiate(device):
    def outcome(device):
        torch.manual_seed(0)
        x, found = torch.tensor(2.5, device=device, requires_grad=True), []
        for own in all_distributions(x):
            # In torch, the Wishart draw writes to what its gradient needs.
            is_smooth = own.has_rsample and type(own) is not distributions.Wishart
            draws = (own.rsample if is_smooth else own.sample)([5])
            score = own.log_prob(draws).sum()
            found += [draws, score, *torch.autograd.grad(score, x, retain_graph=True)]
        return found

    with exact_ops.reproducible():
        found = outcome(device)
        assert exact_ops.digest(found) == exact_ops.digest(outcome("cpu"))
    assert all(x.isfinite().all() for x in found)
