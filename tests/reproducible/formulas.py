"""A call of each of the block's formulas. x and y are [4, 6, 10, 12], and normally distributed."""

import math

import torch
from torch.nn import functional as F

import exact_ops

aten = torch.ops.aten


@exact_ops.reproducible()
def normal(shape, seed=0):
    """The same numbers in a block and outside one."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def unit(x):
    return (x / 6).clamp(-0.99, 0.99)


def classes(x, count):
    """Indices of x's shape, with many repeats."""
    return (torch.arange(x.numel(), device=x.device) * 7 // 3 % count).view(x.shape)


def of(y, *shape):
    return y.flatten()[: math.prod(shape)].view(shape) / 4


def recurrent(name, gates, x, y):
    sizes = [(gates * 5, 12), (gates * 5, 5), (gates * 5,), (gates * 5,)] * 2
    weights = [of(y.flatten()[9 * k :], *size) for k, size in enumerate(sizes)]
    state = of(x, 2, 10, 5)
    state = [state, -state] if name == "lstm" else state
    return getattr(torch, name)(x[0], state, weights, True, 1, 0.0, True, True, False)


def batch_norm(x, y, training):
    mean, variance = of(y, 6).detach(), of(x, 6).detach().abs() + 0.5
    return F.batch_norm(x + 3, mean, variance, of(y, 6), of(x, 6), training), mean, variance


def grouped(x, y):
    ends = torch.tensor([7, 7, 30, 40], dtype=torch.int32, device=x.device)
    a, b = x.reshape(-1, 16)[:40], y.flatten()[:512].view(4, 16, 8)
    if x.dtype is torch.float64:  # which torch lacks
        return torch.cat([own @ matrix for own, matrix in zip(a.split([7, 0, 23, 10]), b)])
    return torch._grouped_mm(a, b, ends)


def rotated(x, y):
    wide = torch.promote_types(x.dtype, torch.float32)
    pairs = torch.view_as_complex(x.to(wide).contiguous().view(4, 6, 10, 6, 2))
    angles = y[0, 0, :, :6].detach().to(wide)
    return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles) - pairs)


def resized(mode, dims=2, **options):
    def call(x, y):
        x = {1: x[0], 2: x, 3: x[None]}[dims]
        larger = F.interpolate(x, scale_factor=1.7, mode=mode, **options)
        return larger, F.interpolate(x, [5] * dims, mode=mode, **options)

    return call


def of_x(function, domain=lambda x: x):
    return lambda x, y: function(domain(x))


