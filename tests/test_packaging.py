"""What an installed copy promises. `.ci/package` tries the ways to install one."""

import re
from importlib.resources import files

from support import each, run_python


def test_it_is_marked_as_typed():
    assert files("exact_ops").joinpath("py.typed").is_file()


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


def test_the_import_loads_nothing_slow():
    script = """if True:
        import sys, torch
        before = set(sys.modules)
        import exact_ops
        print(*set(sys.modules) - before)
    """
    modules = run_python("-c", script).stdout.split()
    assert "exact_ops" in modules
    assert not [name for name in modules if re.match(r"sympy|torch\._(dynamo|inductor)", name)]
