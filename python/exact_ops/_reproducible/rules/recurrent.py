"""Recurrent layers"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from .fused_recurrence import Recipe, has_kernel, longest_run, run_fused
from .table import aten, for_each, replaced

_State = list[Tensor]


def _step(name: str, inputs: Tensor, state: _State, weight: Any, bias: Any) -> _State:
    """`inputs` have been through their own `linear`."""
    own = aten.linear(state[0], weight, bias)
    if name == "lstm":
        i, f, g, o = (inputs + own).chunk(4, -1)
        c = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
        return [o.sigmoid() * c.tanh(), c]
    if name == "gru":
        (r, z, n), (own_r, own_z, own_n) = inputs.chunk(3, -1), own.chunk(3, -1)
        n = (n + (r + own_r).sigmoid() * own_n).tanh()
        return [n + (z + own_z).sigmoid() * (state[0] - n)]
    return [(inputs + own).tanh() if name == "rnn_tanh" else (inputs + own).relu()]


@for_each(replaced, "gru_cell lstm_cell rnn_relu_cell rnn_tanh_cell")
def _cell(name: str, x: Tensor, state: Any, *parameters: Any) -> Any:
    """The equations of torch's manual, with a `linear` for the input and one for the state."""
    of_input, of_state, input_bias, state_bias = (*parameters, None, None)[:4]
    inputs, name = aten.linear(x, of_input, input_bias), name.removesuffix("_cell")
    state = _step(name, inputs, state if name == "lstm" else [state], of_state, state_bias)
    return tuple(state) if name == "lstm" else state[0]


def _direction(
    name: str, x: Tensor, sizes: list[int], state: _State, parameters: Sequence[Tensor], back: bool
) -> tuple[Tensor, _State]:
    of_input, of_state, *rest = parameters
    input_bias, state_bias = rest[:2] if len(rest) > 1 else (None, None)
    inputs, projection, outputs = (
        aten.linear(x, of_input, input_bias),
        rest[len(rest) // 2 * 2 :],
        [],
    )
    is_fused = not projection and has_kernel(sizes[0], inputs, of_state, state_bias, *state)
    most = longest_run(of_state) if is_fused else 1
    runs = []
    for size, steps in groupby(sizes) if is_fused else ((size, [size]) for size in sizes):
        count = len([*steps])
        runs += [(min(most, count - first), size) for first in range(0, count, most)]
    lengths = [count * size for count, size in runs]
    parts = [*zip(runs, inputs.split(lengths), x.split(lengths))]
    for (count, size), own, own_x in reversed(parts) if back else parts:
        first = [y[:size] for y in state]
        if is_fused:
            own, own_x = (y.unflatten(0, (count, size)) for y in (own, own_x))
            recipe = Recipe(_step, name, back, (own_x, of_input, input_bias))
            output, new = run_fused(
                recipe, own.flip(0) if back else own, first, of_state, state_bias
            )
            outputs.append((output.flip(0) if back else output).flatten(0, 1))
        else:
            new = _step(name, own, first, of_state, state_bias)
            if projection:
                new[0] = aten.linear(new[0], *projection)
            outputs.append(new[0])
        state = [torch.cat([y, old[size:]]) for y, old in zip(new, state)]
    return torch.cat(outputs[::-1] if back else outputs), state


@for_each(replaced, "gru lstm rnn_relu rnn_tanh")
def _layers(name: str, x: Tensor, *args: Any) -> tuple[Tensor, ...]:
    """The equations of torch's manual, with a `linear` for the input and one for the state."""
    is_packed = not isinstance(args[2], bool)
    first, parameters, _, layers, dropout, training, both_ways = args[is_packed:][:7]
    if is_packed:
        sizes = args[0].tolist()
    else:
        x = x.transpose(0, 1) if args[7] else x
        sizes, x = [x.shape[1]] * len(x), x.flatten(0, 1)
    first, directions = first if name == "lstm" else [first], 1 + both_ways
    each, last = len(parameters) // (layers * directions), []
    for layer in range(layers):
        x, outputs = aten.dropout(x, dropout, training and layer > 0), []
        for k in range(layer * directions, (layer + 1) * directions):
            own, state = parameters[k * each : (k + 1) * each], [y[k] for y in first]
            output, state = _direction(name, x, sizes, state, own, back=k % directions > 0)
            outputs.append(output)
            last.append(state)
        x = torch.cat(outputs, -1)
    if not is_packed:
        x = x.unflatten(0, (len(sizes), sizes[0]))
        x = x.transpose(0, 1) if args[7] else x
    return x, *map(torch.stack, zip(*last))
