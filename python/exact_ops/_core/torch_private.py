"""Every private name of torch's that the package uses, so that a rename is fixed in one place.

Those of Dynamo, Inductor and AOTAutograd are loaded on first use. They change most often and take
seconds to import, and eager code must work without them.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pkgutil import resolve_name
from typing import Any, Callable, TypeVar

import torch
from torch import _C, Tensor
from torch._functorch.utils import enable_single_level_autograd_function as allow_single_level
from torch._ops import HigherOrderOperator as HigherOrderOperator
from torch._ops import OpOverloadPacket as OpOverloadPacket
from torch._subclasses import FakeTensor as FakeTensor
from torch._subclasses import FakeTensorMode as FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction
from torch.overrides import _get_current_function_mode_stack, _pop_mode, _push_mode
from torch.utils._contextlib import context_decorator as context_decorator
from torch.utils._python_dispatch import TorchDispatchMode as _TorchDispatchMode
from torch.utils._python_dispatch import _disable_current_modes, _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_leaves as tree_leaves

_Function = TypeVar("_Function", bound=Callable[..., Any])

# What is watching this thread.
function_mode_is_on = _C._is_torch_function_mode_enabled
function_modes = _get_current_function_mode_stack
dispatch_modes = _get_current_dispatch_mode_stack
dispatch_mode_count = _C._len_torch_dispatch_stack
dispatch_mode_at = _C._get_dispatch_stack_at
functorch_is_active = _C._are_functorch_transforms_active
functorch_interpreter = _C._functorch.peek_interpreter_stack
any_autocast_is_on = _C._is_any_autocast_enabled
is_jit_tracing = _C._is_tracing
included_keys = _C._dispatch_tls_local_include_set
is_key_excluded = _C._dispatch_tls_is_dispatch_key_excluded

# Ways to stop it from watching.
push_function_mode, pop_function_mode = _push_mode, _pop_mode
push_dispatch_mode = _C._push_on_torch_dispatch_stack
pop_dispatch_mode = partial(_C._pop_torch_dispatch_stack, None)
without_dispatch_modes = _disable_current_modes
without_functorch = _C._DisableFuncTorch
without_keys = _C._ExcludeDispatchKeyGuard
without_torch_dispatch = _C._DisableTorchDispatch
without_torch_function = _C.DisableTorchFunction
inference_mode = _C._InferenceMode

# Autograd.
SingleLevelFunction = _SingleLevelFunction
single_level_functions_allowed = allow_single_level
compiled_autograd_key = torch.autograd.Function._compiled_autograd_key
any_requires_grad = _C._any_requires_grad
increment_versions = _C._increment_version
below_autograd = _C._AutoDispatchBelowAutograd
KEYS_AFTER_AUTOGRAD = _C._after_autograd_keyset
is_forward_grad_enabled = _C._is_fwd_grad_enabled
set_forward_grad_enabled = forward_ad._set_fwd_grad_enabled
current_autograd_node = _C._current_autograd_node
next_node_number = _C._autograd._get_sequence_nr
saved_tensor_hooks = partial(_C._autograd._top_saved_tensors_default_hooks, True)
is_zero_tensor = Tensor._is_zerotensor

# `reproducible()` turns this key on. It comes before autocast and autograd, has no kernels of
# torch's, and so costs nothing for an op that we register none for.
BLOCK_KEY_NAME = "TESTING_ONLY_GenericMode"
BLOCK_KEY = _C._dispatch_key_parse(BLOCK_KEY_NAME)
in_reproducible_block = partial(_C._dispatch_tls_is_dispatch_key_included, BLOCK_KEY)
with_key = _C._IncludeDispatchKeyGuard
has_kernel = _C._dispatch_has_kernel_for_dispatch_key
operator_names = _C._dispatch_get_all_op_names

assert_on_device = torch._assert_async
check = torch._check
# As torch.compiler.disable, which would import Dynamo. torch's optimizers use it too.
outside_graphs: Callable[[_Function], _Function] = getattr(
    torch, "_disable_dynamo", torch.compiler.disable
)


MODULE_CALL = torch.nn.Module._call_impl.__code__


def _skip_frames(function: Any) -> bool:
    """Tells Dynamo to compile neither it nor what it calls. False if this torch cannot."""
    try:
        frames = _C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    except (AttributeError, TypeError):
        return False
    return True


class TorchDispatchMode(_TorchDispatchMode):
    """One that is entered inside a mode that `stays_on_top` goes beneath it."""

    stays_on_top = False
    # Whether it runs the exact ops as they are, so that a call of one may go around it.
    passes_exact_ops = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """torch's wrapper for that imports Dynamo, and costs a microsecond on each op."""
        return not _skip_frames(cls.__torch_dispatch__)

    @contextmanager
    def _beneath_those_on_top(self) -> Iterator[None]:
        lifted = []
        for mode in reversed(dispatch_modes()):
            if mode is self or not getattr(mode, "stays_on_top", False):
                break
            lifted.append(pop_dispatch_mode())
        try:
            yield
        finally:
            for mode in reversed(lifted):
                push_dispatch_mode(mode)

    def __enter__(self) -> Any:
        with self._beneath_those_on_top():
            return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        with self._beneath_those_on_top():
            super().__exit__(*exception)


