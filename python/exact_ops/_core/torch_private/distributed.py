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


def unfinished_work(results: list[Tensor]) -> tuple[Any, Any]:
    """What a c10d operator returns, and the future that finishes it."""
    devices: Any = list({x.device for x in results if not x.is_cpu})
    future: Any = torch.futures.Future(devices=devices)
    return torch._C._distributed_c10d._create_work_from_future(future).boxed(), future  # type: ignore[attr-defined]


def finished_work(results: list[Tensor]) -> Any:
    """Waiting for it orders a stream after the current one."""
    work, future = unfinished_work(results)
    future.set_result(results)
    return work


def is_called_by_reducer() -> bool:
    """Whether C++ code in a backward pass, as DDP's is, sent this op to the one dispatch mode."""
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != "__torch_dispatch__":
        frame = frame.f_back
    engine = code_of("torch.autograd.graph:_engine_run_backward")
    return bool(frame and frame.f_back and frame.f_back.f_code is engine)


def after_backward(callback: Any) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(callback)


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


def sharded_units(model: torch.nn.Module) -> list[Any]:
    """FSDP2's groups of parameters, each of which is gathered and reduced as one."""
    if (fsdp := sys.modules.get("torch.distributed.fsdp")) is None:
        return []
    states = [x._get_fsdp_state() for x in model.modules() if isinstance(x, fsdp.FSDPModule)]
    is_single = torch.__version__ < "2.12.0.dev0"
    units = ([x._fsdp_param_group] if is_single else x._fsdp_param_groups for x in states)
    return [*dict.fromkeys(unit for own in units for unit in own if unit)]


def unsharded_parameter(fsdp_parameter: Any) -> Tensor | None:
    """None before its first forward pass."""
    return getattr(fsdp_parameter, "_unsharded_param", None)


def set_gradient_dtype(fsdp_parameter: Any, dtype: torch.dtype | None) -> None:
    """torch 2.16 has autograd widen each gradient for the reduction. None restores that."""
    whole: Any = unsharded_parameter(fsdp_parameter)
    if whole is not None and hasattr(fsdp_parameter, "unsharded_grad_dtype"):
        whole.grad_dtype = dtype or fsdp_parameter.unsharded_grad_dtype


def rebuild_buckets(ddp: Any) -> None:
    """A collective that DDP makes once, in the forward pass after its first reduction."""
    if ddp.reducer._rebuild_buckets():
        ddp._has_rebuilt_buckets = True


def unsharded_shape(fsdp_parameter: Any) -> torch.Size:
    """Under tensor parallelism, that of this rank's part."""
    return fsdp_parameter._orig_size
