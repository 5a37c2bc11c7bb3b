"""Reductions along a sharded dimension, with one process's bits, that gather no operand."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor

from ... import _defs
from ..._core.errors import Refusal
from ..._core.torch_private import has_dtensor_handler, out_names
from ..._defs.rows import log_softmax_gradient
from ..._defs.steps import Arithmetic
from ..._transforms.sharded_sums import gathered
from ..dispatch import applies
from ..rules import losses
from ..rules.table import Rule, aten, tensors_in
from .wholes import is_dtensor, run_whole, shared_out, whole_of

# Their rules have only pointwise steps, exact sums and the reductions below.
_BY_THEIR_RULES = frozenset(
    """binary_cross_entropy binary_cross_entropy_backward dist huber_loss huber_loss_backward
    linalg_vector_norm logsumexp mean mse_loss mse_loss_backward nansum norm smooth_l1_loss
    smooth_l1_loss_backward std std_mean sum var var_mean""".split()  # noqa: SIM905
)
# The op that each is along given dimensions. Reducing a part first changes no result of these.
_IN_STAGES = {name: getattr(torch, name) for name in ("all", "amax", "amin", "any", "sum")}
_IN_STAGES |= {"max": torch.amax, "min": torch.amin}
_UNSCALE = getattr(aten, "_amp_foreach_non_finite_check_and_unscale_").default  # noqa: B009


def split_form(
    operator: Any, rule: Rule, args: Sequence[Any], kwargs: dict[str, Any]
) -> Callable[..., Any] | None:
    """What runs in place of the op and of DTensor's plan, which may gather."""
    name = operator.overloadpacket.__name__
    if operator is _UNSCALE:
        return _check_and_unscale
    if name not in _NAMES or out_names(operator) or not is_dtensor(args[0]):
        return None
    try:
        has_formula = applies(rule, args, kwargs)
    except Refusal:  # which the op on whole operands reports
        return None
    if name in _OF_LOSS_PARALLEL:
        return partial(_OF_LOSS_PARALLEL[name], operator) if has_dtensor_handler(operator) else None
    tensors = tensors_in(args)
    if not all(map(is_dtensor, tensors)) or not any(map(_is_sharded, tensors)):
        return None
    if name in _BY_THEIR_RULES and has_formula:
        return rule.run
    x, has_indices = args[0], name in ("max", "min") and len(args) > 1
    if name not in _IN_STAGES or has_indices or not x.numel():
        return None
    given = args[1] if len(args) > 1 else None
    if given is None or (given == [] and name not in ("all", "any")):
        given = range(x.dim())
    dims = [d % x.dim() for d in ([given] if isinstance(given, int) else given)]
    is_split = any(getattr(placement, "dim", None) in dims for placement in x.placements)
    return partial(_in_stages, operator, _IN_STAGES[name], dims) if is_split else None


def _is_sharded(x: Any) -> bool:
    return any(hasattr(placement, "dim") for placement in x.placements)


def _in_stages(
    operator: Any, along: Any, dims: list[int], x: Any, *args: Any, **kwargs: Any
) -> Any:
    from torch.distributed.tensor import DTensor, Replicate, Shard

    # A shard across lines stays only if it is even, as the parts' shape is worked out from it.
    mesh, placements = x.device_mesh, []
    for placement in x.placements:
        dim = getattr(placement, "dim", None)
        stays = dim in dims or (type(placement) is Shard and x.shape[dim] % mesh.size() == 0)
        placements.append(placement if stays else Replicate())
    own = x.detach().redistribute(mesh, placements).to_local()
    if along in (torch.amax, torch.amin) and not own.numel():
        shape = [1 if d in dims else size for d, size in enumerate(own.shape)]
        own = own.new_full(shape, _ends_of(own.dtype)[along is torch.amin])
    placements = [Shard(p.dim) if hasattr(p, "dim") else p for p in placements]
    parts = DTensor.from_local(along(own, dims, True, **kwargs), mesh, placements)
    return run_whole(operator, (parts, *args), kwargs, [parts], [])


def _ends_of(dtype: torch.dtype) -> tuple[Any, Any]:
    if dtype.is_floating_point:
        return -math.inf, math.inf
    return (
        (False, True) if dtype is torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    )


def _check_and_unscale(gradients: list[Any], found_inf: Any, inverse: Any) -> None:
    def own(x: Any) -> Tensor:
        return x.to_local() if is_dtensor(x) else x

    found = own(found_inf)
    _UNSCALE([*map(own, gradients)], found, own(inverse))
    for mesh in dict.fromkeys(x.device_mesh for x in gradients if is_dtensor(x)):
        for group in mesh.get_all_groups():
            found.copy_(gathered(found, group).amax(0))


def _log_softmax(operator: Any, x: Any, dim: int, to_float32: bool) -> Any:
    if x.dtype is torch.float64:
        raise Refusal("loss_parallel is not covered in float64")
    d = x.float() - x.amax(dim, True).float()
    result = d - _defs.log(_defs.sum(_defs.exp(d), dim, True))
    return result if to_float32 else result.to(x.dtype)


def _log_softmax_backward(operator: Any, g: Any, y: Any, dim: int, dtype: torch.dtype) -> Any:
    return log_softmax_gradient(Arithmetic(y.dtype, dual=False), g, y, dim % y.dim()).to(dtype)


def _plain(values: Sequence[Any]) -> list[Any]:
    return [whole_of(x) if is_dtensor(x) else x for x in values]


def _is_target(x: Any, classes: losses.Classes) -> Any:
    """A mask that is sharded as the classes of x are."""
    from torch.distributed.tensor import Replicate, Shard

    dim, mesh = classes.dim, x.device_mesh
    numbers = torch.arange(x.shape[dim], device=classes.target.device)
    numbers = numbers.view(*[1] * dim, -1, *[1] * (x.dim() - dim - 1))
    placements = [p if p == Shard(dim) else Replicate() for p in x.placements]
    return shared_out(numbers, mesh, placements) == shared_out(classes.target, mesh, ())


def _nll_loss(operator: Any, x: Any, *rest: Any) -> Any:
    target, weight, reduction, ignored = _plain(rest)
    classes = losses.Classes(x, target, weight, ignored)
    picked = x.masked_fill(~_is_target(x, classes), -math.inf).amax(classes.dim, True)
    results = operator(whole_of(picked).expand(x.shape), target, weight, reduction, ignored)
    return tuple(shared_out(result, x.device_mesh, ()) for result in results)


def _nll_loss_backward(operator: Any, g: Any, x: Any, *rest: Any) -> Any:
    g, target, weight, reduction, ignored = _plain([g, *rest[:4]])
    classes = losses.Classes(x, target, weight, ignored)
    gradients = shared_out(classes.gradients(g, reduction).to(x.dtype), x.device_mesh, ())
    return torch.where(_is_target(x, classes), gradients, gradients.new_zeros(()))


_OF_LOSS_PARALLEL: dict[str, Any] = {
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": _log_softmax_backward,
    "nll_loss_forward": _nll_loss,
    "nll_loss2d_forward": _nll_loss,
    "nll_loss_backward": _nll_loss_backward,
    "nll_loss2d_backward": _nll_loss_backward,
}
_NAMES = {*_BY_THEIR_RULES, *_IN_STAGES, *_OF_LOSS_PARALLEL}
