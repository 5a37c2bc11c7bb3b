"""What vLLM calls to load the model."""

from __future__ import annotations

from typing import Any

from vllm.model_executor.model_loader.base_loader import BaseModelLoader

from .options import check_config, check_version


class Loader(BaseModelLoader):
    def download_model(self, model_config: Any) -> None:
        """transformers does that as it loads."""

    def load_weights(self, model: Any, model_config: Any) -> None:
        model.load_weights(model.read_checkpoint().state_dict().items())

    def load_model(self, vllm_config: Any, model_config: Any, prefix: str = "") -> Any:
        check_version()
        check_config(vllm_config)
        from .model import Model

        return Model(vllm_config)
