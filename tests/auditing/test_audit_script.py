"""python -m exact_ops audit."""

import json
import subprocess
import sys

import pytest

from exact_ops import __main__
from support import each, run_python

DIVIDE = "import torch\n3 / torch.arange(1.0, 100)\n"


def run_audit(*arguments, **options):
    return run_python("-m", "exact_ops", "audit", *arguments, **options)


def test_the_script_sees_what_python_shows_it(tmp_path):
    (tmp_path / "a folder").mkdir()
    (tmp_path / "a folder" / "neighbour.py").write_text(DIVIDE)
    (tmp_path / "a folder" / "script.py").write_text(
        "# coding: latin-1\n"
        "import atexit, os, pickle, sys\n"
        "import neighbour\n"
        "class Mine: x: int\n"
        "print(sys.argv, sys.path, __name__, __file__, __package__, __spec__, input(), 'é')\n"
        "print(Mine.__annotations__, type(__builtins__))\n"
        "atexit.register(lambda: print(pickle.dumps(Mine)))\n"
        "os.chdir('a folder')\n",
        encoding="latin-1",
    )
    command = ("a folder/script.py", "--", "--json", "-h", "two words", "--output", "x")
    plain = run_python(*command, cwd=tmp_path, input="typed")
    audited = run_audit("--json", "--output", "report.json", *command, cwd=tmp_path, input="typed")
    assert plain.returncode == 0, plain.stderr
    assert (audited.returncode, audited.stdout, audited.stderr) == (0, plain.stdout, plain.stderr)
    (site,) = json.loads((tmp_path / "report.json").read_text())["sites"]
    assert (site["file"], site["line"]) == (str(tmp_path / "a folder" / "neighbour.py"), 2)
    assert site["wrong"] > 0


@each("ending", ["raise SystemExit(3)", "raise SystemExit('why')", "{}[1]"])
def test_it_reports_however_the_script_ends(ending, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"{DIVIDE}print('mine')\n{ending}\n")
    plain, audited = run_python(script), run_audit(script)
    assert (audited.returncode, audited.stderr) == (plain.returncode, plain.stderr)
    mine, header, row = audited.stdout.splitlines()
    assert (mine, header.split()[0]) == ("mine", "site")
    assert row.startswith(f"{script}:2  div")


def test_an_interrupt_still_gives_the_report(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        f"{DIVIDE}import io, sys\nsys.stdout = io.StringIO()\nraise KeyboardInterrupt"
    )
    audited = run_python("-m", "exact_ops", "--json", "audit", "--", script)
    assert audited.returncode == subprocess.call([sys.executable, "-c", "raise KeyboardInterrupt"])
    assert len(json.loads(audited.stdout)["sites"]) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required: script.py"),
        (["no\x1bsuch.py"], r"cannot open 'no\x1bsuch.py': No such file"),
        (["."], "cannot open '.': Is a directory"),
        (["--output", "no/folder", __file__], "cannot open 'no/folder'"),
    ],
)
def test_bad_arguments(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        __main__.main(["audit", *arguments])
    assert message in capsys.readouterr().err
