"""Runs the code on every page of the manual, and follows its links.

A page's `python` and `sh` blocks run in order, as one script, in a folder of their own. A `text`
block is what the block before it prints. Line breaks are free there, and `...` stands for anything.
These settings may follow a block's language, where Markdown does not show them:

    file=PATH       the block is not run, but written to this file first
    status=N        the exit status of a shell block
    skip=REASON     why the block cannot run here
    skip-on=TEXT    the rest of the page is skipped if the block fails with this message
    varies=WORDS    the words of a `text` block that depend on the machine
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from filelock import FileLock

import exact_ops
from engines.engine_support import engine_environment
from support import ROOT, each, run_python, structured

PAGES = sorted(str(x.relative_to(ROOT)) for x in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
FENCE = re.compile(r"^ *```(.*)\n((?s:.*?))^ *```$", re.MULTILINE)
OPTIONAL_PACKAGES = {
    "onnxscript": "onnx",
    "transformers": "transformers|quantize_checkpoint",
    "peft": "resume_anywhere",
    "kernels": "import kernels",
}
NEXT_BLOCK = "=== next block ==="


@dataclass
class Block:
    line: int
    language: str
    settings: dict
    text: str


def blocks(page):
    text = (ROOT / page).read_text()
    for match in FENCE.finditer(text):
        language, *settings = shlex.split(match[1]) or [""]
        line = text.count("\n", 0, match.start()) + 1
        yield Block(line, language, dict(x.split("=", 1) for x in settings), match[2])


def statement_for(block):
    if block.language == "python":
        return block.text.rstrip()
    assert block.language == "sh", f"line {block.line}: no way to run {block.language!r}"
    status = int(block.settings.get("status", 0))
    return f"assert __import__('subprocess').call({shell(block.text)!r}) == {status}"


def shell(commands):
    return ["bash", "-ec", f'python() {{ "{sys.executable}" "$@"; }}\n{commands}']


def script_of(steps):
    """Each statement has the line number that it has on the page."""
    lines = []
    for block in steps:
        lines += [""] * (block.line - 1 - len(lines))
        lines += [f"print({NEXT_BLOCK!r}, flush=True)", *statement_for(block).split("\n")]
    return "\n".join(lines)


def shows(block, printed):
    varying = block.settings.get("varies", "").split()
    words = [r"\S+" if word in varying else re.escape(word) for word in block.text.split()]
    pattern = re.sub(r" ?\\\.\\\.\\\. ?", ".*", " ".join(words))
    return re.fullmatch(pattern, " ".join(printed.split()))


def run_page(page, folder):
    steps, outputs = [], {}
    for before, block in zip([None, *blocks(page)], blocks(page)):
        assert set(block.settings) <= {"file", "status", "skip", "skip-on", "varies"}
        if block.settings.get("skip"):
            continue
        if "file" in block.settings:
            path = folder / block.settings["file"]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(block.text)
        elif block.language == "text":
            assert steps[-1:] == [before], f"line {block.line}: it follows no block that runs"
            outputs[len(steps) - 1] = block
        else:
            steps.append(block)

    (folder / "page.py").write_text(script_of(steps))
    process = run_python("page.py", cwd=folder)
    printed = process.stdout.split(NEXT_BLOCK + "\n")[1:]
    finished = printed[:-1] if process.returncode else printed
    for step, text in enumerate(finished):
        if shown := outputs.get(step):
            assert shows(shown, text), f"{page}:{shown.line} should show:\n{text}"
    if process.returncode and printed:
        excuse = steps[len(finished)].settings.get("skip-on")
        if excuse and excuse in process.stderr:
            pytest.skip(f"{page}: {excuse}")
    assert process.returncode == 0, process.stderr


def shared_folder(tmp_path_factory, name):
    base = tmp_path_factory.getbasetemp()
    return (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name


def staged_for_the_hub(tmp_path_factory):
    """The variant that test_hub.py stages too, so that one build serves both."""
    pytest.importorskip("tomllib", reason="staging needs Python 3.11")
    if "EXACT_OPS_HUB" in os.environ:
        return Path(os.environ["EXACT_OPS_HUB"]).resolve()
    if not (ROOT / "tools").exists():
        pytest.skip("the sdist has no tools")
    folder = shared_folder(tmp_path_factory, "hub")
    backend = "cuda" if torch.version.cuda else "xpu" if torch.version.xpu else "cpu"
    with FileLock(folder.with_suffix(".lock")):
        if not any(folder.glob("build/*/metadata.json")):
            run = run_python(ROOT / "tools/stage_hub.py", folder, "--backend", backend)
            assert run.returncode == 0, run.stderr
    return folder


@each("page", [x for x in PAGES if any(not block.settings.get("skip") for block in blocks(x))])
@pytest.mark.slow
def test_the_code_runs_and_prints_what_the_page_shows(
    page, tmp_path, tmp_path_factory, monkeypatch
):
    code = "".join(block.text for block in blocks(page))
    if "vllm" in code:
        if not all(map(find_spec, ("vllm", "trl"))):
            pytest.skip("needs vLLM and TRL; .ci/engines installs them")
        for variable in engine_environment().items():
            monkeypatch.setenv(*variable)
    for package, use in OPTIONAL_PACKAGES.items():
        if re.search(use, code):
            pytest.importorskip(package, reason="it comes with the test extra")
    for name in ("examples", "csrc"):
        shutil.copytree(ROOT / name, tmp_path / name)
    if page == "docs/hub.md":
        (tmp_path / "staged").symlink_to(staged_for_the_hub(tmp_path_factory))
    run_page(page, tmp_path)


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ("```python\nprint(1)\n```\n```text\n2\n```\n", "should show"),
        ("```sh\necho 1 2\n```\n```text\n1\n```\n", "should show"),
        ("```sh\necho 1 2\n```\n```text varies=3\n3 4\n```\n", "should show"),
        ("\n```python skip-on=OSError\n1 / 0\n```\n", "line 3"),
        ("```sh\nfalse\ntrue\n```\n", "AssertionError"),
        ("```\nnot code\n```\n", "no way to run"),
    ],
    ids=["other output", "more output", "fixed word", "exception", "status", "no language"],
)
def test_a_wrong_page_fails(page, complaint, tmp_path):
    (tmp_path / "page.md").write_text(page)
    with pytest.raises(AssertionError, match=complaint):
        run_page(tmp_path / "page.md", tmp_path)


def test_the_architecture_pages_op_has_a_valid_definition():
    """Its C++ is only checked for syntax, so bare schemas stand in for the native operators."""
    definition, checks = (x.text for x in blocks("docs/architecture.md") if x.language == "python")
    script = f"""
