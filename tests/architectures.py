"""Tiny models of any transformers architecture, made by shrinking its default configuration.

`python tests/architectures.py` tries them all, and prints the digests of those that plain torch can
run so.
"""

import inspect
import json
import sys
import warnings

import torch
import transformers
from torch.utils._pytree import tree_leaves
from transformers.models.auto import modeling_auto

import exact_ops

MOST_PARAMETERS = 2_000_000
# The fields of a configuration that take each value.
_FIELDS = {
    0: "pad_token_id pad_index decoder_start_token_id",
    1: """
        bos_token_id n_group topk_group n_shared_experts first_k_dense_replace mamba_n_groups
        n_groups num_mem_blocks
    """,
    2: """
        eos_token_id num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers
        depth num_decoder_layers num_encoder_layers num_attention_heads num_heads n_head n_heads
        encoder_attention_heads decoder_attention_heads num_key_value_heads num_experts_per_tok
        moe_topk linear_num_key_heads linear_num_value_heads num_conv_pos_embedding_groups
        sep_token_id num_codevector_groups index_n_heads num_kv_heads
    """,
    4: """
        num_experts num_local_experts n_routed_experts moe_num_experts mamba_n_heads mamba_num_heads
        chunk_size mamba_chunk_size num_conv_pos_embeddings time_step_rank mamba_dt_rank
    """,
    8: """
        qk_rope_head_dim qk_nope_head_dim state_size mamba_d_state ssm_state_size patch_size
        rotary_dim sliding_window num_queries decoder_n_points
    """,
    16: """
        head_dim d_kv d_head v_head_dim kv_lora_rank q_lora_rank linear_key_head_dim
        linear_value_head_dim mamba_d_head mamba_head_dim kv_channels attention_head_dim
        num_mel_bins global_head_dim
    """,
    32: """
        hidden_size d_model n_embd embed_dim embedding_size emb_dim dim word_embed_proj_dim
        projection_dim image_size pooler_hidden_size output_hidden_size attention_hidden_size
        lru_width d_embed decoder_hidden_size mask_feature_size feature_size encoder_hidden_dim
        hidden_dim max_source_positions proj_codevector_dim codevector_dim
        hidden_size_per_layer_input
    """,
    64: """
        intermediate_size ffn_dim d_ff n_inner encoder_ffn_dim decoder_ffn_dim moe_intermediate_size
        d_inner shared_expert_intermediate_size shared_intermediate_size ffn_hidden_size dff
        mamba_d_ssm decoder_intermediate_size dim_feedforward encoder_feedforward_dim
        intermediate_size_mlp expert_ffn_hidden_size dense_intermediate_size
    """,
    128: """
        vocab_size max_position_embeddings n_positions decoder_vocab_size src_vocab_size
        tgt_vocab_size vocab_size_per_layer_input entity_vocab_size max_target_positions
    """,
}
SMALL = {field: value for value, fields in _FIELDS.items() for field in fields.split()}
# Some default configurations leave these out.
_NEEDED = {
    "head_dim",
    "num_key_value_heads",
    "num_experts_per_tok",
    "n_routed_experts",
    "vocab_size",
}
BY_STAGE = {
    **dict.fromkeys(["hidden_sizes", "conv_dim", "embed_dims", "embed_dim", "tdnn_dim"], 16),
    **{"depths": 1, "num_heads": 2, "num_attention_heads": 2},
}
_SWIN = {
    "model_type": "swin",
    "embed_dim": 8,
    "depths": [1] * 4,
    "num_heads": [1] * 4,
    "window_size": 2,
}
_RESNET = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [16] * 4, "depths": [1] * 4}
_STAGES = ["stage1", "stage2", "stage3", "stage4"]
_SERIES = {"prediction_length": 4, "lags_sequence": [1, 2], "num_time_features": 1}
# What the table cannot guess.
OWN = {
    "deformable_detr": {"backbone_config": _RESNET | {"out_features": _STAGES[1:]}},
    "detr": {"backbone_config": _RESNET | {"out_features": _STAGES[3:]}},
    "mask2former": {"backbone_config": _SWIN | {"out_features": _STAGES}},
    "rt_detr": {"encoder_in_channels": [16] * 3, "decoder_in_channels": [32] * 3},
    "rt_detr_v2": {"encoder_in_channels": [16] * 3, "decoder_in_channels": [32] * 3},
    **{name: {"patch_size": 1, "window_size": 2} for name in ("swin", "swinv2", "donut-swin")},
    **{name: {"patch_size": 1} for name in ("convnext", "convnextv2")},
    **{name: {"depth_multiplier": 0.25} for name in ("mobilenet_v1", "mobilenet_v2")},
    "codegen": {"n_head": 4},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "yolos": {"image_size": [32, 32]},
    "mamba2": {"num_heads": 4},
    "time_series_transformer": _SERIES,
    "informer": _SERIES,
    "autoformer": _SERIES | {"label_length": 2, "moving_average": 3},
}
HEADS = {
    **modeling_auto.MODEL_MAPPING_NAMES,
    **modeling_auto.MODEL_FOR_CTC_MAPPING_NAMES,
    "time_series_transformer": "TimeSeriesTransformerForPrediction",
    "informer": "InformerForPrediction",
    "autoformer": "AutoformerForPrediction",
}


