"""Every private name of torch's that the package uses, so that a rename is fixed in one place.

Those of Dynamo, Inductor and AOTAutograd are loaded on first use. They change most often and take
seconds to import, and eager code must work without them.
"""

from __future__ import annotations

from pkgutil import resolve_name
from typing import Any, Callable

import torch
from torch._ops import HigherOrderOperator as HigherOrderOperator
from torch._ops import OpOverloadPacket as OpOverloadPacket
from torch._subclasses import FakeTensor as FakeTensor
from torch._subclasses import FakeTensorMode as FakeTensorMode
from torch.utils._contextlib import context_decorator as context_decorator
from torch.utils._pytree import tree_leaves as tree_leaves

from .autograd import *  # noqa: F403
from .compiler import *  # noqa: F403
from .distributed import *  # noqa: F403
from .modes import *  # noqa: F403
from .operators import *  # noqa: F403

MODULE_CALL = torch.nn.Module._call_impl.__code__


def wrap_in_torch(name: str, wrapper: Callable[[Any], Any]) -> None:
    module, _, path = name.partition(":")
    owner, _, attribute = path.rpartition(".")
    setattr(resolve_name(f"{module}:{owner}"), attribute, wrapper(resolve_name(name)))


TRUNC_NORMAL = "torch.nn.init:_no_grad_trunc_normal_"
FOREACH_DEVICES = [
    f"torch.optim.{module}:_get_foreach_kernels_supported_devices"
    for module in ("optimizer", "swa_utils")
]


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
    "unwrap_backend": "torch._dynamo.eval_frame:innermost_backend",
    "unwrap_by_attribute": "torch._dynamo.eval_frame:innermost_fn",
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


def innermost_backend(compiler: Any) -> Any:
    if torch.__version__ < "2.11.0.dev0":
        return __getattr__("unwrap_by_attribute")(compiler, "_torchdynamo_orig_backend")
    return __getattr__("unwrap_backend")(compiler)
