"""Tiny diffusion pipelines have one digest on every machine, in both arithmetics."""

import pytest
import torch

import exact_ops
from support import each

diffusers = pytest.importorskip("diffusers", reason="it comes with the test extra")

HEADS = {"num_attention_heads": 2, "attention_head_dim": 16, "num_layers": 1}
NO_TEXT = dict.fromkeys(["text_encoder", "tokenizer", "text_encoder_2", "tokenizer_2"])


def decoder(channels=4):
    return diffusers.AutoencoderKL(
        block_out_channels=[8], latent_channels=channels, norm_num_groups=2, shift_factor=0.1
    )


def flux():
    sizes = {"joint_attention_dim": 32, "pooled_projection_dim": 32, "axes_dims_rope": (4, 6, 6)}
    model = diffusers.FluxTransformer2DModel(in_channels=16, num_single_layers=1, **HEADS, **sizes)
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    return diffusers.FluxPipeline(scheduler, decoder(), **NO_TEXT, transformer=model), [
        "prompt",
        "pooled_prompt",
    ]


def sd3():
    sizes = dict.fromkeys(
        ["joint_attention_dim", "caption_projection_dim", "pooled_projection_dim"], 32
    )
    model = diffusers.SD3Transformer2DModel(16, in_channels=4, out_channels=4, **HEADS, **sizes)
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    pipeline = diffusers.StableDiffusion3Pipeline(
        model, scheduler, decoder(), **NO_TEXT, text_encoder_3=None, tokenizer_3=None
    )
    return pipeline, ["prompt", "pooled_prompt", "negative_prompt", "negative_pooled_prompt"]


def wan():
    model = diffusers.WanTransformer3DModel(text_dim=32, freq_dim=32, ffn_dim=32, **HEADS)
    vae = diffusers.AutoencoderKLWan(base_dim=4, dim_mult=[1] * 4, num_res_blocks=1)
    scheduler = diffusers.UniPCMultistepScheduler(
        solver_order=3, prediction_type="flow_prediction", use_flow_sigmas=True
    )
    return diffusers.WanPipeline(None, None, vae, scheduler, model), ["prompt", "negative_prompt"]


def dit():
    model = diffusers.DiTTransformer2DModel(sample_size=8, out_channels=8, **HEADS)
    return diffusers.DiTPipeline(
        model.eval(), decoder(), diffusers.DPMSolverMultistepScheduler()
    ), []


PINNED = {
    "flux": ("90de034c42528267", "47bb1bc1754c325d"),
    "sd3": ("0201c4e1424dba0c", "1d33f26f286b0d0b"),
    "wan": ("d87ff84384787fdc", "2e8282356a084b4d"),
    "dit": ("e14a25a7800c3040", "db4c1d20668cad19"),
}


def digest_of(name, device, fast):
    dtype = torch.bfloat16 if fast else torch.float32
    with exact_ops.reproducible(fast=fast):
        torch.manual_seed(0)
        pipeline, prompts = globals()[name]()
        pipeline.to(device, dtype).set_progress_bar_config(disable=True)
        inputs = {
            f"{own}_embeds": torch.randn([1, 32] if "pooled" in own else [1, 5, 32]).to(
                device, dtype
            )
            for own in prompts
        }
        inputs |= {"height": 16, "width": 16} if prompts else {"class_labels": [1, 7]}
        inputs |= {"num_frames": 5} if name == "wan" else {}
        pixels = torch.as_tensor(pipeline(**inputs, num_inference_steps=5, output_type="np")[0])
    assert pixels.isfinite().all()
    assert pixels.std() > 0.001
    return exact_ops.digest(pixels)[:16]


@pytest.mark.slow
@each("fast", [False, True])
@each("name", PINNED)
def test_pipelines(name, fast, device):
    is_pinned = diffusers.__version__.startswith("0.44.")
    wanted = PINNED[name][fast] if is_pinned else digest_of(name, "cpu", fast)
    assert digest_of(name, device, fast) == wanted