def shrunk(config):
    """The arguments of a small configuration of this kind."""
    small = {"use_cache": False} if hasattr(config, "use_cache") else {}
    for field, value in config.to_dict().items():
        own = getattr(config, field, None)
        if isinstance(own, transformers.PreTrainedConfig):
            small[field] = shrunk(own) | {"model_type": own.model_type}
            if getattr(own, "out_features", None):
                small[field]["out_features"] = own.out_features
        elif field in SMALL and (type(value) is int or (value is None and field in _NEEDED)):
            small[field] = SMALL[field]
        elif isinstance(value, (list, tuple)) and field in BY_STAGE:
            small[field] = [BY_STAGE[field]] * len(value)
        elif field in ("layer_types", "mlp_layer_types") and isinstance(value, list):
            small[field] = [*dict.fromkeys(value), value[0]][:2]
    if "qk_rope_head_dim" in small and "head_dim" in small:
        small["head_dim"] = small["qk_rope_head_dim"]
    return small


def build(name):
    head = HEADS[name]
    kind = getattr(transformers, head if isinstance(head, str) else head[0])
    config_class = transformers.CONFIG_MAPPING[name]
    own = OWN.get(name, {})
    small = shrunk(config_class(**{k: x for k, x in own.items() if k != "num_heads"})) | own
    if "prediction_length" in own:
        del small["feature_size"]  # which follows from the others
    return kind(config_class(**small))


def inputs_of(model):
    config, wanted = model.config, inspect.signature(model.forward).parameters
    tokens, images = torch.randint(3, 100, [2, 12]), getattr(config, "vision_config", config)
    side = getattr(images, "image_size", None) or 64
    side = [side] * 2 if isinstance(side, int) else list(side)
    main = (
        model.main_input_name
        if isinstance(model.main_input_name, str)
        else model.main_input_name[0]
    )
    if "past_time_features" in wanted:
        length = config.context_length + 2
        return {
            "past_values": torch.randn(2, length),
            "past_time_features": torch.randn(2, length, 1),
            "past_observed_mask": torch.ones(2, length),
            "future_values": torch.randn(2, 4),
            "future_time_features": torch.randn(2, 4, 1),
        }
    makers = {
        "input_ids": lambda: tokens,
        "pixel_values": lambda: torch.randn(2, getattr(images, "num_channels", 3), *side),
        "input_values": lambda: torch.randn(2, 4000),
        "input_features": lambda: (
            torch.randn(2, 16, 64) if config.is_encoder_decoder else torch.randn(2, 64, 16)
        ),
    }
    inputs = {main: makers[main]()}
    if "return_loss" in wanted and "pixel_values" in wanted:  # a model of two towers
        inputs |= {"input_ids": tokens, "pixel_values": makers["pixel_values"]()}
    if "decoder_input_ids" in wanted:
        inputs["decoder_input_ids"] = tokens[:, :7]
    if "ForCTC" in type(model).__name__:
        inputs["labels"] = tokens[:, :3] % 20 + 1
        inputs["attention_mask"] = torch.ones(inputs[main].shape[:2], dtype=torch.int64)
    return inputs


def outcome(name, device, dtype):
    """The outputs of a training pass, and the gradients."""
    torch.manual_seed(0)
    transformers.set_seed(0)  # some models draw with NumPy
    model = build(name).train()
    inputs = {
        k: x.to(device, dtype if x.is_floating_point() else None)
        for k, x in inputs_of(model).items()
    }
    outputs = model.to(device, dtype)(**inputs)
    tracked = [x for x in tree_leaves(dict(outputs)) if torch.is_tensor(x) and x.requires_grad]
    parameters = [x for x in model.parameters() if x.requires_grad]
    slopes = [torch.randn_like(x) for x in tracked]
    return [*tracked, *torch.autograd.grad(tracked, parameters, slopes, materialize_grads=True)]


def digest_of(name, device, fast):
    with warnings.catch_warnings(), exact_ops.reproducible(fast=fast):
        warnings.simplefilter("ignore")
        return exact_ops.digest(outcome(name, device, torch.bfloat16 if fast else torch.float32))[
            :16
        ]


def runs_in_torch(name, dtype):
    try:
        with torch.device("meta"):
            count = sum(x.numel() for x in build(name).parameters())
        return count <= MOST_PARAMETERS and all(
            x.isfinite().all() for x in outcome(name, "cpu", dtype)
        )
    except Exception:
        return False


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    digests = {}
    for name in sys.argv[1:] or sorted(HEADS):
        for fast, dtype in ((False, torch.float32), (True, torch.bfloat16)):
            if runs_in_torch(name, dtype):
                digests.setdefault(name, {})["fast" if fast else "default"] = digest_of(
                    name, "cpu", fast
                )
    print(json.dumps(digests, indent=1))
