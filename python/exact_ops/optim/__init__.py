"""Adam and AdamW with the bits of torch's CUDA default, `foreach=True`, on every device."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Callable

import torch
from torch import Tensor

from .._core.torch_private import increment_versions, outside_graphs
from ._step import MOMENTS, Batch, Options, local_shards, run

__all__ = ["Adam", "AdamW"]

_PLAIN_TENSOR_TYPES = (torch.nn.Parameter, Tensor)
# Each of these selects another of torch's implementations. These values select the default one.
_IMPLEMENTATION_FLAGS = {"fused": None, "capturable": False, "differentiable": False}


def _number(name: str, value: Any) -> float:
    if isinstance(value, Tensor) and value.numel() != 1:
        raise ValueError(f"a tensor {name} must have one element, not {value.numel()}")
    number = value.item() if isinstance(value, Tensor) else value
    if isinstance(number, (str, bytes)) or not hasattr(number, "__float__") or math.isnan(number):
        raise ValueError(f"{name} must be a number, not {value!r}")
    return float(number)


def _read_options(group: dict[str, Any], refused: Iterable[str]) -> Options:
    for name in refused:
        if group[name]:
            raise ValueError(f"{name}=True cannot keep the bits of torch's default; leave it out")
    beta1, beta2 = (_number("beta", beta) for beta in group["betas"])
    if not (0 <= beta1 < 1 and 0 <= beta2 < 1):
        raise ValueError(f"betas must be at least 0 and below 1, not {(beta1, beta2)}")
    lr, eps, weight_decay = (_number(name, group[name]) for name in ("lr", "eps", "weight_decay"))
    flags = (bool(group[name]) for name in ("decoupled_weight_decay", "amsgrad", "maximize"))
    return Options(lr, beta1, beta2, eps, weight_decay, *flags)


def _first_state(param: Tensor, amsgrad: bool) -> dict[str, Tensor]:
    names = MOMENTS if amsgrad else MOMENTS[:2]
    dtype = torch.float64 if torch.get_default_dtype() is torch.float64 else torch.float32
    step = torch.zeros((), dtype=dtype, device="cpu")
    return {"step": step} | {name: torch.zeros_like(param) for name in names}


def _check_tensors(state: dict[str, Any]) -> None:
    for name in ("step", *MOMENTS):
        if name in state and not isinstance(state[name], Tensor):
            raise RuntimeError(f"{name} must be a tensor, not {type(state[name]).__name__}")


class Adam(torch.optim.Adam):
    """`torch.optim.Adam`, with the same bits on every device, in one pass over memory.

    It takes torch's arguments. `foreach` changes nothing; `fused`, `capturable` and
    `differentiable` raise if true. A step that raises leaves parameters and state as they were.
    """

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if isinstance(param_group, dict):
            try:
                _read_options(self.defaults | param_group, _IMPLEMENTATION_FLAGS)
            except ValueError as cause:
                raise ValueError(self._error_text(cause)) from None
        super().add_param_group(param_group)

    def state_dict(self) -> dict[str, Any]:
        for group in self.param_groups:
            group["capturable"] = False  # Dynamo sets it, and torch would resume with other bits
        return super().state_dict()

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A checkpoint of any of torch's implementations continues as one of the default.
        for group in state["param_groups"]:
            group.update(_IMPLEMENTATION_FLAGS)
        super().__setstate__(state)
        for group in self.param_groups:
            for param in group["params"]:
                if own := self.state.get(param):
                    wide = torch.promote_types(own["step"].dtype, torch.float32)
                    own["step"] = own["step"].to("cpu", wide)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Steps each parameter that has a gradient. Returns the closure's loss, if one is given."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._step_outside_graphs()
        return loss

    @outside_graphs  # torch's own step breaks the graph too
    def _step_outside_graphs(self) -> None:
        try:
            with torch.no_grad():
                self._step_all_or_none()
        except KeyError as name:
            raise RuntimeError(
                self._error_text(f"a parameter's state or group has no {name}")
            ) from None
        except (RuntimeError, ValueError) as error:
            error.args = (self._error_text(error),)
            raise

    def _step_all_or_none(self) -> None:
        # Dynamo itself sets `capturable` in any group that a compiled function touches.
        options = [_read_options(group, ("fused", "differentiable")) for group in self.param_groups]
        batches: dict[torch.device, Batch] = defaultdict(Batch)
        replaced = {}
        wrappers = []
        for index, group in enumerate(self.param_groups):
            amsgrad = options[index].amsgrad
            for param in group["params"]:
                grad = param.grad
                if grad is None:
                    continue
                state = self.state.get(param)
                if not state:
                    state = replaced[param] = _first_state(param, amsgrad)
                elif not isinstance(state["step"], Tensor):
                    _check_tensors(state)
                elif not state["step"].is_cpu:  # someone moved the whole state
                    state = replaced[param] = state | {"step": state["step"].cpu()}
                if type(param) not in _PLAIN_TENSOR_TYPES:
                    wrappers += [param, *(state[name] for name in MOMENTS if name in state)]
                    param, grad, state = local_shards(param, grad, state)
                batches[param.device].add(param, grad, state, index, amsgrad)
        try:
            run(batches, options)
        except RuntimeError:
            for state in self.state.values():  # only after a failure, to keep steps fast
                _check_tensors(state)
            raise
        increment_versions(wrappers)
        for param, state in replaced.items():
            self.state.setdefault(param, {}).update(state)

    def _error_text(self, cause: object) -> str:
        return f"exact_ops.optim.{'AdamW' if isinstance(self, AdamW) else 'Adam'}: {cause}"


class AdamW(Adam, torch.optim.AdamW):
    """`torch.optim.AdamW`, with the same bits on every device. See `Adam`."""
