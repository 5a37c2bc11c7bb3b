"""Losses"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from ..._core.torch_private import assert_on_device
from ..._defs.steps import Arithmetic
from ..._defs.sums import SUM
from .table import for_each, pointwise, replaced, require, rerouted, step_type, wide

_NONE, MEAN, _SUM = range(3)


def reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses if reduction == _NONE else losses.mean() if reduction == MEAN else losses.sum()


def _spread(g: Tensor, slopes: Tensor, reduction: int) -> Tensor:
    return slopes * (g / slopes.numel() if reduction == MEAN else g)


def _weighted(x: Tensor, weight: Tensor | None) -> Tensor:
    return x if weight is None else x * weight


class Classes:
    """The targets of `nll_loss`, with a dimension for the classes."""

    def __init__(self, x: Tensor, target: Tensor, weight: Tensor | None, ignored: int) -> None:
        self.dim = dim = min(x.dim() - 1, 1)
        self.x = Arithmetic(step_type(x.dtype), dual=False)
        before, after = x.shape[:dim], x.shape[dim + 1 :]
        if target.shape != before + after and not target.shape == (1,) == (x.dim(),):
            cause = f"the target {list(target.shape)} does not fit {list(x.shape)}"
            require(False, "nll_loss", cause)
        require(x.is_floating_point(), "nll_loss", "the input must be a float")
        require(target.dtype in (torch.int64, torch.uint8), "nll_loss", "the target must be int64")
        fits = weight is None or weight.shape == (x.shape[dim],)
        require(fits, "nll_loss", "needs a weight a class")
        target = target.long().reshape(*before, 1, *after)
        self.counts = target != ignored
        self.target = target * self.counts
        self.weights = (
            None if weight is None else self.counted(weight.to(self.x.dtype)[self.target])
        )

    def counted(self, values: Tensor) -> Tensor:
        return torch.where(self.counts, values, 0)

    def sum(self, values: Tensor) -> Tensor:
        return self.x.along(SUM, [values], (1 << values.dim()) - 1, False)

    def total_weight(self) -> Tensor:
        return (
            self.counts.sum().to(self.x.dtype) if self.weights is None else self.sum(self.weights)
        )

    def gradients(self, g: Tensor, reduction: int) -> Tensor:
        """Those of the targets' elements."""
        g = wide(g).reshape(self.target.shape if reduction == _NONE else ())
        g = self.x.div(g, self.total_weight()) if reduction == MEAN else g
        return self.counted(_weighted(-g, self.weights))


# torch's steps here are exact, and a trip through the table would cost several times as much.
@rerouted("nll_loss_forward nll_loss2d_forward")
def _nll_loss(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int
) -> tuple[Tensor, Tensor]:
    """-x[target] · weight. A mean is their exact sum over that of the weights."""
    classes = Classes(x, target, weight, ignored)
    picked = wide(x.gather(classes.dim, classes.target))
    losses, total = classes.counted(_weighted(-picked, classes.weights)), classes.total_weight()
    losses = losses.squeeze(classes.dim) if reduction == _NONE else classes.sum(losses)
    losses = classes.x.div(losses, total) if reduction == MEAN else losses
    return losses.to(x.dtype), total.to(x.dtype)


@rerouted("nll_loss_backward nll_loss2d_backward")
def _nll_loss_backward(
    g: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: int,
    _: Tensor,
) -> Tensor:
    """-g · weight, with g over the sum of the weights for a mean."""
    classes = Classes(x, target, weight, ignored)
    gradients = classes.gradients(g, reduction).to(x.dtype)
    return x.new_zeros(x.shape).scatter_(classes.dim, classes.target, gradients)


