"""Operators, their schemas and their kernels."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

import torch
from torch import _C

has_kernel = _C._dispatch_has_kernel_for_dispatch_key
operator_names = _C._dispatch_get_all_op_names

assert_on_device = torch._assert_async
check = torch._check
share_storage = _C._is_alias_of  # type: ignore[attr-defined]


def direct(operator: Any) -> Callable[..., Any]:
    """The operator without its search for `__torch_function__`, which costs as much as all of
    torch.div on small tensors."""
    return partial(_C._dispatch_call_boxed, operator._handle)


def argument_names(operator: Any) -> tuple[str, ...]:
    return tuple(argument.name for argument in operator._schema.arguments)


def mentions_tensors(operator: Any) -> bool:
    schema = operator._schema
    return any("Tensor" in str(x.type) for x in (*schema.arguments, *schema.returns))


def out_names(operator: Any) -> tuple[str, ...]:
    return tuple(argument.name for argument in operator._schema.arguments if argument.is_out)


def written_names(operator: Any) -> tuple[str, ...]:
    return tuple(
        x.name for x in operator._schema.arguments if x.alias_info and x.alias_info.is_write
    )


def written_tensors(operator: Any) -> tuple[tuple[int, str], ...]:
    """By position and name. Lists of tensors are left out."""
    arguments, written = enumerate(operator._schema.arguments), written_names(operator)
    return tuple((k, x.name) for k, x in arguments if x.name in written and str(x.type) == "Tensor")


def composite_kernel(operator: Any) -> Callable[..., Any]:
    """torch's C++ one. `decompose` prefers Python's, which depend on what has been imported."""
    return partial(operator._op_dk, torch.DispatchKey.CompositeImplicitAutograd)


def operator_behind(function: Any) -> Any:
    """That of a `torch.library.custom_op`. Anything else is returned as it is."""
    return getattr(function, "_opoverload", function)


def forget_kernels(operator: Any) -> None:
    """Makes the Python dispatcher read `py_kernels` again."""
    operator._dispatch_cache.clear()


def written_arguments(operator: Any, args: Any, kwargs: Any) -> list[Any]:
    given = dict(zip(argument_names(operator), args), **kwargs)
    return [given.get(name) for name in written_names(operator)]


def dispatch_below(key: Any, operator: Any, args: Any, kwargs: Any) -> Any:
    """Of a higher-order operator."""
    keys = torch._ops._compute_keyset(args, kwargs, operator.non_fallthrough_keys.remove(key))
    return operator.dispatch(keys.highestPriorityTypeId(), *args, **kwargs)


def script_function(name: str, graph: Any) -> Any:
    return _C._create_function_from_graph(name, graph)


def generator_id(generator: torch.Generator) -> int:
    return generator._cdata  # type: ignore[attr-defined]


def coo_parts(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The indices and the values, also if it is not coalesced."""
    return x._indices(), x._values()


def coo_tensor(indices: torch.Tensor, values: torch.Tensor, shape: Any) -> torch.Tensor:
    """Of indices that are known to be in range, in order and distinct."""
    return torch.ops.aten._sparse_coo_tensor_unsafe(
        indices, values, shape, dtype=values.dtype, device=values.device, is_coalesced=True
    )
