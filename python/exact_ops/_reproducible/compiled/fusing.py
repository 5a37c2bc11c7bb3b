"""Hands a traced graph to Inductor, which gets to fuse only what it cannot change.

Its own float arithmetic may contract, skip a rounding or lose a zero's sign, so torch's becomes
ours, whose lowerings a probe has checked. Ops that move values or compare them stay Inductor's.
All others call their eager kernels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Callable

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from ..._core import torch_private
from ..._core.numbers import NEGATIVE_ZERO
from ..._core.op import OPS
from ..._core.promotion import FLOATS
from ..._defs.formulas import ADDCMUL
from ..._transforms.integrations import join_those_in_use
from ..rules.table import aten

_INDUCTOR_SETTINGS = {
    "fallback_by_default": True,
    "use_pre_grad_passes": False,
    "use_joint_graph_passes": False,
    "pattern_matcher": False,
    "comprehensive_padding": False,
    "freezing": False,
}
_AUTOGRAD_SETTINGS = {
    "cse": False,  # it takes 0.0 and -0.0 for one
    "enable_autograd_cache": False,  # its key does not know the table
    "backward_pass_autocast": "off",  # as in eager code that calls backward outside autocast
}

_words = str.split
_MOVES = _words("""
    _to_copy _unsafe_view alias cat clone constant_pad_nd convert_element_type copy copy_ detach
    embedding empty empty_like empty_strided fill flip full full_like gather index index_copy
    index_put index_select iota lift_fresh_copy masked_fill new_empty new_full new_ones new_zeros
    ones ones_like repeat rev scalar_tensor select_backward select_scatter slice_backward
    slice_scatter stack t transpose tril triu unbind where zeros zeros_like
""")
# A zero that comes of these has 0 added by their rule.
_COMPARISONS = _words("""
    abs amax amin clamp clamp_max clamp_min eq ge gt le lt maximum minimum ne relu
""")
_OF_INTEGERS = _words("""
    add all any arange bitwise_and bitwise_not bitwise_or logical_and logical_not logical_or mul neg
    sub
