"""Which calls `reproducible(fast=True)` changes, and that they keep that choice."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from fast_support import BFLOAT16, lines
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import exact_ops
from exact_ops import fast, reproducible
from line_support import gradients
from support import assert_all_same, assert_same_bits, each, ordinary, run_python


def operands(device="cpu"):
    x, w = (ordinary([count, 264], BFLOAT16, device, count) for count in (24, 40))
    return x, w, ordinary([40], BFLOAT16, device)


def halves(x):
    return torch.tensor([8, len(x)], dtype=torch.int32, device=x.device)


def grouped(x, w, b):
    return torch._grouped_mm(x, torch.stack([w, -w]).mT, halves(x)) * b


def fast_grouped(x, w, b):
    return fast.grouped_mm(x, torch.stack([w, -w]).mT, halves(x)) * b


CHANGED = {
    "linear": (functional.linear, fast.linear),
    "strided linear": (
        lambda x, w, b: functional.linear(x.view(4, 6, -1).transpose(0, 1), w, b),
        lambda x, w, b: fast.linear(x.view(4, 6, -1).transpose(0, 1), w, b),
    ),
    "addmm": (lambda x, w, b: torch.addmm(b, x, w.T), fast.linear),
    "grouped": (grouped, fast_grouped),
    "grouped columns": (
        lambda x, w, b: torch._grouped_mm(torch.stack([w, -w]), x.T, halves(x)).T * b,
        fast_grouped,
    ),
    "grouped batch": (
        lambda x, w, b: torch._grouped_mm(x[None], w.T[None]) * b,
        lambda x, w, b: fast.matmul(x[None], w.T[None]) * b,
    ),
}
UNCHANGED = {
    "@": lambda x, w, b: x @ w.T * b,
    "bmm": lambda x, w, b: torch.bmm(x[None], w.T[None]) * b,
    "einsum": lambda x, w, b: torch.einsum("ik,jk,j->ij", x, w, b),
    "addmm of a matrix": lambda x, w, b: torch.addmm(b[None], x, w.T),
    "addmm with alpha": lambda x, w, b: torch.addmm(b, x, w.T, alpha=2),
    "bilinear": lambda x, w, b: functional.bilinear(x[:, :12], x[:, :22], w.view(40, 12, 22), b),
    "a cell": lambda x, w, b: torch.rnn_tanh_cell(x / 16, x[:, :40], w, w[:, :40] / 16, b, b),
    "a convolution of few channels": lambda x, w, b: functional.conv1d(
        x[..., None], w[..., None], b
    ),
    "float16": lambda *given: functional.linear(*(x.half() for x in given)),
    "float32": lambda *given: functional.linear(*(x.float() for x in given)),
}


@each("call", CHANGED)
def test_the_calls_that_change(call, device):
    (written, meant), given = CHANGED[call], operands(device)
    with reproducible():
        wanted, rounded = gradients(meant, given), written(*given)
    assert not torch.equal(rounded, wanted[0])
    with reproducible(fast=True):
        assert_all_same(gradients(written, given), wanted)
        for context in (torch.no_grad, torch.inference_mode):
            with context():
                assert_same_bits(written(*given), wanted[0])
        with torch.autocast(device.type, BFLOAT16):
            assert_same_bits(written(given[0].float(), given[1].float(), given[2]), wanted[0])
        if "grouped" not in call:  # torch's has no rule for vmap
            found = torch.vmap(written, (0, None, None))(given[0][None], *given[1:])
            assert_same_bits(found[0], wanted[0])


@each("call", UNCHANGED)
def test_the_calls_that_stay_correctly_rounded(call, device):
    function, given = UNCHANGED[call], operands(device)
    wanted = reproducible()(gradients)(function, given)
    with reproducible(fast=True):
        assert_all_same(gradients(function, given), wanted)
        with torch.inference_mode():
            assert_same_bits(function(*given), wanted[0])


def test_out_changes_nothing(device):
    x, w, b = operands(device)
    with reproducible(fast=True):
        for found in (
            torch.addmm(b, x, w.T, out=x.new_empty(0)),
            torch.ops.aten.linear.out(x, w, b, out=x.new_empty(24, 40)),
        ):
            assert_same_bits(found, fast.linear(x, w, b))


def arithmetic_of(function=functional.linear):
    given = operands()
    found = function(*given)
    (name,) = (x.__name__ for x in (fast, exact_ops) if torch.equal(found, x.linear(*given)))
    return name.rpartition(".")[2]


def test_the_inner_block_decides_and_threads_follow():
    found = []
    with reproducible(fast=True), ThreadPoolExecutor(1) as pool:
        with reproducible():
            found += [arithmetic_of(), pool.submit(arithmetic_of).result()]
        found += [arithmetic_of(), pool.submit(arithmetic_of).result()]
        thread = threading.Thread(target=lambda: found.append(arithmetic_of()))
        thread.start(), thread.join()
    assert found == ["exact_ops"] * 2 + ["fast"] * 3


@each("wrap", ["plain", "checkpoint", "reentrant"])
@each("is_fast", [True, False])
def test_backward_keeps_the_arithmetic_of_forward(is_fast, wrap, device):
    def layers(x, w, b):
        return grouped(functional.linear(functional.linear(x, w, b).tanh(), w.T), w, b)

    def found(function, in_backward):
        leaves = [x.requires_grad_() for x in operands(device)]
        with reproducible(fast=is_fast):
            result = function(*leaves)
        with reproducible(fast=in_backward):
            result.backward(lines(24, 40, "bell", device=device))
        return [x.grad for x in leaves]

    def wrapped(*given):
        return (
            layers(*given)
            if wrap == "plain"
            else checkpoint(layers, *given, use_reentrant=wrap == "reentrant")
        )

    assert_all_same(found(wrapped, not is_fast), found(layers, is_fast))


@pytest.mark.slow
def test_compiled_code_follows_its_block_or_its_option():
    def layer(*given):
        return functional.linear(*given)

    following, always, never = (
        torch.compile(layer, backend="exact_ops", fullgraph=True, options=options)
        for options in (None, {"fast": True}, {"fast": False})
    )
    others = torch.compile(lambda *given: layer(*given))
    for is_fast in (False, True, False, True):
        with reproducible(fast=is_fast):
            found = [arithmetic_of(function) for function in (following, others, always, never)]
            assert_all_same(gradients(following, operands()), gradients(layer, operands()))
        assert found == ["fast" if is_fast else "exact_ops"] * 2 + ["fast", "exact_ops"]
    assert (arithmetic_of(following), arithmetic_of(always)) == ("exact_ops", "fast")
    with pytest.raises(TypeError, match="only option is 'fast'"):
        torch.compile(layer, backend="exact_ops", options={"max_autotune": True})


def test_an_exported_program_keeps_the_choice():
    class Layer(torch.nn.Module):
        def forward(self, x, w, b):
            return functional.linear(x, w, b)

    with reproducible(fast=True):
        program = torch.export.export(Layer(), operands())
        decomposed = program.run_decompositions()
        assert arithmetic_of(program.module()) == arithmetic_of(decomposed.module()) == "fast"


def test_run_takes_it_into_descendants(tmp_path):
    (tmp_path / "script.py").write_text("""
import subprocess, sys, torch, exact_ops
x = torch.randn(30, 200).bfloat16()
print(torch.equal(torch.nn.functional.linear(x, x), exact_ops.fast.linear(x, x)), flush=True)
if len(sys.argv) == 1:
    subprocess.run([sys.executable, __file__, "child"])
""")
    process = run_python("-m", "exact_ops", "run", "--fast", tmp_path / "script.py")
    assert process.stdout.split() == ["True", "True"], process.stderr