def node_number(node: Any) -> int:
    return node._sequence_nr()


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_in_custom_forward() -> bool:
    """Given that grad mode is off. Forward mode is off too in an autograd.Function's `forward`."""
    return not (is_forward_grad_enabled() or torch.is_inference_mode_enabled())


def has_wrapper(types: Iterable[Any]) -> bool:
    """Of the types that a dispatch mode is given. A tracer's own do not count."""
    return any(
        kind not in (FakeTensor, FunctionalTensor)
        and kind.__torch_dispatch__ is not _C._disabled_torch_dispatch_impl
        for kind in types
    )


def is_wrapper(tensor: Tensor) -> bool:
    """Whether it is a subclass with `__torch_dispatch__`."""
    return _C._dispatch_keys(tensor).has(torch.DispatchKey.Python)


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


def composite_kernel(operator: Any) -> Callable[..., Any]:
    """torch's C++ one. `decompose` prefers Python's, which depend on what has been imported."""
    return partial(operator._op_dk, torch.DispatchKey.CompositeImplicitAutograd)


def operator_behind(function: Any) -> Any:
    """That of a `torch.library.custom_op`. Anything else is returned as it is."""
    return getattr(function, "_opoverload", function)


def view_base(tensor: Tensor) -> Tensor | None:
    return tensor._base


def wrap_in_torch(name: str, wrapper: Callable[[Any], Any]) -> None:
    module, _, path = name.partition(":")
    owner, _, attribute = path.rpartition(".")
    setattr(resolve_name(f"{module}:{owner}"), attribute, wrapper(resolve_name(name)))


COMPILE_DECORATOR = "torch._dynamo.eval_frame:_TorchDynamoContext.__call__"
FRAME_CONVERTER = "torch._dynamo.convert_frame:CatchErrorsWrapper.__call__"
TRUNC_NORMAL = "torch.nn.init:_no_grad_trunc_normal_"
FOREACH_DEVICES = [
    f"torch.optim.{module}:_get_foreach_kernels_supported_devices"
    for module in ("optimizer", "swa_utils")
]


def forget_kernels(operator: Any) -> None:
    """Makes the Python dispatcher read `py_kernels` again."""
    operator._dispatch_cache.clear()


def as_fake(tensor: Tensor) -> Tensor:
    """For the graph that is being compiled."""
    return torch._guards.detect_fake_mode().from_tensor(tensor, static_shapes=True)  # type: ignore[union-attr]


def new_input(graph: torch.fx.Graph, name: str) -> torch.fx.Node:
    """Of a graph of Dynamo's, which has no guard for it."""
    node = graph.placeholder(name)
    node._dynamo_source = None  # type: ignore[attr-defined]
    return node


def is_fx_symbolic_tracing() -> bool:
    """True under torch.fx.symbolic_trace, but not under make_fx, which traces operators."""
    return torch.fx._symbolic_trace.is_fx_symbolic_tracing() and not is_tracing_operators()


