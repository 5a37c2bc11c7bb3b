"""Loads the native libraries. The kernel hub replaces this module with one of its own."""

import importlib.util

import torch

if torch.__version__ < "2.10":
    raise ImportError(f"exact-ops needs torch 2.10 or later, but found {torch.__version__}")

for _backend, _torch_has_it in (("cpu", True), ("cuda", torch.version.cuda)):
    _library = importlib.util.find_spec(f".libexact_{_backend}", __package__)
    if _library and _torch_has_it:
        torch.ops.load_library(_library.origin)

ops = torch.ops.exact


def add_op_namespace_prefix(op_name: str) -> str:
    return f"exact::{op_name}"
