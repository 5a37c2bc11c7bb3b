"""Every private name of torch's that the package uses, so that a rename is fixed in one place.

Those of Dynamo, Inductor and AOTAutograd are loaded on first use. They change most often and take
seconds to import, and eager code must work without them.
"""

from __future__ import annotations

from typing import Any

import torch
from torch._ops import HigherOrderOperator as HigherOrderOperator
from torch._ops import OpOverloadPacket as OpOverloadPacket
from torch._subclasses import FakeTensor as FakeTensor
from torch._subclasses import FakeTensorMode as FakeTensorMode
from torch.utils._contextlib import context_decorator as context_decorator
from torch.utils._pytree import tree_leaves as tree_leaves
from torch.utils._pytree import tree_map_only as tree_map_only

from .autograd import *  # noqa: F403
from .compiler import *  # noqa: F403
from .distributed import *  # noqa: F403
from .modes import *  # noqa: F403
from .names import *  # noqa: F403
from .names import find_in_torch
from .operators import *  # noqa: F403

MODULE_CALL = torch.nn.Module._call_impl.__code__


TRUNC_NORMAL = "torch.nn.init:_no_grad_trunc_normal_"
FOREACH_DEVICES = [
    f"torch.optim.{module}:_get_foreach_kernels_supported_devices"
    for module in ("optimizer", "swa_utils")
]
ADAM_STEPS = [f"torch.optim.adam:_{kind}_tensor_adam" for kind in ("single", "multi")]
# Under torch.use_deterministic_algorithms, torch.nn.functional calls these for a GPU's tensors.
DETERMINISTIC_UPSAMPLING = "torch._decomp.decompositions:_upsample_linear_vec"
DETERMINISTIC_PADDING = "torch._decomp.decompositions:_replication_pad"
DETERMINISTIC_POOLING = "torch._decomp.decompositions:max_pool3d_with_indices"  # from torch 2.13
UNWRAP_RESULTS_OF_TRANSFORM = "torch._functorch.eager_transforms:_undo_create_differentiable"
SET_DEFAULT_GROUP = "torch.distributed.distributed_c10d:_update_default_pg"
DISPATCH_HIGHER_ORDER = "torch._ops:HigherOrderOperator.dispatch"

_ON_FIRST_USE = {
    "CheckpointFrame": "torch.utils.checkpoint:_CheckpointFrame",
    "StopRecomputation": "torch.utils.checkpoint:_StopRecomputationError",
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
    "CachingCheckpointMode": "torch.utils.checkpoint:_CachingTorchDispatchMode",
    "RecomputingCheckpointMode": "torch.utils.checkpoint:_CachedTorchDispatchMode",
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
    return find_in_torch(_ON_FIRST_USE[name])


def innermost_backend(compiler: Any) -> Any:
    if torch.__version__ < "2.11.0.dev0":
        return __getattr__("unwrap_by_attribute")(compiler, "_torchdynamo_orig_backend")
    return __getattr__("unwrap_backend")(compiler)


def persistent_buffers(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Those of its state dict, whose hooks may communicate."""
    return {
        f"{path}.{name}".lstrip("."): buffer
        for path, module in model.named_modules()
        for name, buffer in module.named_buffers(recurse=False)
        if name not in module._non_persistent_buffers_set
    }


def is_for_export(callback: Any) -> bool:
    """Of what Dynamo calls for each frame."""
    return getattr(getattr(callback, "_torchdynamo_orig_backend", None), "_export", False)


def drop_workers(loader: Any) -> None:
    """A DataLoader with persistent workers then starts new ones."""
    loader._iterator = None
