"""python -m exact_ops run, alone and with launchers."""

import json
import os
import re
import socket
import subprocess
import sys

import pytest
import torch

from exact_ops import reproducible
from support import each, run_python

EXACT = f"{torch.tensor(3 / 7).item()}"
DIVIDE = "import torch; print((3 / torch.tensor(7.0)).item())"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), os.pathsep)


def run(source, *arguments):
    """Runs train.py, unless the arguments name it."""
    with open("train.py", "w") as script:
        script.write(source)
    arguments += ("train.py",) * ("train.py" not in arguments and "-m" not in arguments)
    return run_python("-m", "exact_ops", "run", *arguments, timeout=200)


SCRIPT = """
import sys, torch
torch.manual_seed(0)
print(__name__, sys.argv[1:], torch.randn(2).tolist())
torch.special.bessel_j0(torch.ones(1))
sys.exit(7)
"""


@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        (["train.py"], 1, r"NotReproducibleError: .*train.py:5.* use run --warn\.$"),
        (["--warn", "train.py"], 7, "train.py:5: RuntimeWarning"),
        (["--trust", "aten::special_bessel_j0", "-m", "train"], 7, r"\A\Z"),
    ],
)
def test_it_runs_a_script_or_a_module(flags, status, said):
    with reproducible():
        torch.manual_seed(0)
        printed = f"__main__ ['--warn', 'x'] {torch.randn(2).tolist()}\n"
    process = run(SCRIPT, *flags, "--warn", "x")
    assert (process.returncode, process.stdout) == (status, printed)
    assert re.search(said, process.stderr)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["missing.py"], "cannot open 'missing.py'"),
        (["-m", "missing"], "-m finds no module 'missing'"),
        (["--trust", "?", "-m", "json"], "--trust takes library::op"),
    ],
)
def test_a_bad_argument_gives_one_line(arguments, said):
    process = run_python("-m", "exact_ops", "run", *arguments)
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)
    assert said in process.stderr


def test_descendants_and_exit_handlers_are_in_the_block(tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text("print('customised')")
    source = f"""if True:
        import atexit, os, subprocess, sys
        atexit.register(lambda: exec({DIVIDE!r}))
        paths = os.pathsep.join(["own", os.environ["PYTHONPATH"].partition(os.pathsep)[2]])
        subprocess.run([sys.executable, "-c", {DIVIDE!r}], env={{"PYTHONPATH": paths}})
        subprocess.run(["sh", "-c", '"$0" -c "$1"', sys.executable, {DIVIDE!r}])
        subprocess.run([sys.executable, "-W", "ignore", "-uI", "-c", ""])
    """
    process = run(source)
    assert process.stdout.split() == ["customised", EXACT, EXACT, EXACT]
    assert re.search("NotReproducibleError: .*python -I.*run --warn", process.stderr)


def test_a_python_without_exact_ops_cannot_import_torch(tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/exact_ops.py").write_text("raise ImportError('not installed')")
    source = """if True:
        import subprocess, sys
        command = [sys.executable, "-c", "print('a tool'); import torch"]
        subprocess.run(command, env={"PYTHONPATH": "other"})
    """
    process = run(source)
    assert process.stdout == "a tool\n"
    assert "would run torch outside the block: not installed" in process.stderr


RANK = """
import os, pathlib, subprocess, sys, torch, torch.distributed as dist

def main(rank):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    x = (3 / torch.tensor(7.0) + rank).exp()
    dist.all_reduce(x)
    pathlib.Path(f"total{rank}").write_text(f"{x.item()}")  # gloo may print on stdout
    dist.destroy_process_group()

if __name__ == "__main__":
"""
STARTS = {
    "torchrun": "    main(int(os.environ['RANK']))",
    "spawn": "    torch.multiprocessing.spawn(main, nprocs=2)",
    "fork": "    torch.multiprocessing.start_processes(main, nprocs=2, start_method='fork')",
    # As Lightning does.
    "relaunch": """    if 'LOCAL_RANK' not in os.environ:
        subprocess.Popen([sys.executable, __file__], env={**os.environ, 'LOCAL_RANK': '1'})
    main(int('LOCAL_RANK' in os.environ))""",
}


def torchrun():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    return ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]


def assert_ranks_ran(process, folder):
    with reproducible():
        total = sum((3 / torch.tensor(7.0) + rank).exp() for rank in range(2))
    assert process.returncode == 0, process
    assert [path.read_text() for path in folder.glob("total*")] == [f"{total.item()}"] * 2
    traces = sorted(folder.glob("*.jsonl"))
    assert [path.name for path in traces] == ["t0.jsonl", "t1.jsonl"]
    for rank, path in enumerate(traces):
        lines = [*map(json.loads, path.read_text().splitlines())]
        assert f"self=tensor, other={rank}" in [line.get("args") for line in lines]
        assert "end" in lines[-1]


@pytest.mark.slow
@each("start", STARTS)
def test_each_rank_is_in_the_block_and_has_its_trace(start, tmp_path):
    launcher = ["torchrun", *torchrun()] if start == "torchrun" else []
    process = run(RANK + STARTS[start], "--record", "t{rank}.jsonl", *launcher, "train.py")
    assert_ranks_ran(process, tmp_path)


@pytest.mark.slow
def test_it_runs_under_torchrun_where_ranks_cannot_share_a_trace(tmp_path):
    def launched(name):
        command = ["torchrun", *torchrun(), "-m", "exact_ops", "run", "--record", name, "train.py"]
        return subprocess.run(command, capture_output=True, text=True, timeout=200, check=False)

    (tmp_path / "train.py").write_text(RANK + STARTS["torchrun"])
    assert_ranks_ran(launched("t{rank}.jsonl"), tmp_path)
    process = launched("shared")
    assert process.returncode
    assert "give each rank its own file, with {rank} in --record" in process.stderr


def test_a_lone_process_is_rank_0(tmp_path):
    assert run(DIVIDE, "--record", "t{rank}.jsonl").stdout.strip() == EXACT
    assert [path.name for path in tmp_path.glob("*.jsonl")] == ["t0.jsonl"]
