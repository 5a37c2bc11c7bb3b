"""transformers' continuous batching, and vLLM's cache layout, which needs no vLLM."""

from contextlib import nullcontext

import pytest
import torch
from engine_support import prompts, tiny_model, training_logits

import exact_ops
from exact_ops.integrations._paging import Pages, waits_for_host
from exact_ops.integrations._sampling import draw_tokens, seed_from
from exact_ops.integrations._vllm.cache import Step, attend_in_cache
from support import assert_same_bits, each, needs_cuda

transformers = pytest.importorskip("transformers", reason="it comes with the test extra")

ARITHMETICS = [(torch.float32, False), (torch.bfloat16, False), (torch.bfloat16, True)]


def generate(model, fast, sampling, persistent=False, **options):
    settings = transformers.GenerationConfig(max_new_tokens=14, eos_token_id=-1, **sampling)
    sizes = {"block_size": 16, "num_blocks": 40, "max_batch_tokens": 32, "return_logprobs": True}
    sizes |= {"q_padding_interval_size": 32, "kv_padding_interval_size": 512}
    batching = transformers.ContinuousBatchingConfig(**sizes | options)
    with nullcontext() if fast is None else exact_ops.reproducible(fast=fast):
        torch.manual_seed(0)
        results = model.generate_batch(
            prompts(), settings, batching, progress_bar=False, persistent_manager=persistent
        )
    assert [own.error for own in results.values()] == [None] * len(prompts())
    return [(own.generated_tokens, own.logprobs) for own in results.values()]


def assert_matches_training(model, fast, results, temperature=1.0):
    for prompt, (tokens, logprobs) in zip(prompts(), results):
        logits = training_logits(model, prompt + tokens[:-1], fast)[-len(tokens) :]
        with exact_ops.reproducible():
            expected = (logits / temperature).softmax(-1)[range(len(tokens)), tokens].log()
        assert logprobs == expected.tolist()


@each(("dtype", "fast"), ARITHMETICS)
@each("name", ["llama", "gemma2", "qwen3_moe"])
def test_samples_have_the_logits_of_training(device, name, dtype, fast):
    model, sampling = tiny_model(name).to(dtype), {"do_sample": True, "temperature": 0.7}
    sampling["top_k"] = 0
    few_at_once = generate(model, fast, sampling, max_requests_per_batch=2, max_batch_tokens=80)
    results = generate(model.to(device), fast, sampling)
    assert results == few_at_once
    assert model.config._attn_implementation == "sdpa"
    assert_matches_training(model, fast, results, 0.7)


def test_it_takes_paged_attention_for_sdpa_and_keeps_eager(device, monkeypatch):
    calls = []
    for kind in (exact_ops.fast, exact_ops.integrations._paging):
        own = kind.paged_attention
        monkeypatch.setattr(
            kind, "paged_attention", lambda *a, own=own, **k: calls.append(own) or own(*a, **k)
        )
    model = tiny_model("llama").to(device, torch.bfloat16)
    for attention in ("sdpa", "eager"):
        calls.clear()
        model.set_attn_implementation(attention)
        assert_matches_training(model, False, generate(model, False, {}))
        assert {*calls} == ({exact_ops.paged_attention} if attention == "sdpa" else set())


@pytest.fixture
def buffers():
    from transformers.generation.continuous_batching.input_outputs import ContinuousBatchingIOs

    return ContinuousBatchingIOs


@needs_cuda
def test_a_step_waits_for_its_inputs(monkeypatch, buffers):
    """They are written on the default stream, here as late as on a busy GPU."""
    prepare = buffers.prepare_batch_tensors

    def prepare_late(own, *args, **kwargs):
        prepare(own, *args, **kwargs)
        tokens = own.input_ids.clone()
        own.input_ids.zero_()
        torch.cuda.synchronize()
        torch.cuda._sleep(1 << 26)
        own.input_ids.copy_(tokens)

    monkeypatch.setattr(buffers, "prepare_batch_tensors", prepare_late)
    model = tiny_model("llama").cuda()
    assert_matches_training(model, False, generate(model, False, {}, use_async_batching=False))


