"""transformers' continuous batching in a block: `paged_attention`, and draws by request."""

from __future__ import annotations

from copy import copy
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from .._core.after_import import after_import
from .._ops import add_op_namespace_prefix
from .._reproducible.block import running_block
from .._reproducible.bypasses.dynamo import is_fast
from ._mixins import Mixin, mix_in
from ._paging import Pages, attend, store, waits_for_host
from ._sampling import draw_tokens, seed_from

_TESTED_VERSION = "5.17."
_ATTENTION = "paged|" + add_op_namespace_prefix("sdpa").replace("::", "_")


def _pages_and_slots(cache: Any, group: int, is_sliding: bool, batch: Any) -> tuple[Pages, Tensor]:
    """The pages of one group of layers, and the slots of the cache for its new tokens."""
    starts, ends, longest = batch["cu_seq_lens_q"], batch["cu_seq_lens_k"], batch["max_seqlen_k"]
    if isinstance(ends, dict):
        kind = "sliding_attention" if is_sliding else "full_attention"
        ends, longest = ends[kind], longest[kind]
    lengths, size = ends.diff(), cache.block_size
    if batch["block_table"] is not None:  # each sequence has one new token, or is padding
        table, last = batch["block_table"][group], (lengths - 1).clamp(min=0).long()
        slots = table.gather(1, last[:, None] // size)[:, 0] * size + last % size
        return Pages(starts, lengths, table), slots.where(lengths > 0, cache.write_trash_index)
    slots, read = batch["write_index"][group], batch["read_index"][group]
    read = read if len(read) else slots
    step = 1 if is_sliding else size
    places = ends[:-1, None] + torch.arange(0, longest, step, dtype=ends.dtype, device=ends.device)
    table = places if is_sliding else (read[places.clamp(max=len(read) - 1)] // size).int()
    return Pages(starts, lengths, table), slots


def _attention(
    module: Any, q: Tensor, k: Tensor, v: Tensor, *_: Any, scaling: Any = None, **batch: Any
) -> tuple[Tensor, None]:
    if (cache := batch.get("cache")) is None:
        raise ValueError(f"{_ATTENTION} serves continuous batching only; stop its manager first")
    layer = module.layer_idx
    group, place = cache.layer_index_to_group_indices[layer]
    window = cache.sliding_windows[layer] if cache.sliding_windows[layer] > 1 else None
    plans = vars(cache).setdefault("exact_plans", {})
    if place == 0:
        plans[group] = _pages_and_slots(cache, group, bool(window), batch)
    pages, slots = plans[group]
    if window:  # its cache is a ring, which the new keys overwrite; a gathered key is a page
        k, v = cache.update(k, v, layer, batch["read_index"], batch["write_index"])
        return attend(q, k[:, None], v[:, None], pages, scaling, window)
    keys, values = cache.key_cache[place], cache.value_cache[place]
    store(keys, (slots,), k)
    store(values, (slots,), v)
    keys, values = (x.unflatten(0, (-1, cache.block_size)) for x in (keys, values))
    return attend(q, keys, values, pages, scaling, None)


class _Runner(Mixin):
    """Samples after the step, as a CUDA graph cannot take numbers from the host."""

    seed: int
    _scores: Tensor | None = None

    def _sample(self, scores: Tensor, output_ids: Tensor) -> None:
        if not self.do_sample:
            super()._sample(scores, output_ids)
            return
        if self._scores is None:
            self._scores = scores.new_empty(self.cb_config.max_requests_per_batch, scores.shape[-1])
        self._scores[: scores.shape[1]] = scores[0]

    def compute_batch(self, model: Any, batch_data: Any) -> None:
        io = host = self.inputs_and_outputs
        if io.compute_stream is not None:  # the batch may have been written on the current one
            io.compute_stream.wait_stream(torch.cuda.current_stream(io.compute_stream.device))
        super().compute_batch(model, batch_data)
        if self.cb_config.use_async_batching:
            host = io.io_pairs[io.current_pair].host_io
        states = [own.state for own in host.requests_in_batch if own.has_new_token]
        if self._scores is None or not states:
            return
        seeds = [seed_from(self.seed, own.request_id, own.position_offset) for own in states]
        with torch.get_device_module(self._scores.device).stream(io.compute_stream):
            scores = self._scores[: len(states)]
            tokens = draw_tokens(scores, seeds)
            io.output_ids[0, : len(states)] = tokens
            if self.return_logprobs:
                logprobs = scores.softmax(-1).gather(1, tokens[:, None])[:, 0].log()
                io.output_ids[1, : len(states)] = logprobs.view(torch.int32)


class _Manager(Mixin):
    _original_attn_impl: str | None

    def __init__(
        self, model: Any, generation_config: Any, continuous_batching_config: Any, **options: Any
    ) -> None:
        config = copy(continuous_batching_config)
        self.switch_to_cb_friendly_attn(model)
        original = self._original_attn_impl
        if model.config._attn_implementation == _ATTENTION:  # which needs no mask
            if config.use_cuda_graph is None:
                waits = waits_for_host(model, model.dtype, is_fast())
                config.use_cuda_graph = model.device.type == "cuda" and not waits
            if config.use_async_batching is None:
                config.use_async_batching = config.use_cuda_graph is True
        self.arithmetic = _arithmetic()
        super().__init__(model, generation_config, config, **options)
        self._original_attn_impl = original

    def switch_to_cb_friendly_attn(self, model: Any) -> None:
        """Keeps the model's own formula, where transformers would switch to FlashAttention."""
        own = model.config._attn_implementation
        paged = "paged|" + own.removeprefix("paged|")
        self._original_attn_impl = own if own != _ATTENTION else None
        model.set_attn_implementation(_ATTENTION if paged == "paged|sdpa" else paged)

    def _create_batch_processor(self) -> Any:
        processor = super()._create_batch_processor()
        if not isinstance(runner := processor.model_runner, _Runner):
            # transformers has just seeded torch: alike within a replica, and apart between them.
            runner.__class__ = mix_in(_Runner, type(runner), seed=torch.initial_seed())
        # transformers has cleared its buffers on this stream, and fills them on others, unordered.
        if self.model.device.type == "cuda":
            torch.cuda.current_stream(self.model.device).synchronize()
        return processor


def _arithmetic() -> bool | None:
    return is_fast() if running_block() else None


def _adapt(api: Any) -> None:
    from transformers import AttentionInterface, __version__

    if not __version__.startswith(_TESTED_VERSION):  # whose own attention has the same logits
        return
    from transformers.generation.continuous_batching import initialization

    AttentionInterface.register(_ATTENTION, _attention)
    manager, mixin = api.ContinuousBatchingManager, api.ContinuousMixin
    create, start = manager.__new__, mixin.init_continuous_batching
    check_block_tables = initialization.ensure_decode_fast_path_is_available

    def create_in_block(kind: type, *_: Any, **options: Any) -> Any:
        return create(mix_in(_Manager, kind) if running_block() else kind)

    @wraps(start)
    def start_in_this_arithmetic(model: Any, *args: Any, **kwargs: Any) -> Any:
        # One that was kept holds keys and CUDA graphs.
        kept = getattr(model, "_cached_continuous_batching_manager", None)
        if getattr(kept, "arithmetic", None) != _arithmetic():
            model.destroy_cached_continuous_batching_manager()
        return start(model, *args, **kwargs)

    def allow_block_tables(config: Any, *args: Any) -> None:
        if config._attn_implementation != _ATTENTION:
            check_block_tables(config, *args)

    manager.__new__ = create_in_block
    mixin.init_continuous_batching = start_in_this_arithmetic
    initialization.ensure_decode_fast_path_is_available = allow_block_tables


def install() -> None:
    after_import("transformers.generation.continuous_batching.continuous_api", _adapt)
