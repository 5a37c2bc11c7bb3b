"""exact_ops.audit."""

import gc
import json
import math
import sys
import weakref

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

import exact_ops
from exact_ops import audit
from exact_ops.testing import expected, judge
from spellings import WAYS, arguments
from support import FLOATS, assert_same_bits, bits, each, needs_cuda, ordinary

pytestmark = pytest.mark.filterwarnings("ignore:This overload of addc")


@each("way", WAYS)
def test_every_spelling_is_counted_and_left_unchanged(way, device):
    audited, plain, results = arguments(device), arguments(device), []
    (site,) = audit(lambda: results.append(way.function()(*audited))).sites
    result, exact = way.function()(*plain), way.expected(arguments(device))
    for found, wanted in zip((*results, *audited), (result, *plain)):
        assert_same_bits(found, wanted)
        assert found._version == wanted._version
    wrong = (bits(result) != bits(exact)) & ~(result.isnan().cpu() & exact.isnan())
    assert (site.file, site.op.partition("(")[0]) == ("<string>", way.op)
    assert (site.calls, site.unchecked, site.total, site.wrong) == (1, 0, 512, int(wrong.sum()))


def _model(x, n):
    for _ in range(2):
        y = 3 / x
        torch.div(n, 7, rounding_mode="floor")
    for z in (x, x.double()):
        z.abs().rsqrt()
    return y


def test_sites_come_in_order_of_first_use(device):
    x, n = ordinary((512,), device=device), torch.arange(9, device=device)
    sites = audit(_model, x, n=n).sites
    first = _model.__code__.co_firstlineno
    assert [(s.line - first, s.op, s.dtype, s.calls, s.total) for s in sites] == [
        (2, "div", "float32", 2, 1024),
        (3, "div(floor)", "int64", 2, 18),
        (5, "rsqrt", "float32", 1, 512),
        (5, "rsqrt", "float64", 1, 512),
    ]
    assert {(s.file, s.device) for s in sites} == {(__file__, str(device))}
    assert (sites[1].wrong, sites[1].max_ulps, sites[1].example) == (0, 0, None)


@each("dtype", FLOATS)
def test_the_figures_are_the_referees(dtype, device):
    x = ordinary((64, 64), dtype, device)
    (site,) = audit(lambda: 3 / x).sites
    verdict = judge(3 / x, "div", 3, x)
    assert verdict.wrong > 0
    assert (site.wrong, site.share, site.max_ulps) == (
        verdict.wrong,
        verdict.share,
        verdict.max_ulps,
    )
    divisor, result, exact = (
        torch.tensor([float(text)], dtype=dtype, device=device)
        for text in (site.example.operands[1], site.example.result, site.example.exact)
    )
    assert_same_bits(result, 3 / divisor)
    assert_same_bits(exact, expected("div", 3, divisor))


def test_the_example_is_the_worst_and_has_the_operands_from_before(device):
    # torch's 3 / x overflows in the reciprocal.
    xs = [ordinary((512,), device=device) for _ in range(3)]
    xs[1][77] = 2.0**-130
    (site,) = audit(lambda: [2.0**-10 * 3 / x for x in xs]).sites
    assert (float(site.example.operands[1]), site.example.result) == (7.34683969e-40, "inf")
    assert site.max_ulps == judge(2.0**-10 * 3 / xs[1], "div", 2.0**-10 * 3, xs[1]).max_ulps > 1

    x = ordinary((512,), device=device).abs() + 100
    (site,) = audit(x.rsqrt_).sites
    assert float(site.example.operands[0]) > 100


def test_a_foreach_call_counts_once_for_each_dtype(device):
    x = ordinary((8,), device=device)
    sites = audit(torch._foreach_sqrt, [x, x.double(), torch.complex(x, x), x]).sites
    assert [(s.dtype, s.calls, s.total) for s in sites] == [("float32", 1, 16), ("float64", 1, 8)]


def test_table_and_json():
    x = ordinary((512,))
    report = audit(_model, x, torch.arange(9))
    header, first, second, *rest = str(report).splitlines()
    site = report.sites[0]
    assert " ".join(header.split()) == "site op dtype device calls wrong ulps example"
    assert " ".join(first.split()) == (
        f"{__file__}:{site.line} div float32 cpu 2 {site.share:.1%} 1 {site.example}"
    )
    assert (second.split()[-2:], len(rest)) == (["0", "0"], 2)
    row = json.loads(report.to_json())["sites"][0]
    assert (row["file"], row["line"], row["share"]) == (__file__, site.line, site.share)
    assert row["example"]["exact"] == site.example.exact
    assert "no call" in str(audit(torch.exp, x))


def test_a_nan_for_a_number_is_infinitely_wrong_and_still_json():
    report = audit(lambda: 0 / torch.tensor([1.0, 2.0**-140]))
    assert (report.sites[0].max_ulps, report.sites[0].example.result) == (math.inf, "nan")
    assert json.loads(report.to_json())["sites"][0]["max_ulps"] is None


def test_a_file_name_stays_text():
    name = "a\nb\x1b[2J{0}%s\udcff é.py"
    report = audit(eval(compile("lambda x: x / 3", name, "eval")), torch.ones(2))
    assert str(report).splitlines()[1].startswith(r"a\nb\x1b[2J{0}%s\udcff é.py:1 ")
    assert json.loads(report.to_json())["sites"][0]["file"] == name