@needs_cuda
def test_no_batch_is_sent_before_the_buffers_are_cleared(monkeypatch, buffers):
    reset, send = buffers.reset, buffers._transfer_inputs
    cleared, were_done = torch.cuda.Event(), []

    def reset_late(own):
        reset(own)
        torch.cuda._sleep(1 << 28)
        cleared.record()

    def note_and_send(*args, **kwargs):
        were_done.append(cleared.query())
        send(*args, **kwargs)

    monkeypatch.setattr(buffers, "reset", reset_late)
    monkeypatch.setattr(buffers, "_transfer_inputs", note_and_send)
    generate(tiny_model("llama").cuda(), False, {}, use_async_batching=True)
    assert {*were_done} == {True}


def test_a_kept_manager_does_not_serve_another_arithmetic():
    model = tiny_model("llama").bfloat16()
    plain = generate(model, None, {}, True)
    for fast in (False, False, True):
        assert_matches_training(model, fast, generate(model, fast, {}, True))
    assert generate(model, None, {}) == plain


def test_only_steps_that_read_nothing_on_the_host_are_captured():
    dense, experts = tiny_model("llama"), tiny_model("qwen3_moe")
    assert not waits_for_host(dense, torch.float32, False)
    assert [waits_for_host(experts, *own) for own in ARITHMETICS] == [True, True, False]
    experts.set_experts_implementation("eager")
    assert waits_for_host(experts, torch.bfloat16, True)


def test_draws_follow_the_softmax(device):
    chances, count = torch.tensor([0.5, 0, 0.125, 0.375, 0]), 20_000
    seeds = [seed_from(7, position) for position in range(count)]
    with exact_ops.reproducible():
        scores = chances.log().expand(count, -1)
        tokens = draw_tokens(scores.to(device), seeds).cpu()
        assert torch.equal(tokens[5:9], draw_tokens(scores[5:9], seeds[5:9]))
    spread = (chances * (1 - chances) * count).sqrt()
    assert ((tokens.bincount(minlength=5) - chances * count).abs() <= 4 * spread).all()


@each(("dtype", "fast"), ARITHMETICS)
@each("window", [None, 20])
def test_vllms_cache_layout_and_padded_steps(device, dtype, fast, window):
    """Three sequences are prefilled, and decoded in a batch of four. CUDA replays one graph."""
    generator, size, lengths, steps = torch.Generator().manual_seed(0), 16, [70, 1, 33], 3
    q, k, v = (torch.randn(3, n, 80, 64, generator=generator).to(dtype) for n in (8, 2, 2))
    sees = torch.ones(80, 80).tril().triu(1 - (window or 80)).bool()
    with exact_ops.reproducible(fast=fast):
        attention = torch.nn.functional.scaled_dot_product_attention
        expected = attention(q, k, v, sees, enable_gqa=True).transpose(1, 2)

    cache = torch.full((16, 2, size, 128), torch.nan, dtype=dtype, device=device)
    table = torch.cat([torch.randperm(15, generator=generator).view(3, 5) + 1, torch.zeros(1, 5)])

    def operands(spans):
        rows, places = torch.tensor([(s, p) for s, own in enumerate(spans) for p in own]).T
        slots = table[rows, places // size] * size + places % size
        starts = torch.tensor([0, *map(len, spans), 0]).cumsum(0)
        pages = starts, torch.tensor([*(own.stop for own in spans), 0]), table
        padded = [torch.cat([x[rows, :, places], x[:1, :, 0]]).transpose(0, 1) for x in (q, k, v)]
        tensors = [x[None] for x in padded] + [x.int() for x in pages]
        tensors.append(torch.cat([slots.long(), torch.tensor([-1])]))
        return [x.to(device) for x in tensors], expected[rows, places]

    def attend(own):
        with exact_ops.reproducible(fast=fast):
            step = Step(Pages(*own[3:6]), own[6])
            return attend_in_cache(*own[:3], cache, step, None, window)[0][0, :-1]

    prefill, wanted = operands([range(n) for n in lengths])
    assert_same_bits(attend(prefill), wanted)
    buffers = operands([range(n, n + 1) for n in lengths])[0]
    if device.type == "cuda":
        attend(buffers)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result = attend(buffers)
    for step in range(steps):
        new, wanted = operands([range(n + step, n + step + 1) for n in lengths])
        for buffer, x in zip(buffers, new):
            buffer.copy_(x)
        if device.type == "cuda":
            graph.replay()
        assert_same_bits(result if device.type == "cuda" else attend(buffers), wanted)
