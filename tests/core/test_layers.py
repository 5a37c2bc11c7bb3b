"""The package's layers, and its hold on torch's private names."""

import ast
from importlib.util import resolve_name

from exact_ops._core import torch_private
from support import ROOT, run_python

PACKAGE = ROOT / "python/exact_ops"
# Each may import itself and those before it.
LAYERS = ["_ops", "_referee", "_core", "_defs", "_transforms", "fast", "_reproducible", "_mode"]
LAYERS += ["_oracle", "_auditing", "_running", "_accumulating", "distributed", "integrations"]
LAYERS += ["layers", "onnx", "optim", "testing", "__init__", "__main__"]


def nodes():
    for path in PACKAGE.rglob("*.py"):
        yield from ((path.relative_to(PACKAGE), x) for x in ast.walk(ast.parse(path.read_text())))


def test_imports_go_down_the_layers():
    upward = []
    for path, node in nodes():
        if isinstance(node, ast.ImportFrom) and node.level:
            package = ".".join(["exact_ops", *path.parts[:-1]])
            module = resolve_name("." * node.level + (node.module or ""), package)
            for name in node.names:
                layer = f"{module}.{name.name}".split(".")[1]
                own = path.parts[0].removesuffix(".py")
                # The oracle shares no code with what it judges.
                is_shared = own == "_oracle" and layer not in ("_oracle", "_referee")
                if is_shared or (
                    layer != "__version__" and LAYERS.index(layer) > LAYERS.index(own)
                ):
                    upward.append(f"{path} imports {layer}")
    assert upward == []


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def test_torchs_private_names_stand_in_one_folder():
    found = set()
    for path, node in nodes():
        if isinstance(node, ast.Attribute) and is_private(node.attr):
            # Ours, operators, the standard library's, and a named tuple's.
            if (
                ast.unparse(node.value) not in ("self", "ops", "aten", "os", "runpy", "sys")
                and node.attr != "_replace"
                and path.parts[0] != "integrations"  # whose are other libraries'
            ):
                found.add(str(path.parent))
        elif isinstance(node, (ast.Import, ast.ImportFrom)) and not getattr(node, "level", 0):
            for name in node.names:
                parts = f"{getattr(node, 'module', '')}.{name.name}".split(".")
                if "torch" in parts and any(map(is_private, parts)):
                    found.add(str(path.parent))
    assert found == {"_core/torch_private"}


def test_eager_code_works_without_dynamo_and_inductor():
    script = """if True:
        import sys, torch
        for name in ("_dynamo", "_inductor", "_functorch._aot_autograd"):
            sys.modules[f"torch.{name}"] = None
        del torch._C._dynamo.eval_frame._FrameAction
        import exact_ops
        x = torch.full([1], 4.0, requires_grad=True)
        with exact_ops.mode():
            (exact_ops.div(x, 2) + torch.ops.exact.sqrt(x) + 8 / x).backward()
        print(x.grad.item(), exact_ops.sqrt(x.to("meta")).device)
    """
    process = run_python("-c", script)
    assert process.stdout.split() == ["0.25", "meta"], process.stderr


def test_each_private_name_is_found_or_the_error_names_it():
    for name in ("compiled_call", "is_in_dtensor_factory"):
        assert not getattr(torch_private, name)()
    script = """if True:
        import torch, torch._dynamo, torch.distributed.tensor as tensor, exact_ops
        from exact_ops._core import torch_private
        del tensor._api._dtensor_init_helper, torch.distributed.distributed_c10d._coalescing_manager
        torch._dynamo.eval_frame._TorchDynamoContext.__call__ = lambda self, function: function
        del torch.nn.init._no_grad_trunc_normal_
        for question in (
            torch_private.is_in_dtensor_factory,
            lambda: torch_private.is_coalescing(None),
            torch_private.compiled_call,
            exact_ops.reproducible().__enter__,
        ):
            try:
                question()
            except ImportError as error:
                print(str(error).split(":")[-1])
    """
    process = run_python("-c", script)
    assert process.stdout.split() == [
        "_dtensor_init_helper",
        "_coalescing_manager",
        "compile_wrapper",
        "_no_grad_trunc_normal_",
    ], process.stderr
