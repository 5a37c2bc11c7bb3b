"""What changes in vLLM's model runner: its sampler, and how it takes new weights."""

from __future__ import annotations

from itertools import count
from typing import Any

from .._mixins import Mixin, mix_in
from .._sampling import seed_from
from .loader import Loader
from .sampler import Sampler


class _Runner(Mixin):
    def _update_states(self, scheduler_output: Any) -> Any:
        result = super()._update_states(scheduler_output)
        for new in scheduler_output.scheduled_new_reqs:
            seed = new.sampling_params.seed
            if seed is None:
                seed = seed_from("request", self.model_config.seed, next(self.unseeded))
            self.requests[new.req_id].seed = seed
        self._scheduled = scheduler_output.num_scheduled_tokens
        return result

    def _sample(self, *args: Any, **kwargs: Any) -> Any:
        self.input_batch.generators.clear()  # which vLLM would wind back
        states = [self.requests[name] for name in self.input_batch.req_ids]
        self.sampler.seeds = [
            seed_from(own.seed, int(own.num_computed_tokens + self._scheduled[own.req_id]))
            for own in states
        ]
        try:
            return super()._sample(*args, **kwargs)
        finally:
            self.sampler.seeds = []

    def reload_weights(
        self, weights_iterator: Any = None, weights_path: str | None = None, **_: Any
    ) -> None:
        if weights_iterator is not None:
            self.get_model().load_weights(weights_iterator)
            return
        if weights_path is not None:
            self.model_config.model, self.model_config.revision = weights_path, None
        Loader(self.load_config).load_weights(self.get_model(), self.model_config)


def take_over(runner: Any) -> None:
    runner.__class__ = mix_in(_Runner, type(runner), unseeded=count())
    runner.sampler = Sampler(runner.model_config.logprobs_mode)
