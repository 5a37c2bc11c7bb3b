"""A call of each op that rests on a routine. x and y are [4, 6, 10, 12], and normally distributed.

The first dimension of x and y is a batch, which each call keeps as that of its first result.
"""

import math

import torch
from torch import linalg, special
from torch.nn import functional as F

import exact_ops


@exact_ops.reproducible()
def normal(shape, seed=0):
    """The same numbers in a block and outside one."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def shaped(x, *shape):
    """For each of the batch, with repeats if it has too few."""
    count = math.prod(shape)
    places = torch.arange(count, device=x.device)
    mixed = (places + places * places // 7 * (places >= 720)) % 720
    return x.flatten(1)[:, mixed].view(-1, *shape)


def eye(x, n):
    return torch.eye(n, dtype=x.dtype, device=x.device)


def dominant(x, n):
    return shaped(x, n, n) / 8 + 3 * eye(x, n)


def symmetric(x, n):
    a = dominant(x, n)
    return a + a.mT


def complex_of(x, y):
    return torch.complex(x, y)


def parts(*values):
    return [torch.view_as_real(z.resolve_conj()) if z.is_complex() else z for z in values]


def eigh(x, y):
    values, vectors = linalg.eigh(symmetric(x, 19))
    return values, vectors.square()


def svd(rows, columns):
    def call(x, y):
        u, values, v = linalg.svd(shaped(x, rows, columns), full_matrices=False)
        return values, u @ v

    return call


def ctc(x, y):
    logs = shaped(x, 70, 9).log_softmax(-1).transpose(0, 1)
    targets = torch.tensor([1, 2, 2, 8, 3, 1, 1, 1, 5] * 2, device=x.device).expand(len(x), -1)
    return [
        F.ctc_loss(logs, targets, [steps] * len(x), [count] * len(x), reduction="none")
        for steps, count in ((70, 18), (41, 7), (5, 0))
    ]


def sampled(mode, padding, dims=2):
    def call(x, y):
        x, grid = (
            (x, shaped(y, 9, 15, 2))
            if dims == 2
            else (x.view(-1, 2, 3, 10, 12), shaped(y, 2, 5, 7, 3))
        )
        return [F.grid_sample(x, grid, mode, padding, aligned) for aligned in (False, True)]

    return call


def sparse_product(x, y):
    def one(a, b):
        places = torch.arange(200, device=x.device)
        indices = torch.stack([places * 7 % 11, places * places % 30])  # with repeats
        matrix = torch.sparse_coo_tensor(
            indices, a.flatten()[:200].detach(), [13, 30], check_invariants=True
        )
        return torch.sparse.mm(matrix, b.reshape(30, 24)[:, :21])

    return torch.stack([*map(one, x, y)])


def fake_quantized(x, y):
    scales = torch.arange(1, 7, device=x.device) / 64
    zeros = torch.arange(-3, 3, device=x.device, dtype=torch.int32)
    by_channel = torch.fake_quantize_per_channel_affine(x, scales, zeros, 1, -32, 31)
    return by_channel, torch.fake_quantize_per_tensor_affine(y, 1 / 16, 3, 0, 15)


def of_x(function, domain=lambda x: x):
    return lambda x, y: function(domain(x))


def above_0(x):
    return x.abs() * 5 + 0.01


def unit(x):
    return (x / 6).clamp(-0.99, 0.99)


def attend(x, y):
    return F.scaled_dot_product_attention(x, y[:, :2], y[:, 2:4], is_causal=True, enable_gqa=True)


LENGTHS = [1, 2, 12, 77, 400, 67, 2310, 1031]
CALLS = {
    **{
        name: of_x(getattr(special, name))
        for name in ("erfcx", "log_ndtr", "i0", "i0e", "i1", "i1e")
    },
    **{name: of_x(getattr(special, name), lambda x: x * 4) for name in ("gammaln", "digamma")},
    "ndtri": of_x(special.ndtri, lambda x: (unit(x) + 1) / 2),
    "zeta": lambda x, y: special.zeta(above_0(x).detach() + 1, above_0(y) + 1),
    "igamma": lambda x, y: [
        f(above_0(x).detach(), above_0(y)) for f in (torch.igamma, torch.igammac)
    ],
    "mvlgamma": of_x(lambda x: x.mvlgamma(3), lambda x: above_0(x) + 1),
    "logcumsumexp": of_x(lambda x: x.logcumsumexp(-1)),
    "polynomials": lambda x, y: special.legendre_polynomial_p(unit(x).detach(), 9),
    "solve_triangular": lambda x, y: [
        linalg.solve_triangular(
            dominant(x, 70), shaped(y, 70, 21), upper=False, unitriangular=True
        ),
        linalg.solve_triangular(dominant(x, 70), shaped(y, 3, 70), upper=True, left=False),
    ],
    "cholesky": lambda x, y: linalg.cholesky(symmetric(x, 45)),
    "cholesky_solve": lambda x, y: torch.cholesky_solve(y[:, 0], dominant(x, 10).tril()),
    "cholesky_inverse": lambda x, y: torch.cholesky_inverse(dominant(x, 10).tril()),
    "lu": lambda x, y: [
        *linalg.lu(shaped(x, 36, 20))[1:],
        *linalg.lu(dominant(y, 40)[:, :35].flip(1))[1:],
    ],
    "solve": lambda x, y: linalg.solve(dominant(x, 45).flip(1), shaped(y, 45, 3)),
    "inv": lambda x, y: linalg.inv(dominant(x, 37).flip(1)),
    "det": lambda x, y: [linalg.det(dominant(x, 9).flip(1)), *linalg.slogdet(dominant(y, 40))],
    "eigh": eigh,
    "svd, tall": svd(41, 17),
    "svd, wide": svd(5, 140),
    "lstsq": lambda x, y: linalg.lstsq(shaped(x, 40, 11), shaped(y, 40, 3)).solution,
    "pinv": lambda x, y: linalg.pinv(shaped(x, 9, 20)),
    "geqrf": lambda x, y: linalg.householder_product(*torch.geqrf(shaped(x, 20, 9).detach())),
    "matrix_exp": lambda x, y: linalg.matrix_exp(shaped(x, 7, 7)),
    "fft": lambda x, y: parts(
        *(torch.fft.fft(complex_of(shaped(x, n), shaped(y, n))) for n in LENGTHS)
    ),
    "rfft": lambda x, y: parts(*(torch.fft.rfft(shaped(x, n), norm="ortho") for n in LENGTHS)),
    "irfft": lambda x, y: [
        torch.fft.irfft(complex_of(shaped(x, n), shaped(y, n)), n) for n in LENGTHS
    ],
    "fftn": lambda x, y: parts(torch.fft.ifftn(x, dim=(1, 3)), torch.fft.rfft2(y)),
    "stft": lambda x, y: torch.stft(
        x.flatten(1), 100, 40, window=unit(y.new_ones(100)), return_complex=True
    ).abs(),
    "complex arithmetic": lambda x, y: parts(
        (z := complex_of(x, y)) / (z.conj() + 3j),
        z.exp() * 0.5j,
        z.log(),
        z.sqrt(),
        z**3,
        z.angle(),
        z.sum(1),
    ),
    "complex product": lambda x, y: parts(complex_of(x, y) @ complex_of(y, -x).mT),
    "ctc_loss": ctc,
    **{
        f"grid_sample, {mode}, {padding}": sampled(mode, padding)
        for mode in ("bilinear", "nearest", "bicubic")
        for padding in ("zeros", "border", "reflection")
    },
    "grid_sample of volumes": sampled("bilinear", "zeros", 3),
    "affine_grid": lambda x, y: F.affine_grid(shaped(x, 2, 3), [len(x), 1, 5, 7], False),
    "sparse product": sparse_product,
    "fake_quantize": fake_quantized,
}

OF_FLOAT64 = {
    **{
        name: of_x(getattr(torch, name))
        for name in "exp exp2 expm1 sin cos tan atan sinh cosh tanh asinh erf erfc sigmoid".split()  # noqa: SIM905
    },
    **{name: of_x(getattr(torch, name), above_0) for name in ("log", "log2", "log10", "log1p")},
    **{name: of_x(getattr(torch, name), unit) for name in ("asin", "acos", "atanh", "erfinv")},
    **{name: getattr(torch, name) for name in ("atan2", "hypot")},
    "acosh": of_x(torch.acosh, lambda x: above_0(x) + 1),
    "pow": lambda x, y: above_0(x) ** y,
    "far sin": of_x(torch.sin, lambda x: x * 2.0**200),
    "activations": lambda x, y: [
        F.silu(x),
        F.gelu(x),
        F.gelu(y, approximate="tanh"),
        F.softplus(y),
    ],
    "softmax": lambda x, y: [x.softmax(1), y.log_softmax(-1)],
    "norms": lambda x, y: [F.layer_norm(x, [12]), F.rms_norm(y, [10, 12])],
    "matmul": lambda x, y: [shaped(x, 9, 300) @ shaped(y, 300, 19), x @ y[..., :1, :].mT],
    "attention": attend,
    "conv2d": lambda x, y: F.conv2d(x, normal([3, 6, 2, 3]).to(x), stride=2),
}

RANDOM = {
    "gamma": lambda x, y: torch.distributions.Gamma(above_0(x), 2).rsample(),
    "beta": lambda x, y: torch.distributions.Beta(above_0(x), above_0(y)).rsample(),
    "poisson": lambda x, y: torch.poisson(above_0(x * x).detach()),
    "binomial": lambda x, y: torch.binomial(
        (above_0(x) * 9).detach().round(), y.detach().sigmoid()
    ),
    "cauchy": lambda x, y: x.detach().clone().cauchy_(1, 2),
    "geometric": lambda x, y: x.detach().clone().geometric_(0.1),
    "rrelu": lambda x, y: F.rrelu(x, training=True),
    "complex normal": lambda x, y: parts(torch.randn_like(complex_of(x, y))),
}
