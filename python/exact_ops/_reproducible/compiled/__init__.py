"""torch.compile(model, backend="exact_ops"). torch imports this when it first meets that name."""

from ..._core import torch_private
from .dynamo import with_block
from .tracing import compile_graph

__all__ = ["compile_graph"]

compile_graph.is_reproducible = True  # type: ignore[attr-defined]
torch_private.wrap_in_torch(torch_private.COMPILE_DECORATOR, with_block)
