"""torch.compile(model, backend="exact_ops"). torch imports this when it first meets that name."""

from . import dynamo
from .tracing import compile_graph

__all__ = ["compile_graph"]

dynamo.let_into_blocks(compile_graph)
