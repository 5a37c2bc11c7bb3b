"""What an installed copy promises. `.ci/package` tries the ways to install one."""

import re
import shutil
from importlib.resources import files
from importlib.util import find_spec

import torch

import exact_ops
from support import ROOT, each, run_python


def test_it_is_marked_as_typed():
    assert files(exact_ops).joinpath("py.typed").is_file()


@each("version", ["1.13.1", "2.9.1+cu128"])
def test_an_old_torch_is_named_before_anything_of_it_is_used(tmp_path, version):
    # A torch that has nothing but its version, which compares as torch's does.
    (tmp_path / "torch.py").write_text(
        "from packaging.version import Version\n"
        "class TorchVersion(str):\n"
        "    def __lt__(self, other):\n"
        "        return Version(self) < Version(other)\n"
        f"__version__ = TorchVersion({version!r})\n"
    )
    error = run_python("-c", "import exact_ops", cwd=tmp_path).stderr.splitlines()[-1]
    assert error == f"ImportError: exact-ops needs torch 2.10 or later, but found {version}"


def test_the_import_and_eager_calls_load_nothing_slow():
    script = """if True:
        import sys, torch
        before = set(sys.modules)
        import exact_ops
        exact_ops.div(torch.ones(3, requires_grad=True), 3).sum().backward()
        exact_ops.floor_divide(torch.arange(3), 3)
        exact_ops.audit(exact_ops.mode()(torch.sqrt), torch.ones(2))
        print(*set(sys.modules) - before)
    """
    modules = run_python("-c", script).stdout.split()
    assert "exact_ops.optim" in modules
    slow = r"sympy|torch\.(_dynamo|_inductor|distributed\.tensor)"
    assert not [name for name in modules if re.match(slow, name)]


def test_a_block_needs_no_numpy(tmp_path):
    # torch's builds for GPUs bring Triton but not NumPy, which parts of Triton import.
    (tmp_path / "numpy.py").write_text("raise ModuleNotFoundError('no numpy', name='numpy')")
    if not find_spec("triton"):
        (tmp_path / "triton.py").write_text("import numpy")
    script = """if True:
        import torch, exact_ops
        with exact_ops.reproducible():
            print((3 / torch.tensor(7.0)).item().hex())
    """
    process = run_python("-c", script, cwd=tmp_path)
    assert process.stdout == "0x1.b6db6e0000000p-2\n", process.stderr


def test_an_unbuilt_checkout_says_so(tmp_path):
    source = ROOT / "python/exact_ops"
    shutil.copytree(source, tmp_path / "unbuilt", ignore=shutil.ignore_patterns("*.so"))
    error = run_python("-c", "import unbuilt", cwd=tmp_path).stderr.splitlines()[-1]
    assert error.startswith("ImportError: exact-ops is not built")


def test_schemas_never_change():
    # Exported programs name these. Add lines for new operators, and never edit one.
    schemas = {
        str(schema)
        for schema in torch._C._jit_get_all_schemas()
        if schema.name.startswith("exact::")
    }
    promised = set((ROOT / "tests/data/schemas.txt").read_text().splitlines())
    assert promised <= schemas
    never_stored = (
        r"exact::_(\w+_bare|\w+_into|cpu_\w+|adam_step|attention_\w+|cuda_\w+|\w+_product\w*"
        r"|fast_sums|largest_quanta|note_batch|split_sum|sum_over|reset_float_mode_of_threads)\("
    )
    assert [schema for schema in schemas - promised if not re.match(never_stored, schema)] == []
