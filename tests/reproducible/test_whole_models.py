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
    # Later versions round the experts' sum once more.
    del PINNED["mixtral, autocast"], PINNED["mixtral, autocast, fast"]


@each("precision", models.PRECISIONS)
@each("name", models.NAMES)
def test_training_and_sampling_give_the_pinned_digest(name, precision, device):
    if f"{name}, {precision}" not in PINNED:
        pytest.skip("this version of transformers takes other steps")
    assert models.run(name, precision, device) == PINNED[f"{name}, {precision}"]


@each("precision", models.PRECISIONS[1:])
@each("name", models.NAMES)
def test_wide_models_give_the_pinned_digest_with_fast_products(name, precision, target):
    if f"{name}, {precision}, fast" not in PINNED:
        pytest.skip("this version of transformers takes other steps")
    assert models.run(name, precision, target, fast=True) == PINNED[f"{name}, {precision}, fast"]


@pytest.mark.slow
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


@pytest.fixture(params=[*models.PRECISIONS, "bfloat16, fast", "autocast, fast"])
def built(request, name, device):
    """A model and a batch. The test runs in the block, without gradients."""
    autocast = torch.autocast(device.type, torch.bfloat16, enabled="autocast" in request.param)
    dtype = torch.bfloat16 if "bfloat16" in request.param else torch.float32
    with exact_ops.reproducible(fast="fast" in request.param), autocast, torch.no_grad():
        torch.manual_seed(0)
        model = models.build(name, is_wide="fast" in request.param)
        yield model.to(device, dtype).eval(), models.batch(name, device, dtype)


@each("name", models.NAMES)
def test_logits_do_not_depend_on_batch_padding_layout_or_grad_mode(name, built):
    model, inputs = built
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
def test_decoding_with_left_padding_has_the_logits_of_one_prefill(name, built):
    model, inputs = built
    prompts, mask = inputs["input_ids"], inputs["attention_mask"].flip(1)
    options = {"output_logits": True, "return_dict_in_generate": True, "max_new_tokens": 4}
    generated = model.generate(prompts, attention_mask=mask, do_sample=True, **options)
    if name == "mixtral":  # what `generate` switches to on a GPU, unless the products are fast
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


@pytest.mark.slow
@each("dtype", [torch.float32, torch.bfloat16])
@each("name", models.NAMES)
def test_results_are_as_close_to_float64_as_torchs(name, dtype):
    ratios = []
    for seed in range(24):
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
    means = torch.tensor(ratios).log().mean(0).exp()
    assert means.max() <= (0.8 if dtype is torch.float32 else 1.15)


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


@pytest.mark.slow
def test_real_weights_generate_one_text(pretrained, target, request):
    if "sycl" in request.node.name and not request.config.getoption("thorough"):
        pytest.skip("it takes minutes on the OpenCL CPU device; pass --thorough")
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


@pytest.mark.slow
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


TEXTS = (
    "The harbour froze in January, and for six weeks the ferries stayed at their moorings while "
    "the islanders walked across the ice with sledges full of flour, letters and lamp oil.",
    "def median(values):\n    ordered = sorted(values)\n    middle = len(ordered) // 2\n    if "
    "len(ordered) % 2:\n        return ordered[middle]\n"
    "    return (ordered[middle - 1] + ordered[middle]) / 2",
    "To find the area of a triangle with sides 13, 14 and 15, take half the perimeter, 21, and "
    "multiply 21 by 8, 7 and 6. That gives 7056, whose square root is 84.",
    "Whisk two eggs with a pinch of salt, melt butter in a small pan over a low flame, and stir "
    "slowly until the curds are soft. Serve at once on toast, with chives and black pepper.",
)


@pytest.mark.thorough
def test_real_weights_lose_little_accuracy_to_fast_products(pretrained, device):
    tokenizer, model = pretrained
    wide, ratios = copy.deepcopy(model.to(device)).float(), []
    for text in TEXTS:
        tokens = tokenizer(text, return_tensors="pt").input_ids.to(device)
        inputs = {"input_ids": tokens, "labels": tokens}
        (logits, gradient), theirs = (
            logits_and_gradients(wide, inputs),
            logits_and_gradients(model, inputs),
        )
        with exact_ops.reproducible(fast=True):
            ours = logits_and_gradients(model, inputs)
        real, errors = logits.log_softmax(-1), []
        for own_logits, own_gradient in (ours, theirs):
            divergence = (real.exp() * (real - own_logits.float().log_softmax(-1))).sum()
            errors.append(torch.stack([divergence, (own_gradient - gradient).norm()]))
        ratios.append(errors[0] / errors[1])
    assert torch.stack(ratios).log().mean(0).exp().max() <= 1.25


@pytest.mark.thorough
def test_real_weights_learn_as_well_with_fast_products(pretrained, device):
    tokenizer, start = pretrained
    tokens = tokenizer(TEXTS[0], return_tensors="pt").input_ids.to(device)

    def losses():
        model, found = copy.deepcopy(start).to(device), []
        layers = model.requires_grad_(False).model.layers[-6:].float().requires_grad_()
        optimizer = torch.optim.AdamW(layers.parameters(), 3e-4)
        for _ in range(6):
            with torch.autocast(device.type, torch.bfloat16):
                found.append(model(tokens, labels=tokens).loss)
            optimizer.zero_grad()
            found[-1].backward()
            optimizer.step()
        return torch.stack(found).detach()

    with exact_ops.reproducible(fast=True):
        ours = losses()
    theirs = losses()
    assert ours[-1] < ours[0] * 0.7
    assert (ours - theirs).abs().max() < 0.03 * ours[0]


def test_generate_keeps_the_grouped_experts_for_fast_products():
    model = models.build("mixtral").to("meta")  # any device but the CPU has the swap
    for fast, wanted in ((False, "batched_mm"), (True, "grouped_mm")):
        with exact_ops.reproducible(fast=fast), model._optimize_model_for_decode():
            assert {*model.get_experts_implementation().values()} == {wanted}