@pointwise("mse_loss")
def _mse_loss(x: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    """d², with d = x - target, and the exact mean or sum."""
    return reduced((x - target).square(), reduction)


@pointwise("mse_loss_backward")
def _mse_loss_backward(g: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    """2d · g, with g over the count for a mean, as in those below."""
    return _spread(g, 2 * (x - target), reduction)


@for_each(pointwise, "huber_loss smooth_l1_loss")
def _huber_loss(
    name: str, x: Tensor, target: Tensor, reduction: int = MEAN, bend: float = 1
) -> Tensor:
    """(a - c / 2) · c, with a = abs(d) and c = min(a, bend). `smooth_l1_loss` has c / bend as the
    last factor."""
    require(bend > 0 or (bend == 0 and name != "huber_loss"), name, "beta or delta is out of range")
    size = (x - target).abs()
    near = size.clamp(max=bend)
    slope = near if name == "huber_loss" else near / bend if bend else 1
    return reduced((size - near / 2) * slope, reduction)


@for_each(pointwise, "huber_loss_backward smooth_l1_loss_backward")
def _huber_loss_backward(
    name: str, g: Tensor, x: Tensor, target: Tensor, reduction: int, bend: float
) -> Tensor:
    """clamp(d, -bend, bend) · g, over the bend for `smooth_l1_loss`."""
    slopes = (x - target).clamp(-bend, bend)
    if name != "huber_loss_backward":
        slopes = slopes / bend if bend else (x - target).sign()
    return _spread(g, slopes, reduction)


@pointwise("soft_margin_loss")
def _soft_margin_loss(x: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    """-logsigmoid(x · target)."""
    return reduced(-functional.logsigmoid(x * target), reduction)


@pointwise("soft_margin_loss_backward")
def _soft_margin_loss_backward(g: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    """-target · sigmoid(-x · target) · g."""
    return _spread(g, -target * (-x * target).sigmoid(), reduction)


@pointwise("binary_cross_entropy")
def _binary_cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = MEAN
) -> Tensor:
    """((target - 1) · log1p(-x) - target · log(x)) · weight, with the logarithms at least -100."""
    is_valid = (x >= 0) & (x <= 1) & (target >= 0) & (target <= 1)
    assert_on_device(is_valid.all(), "binary_cross_entropy: input and target must lie in [0, 1]")
    losses = (target - 1) * (-x).log1p().clamp(min=-100) - target * x.log().clamp(min=-100)
    return reduced(_weighted(losses, weight), reduction)


@pointwise("binary_cross_entropy_backward")
def _binary_cross_entropy_backward(
    g: Tensor, x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = MEAN
) -> Tensor:
    """(x - target) / max((1 - x) · x, 1e-12) · weight · g."""
    return _spread(g, _weighted((x - target) / ((1 - x) * x).clamp(min=1e-12), weight), reduction)


# The steps of torch's derivative differ between versions.
@pointwise("binary_cross_entropy_with_logits", as_kind=replaced)
def _binary_cross_entropy_with_logits(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    positive_weight: Tensor | None = None,
    reduction: int = MEAN,
) -> Tensor:
    """((target - 1) · logsigmoid(-x) - target · pos_weight · logsigmoid(x)) · weight. The
    derivative is that of those steps."""
    of_positives = _weighted(target, positive_weight) * functional.logsigmoid(x)
    losses = (target - 1) * functional.logsigmoid(-x) - of_positives
    return reduced(_weighted(losses, weight), reduction)


@replaced("multi_margin_loss")
def _multi_margin_loss(
    x: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1,
    weight: Tensor | None = None,
    reduction: int = MEAN,
) -> Tensor:
    """The exact mean of relu(margin - x[target] + x)^p · weight[target], with 0 at the target. The
    derivative is that of those steps."""
    rows, classes = torch.atleast_2d(wide(x)), target.reshape(-1, 1)
    fits = rows.dim() == 2 and len(classes) == len(rows) and rows.shape[1] > 0 and p in (1, 2)
    require(fits, "multi_margin_loss", "needs a target for each row of classes, and p of 1 or 2")
    terms = (margin - rows.gather(1, classes) + rows).relu().scatter(1, classes, 0) ** p
    losses = _weighted(terms, None if weight is None else weight[classes]).mean(1)
    return reduced(losses.view(target.shape if x.dim() < 2 else -1), reduction).to(x.dtype)


@replaced("multilabel_margin_loss")
def _multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    """The exact sum of relu(1 - x[label] + x[other class]), over the number of classes. It holds
    all those pairs. The derivative is that of those steps."""
    rows, labels = torch.atleast_2d(wide(x)), torch.atleast_2d(target)
    fits = rows.dim() == 2 and rows.shape == labels.shape and rows.shape[1] > 0
    require(fits, "multilabel_margin_loss", "the target must have the shape of the input")
    counts = (labels < 0).cumsum(1) == 0
    labels = labels * counts
    is_other = torch.zeros_like(labels).scatter_add(1, labels, counts.long()) == 0
    terms = (1 - rows.gather(1, labels)[..., None] + rows[:, None]).relu()
    losses = terms.where(counts[..., None] & is_other[:, None], 0).sum([1, 2]) / rows.shape[1]
    return reduced(losses if x.dim() == 2 else losses[0], reduction).to(x.dtype)
