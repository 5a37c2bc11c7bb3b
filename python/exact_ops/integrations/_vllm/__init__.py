"""The vLLM plugin, which `load_format="exact_ops"` turns on. docs/guides/vllm.md is the guide.

vLLM schedules, and owns the cache. The model is transformers' own, so it asks for the ops of a
training pass. It and the sampler run in a block, and vLLM's bookkeeping outside it. A load format
is the switch because vLLM refuses one that it does not know, should the plugin be missing.
"""

from __future__ import annotations

from functools import wraps
from typing import Any

from ..._core.after_import import after_import
from .options import FORMATS, check_config, check_version, is_on


def _adapt_arguments(module: Any) -> None:
    create = module.EngineArgs.create_engine_config

    @wraps(create)
    def create_checked(arguments: Any, *args: Any, **kwargs: Any) -> Any:
        if arguments.load_format not in FORMATS:
            return create(arguments, *args, **kwargs)
        check_version()
        from vllm.config import CompilationMode, CUDAGraphMode

        compilation = arguments.compilation_config
        if compilation.mode is None:
            compilation.mode = CompilationMode.NONE
        if compilation.cudagraph_mode is None:
            compilation.cudagraph_mode = CUDAGraphMode.FULL_DECODE_ONLY
        config = create(arguments, *args, **kwargs)
        check_config(config)
        return config

    module.EngineArgs.create_engine_config = create_checked


def _adapt_config(module: Any) -> None:
    # The second runner samples in Triton kernels.
    if second := getattr(module.VllmConfig, "use_v2_model_runner", None):
        chosen = property(lambda config: not is_on(config) and second.fget(config))
        module.VllmConfig.use_v2_model_runner = chosen


def _register_loader(module: Any) -> None:
    from .loader import Loader

    for name in FORMATS:
        module.register_model_loader(name)(Loader)


def _adapt_runner(module: Any) -> None:
    initialize = module.GPUModelRunner.__init__  # a base of the other devices' too

    @wraps(initialize)
    def initialize_ours(runner: Any, *args: Any, **kwargs: Any) -> None:
        initialize(runner, *args, **kwargs)
        if is_on(runner.vllm_config):
            from .runner import take_over

            take_over(runner)

    module.GPUModelRunner.__init__ = initialize_ours


def register() -> None:
    """vLLM calls this in each of its processes, whether or not the plugin is turned on."""
    after_import("vllm.engine.arg_utils", _adapt_arguments)
    after_import("vllm.config.vllm", _adapt_config)
    after_import("vllm.model_executor.model_loader", _register_loader)
    after_import("vllm.v1.worker.gpu_model_runner", _adapt_runner)
