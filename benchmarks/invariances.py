"""Finds what a contestant's results depend on, by comparing their bits."""

from __future__ import annotations

import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor

from contestants import Contestant

_TOKENS_ELSEWHERE = 64  # few, as some contestants are very slow on the CPU


def _share_different(a: Tensor, b: Tensor) -> float:
    """Of the elements. It is worked out on the CPU, by ops that no contestant replaces there."""
    bits = {2: torch.int16, 4: torch.int32}[a.element_size()]
    return int((a.cpu().view(bits) != b.cpu().view(bits)).count_nonzero()) / a.numel()


@torch.no_grad()
def _logits(contestant: Contestant, model: Any, tokens: Tensor) -> Tensor:
    with contestant.block():
        return contestant.wrap(model)(tokens).logits


def _run_to_run(contestant: Contestant, model: Any, tokens: Tensor) -> float:
    runner = contestant.wrap(model)

    def logits_and_gradients() -> Tensor:
        with contestant.block():
            result = runner(tokens, labels=tokens, use_cache=False)
            gradients = torch.autograd.grad(result.loss, list(model.parameters()))
        return torch.cat([x.detach().flatten() for x in (result.logits, *gradients)])

    return _share_different(logits_and_gradients(), logits_and_gradients())


@torch.no_grad()
def _decoded(contestant: Contestant, model: Any, tokens: Tensor) -> Tensor:
    with contestant.block():
        runner = contestant.wrap(model)
        cache = runner(tokens[:, :-1], use_cache=True).past_key_values
        return runner(tokens[:, -1:], past_key_values=cache).logits


def _on_threads(count: int, contestant: Contestant, model: Any, tokens: Tensor) -> Tensor:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        return _logits(contestant, model, tokens)
    finally:
        torch.set_num_threads(before)


def names(device: torch.device) -> list[str]:
    last = "thread count" if device.type == "cpu" else "CPU against GPU"
    return ["run to run", "batch size", "prefill against decode", last]


def shares_different(contestant: Contestant, model: Any, tokens: Tensor) -> dict[str, float]:
    """For each of `names`, the share of logits that differ. Run to run, gradients count too."""
    logits = partial(_logits, contestant, model)
    whole, start = logits(tokens), tokens[:1, :_TOKENS_ELSEWHERE]
    if tokens.is_cpu:
        here, elsewhere = (_on_threads(count, contestant, model, start) for count in (1, 4))
    else:
        here, elsewhere = logits(start), _logits(contestant, _on_cpu(model), start.cpu())
    shares = [
        _run_to_run(contestant, model, tokens),
        # Libraries choose other kernels for few rows, so sequences of one token are tried too.
        max(_share_different(logits(x[:1]), logits(x)[:1]) for x in (tokens, tokens.view(-1, 1))),
        _share_different(_decoded(contestant, model, tokens), whole[:, -1:]),
        _share_different(here, elsewhere),
    ]
    return dict(zip(names(tokens.device), shares))


def _on_cpu(model: Any) -> Any:
    return copy.deepcopy(model).cpu()


def relative_error(contestant: Contestant, model: Any, tokens: Tensor) -> float:
    """Of the logits, beside the same model's in float64, in the 2-norm."""
    wanted = _logits(Contestant("torch"), copy.deepcopy(model).double(), tokens)
    return float((_logits(contestant, model, tokens) - wanted).norm() / wanted.norm())
