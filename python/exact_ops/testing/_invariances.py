"""Which invariances a model has in the block. Each op has them all, but a model's own code may ask
for other ops when its batch, padding or cache changes."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._accumulating.seeds import seeded
from .._core.torch_private import tree_leaves, tree_map_only
from .._reproducible.block import running_block
from .._reproducible.context import reproducible
from ._activations import Align, NotApplicableError, Pass, first_difference, recording

_NAME = "exact_ops.testing.invariances"
_PADDING, _DECODED = 3, 4
# What was varied, the reference pass, the other one, and how to line them up.
_Trials = Iterator[tuple[str, Pass, Pass, Align]]


@dataclass(frozen=True)
class Invariance:
    """`holds` is None where it does not apply. `module` is a name from `named_modules()`."""

    holds: bool | None
    module: str | None = None
    detail: str = ""

    def __str__(self) -> str:
        return "holds" if self.holds else self.detail


class Invariances(dict[str, Invariance]):
    """By name. True if none breaks."""

    def __bool__(self) -> bool:
        return all(own.holds is not False for own in self.values())

    def __str__(self) -> str:
        return "\n".join(f"{name}: {own}" for name, own in self.items())


def _whole(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor] | None:
    return (a, b) if a.shape == b.shape else None


def _part_of(length: int, start: int, count: int, a: Tensor, b: Tensor) -> Any:
    """b has some of the `length` samples or tokens that a has."""
    dims = [d for d in range(a.dim()) if a.shape[d] != b.shape[d]]
    if any((a.shape[d], b.shape[d]) != (length, count) for d in dims):
        return None
    for d in dims:
        a = a.narrow(d, start, count)
    return a, b


def _swapped(align: Align, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor] | None:
    return align(b, a)


class _Subject:
    def __init__(self, model: torch.nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        self.model, self.inputs = model, (args, kwargs)
        self.tensors = [x for x in tree_leaves(self.inputs) if isinstance(x, Tensor) and x.dim()]
        self.parameters = inspect.signature(model.forward).parameters
        self.buffers = [(x, x.clone()) for x in model.buffers()]

    def passes(self, call: Any, inputs: Any, mode: Any = torch.no_grad) -> list[Pass]:
        devices = {x.device for x in self.tensors}
        try:
            with seeded(0, devices), mode(), recording(self.model) as passes:
                call(*inputs[0], **inputs[1])
        finally:
            for buffer, before in self.buffers:
                buffer.detach().copy_(before)
        return passes

    def run(self, inputs: Any, mode: Any = torch.no_grad) -> Pass:
        return self.passes(self.model, inputs, mode)[0]

    def by_sample(self, change: Any) -> Any:
        size = len(self.tensors[0])
        return tree_map_only(
            Tensor, lambda x: change(x) if x.shape[:1] == (size,) else x, self.inputs
        )

    def batch(self) -> _Trials:
        size, inputs = len(self.tensors[0]), self.inputs
        if size == 1:
            size, inputs = 2, self.by_sample(lambda x: torch.cat([x, x.flip(-1)]))
        together = self.run(inputs)
        for k in sorted({0, len(self.tensors[0]) - 1}):
            alone = self.run(self.by_sample(lambda x, k=k: x[k : k + 1]))
            yield f"sample {k} alone", together, alone, partial(_part_of, size, k, 1)

    def layout(self) -> _Trials:
        def restrided(order: Any, x: Tensor) -> Tensor:
            dims = order([*range(x.dim())])
            return x.permute(dims).contiguous().movedim([*range(x.dim())], dims)

        given = self.run(self.inputs)
        orders = {
            "reversed strides": lambda d: d[::-1],
            "channels last": lambda d: d[:1] + d[2:] + d[1:2],
        }
        for name, order in orders.items():
            inputs = tree_map_only(Tensor, partial(restrided, order), self.inputs)
            yield name, given, self.run(inputs), _whole

    def grad_mode(self) -> _Trials:
        with_gradients = self.run(self.inputs, torch.enable_grad)
        for mode in (torch.no_grad, torch.inference_mode):
            yield mode.__name__, with_gradients, self.run(self.inputs, mode), _whole

    def sequence(self) -> dict[str, Any]:
        """The first sample without its padding."""
        args, kwargs = self.by_sample(lambda x: x[:1])
        inputs = dict(zip(self.parameters, args)) | kwargs
        if "input_ids" not in inputs:
            raise NotApplicableError("it is given no input_ids")
        for name in ("labels", "position_ids"):
            inputs.pop(name, None)
        shape = inputs["input_ids"].shape
        mask = inputs.setdefault("attention_mask", torch.ones_like(inputs["input_ids"]))
        if mask.shape != shape:
            raise NotApplicableError("its attention_mask is not shaped like its input_ids")
        return self.by_token(inputs, lambda x: x[:, mask[0] != 0])

    @staticmethod
    def by_token(inputs: dict[str, Any], change: Any) -> dict[str, Any]:
        names = ("input_ids", "attention_mask", "token_type_ids")
        return {name: change(x) if name in names else x for name, x in inputs.items()}

    def is_causal(self) -> bool:
        generates = getattr(self.model, "can_generate", bool)()
        return generates and not self.model.config.is_encoder_decoder  # type: ignore[union-attr]

    def padding(self) -> _Trials:
        def run(inputs: dict[str, Any]) -> Pass:
            if self.is_causal() and "position_ids" in self.parameters:
                positions = (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)
                inputs = inputs | {"position_ids": positions}
            return self.run(((), inputs))

        if "attention_mask" not in self.parameters:
            raise NotApplicableError("it takes no attention_mask")
        inputs = self.sequence()
        unpadded, length = run(inputs), inputs["input_ids"].shape[1]
        for side, start in [("right", 0), *[("left", _PADDING)] * self.is_causal()]:
            padded = self.by_token(inputs, partial(functional.pad, pad=(start, _PADDING - start)))
            align = partial(_swapped, partial(_part_of, length + _PADDING, start, length))
            yield f"padding on the {side}", unpadded, run(padded), align

    def decode(self) -> _Trials:
        if not getattr(self.model, "can_generate", bool)():
            raise NotApplicableError("it has no generate method")
        inputs = self.sequence() if self.is_causal() else self.by_sample(lambda x: x[:1])[1]
        name = "input_ids" if self.is_causal() else "decoder_input_ids"
        if name not in inputs or inputs[name].shape[1] < 3:
            raise NotApplicableError(f"it needs {name} of 3 tokens or more")
        tokens, length = inputs[name], inputs[name].shape[1]
        prompt = max(length - _DECODED, 2)

        def force(so_far: Tensor, scores: Tensor) -> Tensor:
            following = tokens[:, min(so_far.shape[1], length - 1), None]
            return torch.full_like(scores, -torch.inf).scatter(1, following, 0)

        cut = [name, *["attention_mask", "token_type_ids"] * self.is_causal()]
        start = {own: x[:, :prompt] if own in cut else x for own, x in inputs.items()}
        start |= {"max_new_tokens": length - prompt + 1, "logits_processor": [force]}
        start |= {"do_sample": False, "num_beams": 1, "use_cache": True, "eos_token_id": None}
        if not self.is_causal():  # or `generate` would put another token first
            start["decoder_start_token_id"] = int(tokens[0, 0])
        whole, steps = self.run(((), inputs)), self.passes(self.model.generate, ((), start))
        if not steps:
            raise NotApplicableError("its generate method does not call it")
        for last, step in enumerate(steps, prompt - 1):
            yield f"token {last} in generate", whole, step, partial(_step_of, length, last)


def _step_of(length: int, last: int, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor] | None:
    """A step has its last token, or all up to that one."""
    return _part_of(length, last, 1, a, b) or _part_of(length, 0, last + 1, a, b)


def _unwrapped(model: torch.nn.Module) -> tuple[str, torch.nn.Module]:
    """The transformers model to which a wrapper, such as PEFT's, passes on `generate`."""
    inner = (own for own in model.named_modules() if hasattr(type(own[1]), "can_generate"))
    return next(inner, ("", model)) if hasattr(model, "can_generate") else ("", model)


