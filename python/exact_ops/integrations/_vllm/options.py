"""Which of vLLM's options the plugin covers."""

from __future__ import annotations

from importlib.metadata import version
from typing import Any, NoReturn

from ..._core.errors import NotReproducibleError
from .._paging import rotates_by_length

FORMATS = {"exact_ops": False, "exact_ops_fast": True}  # and whether each has fast=True
_TESTED_VERSION = "0.33."
_WEIGHTS = [{}, *({"autocast_from": name} for name in ("float32", "bfloat16", "float16"))]


def refuse(what: str) -> NoReturn:
    raise NotReproducibleError(f"exact_ops: the vLLM plugin does not cover {what}")


def is_on(config: Any) -> bool:
    return config.load_config.load_format in FORMATS


def is_fast(config: Any) -> bool:
    return FORMATS[config.load_config.load_format]


def check_version() -> None:
    if not version("vllm").startswith(_TESTED_VERSION):
        refuse(f"vLLM {version('vllm')}; it is tested with {_TESTED_VERSION}*")


def check_config(config: Any) -> None:
    from vllm import envs

    model, parallel, offload = config.model_config, config.parallel_config, config.offload_config
    extra, text = config.load_config.model_loader_extra_config, model.hf_text_config
    kinds = {*(getattr(text, "layer_types", None) or ())} - {"full_attention", "sliding_attention"}
    causes = {
        "quantization": model.quantization,
        "kv_cache_dtype": config.cache_config.cache_dtype != "auto",
        "enable_lora": config.lora_config,
        "speculative decoding": config.speculative_config,
        "pipeline_parallel_size": parallel.pipeline_parallel_size > 1,
        "data_parallel_size; start an engine for each replica": parallel.data_parallel_size > 1,
        "prefill_context_parallel_size": parallel.prefill_context_parallel_size > 1,
        "decode_context_parallel_size": parallel.decode_context_parallel_size > 1,
        "enable_expert_parallel": parallel.enable_expert_parallel,
        "enable_dbo": parallel.use_ubatching,
        "kv_transfer_config": config.kv_transfer_config,
        "weight_transfer_config": config.weight_transfer_config,
        "watermark_config": config.watermark_config,
        "offloading of weights": offload.uva.cpu_offload_gb or offload.prefetch.offload_group_size,
        "attention_backend": config.attention_config.backend,
        "a compilation mode": config.compilation_config.mode,
        "VLLM_BATCH_INVARIANT": envs.VLLM_BATCH_INVARIANT,
        "VLLM_USE_BREAKABLE_CUDAGRAPH": envs.VLLM_USE_BREAKABLE_CUDAGRAPH,
        "hf_overrides": model.hf_overrides,
        "disable_sliding_window": model.disable_sliding_window,
        "enable_prompt_embeds": model.enable_prompt_embeds,
        "enable_return_routed_experts": config.aux_output_config.enable_return_routed_experts,
        f"model_loader_extra_config {extra}": extra not in _WEIGHTS,
        f"{model.runner_type} models": model.runner_type != "generate",
        "multimodal models": model.is_multimodal_model,
        "encoder-decoder models": model.is_encoder_decoder,
        "latent attention": model.use_mla,
        "recurrent layers": model.is_hybrid or model.is_attention_free,
        f"layers of the kinds {sorted(kinds)}": kinds,
        "a rotary embedding that changes with the batch's length": rotates_by_length(text),
    }
    if cause := next((cause for cause, holds in causes.items() if holds), None):
        refuse(cause)
