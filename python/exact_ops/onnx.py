"""Exports a model that calls the ops to ONNX. The bits then depend on the ONNX runtime."""

from __future__ import annotations

from typing import Any, Callable

__all__ = ["translations"]


def translations() -> dict[Callable[..., Any], Callable[..., Any]]:
    """A `custom_translation_table` for torch.onnx.export. Both need onnxscript."""
    from ._transforms.onnx import table

    return table()
