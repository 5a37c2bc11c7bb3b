"""exact_ops.audit_all, and what an audit says it did not judge."""

import json

import torch
from torch.nn import functional

import exact_ops
from exact_ops import audit, audit_all
from exact_ops.testing import judge
from support import assert_same_bits, each, ordinary, run_python

# The spelling, our op, and the referee's operands.
CALLS = {
    "exp": (lambda x: x.exp(), "exp", lambda x: [x]),
    "in place": (lambda x: x.sigmoid_(), "sigmoid", lambda x: [x]),
    "inplace=": (lambda x: functional.silu(x, inplace=True), "silu", lambda x: [x]),
    "out=": (lambda x: torch.tanh(input=x, out=x), "tanh", lambda x: [x]),
    "reflected": (lambda x: 1.5**x, "pow", lambda x: [1.5, x]),
    "sum": (lambda x: x.sum(1), "sum", lambda x: [x, 1]),
    "@": (lambda x: x @ x, "matmul", lambda x: [x, x]),
    "mm": (lambda x: torch.mm(x, x), "matmul", lambda x: [x, x]),
    "linear": (lambda x: functional.linear(x, x, bias=x[0]), "linear", lambda x: [x, x, x[0]]),
}


def tame(device):
    return torch.randn(24, 24, generator=torch.Generator().manual_seed(0)).to(device)


@each("name", CALLS)
def test_the_figures_are_the_referees(name, device):
    function, op, operands = CALLS[name]
    results = []
    (site,) = audit_all(lambda x: results.append(function(x)), tame(device)).sites
    assert_same_bits(results[0], function(tame(device)))
    verdict = judge(results[0], op, *operands(tame(device)))
    assert (site.op, site.file, site.unchecked, site.total) == (op, __file__, 0, results[0].numel())
    assert (site.wrong, site.max_ulps) == (verdict.wrong, verdict.max_ulps)
    assert audit(function, tame(device)).sites == ()


def test_autocast_rounds_the_operands_first(device):
    x = tame(device)
    with torch.autocast(device.type, torch.bfloat16):
        (site,) = audit_all(torch.matmul, x, x).sites
        result = x @ x
    assert site.wrong == judge(result, "matmul", x.bfloat16(), x.bfloat16()).wrong


def test_what_our_op_refuses_is_unchecked():
    x = tame("cpu")
    sites = audit_all(lambda: (x.double().exp(), x.sum(axis=0), x.long().sum())).sites
    assert [(site.op, site.unchecked) for site in sites] == [("exp", 1), ("sum", 1)]


def test_a_training_step_is_no_all_clear():
    model, x = torch.nn.Linear(4, 4), ordinary((3, 4))

    def step():
        y = exact_ops.exp(model(model(x.t().contiguous().t().float())).abs())
        y.softmax(0).sum().backward()

    report = audit(step)
    assert report.unjudged == (("linear", 2), ("softmax", 1), ("sum", 1), ("backward", 1))
    assert "exact-ops has" not in str(report)
    assert "Not judged (calls): linear (2), softmax (1), sum (1), backward (1)." in str(report)
    assert json.loads(audit_all(step).to_json())["unjudged"] == {"softmax": 1, "backward": 1}


def test_compiled_code_is_named_each_time():
    compiled = torch.compile(lambda x: x / 3, backend="eager", fullgraph=True)

    def call():
        compiled(torch.ones(2))

    for _ in range(2):
        report = audit(call)
        assert report.compiled == (f"{__file__}:{call.__code__.co_firstlineno + 1}",)
        assert f"Not judged: the compiled code called at {__file__}:" in str(report)
    assert audit(torch.compiler.disable(torch.sqrt), torch.ones(2)).compiled == ()


def test_check_makes_wrong_results_the_exit_status(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import torch\n"
        "torch.compile(lambda x: x / 3, backend='eager')(torch.ones(2))\n"
        "torch.linspace(-9, 9, 999).sigmoid()\n"
        "raise SystemExit\n"
    )
    for flags, status in ((["--check"], 0), (["--check", "--all"], 1)):
        process = run_python("-m", "exact_ops", "audit", "--json", *flags, script)
        assert process.returncode == status, process.stderr
        assert json.loads(process.stdout)["compiled"] == [f"{script}:2"]