def is_tracing_operators() -> bool:
    key = _C._TorchDispatchModeKey.PROXY
    return bool(_C._get_dispatch_mode(key) or torch._ops._get_dispatch_mode_pre_dispatch(key))


def has_imported_dynamo() -> bool:
    return "torch._dynamo" in sys.modules


# Each call of a compiled function begins with this one, which takes its compiler.
ENTER_COMPILED = "torch._dynamo.eval_frame:_callback_from_stance"


def _caller(name: str) -> Any:
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != name:
        frame = frame.f_back
    return frame


def compiled_call() -> Any:
    """The frame of the innermost call of a compiled function, or None."""
    return _caller("compile_wrapper")


def is_in_compiler() -> bool:
    return has_imported_dynamo() and torch._guards.TracingContext.try_get() is not None


def run_while_tracing(function: _Function) -> _Function:
    """As torch.compiler.assume_constant_result, which would import Dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def only_inlined(function: _Function) -> _Function:
    """Keeps a call that runs eagerly, between two graphs, from becoming a graph of its own."""
    _skip_frames(function)  # without it, results are the same
    return function


def forget_overridable_functions() -> None:
    """Makes Dynamo read torch.overrides.get_overridable_functions() again."""
    module = sys.modules.get("torch._dynamo.variables.torch")
    with suppress(AttributeError):  # not imported yet, or it no longer keeps a copy
        module.get_overridable_functions.cache_clear()  # type: ignore[union-attr]


_ON_FIRST_USE = {
    "CheckpointFrame": "torch.utils.checkpoint:_CheckpointFrame",
    "allowing_side_effects": (
        "torch._dynamo.utils:_disable_side_effect_safety_checks_for_current_subtracer"
    ),
    "AliasingCheckMode": (
        "torch._functorch._aot_autograd.runtime_wrappers:_AnalyzeCustomOpInputOutputMode"
    ),
    "autograd_config": "torch._functorch.config",
    "dynamo_config": "torch._dynamo.config",
    "DynamoError": "torch._dynamo.exc:TorchDynamoException",
    "ConvertFrameReturn": "torch._dynamo.types:ConvertFrameReturn",
    "innermost_backend": "torch._dynamo.eval_frame:innermost_backend",
    "modes_keep_dynamo_out": (
        "torch.utils._python_dispatch:is_in_any_mode_without_ignore_compile_internals"
    ),
    "compile_with_inductor": "torch._inductor.compile_fx:compile_fx",
    "compile_traced_graph": "torch._inductor.compile_fx:compile_fx_inner",
    "inductor_decompositions": "torch._inductor.decomposition:select_decomp_table",
    "inductor_config": "torch._inductor.config",
    "inductor_cache_dir": "torch._inductor.runtime.cache_dir_utils:cache_dir",
    "inductor_lowerings": "torch._inductor.lowering:lowerings",
    "inductor_ops": "torch._inductor.virtualized:ops",
    "inductor_state": "torch._inductor.virtualized:V",
    "Pointwise": "torch._inductor.ir:Pointwise",
    "broadcast_boxes": "torch._inductor.lowering:broadcast_tensors",
    "fallback_handler": "torch._inductor.lowering:fallback_handler",
    "maybe_copy_cpu_scalar": "torch._inductor.lowering:maybe_copy_cpu_scalar",
    "register_lowering": "torch._inductor.lowering:register_lowering",
    "run_and_get_code": "torch._inductor.utils:run_and_get_code",
}


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(name)
    try:
        return resolve_name(_ON_FIRST_USE[name])
    except (AttributeError, ImportError) as error:
        raise ImportError(f"torch {torch.__version__} has no {_ON_FIRST_USE[name]}") from error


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
    manager = _caller("_coalescing_manager")
    return collecting or bool(manager and manager.f_locals.get("device"))


def is_in_dtensor_factory() -> bool:
    """Such as torch.distributed.tensor.rand, which makes each shard as a plain tensor."""
    return "torch.distributed.tensor" in sys.modules and bool(_caller("_dtensor_init_helper"))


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


def written_arguments(operator: Any, args: Any, kwargs: Any) -> list[Any]:
    given = dict(zip(argument_names(operator), args), **kwargs)
    return [given.get(name) for name in written_names(operator)]