import torch, exact_ops
from exact_ops._core.op import LIBRARY
from exact_ops._oracle import checks
from exact_ops._oracle.samples import Sampler

for form in ("", "_bare", "_into", "_compiled"):
    LIBRARY.define(f"_midpoint{{form}}(Tensor a, Tensor b, ScalarType dtype) -> Tensor")
exec({definition!r}, {{"__package__": "exact_ops._defs"}})
exec({checks!r}, {{**vars(checks), "Sampler": Sampler}})
a, b = checks.CHECKS["midpoint"].hard_cases(Sampler(1000, 0), torch.float32)
assert (a.view(torch.int32) - b.view(torch.int32)).median() == 1
"""
    process = run_python("-c", script)
    assert process.returncode == 0, process.stderr


def prose(page):
    return FENCE.sub("", (ROOT / page).read_text())


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each("page", PAGES)
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_pages_that_the_source_names_exist():
    named = {
        page
        for pattern in ("*.toml", ".ci/*", "examples/*.*", "[bpt]*/**/*.py", "csrc/**/*.*")
        for path in ROOT.glob(pattern)
        for page in re.findall(r"docs/[\w/]+\.md", path.read_text())
    }
    assert "docs/contract.md" in named
    assert named <= set(PAGES)


def test_the_readme_leads_to_every_page():
    """Those of the reference are listed in its index."""
    listed = set(re.findall(r"\(([\w/]+\.md)", prose("README.md")))
    indexed = re.findall(r"\((reference/\w+\.md)", prose("docs/reference.md"))
    assert listed | {f"docs/{page}" for page in indexed} == {*PAGES} - {"README.md"}


def test_libraries_are_listed_with_the_cpus_first():
    process = run_python("-m", "exact_ops", "libraries")
    assert process.stdout.splitlines() == exact_ops.libraries()
    assert Path(exact_ops.libraries()[0]).name == "libexact_cpu.so"
    assert len(exact_ops.libraries()) >= len(exact_ops.backends())


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("no g++")
    folder = shared_folder(tmp_path_factory, "host")
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "host").exists():
            shutil.copytree(ROOT / "examples", folder / "examples", dirs_exist_ok=True)
            (build,) = (x for x in blocks("docs/guides/deploy.md") if x.language == "sh")
            subprocess.run(shell(build.text), cwd=folder, check=True)
    return folder / "host"


class Model(torch.nn.Module):
    """Has ops that Inductor fuses, and ops that it calls."""

    def forward(self, x):
        scale, tokens = exact_ops.div(x.flip(0), 127), (x[:96].view(2, 6, 8) > 0).float()
        return (
            exact_ops.quantize(x, scale, torch.int8),
            exact_ops.quantize(x, 0.1, torch.int32, zero_point=3, min=-(2**30)),
            exact_ops.quantize(exact_ops.fma(x, 3, -0.0).double(), scale, torch.float8_e5m2),
            exact_ops.rsqrt(x.double()),
            exact_ops.div(x.view(torch.int32), 7),
            exact_ops.scaled_dot_product_attention(tokens, tokens, tokens, is_causal=True),
            exact_ops.fast.scaled_dot_product_attention(*[tokens.bfloat16()] * 3, scale=0.5),
        )


@pytest.mark.slow
def test_a_package_runs_from_cpp_without_python(host, device, tmp_path):
    (x,) = structured(5000, torch.float32, device, 1)
    shapes = ({0: torch.export.Dim.AUTO},)
    program = torch.export.export(Model(), (x[:100].clone(),), dynamic_shapes=shapes)
    package = str(tmp_path / "model.pt2")
    torch._inductor.aoti_compile_and_package(program, package_path=package)

    process = subprocess.run([host, package], input=x.cpu().numpy().tobytes(), capture_output=True)
    assert process.returncode == 0, process.stderr
    wanted = [result.cpu().view(torch.uint8).numpy().tobytes() for result in Model()(x)]
    assert process.stdout == b"".join(wanted)
    linked = subprocess.check_output(["ldd", host], text=True)
    assert "libexact_cpu" in linked
    assert not re.search("libpython|libtorch_python", linked)
