"""Loads the native libraries. The kernel hub replaces this module with one of its own."""

import importlib.util

import torch

if torch.__version__ < "2.10.0.dev0":
    raise ImportError(f"exact-ops needs torch 2.10 or later, but found {torch.__version__}")

_backends = ["cpu"]
if torch.version.cuda:
    _backends.append("cuda")
if torch.version.xpu:
    # The version looks like 20250302. The library works only with the oneAPI release in its name.
    _backends.append(f"xpu_{torch.version.xpu[:4]}_{int(torch.version.xpu[4:6])}")

for _backend in _backends:
    if _library := importlib.util.find_spec(f".libexact_{_backend}", __package__):
        torch.ops.load_library(_library.origin)
    elif _backend == "cpu":
        raise ImportError("exact-ops is not built; run `pip install .` in its source folder")

ops = torch.ops.exact


def add_op_namespace_prefix(op_name: str) -> str:
    return f"exact::{op_name}"
