"""Unedited models give one digest everywhere, whatever the batch, and learn as they do in torch."""

import copy
import json
import os

import pytest
import torch

import exact_ops
from support import ROOT, assert_all_same, assert_same_bits, each, run_python

transformers = pytest.importorskip("transformers", reason="it comes with the test extra")

import model_support as models  # noqa: E402

PINNED = json.loads((ROOT / "tests/data/model_digests.json").read_text())
if not transformers.__version__.startswith("5.17."):
    del PINNED["mixtral, autocast"]  # later versions round the experts' sum once more


@each("precision", models.PRECISIONS)
@each("name", models.NAMES)
def test_training_and_sampling_give_the_pinned_digest(name, precision, device):
    if f"{name}, {precision}" not in PINNED:
        pytest.skip("this version of transformers takes other steps")
    assert models.run(name, precision, device) == PINNED[f"{name}, {precision}"]


@pytest.mark.parametrize(
    ("torchs", "ours", "threads"), [("default", "baseline", "3"), ("avx2", "avx2", "1")]
)
def test_other_instruction_sets_and_threads_give_them_too(torchs, ours, threads):
    if ours == "avx2" and not exact_ops.backends()["cpu"].startswith("avx"):
        pytest.skip("this CPU lacks avx2")
    settings = {
        "ATEN_CPU_CAPABILITY": torchs,
        "EXACT_OPS_CPU_ISA": ours,
        "OMP_NUM_THREADS": threads,
    }
    settings["ONEDNN_MAX_CPU_ISA"] = "AVX2" if ours == "avx2" else "SSE41"
    process = run_python(models.__file__, env=os.environ | settings)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout).items() >= PINNED.items()


@pytest.fixture(params=models.PRECISIONS)
def dtype(request, device):
    """Of the model. The test runs in the block, without gradients."""
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=request.param == "autocast")
    with exact_ops.reproducible(), autocast, torch.no_grad():
        torch.manual_seed(0)
        yield torch.bfloat16 if request.param == "bfloat16" else torch.float32


@each("name", models.NAMES)
def test_logits_do_not_depend_on_batch_padding_layout_or_grad_mode(name, device, dtype):
    model, inputs = models.build(name).to(device, dtype).eval(), models.batch(name, device, dtype)
    wanted = model(**inputs).logits
    for context in (torch.enable_grad, torch.inference_mode):
        with context():
            assert_same_bits(model(**inputs).logits, wanted)
    alone, own = {key: x[1:2] for key, x in inputs.items()}, wanted[1:2]
    if name not in models.OF_IMAGES:
        alone, own = {key: x[:, :-3] for key, x in alone.items()}, own[:, :-3]
    assert_same_bits(model(**alone).logits, own)
    for x in model.parameters():
        x.data = x.data.transpose(0, -1).contiguous().transpose(0, -1)
    if name in models.OF_IMAGES:
        inputs["pixel_values"] = inputs["pixel_values"].contiguous(
            memory_format=torch.channels_last
        )
    assert_same_bits(model(**inputs).logits, wanted)


@each("name", models.GENERATING)
def test_decoding_with_left_padding_has_the_logits_of_one_prefill(name, device, dtype):
    model, inputs = models.build(name).to(device, dtype).eval(), models.batch(name, device, dtype)
    prompts, mask = inputs["input_ids"], inputs["attention_mask"].flip(1)
    options = {"output_logits": True, "return_dict_in_generate": True, "max_new_tokens": 4}
    generated = model.generate(prompts, attention_mask=mask, do_sample=True, **options)
    if name == "mixtral":  # what `generate` switches to on a GPU
        model.set_experts_implementation("batched_mm")
    if name == "t5":
        whole = model(prompts[1:2, 3:], decoder_input_ids=generated.sequences[1:2, :-1])
    else:
        whole = model(generated.sequences[1:2, 3:-1])
    assert_same_bits(torch.stack(generated.logits, 1)[1], whole.logits[0, -4:].float())


def smoothed(model):
    """Which ReLUs a rounding happens to flip would decide the gradients' error."""
    for module in list(model.modules()):
        for name in ("activation", "act"):
            own = getattr(module, name, None)
            if own is torch.nn.functional.relu:
                setattr(module, name, torch.nn.functional.gelu)
            elif isinstance(own, torch.nn.ReLU):
                setattr(module, name, torch.nn.GELU())
    return model