def test_training_is_unchanged(device):
    def train(found):
        torch.manual_seed(0)
        weight = torch.randn(64, device=device, requires_grad=True)
        optimizer = torch.optim.Adam([weight])
        saved = []
        for _ in range(3):
            with torch.autograd.graph.saved_tensors_hooks(
                lambda x: saved.append(0) or x, lambda x: x
            ):
                y = torch.dropout(weight, 0.5, True) + 3
                y /= torch.rand_like(y) + 1
                (3 / y.abs().sqrt()).sum().backward()
            optimizer.step()
        found += [weight, weight.grad, torch.rand(4, device=device), torch.tensor(len(saved))]

    plain, audited = [], []
    train(plain)
    report = audit(train, audited)
    for found, wanted in zip(audited, plain):
        assert_same_bits(found, wanted)
    assert {"lerp", "addcdiv"} <= {s.op for s in report.sites if s.file.endswith("adam.py")}


def test_dispatch_modes_see_none_of_its_work():
    class Log(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    x, seen = ordinary((512,)).abs(), []
    with Log():
        report = audit(x.rsqrt_)
    assert seen == [torch.ops.aten.rsqrt_.default]
    assert report.sites[0].wrong > 0


def test_it_keeps_no_tensor_alive(device):
    references = []

    def function():
        x = ordinary((512,), device=device)
        y = (3 / x).div_(0.1)
        references.extend(weakref.ref(t.untyped_storage()) for t in (x, y))
        del x
        assert references[0]() is None
        return y

    gc.disable()
    try:
        report = audit(function)
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()
    assert report.sites[0].wrong > 0


def test_it_needs_no_referee(monkeypatch):
    monkeypatch.setitem(sys.modules, "exact_ops._referee", None)
    monkeypatch.delattr(exact_ops, "_referee", raising=False)
    x = ordinary((512,))
    with pytest.raises(ImportError):
        expected("div", 3, x)
    assert audit(lambda: 3 / x).sites[0].wrong > 0


def _fake():
    with FakeTensorMode():
        return torch.ones(3).float_power(0.5)


UNCHECKED = {
    "meta": lambda: torch.ones(3, device="meta") / 3,
    "fake": _fake,
    "vmap": lambda: torch.vmap(torch.sqrt)(torch.ones(3)),
    "refused": lambda: torch.ones(3, dtype=torch.int8) // 1000,
}


@each("name", UNCHECKED)
def test_a_call_that_cannot_be_compared_is_listed_as_such(name):
    report = audit(UNCHECKED[name])
    assert [(s.calls, s.unchecked, s.total) for s in report.sites] == [(1, 1, 0)]
    assert str(report).split()[-4:] == ["-", "-", "1", "unchecked"]


def test_types_that_are_not_ours_are_not_listed():
    x = torch.ones(3)
    others = (
        torch.complex(x, x),
        x.to_sparse(),
        torch.nested.nested_tensor([x], layout=torch.jagged),
    )
    assert audit(lambda: [other / 3 for other in others]).sites == ()


@needs_cuda
def test_cuda_graph_capture_goes_on():
    x, graph, results = ordinary((512,), device="cuda"), torch.cuda.CUDAGraph(), []
    wanted = 3 / x
    with torch.cuda.graph(graph):
        report = audit(lambda: results.append(3 / x))
    graph.replay()
    assert report.sites[0].unchecked == 1
    assert_same_bits(results[0], wanted)


def test_autocast_and_inference_mode(device):
    x = ordinary((512,), torch.bfloat16, device).abs()
    with torch.autocast(device.type, torch.bfloat16), torch.inference_mode():
        (site,) = audit(lambda: 3 / x).sites
        result = 3 / x
    assert site.wrong == judge(result, "div", 3, x.to(result.dtype)).wrong


def test_under_the_mode_nothing_is_wrong(device):
    x, n = ordinary((512,), device=device), torch.arange(9, device=device)
    with exact_ops.mode():
        sites = audit(_model, x, n).sites
    assert [(s.wrong, s.unchecked) for s in sites] == [(0, 0)] * 4
    assert audit(exact_ops.mode()(_model), x, n).sites == ()


@each("fullgraph", [True, False])
def test_compiled_code_runs_as_without_it(fullgraph, device):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch.compiler.disable(graph.forward)

    def inner(x):
        y = 3 / x
        if not fullgraph:
            torch._dynamo.graph_break()
            y = torch.compiler.disable(lambda y: y / 3, recursive=False)(y)
        return y * 2

    x, results, counts = ordinary((512,), device=device), [], []
    for run in (lambda f: f(), audit):
        torch.compiler.reset()
        compiled = torch.compile(inner, fullgraph=fullgraph, backend=backend)
        run(lambda compiled=compiled: results.append(compiled(x)))
        counts.append(len(graphs))
    assert_same_bits(*results)
    assert counts[1] == 2 * counts[0]


def test_errors_and_arguments():
    with pytest.raises(TypeError, match=r"exact_ops\.audit: fn must be callable, not Tensor"):
        audit(torch.ones(2))
    with pytest.raises(RuntimeError, match="The size of tensor a"):
        audit(torch.div, torch.ones(2), torch.ones(3))
    assert torch._C._len_torch_function_stack() == 0
    assert len(audit(lambda fn: fn / 2, fn=torch.ones(2)).sites) == 1


def test_foreach_elements_that_depend_on_each_other_are_unchecked():
    x, y = ordinary([50]), ordinary([50], seed=1)
    for targets, divisors in (([x, x], [y, y]), ([x, y], [y + 1, x])):
        (site,) = exact_ops.audit(torch._foreach_div_, targets, divisors).sites
        assert (site.unchecked, site.wrong) == (1, 0)


def test_operand_that_is_out_by_way_of_numpy():
    x = ordinary([50])
    (site,) = exact_ops.audit(torch.div, torch.from_numpy(x.numpy()), 3, out=x).sites
    assert (site.total, site.wrong) == (50, 0)