def _judge(model: torch.nn.Module, prefix: str, trials: _Trials) -> Invariance:
    for varied, reference, other, align in trials:
        if (name := first_difference(reference, other, align)) is not None:
            name = f"{prefix}.{name}".strip(".")
            kind = type(model.get_submodule(name)).__name__
            return Invariance(
                False, name, f"breaks in {name or 'the model'} ({kind}), for {varied}"
            )
    return Invariance(True)


def invariances(model: torch.nn.Module, inputs: Any) -> Invariances:
    """Says whether a sample's outputs keep their bits across batch, padding, layout, grad mode and
    decode, and names the module where each first breaks.

    `inputs` is a tensor, a tuple of arguments or a mapping of keywords, with samples along the
    first dimension. It runs in the block that it is called in, or else in `reproducible()`.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"{_NAME}: model must be a Module, not {type(model).__name__}")
    args = inputs if isinstance(inputs, (tuple, list)) else (inputs,)
    subject = _Subject(model, *(((), {**inputs}) if isinstance(inputs, Mapping) else (args, {})))
    if not subject.tensors or not subject.tensors[0].numel():
        raise ValueError(f"{_NAME}: inputs must hold a tensor with at least one sample")
    path, unwrapped = _unwrapped(model)
    inner = _Subject(unwrapped, *subject.inputs) if path else subject
    checks = {
        "batch": ("", subject.batch()),
        "padding": (path, inner.padding()),
        "layout": ("", subject.layout()),
        "grad mode": ("", subject.grad_mode()),
        "decode": (path, inner.decode()),
    }
    found = Invariances()
    with nullcontext() if running_block() else reproducible():
        subject.run(subject.inputs)  # an error here is the caller's
        for name, (prefix, trials) in checks.items():
            try:
                found[name] = _judge(model, prefix, trials)
            except NotApplicableError as cause:
                found[name] = Invariance(None, detail=f"not checked, as {cause}")
            except (RuntimeError, ValueError, IndexError) as error:
                found[name] = Invariance(False, detail=f"raises {type(error).__name__}: {error}")
    return found