FORMULAS = {
    **{
        name: of_x(getattr(torch, name))
        for name in ["tan", "sinh", "cosh", "asinh", "atan", "erfc", "sinc"]
    },
    **{name: of_x(getattr(torch, name), unit) for name in ["asin", "acos", "atanh", "erfinv"]},
    **{
        name: of_x(getattr(torch, name))
        for name in ["deg2rad", "rad2deg", "tanh", "sigmoid", "erf", "sin"]
    },
    **{name: of_x(getattr(torch, name), torch.abs) for name in ["log", "log1p", "rsqrt", "sqrt"]},
    **{
        name: getattr(torch, name) for name in ["atan2", "hypot", "logaddexp", "logaddexp2", "dist"]
    },
    **{name: getattr(torch, name) for name in ["maximum", "fmin", "copysign", "div", "remainder"]},
    **{
        name: of_x(getattr(F, name))
        for name in [
            "relu",
            "relu6",
            "leaky_relu",
            "elu",
            "selu",
            "celu",
            "gelu",
            "silu",
            "mish",
            "softplus",
            "logsigmoid",
            "glu",
            "hardsigmoid",
            "hardswish",
            "hardshrink",
            "softshrink",
            "softsign",
            "tanhshrink",
            "normalize",
        ]
    },
    **{
        name: getattr(F, name)
        for name in [
            "mse_loss",
            "l1_loss",
            "huber_loss",
            "smooth_l1_loss",
            "cosine_similarity",
            "pairwise_distance",
        ]
    },
    "numbers": lambda x, y: (x + 0.1, 0.1 - x, x * 0.3, x / 0.7, 3 / x, x**2, x**3, 1.5**x),
    "alpha": lambda x, y: (torch.add(x, y, alpha=0.3), x.clone().sub_(y, alpha=3)),
    "fused": lambda x, y: (x.lerp(y, 0.3), x.addcmul(x, y, value=0.3), x.addcdiv(x, y.abs() + 1)),
    "acosh": lambda x, y: (x.abs() + 1.5).acosh(),
    "logit": lambda x, y: unit(x).abs().logit(0.01),
    "xlogy": lambda x, y: (x.xlogy(y.abs()), torch.special.xlog1py(x, y.abs())),
    "ldexp": lambda x, y: x.detach().ldexp(classes(x, 9) - 4),
    "round": lambda x, y: (x.round(decimals=1), (x * 64).round(decimals=-1)),
    "threshold": lambda x, y: F.threshold(x, 0.25, 7),
    "prelu": lambda x, y: F.prelu(x, of(y, 6)),
    "elu in place": lambda x, y: F.elu_(x.clone(), 0.5),
    "gelu, tanh": lambda x, y: F.gelu(x, approximate="tanh"),
    "sums": lambda x, y: (x.sum(), x.mean((0, 2)), x.cumsum(1), x.nansum(3), x[0, 0].trace()),
    "variance": lambda x, y: (x.var(), (x + 9).std((0, 3)), *torch.var_mean(x, 1, correction=0)),
    "norms": lambda x, y: [x.norm(p, 2) for p in (2, 1, 3, 0.5, -1, math.inf)],
    "renorm": lambda x, y: x.renorm(2, 1, 21),
    "logsumexp": lambda x, y: x.logsumexp((1, 2)),
    "products": lambda x, y: (x.prod(3), x.cumprod(2), torch.linalg.cross(x[:3], y[:3], dim=0)),
    "order": lambda x, y: [z.detach() for z in (x.sort(2)[0], x.topk(3)[0], x.median(1)[0])],
    "softmax": lambda x, y: (x.softmax(1), x.log_softmax(-1), aten._safe_softmax(x, 2)),
    "layer_norm": lambda x, y: F.layer_norm(x, [12], of(y, 12), of(x, 12)),
    "native_layer_norm": lambda x, y: torch.native_layer_norm(x, [12], of(y, 12), None, 0.1)[0],
    "rms_norm": lambda x, y: F.rms_norm(x, [10, 12], y[0, 0], 1e-6),
    "batch_norm": lambda x, y: batch_norm(x, y, True),
    "batch_norm, eval": lambda x, y: batch_norm(x, y, False),
    "group_norm": lambda x, y: F.group_norm(x, 2, of(y, 6), of(x, 6)),
    "instance_norm": lambda x, y: F.instance_norm(x, weight=of(y, 6)),
    "weight_norm": lambda x, y: torch._weight_norm(x, of(y, 4, 1, 1, 1)),
    "matmul": lambda x, y: (x @ y[0].mT, F.linear(x, y[0, 0], of(y, 10)), x[0, 0].mv(y[0, 0, 0])),
    "addmm": lambda x, y: [of(y, 10).addmm(x[0, 0], y[0, 0].T, alpha=a) for a in (1, 0.3)],
    "baddbmm": lambda x, y: (of(y, 10).baddbmm(x[0], y[0].mT), of(y, 10).addbmm(x[0], y[0].mT)),
    "einsum": lambda x, y: torch.einsum("abij,bkj,k->aik", x, y[0], of(x, 10)),
    "bilinear": lambda x, y: F.bilinear(x[0], y[0], of(y, 3, 12, 12), of(x, 3)),
    "cdist": lambda x, y: torch.cdist(x[0], y[0]),
    "grouped_mm": grouped,
    "attention": lambda x, y: F.scaled_dot_product_attention(x, y, x + y, is_causal=True),
    "conv1d": lambda x, y: F.conv1d(x[0], of(y, 4, 10, 3), padding="same", dilation=2),
    "conv2d": lambda x, y: F.conv2d(x, of(y, 8, 3, 3, 2), of(x, 8), (2, 3), (1, 2), (2, 1), 2),
    "depthwise": lambda x, y: F.conv2d(x, of(y, 6, 1, 3, 3), None, 1, 1, 1, 6),
    "conv3d": lambda x, y: F.conv3d(x[None], of(y, 2, 4, 2, 3, 3), None, 2),
    "transposed": lambda x, y: F.conv_transpose2d(
        x, of(y, 6, 2, 4, 3), of(x, 6), 2, 1, 1, 3, (1, 2)
    ),
    "max_pool": lambda x, y: (F.max_pool2d(x, 3, 2, 1), F.max_pool1d(x[0], 3, 1)),
    "adaptive_max_pool": lambda x, y: F.adaptive_max_pool2d(x, (3, 5)),
    "max_unpool": lambda x, y: F.max_unpool2d(*F.max_pool2d_with_indices(x, 2), 2),
    "avg_pool": lambda x, y: [F.avg_pool2d(x, 3, 2, 1, True, counts) for counts in (True, False)],
    "adaptive_avg_pool": lambda x, y: [F.adaptive_avg_pool2d(x, n) for n in (1, (3, 7))],
    "nearest": resized("nearest"),
    "nearest-exact": resized("nearest-exact", 3),
    "linear": resized("linear", 1),
    "bilinear upsampling": resized("bilinear"),
    "aligned": resized("trilinear", 3, align_corners=True),
    "bicubic": resized("bicubic"),
    "antialias": resized("bicubic", antialias=True),
    "pad": lambda x, y: [F.pad(x, (3, 2, 1, 4), mode) for mode in ("reflect", "replicate")],
    "unfold": lambda x, y: (x.unfold(2, 4, 1), F.unfold(x, 3, 2, 1)),
    "index": lambda x, y: (x[:, classes(x[0, 0], 6)], x[classes(x[0, 0], 4), :, 3]),
    "gather": lambda x, y: (x.gather(2, classes(x, 3)), x.index_select(1, classes(x[0, 0, 0], 2))),
    "scatter_add": lambda x, y: x.scatter_add(2, classes(x, 3), y),
    "scatter_reduce": lambda x, y: x.scatter_reduce(2, classes(x, 3), y, "mean"),
    "bincount": lambda x, y: classes(x, 9).flatten().bincount(x.detach().flatten()).to(x.dtype),
    "embedding": lambda x, y: F.embedding(classes(x[0], 9), y[0, 0], 2, scale_grad_by_freq=True),
    "embedding_bag": lambda x, y: F.embedding_bag(classes(x[0, 0], 9), y[0, 0], padding_idx=2),
    "cross_entropy": lambda x, y: F.cross_entropy(
        x, classes(x[:, 0], 6), of(y, 6).detach().abs(), ignore_index=2, label_smoothing=0.1
    ),
    "nll_loss": lambda x, y: F.nll_loss(x[0, 0], classes(x[0, 0, :, 0], 12), reduction="none"),
    "soft_margin_loss": lambda x, y: F.soft_margin_loss(x, y.detach().sign()),
    "kl_div": lambda x, y: F.kl_div(x.log_softmax(1), y.softmax(1), reduction="batchmean"),
    "bce": lambda x, y: F.binary_cross_entropy(unit(x).abs(), unit(y).abs().detach()),
    "bce with logits": lambda x, y: F.binary_cross_entropy_with_logits(
        x, unit(y).abs().detach(), pos_weight=of(y, 12).abs().detach()
    ),
    "lstm": lambda x, y: recurrent("lstm", 4, x, y),
    "gru": lambda x, y: recurrent("gru", 3, x, y),
    "rnn": lambda x, y: recurrent("rnn_tanh", 1, x, y),
    "lstm_cell": lambda x, y: torch.lstm_cell(
        x[0, 0], [of(x, 10, 3), of(y, 10, 3)], of(y, 12, 12), of(x, 12, 3)
    ),
    "tensordot": lambda x, y: (torch.tensordot(x, y, 4), torch.linalg.vecdot(x, y[0], dim=1)),
    "embedding_bag, max": lambda x, y: F.embedding_bag(
        classes(x[0, 0], 9), y[0, 0].round() + y[0, 0] - y[0, 0].detach(), mode="max"
    ),
    "windows": lambda x, y: [
        window(50, periodic, dtype=x.dtype, device=x.device)
        for window in (torch.hann_window, torch.hamming_window, torch.blackman_window)
        for periodic in (False, True)
    ],
    "rotary": rotated,
    "ranges": lambda x, y: (
        torch.arange(-3, 50.5, 0.3, dtype=x.dtype, device=x.device),
        torch.linspace(-0.7, 9, 101, dtype=x.dtype, device=x.device),
    ),
}