def logits_and_gradients(model, inputs):
    output = model(**inputs)
    gradients = torch.autograd.grad(output.loss, list(model.parameters()), materialize_grads=True)
    return output.logits.detach(), torch.cat([x.flatten() for x in gradients])


@each("dtype", [torch.float32, torch.bfloat16])
@each("name", models.NAMES)
def test_results_are_as_close_to_float64_as_torchs(name, dtype):
    ratios = []
    for seed in range(10):
        torch.manual_seed(seed)
        model, inputs = models.build(name).to(dtype).eval(), models.batch(name, "cpu", dtype)
        wide = copy.deepcopy(smoothed(model)).double()
        if name == "mixtral":  # torch's grouped product has no float64
            wide.set_experts_implementation("batched_mm")
        doubled = {key: x.double() if x.is_floating_point() else x for key, x in inputs.items()}
        real, theirs = logits_and_gradients(wide, doubled), logits_and_gradients(model, inputs)
        with exact_ops.reproducible():
            ours = logits_and_gradients(model, inputs)
        ratios.append([(x - z).norm() / (y - z).norm() for x, y, z in zip(ours, theirs, real)])
    # In bfloat16 both errors are mostly the roundings of the layers' results. Where one of those
    # flips a choice of expert, a seed's ratio is far off either way.
    logs = torch.tensor(ratios).log()
    least_mean = logs.mean(0) - 4 * logs.std(0) / len(logs) ** 0.5
    assert least_mean.exp().max() <= (0.8 if dtype is torch.float32 else 1.05)


@each("reentrant", [False, True])
@each("name", ["llama", "t5"])
def test_checkpointing_changes_no_gradient(name, reentrant, device):
    def gradients(checkpoints):
        torch.manual_seed(0)
        model = models.build(name).to(device).train()
        if checkpoints:
            model.gradient_checkpointing_enable({"use_reentrant": reentrant})
        model(**models.batch(name, device), use_cache=False).loss.backward()
        return [x.grad for x in model.parameters()]

    with exact_ops.reproducible():
        found, wanted = gradients(True), gradients(False)
    # A reentrant checkpoint adds up the gradients of what its layers share in another order.
    assert_all_same(*(x[-3:] if reentrant and name == "t5" else x for x in (found, wanted)))


@pytest.fixture
def pretrained():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        with exact_ops.reproducible():
            model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="bfloat16")
        return tokenizer, model
    except OSError:
        pytest.skip("SmolLM2-135M-Instruct cannot be downloaded")


def test_real_weights_generate_one_text(pretrained, target):
    tokenizer, model = pretrained
    prompt = tokenizer("The history of floating point", return_tensors="pt").to(target)
    options = {"output_logits": True, "return_dict_in_generate": True, "max_new_tokens": 8}
    with exact_ops.reproducible():
        generated = model.to(target).generate(**prompt, do_sample=False, **options)
    assert (
        tokenizer.decode(generated.sequences[0])
        == "The history of floating point arithmetic in the context of computer science is"
    )
    assert exact_ops.digest(generated.logits)[:16] == "b3738c55a23417b3"


def test_real_weights_learn_as_in_torch(pretrained, device):
    tokenizer, start = pretrained
    text = "Exact sums have no order, so a purple walrus may add them up on any abacus it likes."
    tokens = tokenizer(text, return_tensors="pt").input_ids.to(device)

    def losses():
        model, found = copy.deepcopy(start).to(device, torch.float32), []
        optimizer = torch.optim.AdamW(model.model.layers[-6:].parameters(), 3e-4)
        model.requires_grad_(False).model.layers[-6:].requires_grad_()
        for _ in range(4):
            found.append(model(tokens, labels=tokens).loss)
            optimizer.zero_grad()
            found[-1].backward()
            optimizer.step()
        return torch.stack(found).detach()

    with exact_ops.reproducible():
        ours = losses()
    assert ours[-1] < ours[0] * 0.7
    assert (ours - losses()).abs().max() < 1e-3
