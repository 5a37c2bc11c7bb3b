"""Process groups and DTensor."""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch import Tensor

from ..frames import caller_running
from .names import code_of


def handle_dtensor_op(operator: Any, handler: Any) -> None:
    """handler(operator, arguments, keywords) then runs in place of DTensor's own rules."""
    from torch.distributed.tensor import DTensor

    DTensor._op_dispatcher._custom_op_handlers[operator] = handler


def process_group_named(name: str) -> Any:
    return torch._C._distributed_c10d._resolve_process_group(name)  # type: ignore[arg-type]


def process_group_of(group: Any) -> Any:
    """From an operator's argument: a name, a boxed group or the group itself."""
    if isinstance(group, torch.ScriptObject):
        return torch.distributed.ProcessGroup.unbox(group)
    return process_group_named(group) if isinstance(group, str) else group


def timeout_of(group: Any) -> float:
    """In seconds."""
    return group._get_backend(group._device_types[0]).options._timeout.total_seconds()


def finished_work(results: list[Tensor]) -> Any:
    """What a c10d operator returns. Waiting for it orders a stream after the current one."""
    devices: Any = list({x.device for x in results if not x.is_cpu})
    future: Any = torch.futures.Future(devices=devices)
    future.set_result(results)
    return torch._C._distributed_c10d._create_work_from_future(future).boxed()  # type: ignore[attr-defined]


def is_coalescing(group: Any) -> bool:
    """Whether `_coalescing_manager` holds collectives back. Given a device, it does so until it
    has issued those that it collected."""
    collecting = group in torch.distributed.distributed_c10d._world.pg_coalesce_state
    manager = caller_running(code_of("torch.distributed.distributed_c10d:_coalescing_manager"))
    return collecting or bool(manager and manager.f_locals["device"])


def is_in_dtensor_factory() -> bool:
    """Such as torch.distributed.tensor.rand, which makes each shard as a plain tensor."""
    return "torch.distributed.tensor" in sys.modules and bool(
        caller_running(code_of("torch.distributed.tensor._api:_dtensor_init_helper"))
    )


def has_dtensor_handler(operator: Any) -> bool:
    from torch.distributed.tensor import DTensor

    return operator in DTensor._op_dispatcher._custom_op_handlers


def planned_placements(operator: Any, args: Any, kwargs: Any) -> list[Any] | None:
    """Those that DTensor would give each result, or None if it has no rule for the op."""
    from torch.distributed.tensor import DTensor

    dispatcher = DTensor._op_dispatcher
    call: Any = dispatcher.unwrap_to_op_info(operator, tuple(args), kwargs)
    try:
        dispatcher.sharding_propagator.propagate(call)
    except NotImplementedError:
        return None
    specs = call.output_sharding.output_spec
    specs = specs if isinstance(specs, (tuple, list)) else [specs]
    return [() if spec is None else spec.placements for spec in specs]
