"""Every op that is not pointwise under autograd, torch.func, torch.compile and export."""

import itertools
import math
import types
from functools import partial

import pytest
import torch
from torch.autograd import forward_ad
from torch.func import grad, jvp, vmap

import exact_ops
import line_support
import product_support
from line_support import gradients
from support import assert_all_same, assert_same_bits, each

KINDS = {"lines": line_support, "products": product_support}
EACH_KIND = pytest.mark.parametrize("kind", KINDS.values(), ids=list(KINDS))
EACH_USE = pytest.mark.parametrize(
    ("kind", "use"),
    [pytest.param(kind, use, id=use) for kind in KINDS.values() for use in kind.USES],
)


def plain_layer_norm(x, shape, weight=1, bias=0, eps=1e-5):
    """torch's own fails on a second derivative with a bias and no weight."""
    return (x - x.mean(-1, True)) / (x.var(-1, False, True) + eps).sqrt() * weight + bias


def plain_attention(q, k, v, mask=0, is_causal=False, scale=None, enable_gqa=False):
    """torch's own has no second derivatives."""
    if enable_gqa:
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5) + mask
    if is_causal:
        scores = scores + torch.full_like(scores, -math.inf).triu(1)
    return scores.softmax(-1) @ v


PLAIN = types.SimpleNamespace(
    **vars(torch)
    | {
        "layer_norm": plain_layer_norm,
        "linear": lambda x, w, b: x @ w.t() + b,
        "scaled_dot_product_attention": plain_attention,
    }
)


@EACH_USE
def test_first_and_second_derivatives_are_near_those_in_float64(kind, use):
    def derivatives(namespace, dtype):
        operands = tuple(x.to(dtype) for x in kind.operands_of_uses())
        tangents = tuple(x.flip(-1) for x in operands)
        function = partial(kind.USES[use], namespace)
        first = grad(lambda *x: function(*x).square().sum(), (0, 1, 2, 3))
        second = grad(lambda *x: sum(y.square().sum() for y in first(*x)), (0, 1, 2, 3))
        tangent, mixed = (jvp(f, operands, tangents)[1] for f in (function, first))
        return [tangent, *first(*operands), *second(*operands), *mixed]

    for ours, real in zip(derivatives(exact_ops, torch.float32), derivatives(PLAIN, torch.float64)):
        assert (ours - real).norm() <= 1e-5 * max(real.norm(), 1)


@EACH_USE
@each("dtype", [torch.bfloat16, torch.float32])
def test_derivatives_have_the_same_bits_on_every_device_and_route(device, kind, use, dtype):
    function = partial(kind.USES[use], exact_ops)

    def derivatives(operands, **options):
        _, tangent = jvp(function, tuple(operands), tuple(x.flip(-1) for x in operands))
        return [*gradients(function, operands, **options), tangent]

    wanted = derivatives(kind.operands_of_uses(dtype))
    operands = kind.operands_of_uses(dtype, device)
    assert_all_same(derivatives(operands), wanted)
    assert_all_same(derivatives(operands, create_graph=True), wanted)
    with forward_ad.dual_level():
        result = function(*(forward_ad.make_dual(x, x.flip(-1)) for x in operands))
        assert_same_bits(forward_ad.unpack_dual(result).tangent, wanted[-1])


@EACH_USE
def test_each_operand_may_be_the_only_one_with_a_derivative(kind, use):
    function, operands = partial(kind.USES[use], exact_ops), kind.operands_of_uses()
    everything = iter(gradients(function, operands)[1:])
    for k, x in enumerate(operands):

        def of_one(x, k=k):
            return function(*operands[:k], x, *operands[k + 1 :])

        if of_one(x.clone().requires_grad_()).requires_grad:
            assert_same_bits(gradients(of_one, [x])[1], next(everything))
            tangents = tuple(y if y is x else y * 0 for y in operands)
            whole = jvp(function, tuple(operands), tangents)[1]
            assert torch.equal(jvp(of_one, (x,), (x,))[1], whole)


@EACH_USE
def test_vmap_gives_the_bits_of_a_loop(device, kind, use):
    function = partial(kind.USES[use], exact_ops)
    per_sample = grad(lambda *x: (function(*x) * 3).square().sum(), (0, 1, 2, 3))
    shared = kind.operands_of_uses(device=device)
    batched = [torch.stack([x, x.flip(-1)], 1) for x in shared]
    for dims in ((1, None, None, None), (None, 1, 1, None), (None, None, None, 1), (1, 1, 1, 1)):
        operands = [x if d is None else y for x, y, d in zip(shared, batched, dims)]
        found = vmap(function, dims)(*operands), *vmap(per_sample, dims)(*operands)
        for k in range(2):
            own = [x if d is None else x[:, k] for x, d in zip(operands, dims)]
            assert_same_bits(found[0][k], function(*own))
            for gradient, same in zip(found[1:], per_sample(*own)):
                assert torch.equal(gradient[k], same)


@pytest.mark.slow
@EACH_KIND
@each("namespace", ["exact_ops", "operators"])
def test_compiled_once_for_all_sizes(device, kind, namespace):
    def function(*operands):
        # Each use has leaves of its own, as a compiler may add gradients up in another order.
        ops = exact_ops if namespace == "exact_ops" else torch.ops.exact
        return [use(ops, *operands[4 * k : 4 * k + 4]) for k, use in enumerate(kind.USES.values())]

    def run(function, batch):
        groups = (kind.operands_of_uses(device=device, batch=batch) for _ in kind.USES)
        leaves = [x.requires_grad_() for x in itertools.chain(*groups)]
        results = function(*leaves)
        found = torch.autograd.grad(results, leaves, results, allow_unused=True)
        return [*results, *(x for x in found if x is not None)]

    backend = "inductor" if namespace == "exact_ops" else "aot_eager"
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=backend)
    assert_all_same(run(compiled, 3), run(function, 3))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_all_same(run(compiled, 11), run(function, 11))


class AllUses(torch.nn.Module):
    def __init__(self, uses):
        super().__init__()
        self.uses = uses

    def forward(self, x, y, w, b):
        return [use(exact_ops, x, y, w, b) for use in self.uses.values()]


@EACH_KIND
def test_an_exported_program_takes_any_batch(kind, tmp_path):
    batch = {0: torch.export.Dim("batch")}
    shapes = (batch, batch, None, None)
    program = torch.export.export(
        AllUses(kind.USES), tuple(kind.operands_of_uses()), dynamic_shapes=shapes
    )
    operands = kind.operands_of_uses(batch=7)
    for saved in (program, program.run_decompositions()):
        torch.export.save(saved, tmp_path / "uses.pt2")
        loaded = torch.export.load(tmp_path / "uses.pt2").module()
        assert_all_same(loaded(*operands), AllUses(kind.USES)(*operands))


@EACH_KIND
def test_onnx_refuses_them_by_name(kind):
    pytest.importorskip("onnxscript", reason="it comes with the test extra")
    options = {"custom_translation_table": exact_ops.onnx.translations(), "verbose": False}
    with pytest.raises(
        torch.onnx.OnnxExporterError, match=r"exact_ops.(sum|matmul): ONNX cannot express it"
    ):
        torch.onnx.export(
            AllUses(kind.USES).eval(), tuple(kind.operands_of_uses()), dynamo=True, **options
        )