# They have no float64 run to compare with.
RANDOM = {
    "rand": lambda x, y: (torch.rand_like(x), x.detach().clone().uniform_(-3, 0.7)),
    "randn": lambda x, y: (torch.randn_like(x), torch.normal(x.detach(), 0.3)),
    "randint": lambda x, y: [torch.randint(-3, n, (99,), device=x.device) for n in (9, 3 << 61)],
    "randperm": lambda x, y: torch.randperm(5000, device=x.device),
    "bernoulli": lambda x, y: (unit(x).abs().detach().bernoulli(), x.detach().bernoulli(0.3)),
    "exponential": lambda x, y: (
        x.detach().clone().exponential_(3),
        y.detach().clone().log_normal_(),
    ),
    "multinomial": lambda x, y: [x[0, 0].abs().multinomial(5, again) for again in (False, True)],
    "dropout": lambda x, y: (F.dropout(x, 0.3), F.dropout2d(x, 0.3), F.alpha_dropout(x, 0.3, True)),
    "attention with dropout": lambda x, y: F.scaled_dot_product_attention(x, y, y, dropout_p=0.3),
    "trunc_normal": lambda x, y: [
        torch.nn.init.trunc_normal_(torch.empty_like(x), 0, 1, a, 4) for a in (-1, 2)
    ],
    "orthogonal": lambda x, y: torch.nn.init.orthogonal_(torch.empty_like(x[0, 0])),
}