""")
# Each as the operands of addcmul: a + b * c.
_AS_ADDCMUL: dict[str, Callable[..., tuple[Any, Any, Any]]] = {
    "add": lambda a, b: (a, b, 1),
    "sub": lambda a, b: (a, b, -1),
    "rsub": lambda a, b: (b, a, -1),
    "mul": lambda a, b: (-0.0, a, b),
    "neg": lambda a: (-0.0, a, -1),
    "convert_element_type": lambda a, dtype: (-0.0, a, 1),
}
_LOWERED = {NEGATIVE_ZERO, *(op.differentiable for op in OPS.values())}


def _tensors(*nodes: Any) -> list[Tensor]:
    values = torch_private.tree_leaves([x.meta.get("val") for x in nodes])
    return [x for x in values if isinstance(x, Tensor)]


def _added(like: Node, operator: Any, *args: Any, **kwargs: Any) -> Node:
    with like.graph.inserting_before(like), like.meta["val"].fake_mode:
        node = like.graph.call_function(operator, args, kwargs)
        values = torch.fx.map_arg(args, lambda x: x.meta["val"])
        node.meta["val"] = operator(*values, **kwargs)  # type: ignore[misc]
    return node


def _is_negative_zero(x: Any) -> bool:
    return isinstance(x, float) and x == 0 and math.copysign(1, x) < 0


def _make_exact(node: Node, name: str) -> None:
    result, inputs = node.meta["val"], _tensors(*node.all_input_nodes)
    if result.dtype not in FLOATS or len(inputs) < len(node.all_input_nodes):
        return
    if name == "convert_element_type":
        source = inputs[0].dtype
        if source not in FLOATS or source.itemsize < result.dtype.itemsize:
            return
    elif node.kwargs.get("alpha", 1) != 1 or any(x != 1 for x in node.args[2:]):
        return

    def operand(x: Any) -> Node:
        if isinstance(x, Node):
            return x
        if _is_negative_zero(x):
            return _added(node, NEGATIVE_ZERO, result.device)
        dtype = torch.float64 if isinstance(x, float) else torch.int64
        return _added(node, aten.full.default, [], x, dtype=dtype, device=result.device)

    operands = map(operand, (*_AS_ADDCMUL[name](*node.args[:2]), 1))
    node.args, node.kwargs = (*operands, result.dtype), {}
    node.target = ADDCMUL.differentiable


def _round_numbers(node: Node, dtype: torch.dtype) -> bool:
    """Inductor would keep them in float32. False if one is no safe constant for it."""

    def rounded(x: Any) -> Any:
        return torch.tensor(x, dtype=torch.float64).to(dtype).item() if type(x) is float else x

    numbers: list[Any] = [x for x in (*node.args, *node.kwargs.values()) if type(x) in (int, float)]
    if any(_is_negative_zero(rounded(x)) or 0 < abs(x) < 2.0**-126 for x in numbers):
        return False
    # bfloat16 holds every int up to 256.
    if any(type(x) is int and abs(x) > 256 for x in numbers) and not _is_shaped(node):
        return False
    node.args = tuple(map(rounded, node.args))
    node.kwargs = {name: rounded(x) for name, x in node.kwargs.items()}
    return True


def _is_shaped(node: Node) -> bool:
    """Whether its ints are positions, and not values."""
    return node.target in (
        aten.select_scatter.default,
        aten.slice_scatter.default,
        aten.embedding.default,
    )


def _may_fuse(node: Node, name: str) -> bool:
    operator: Any = node.target
    if operator not in torch_private.inductor_lowerings:
        return False
    if operator in _LOWERED or operator.is_view:
        return operator is not aten.view.dtype
    inputs, results = _tensors(*node.all_input_nodes), _tensors(node)
    dtypes = {x.dtype for x in (*inputs, *results)}
    if len({x.device for x in (*inputs, *results)}) > 1:
        return False
    if dtypes <= {torch.int64, torch.bool}:
        return name in (*_MOVES, *_COMPARISONS, *_OF_INTEGERS) and not any(
            isinstance(x, float) for x in node.args
        )
    floats = {dtype for dtype in dtypes if dtype.is_floating_point}
    if name == "convert_element_type":  # what is left of them widens, or has an integer side
        return dtypes <= FLOATS | {torch.bool}
    if len(floats) != 1 or not floats <= FLOATS:
        return False
    if name in _COMPARISONS and dtypes - floats <= {torch.bool}:
        return len(inputs) == len(node.all_input_nodes) and _round_numbers(node, *floats)
    if name in ("copy", "copy_", "cat") and dtypes != floats:
        return False
    return name in _MOVES and _round_numbers(node, *floats)


def _calls(module: GraphModule) -> list[tuple[Any, str]]:
    nodes = [x for x in module.graph.nodes if hasattr(x.target, "overloadpacket")]
    return [(x, x.target.overloadpacket.__name__) for x in nodes]


@torch_private.outside_modes
def _compile_traced(module: GraphModule, inputs: Sequence[Any], **options: Any) -> Any:
    join_those_in_use()
    for node, name in _calls(module):
        if name in _AS_ADDCMUL and node.target.namespace in ("aten", "prims"):
            _make_exact(node, name)
    for node, name in _calls(module):
        if _may_fuse(node, name):
            node.meta["custom"] = {"compile_with_inductor": {}}
    module.recompile()
    compiled = torch_private.compile_traced_graph(module, inputs, **options)
    if getattr(compiled, "current_callable", None):
        compiled.current_callable = torch_private.outside_modes(compiled.current_callable)
    return compiled


def compile_with_inductor(module: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
    """Traces it under the modes that are on, and compiles it outside them."""
    decompositions = {
        operator: steps
        for operator, steps in torch_private.inductor_decompositions().items()
        if getattr(operator, "overloadpacket", operator).__name__ in (*_MOVES, "arange", "clamp")
    }
    with torch_private.autograd_config.patch(_AUTOGRAD_SETTINGS):
        return torch_private.compile_with_inductor(
            module, inputs, _compile_traced, _INDUCTOR_SETTINGS, decompositions
        )
