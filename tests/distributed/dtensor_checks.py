"""In reproducible(), DTensors and a tensor-parallel Llama have the bits of one process."""

import itertools
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from mesh_support import elements_sent, mesh_on, spread
from sum_oracle import real_sum
from torch import nn
from torch.nn import functional

import exact_ops
from exact_ops import NotReproducibleError, digest
from support import assert_same_bits, structured


def llama(dtype):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    config = LlamaConfig(num_attention_heads=8, num_key_value_heads=4, **sizes)
    return LlamaForCausalLM(config).to(dtype)


def parallel(model, mesh):
    from torch.distributed.tensor import Replicate
    from torch.distributed.tensor.parallel import (
        ColwiseParallel,
        RowwiseParallel,
        parallelize_module,
    )

    by_columns = "self_attn.q", "self_attn.k", "self_attn.v", "mlp.gate", "mlp.up"
    plan = {f"model.layers.*.{x}_proj": ColwiseParallel() for x in by_columns}
    plan |= {f"model.layers.*.{x}_proj": RowwiseParallel() for x in ("self_attn.o", "mlp.down")}
    plan["model.embed_tokens"] = RowwiseParallel(input_layouts=Replicate())
    plan["lm_head"] = ColwiseParallel(output_layouts=Replicate())
    return parallelize_module(model.to(mesh.device_type), mesh, plan)


def train(model, clips=True):
    """The digests of the logits, the gradients, their norm and the new weights."""
    tokens = torch.randint(64, (2, 7), generator=torch.Generator().manual_seed(1)).to(model.device)
    mask = torch.ones_like(tokens)
    mask[1, -2:] = 0
    output = model(tokens, mask, labels=tokens)
    output.loss.backward()
    found = {"logits": digest(output.logits)}
    found |= {name: digest(x.grad) for name, x in model.named_parameters()}
    if clips:
        found["norm"] = digest(nn.utils.clip_grad_norm_(model.parameters(), 0.1))
    torch.optim.AdamW(model.parameters(), 0.01).step()
    return found | {"weights": digest(model.state_dict())}


@exact_ops.reproducible()
def check_llama(device):
    mesh = mesh_on(device)
    for dtype in (torch.float32, torch.bfloat16):
        model = parallel(llama(dtype), mesh)
        assert model.model.layers[1].mlp.down_proj.weight.to_local().shape[1] == 48 // mesh.size()
        assert train(model) == train(llama(dtype))


USES = {
    "mm": lambda x, y: torch.mm(x, y.T),
    "addmm": lambda x, y: torch.addmm(x[:, 0], x, y.T, alpha=0.3),
    "sum": lambda x, y: (x * y).sum(0),
    "mean": lambda x, y: (x * y).mean(),
    "norm": lambda x, y: torch.linalg.vector_norm(x - y),
    "largest": lambda x, y: (x + y).amax(1),
    "broadcast": lambda x, y: x * y[0],
    "softmax": lambda x, y: functional.softmax(x, 1) * y,
    "layer_norm": lambda x, y: functional.layer_norm(x, [7], y[0], y[1]),
    "cross_entropy": lambda x, y: functional.cross_entropy(x, y.argmax(1)),
    "mse_loss": functional.mse_loss,
    "select": lambda x, y: x.select(-1, 2),
    "attention": lambda x, y: functional.scaled_dot_product_attention(
        *(z.unsqueeze(-1) for z in (x, y, y))
    ),
    "dropout": lambda x, y: functional.dropout(x * y, 0.3),
}


def with_gradients(use, *operands):
    torch.manual_seed(1)
    leaves = [x.detach().requires_grad_() for x in operands]
    result = use(*leaves)
    return result, *torch.autograd.grad(result, leaves, result.detach(), allow_unused=True)


@exact_ops.reproducible()
def check_ops(device):
    from torch.distributed.tensor import Shard

    torch.manual_seed(0)
    mesh, whole = mesh_on(device), [torch.randn(6, 7), torch.randn(6, 7)]
    for (name, use), dim in itertools.product(USES.items(), (0, 1)):
        found = with_gradients(use, *(spread(x, mesh, Shard(dim)) for x in whole))
        assert digest(found) == digest(with_gradients(use, *whole)), (name, dim)
    weight = spread(whole[0], mesh, Shard(0)).requires_grad_()
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert digest(torch.linalg.norm(weight)) == digest(torch.linalg.norm(whole[0]))


@exact_ops.reproducible()
def check_no_needless_traffic(device):
    from torch.distributed.tensor import Shard

    rows = spread(torch.randn(8, 7), mesh_on(device), Shard(0))
    with torch.profiler.profile() as profile:
        assert (rows * rows).exp().sum(1).placements == (Shard(0),)
    assert not [event for event in profile.events() if event.name.startswith("gloo:")]


REDUCTIONS = {
    "sum": lambda x: x.sum(),
    "sum of columns": lambda x: x.sum(0, True, dtype=torch.float64),
    "mean": lambda x: x.mean(),
    "mean of rows": lambda x: x.mean(-1),
    "the exact op": lambda x: exact_ops.mean(x, (0, 1), True),
    "penalty": lambda x: x.square().sum() + x.abs().mean(),
    "norms": lambda x: x.norm() + x.norm(1) + x.norm(3) + x.norm(torch.inf),
    "variance": lambda x: x.var() + x.std(1).sum(),
    "logsumexp": lambda x: x.logsumexp(0),
    "ends": lambda x: x.max() - x.min() + x.amin(0).sum(),
    "counts": lambda x: x.sum() * (x > 0).sum() * (x > 3).any() * (x < 9).all(),
    "mse_loss": lambda x: functional.mse_loss(x, x.detach().square()),
}


@exact_ops.reproducible()
def check_reductions_gather_nothing(device):
    from torch.distributed.tensor import Shard

    torch.manual_seed(0)
    mesh, whole = mesh_on(device), torch.randn(241, 203)
    for (name, use), dim in itertools.product(REDUCTIONS.items(), (0, 1)):
        dtype = torch.bfloat16 if dim else torch.float32
        x = spread(whole.to(dtype), mesh, Shard(dim))
        with elements_sent() as sent:
            found = with_gradients(use, x)
        assert digest(found) == digest(with_gradients(use, whole.to(dtype))), (name, dim)
        assert sum(sent) < 2500, (name, dim, sent)

    weight = nn.Parameter(spread(whole, mesh, Shard(0)))
    weight.grad, scaler = weight.detach().clone(), torch.amp.GradScaler(device.type)
    scaler.scale(torch.ones((), device=device))
    with elements_sent() as sent:
        scaler.unscale_(torch.optim.SGD([weight]))
        norm = nn.utils.clip_grad_norm_([weight], 1.0)
    assert digest(norm) == digest((whole / 2**16).norm())
    assert sum(sent) < 20


def check_hard_split_sums(device):
    """Terms that cancel across ranks, overflow within one, or are special, and empty shards."""
    from torch.distributed.tensor import Shard

    mesh = mesh_on(device)
    for dtype in (torch.float32, torch.float64, torch.float16):
        values, largest = structured(300, dtype, "cpu", 1)[0].view(50, 6), torch.finfo(dtype).max
        values = values.nan_to_num(1, 2, 3)
        terms = torch.cat([values, values[:7] / 3, -values.flip(0)])
        terms[3, 0], terms[-1, 0], terms[5, 1], terms[9, 2] = torch.inf, -torch.inf, torch.inf, 0
        for own in terms, torch.cat([terms * 0 + largest, terms * 0 - largest, terms])[:, 2:]:
            x = spread(own, mesh, Shard(0))
            assert_same_bits(exact_ops.sum(x, 0).to_local(), real_sum(own), any_nan=True)
            wanted = real_sum(own, len(own))
            assert_same_bits(exact_ops.mean(x, 0).to_local(), wanted, any_nan=True)
    row = -torch.arange(1.0, 99).view(1, -1)
    with exact_ops.reproducible():
        x = spread(row, mesh, Shard(0))
        assert [y.item() for y in (x.sum(), x.max(), x.long().min())] == [-4851, -1, -98]


@exact_ops.reproducible()
def check_loss_parallel_gathers_no_logits(device):
    from torch.distributed.tensor import Shard
    from torch.distributed.tensor.parallel import loss_parallel

    torch.manual_seed(0)
    logits, labels, weight = torch.randn(6, 4001) * 9, torch.randint(4001, (6,)), torch.rand(4001)
    logits[0, :2500], labels[:3] = -torch.inf, torch.tensor([4000, 0, -100])
    for dtype, options in [
        (torch.bfloat16, {}),
        (torch.float32, {"reduction": "none"}),
        (torch.float32, {"weight": weight}),
    ]:

        def loss(x, options=options):
            given = {k: y.to(x.device) if k == "weight" else y for k, y in options.items()}
            return functional.cross_entropy(x, labels.to(x.device), **given)

        with loss_parallel(), elements_sent() as sent:
            found = with_gradients(loss, spread(logits.to(dtype), mesh_on(device), Shard(1)))
        assert digest(found) == digest(with_gradients(loss, logits.to(dtype))), options
        assert sum(sent) < 200
        assert found[1].placements == (Shard(1),)


def check_partial(device):
    from torch.distributed.tensor import DTensor, Partial

    generator = torch.Generator().manual_seed(0)
    terms = torch.randn(dist.get_world_size(), 50, generator=generator).bfloat16()
    total = real_sum(terms)
    x = DTensor.from_local(terms[dist.get_rank()].to(device), mesh_on(device), [Partial()])
    assert digest(x) == digest(total)
    with exact_ops.reproducible():
        assert_same_bits((x * 0.3).full_tensor(), total * 0.3)
        assert x.mul_(0.7) is x
        assert_same_bits(x.full_tensor(), total * 0.7)


@exact_ops.reproducible()
def check_random(device):
    from torch.distributed import tensor

    mesh = mesh_on(device)
    fills = (
        nn.init.trunc_normal_,
        nn.init.kaiming_uniform_,
        torch.rand_like,
        torch.Tensor.exponential_,
    )
    for fill, placement in itertools.product(fills, (tensor.Shard(1), tensor.Replicate())):
        torch.manual_seed(dist.get_rank())  # the first rank's seed counts
        found = fill(tensor.empty(5, 7, device_mesh=mesh, placements=[placement]))
        assert found.placements == (placement,)
        torch.manual_seed(0)
        assert_same_bits(found.full_tensor(), fill(torch.empty(5, 7)))
    # torch has this factory for GPUs alone, and the tracker of their generators plays no part.
    no_tracker = mock.patch.object(tensor._random, "_rng_tracker", mock.MagicMock())
    with no_tracker, pytest.raises(NotReproducibleError, match="each shard would get the same"):
        tensor.rand(4, device_mesh=mesh, placements=[tensor.Shard(0)])


def check_backward_after_the_block(device):
    from torch.distributed.tensor import Shard

    x = spread(torch.ones(4), mesh_on(device), Shard(0)).requires_grad_()
    with exact_ops.reproducible():
        losses = x.sum(), x.sum() * 2, exact_ops.sum(x)
    for loss in losses:
        with pytest.raises(NotReproducibleError, match="the block has ended"):
            loss.backward()


@exact_ops.reproducible()
def check_unscaling(device):
    from torch.distributed.tensor import Shard

    gradient = spread(torch.tensor([2, 4, 6, torch.inf]), mesh_on(device), Shard(0))
    found_inf, inverse = torch.zeros((), device=device), torch.full((), 0.5, device=device)
    torch._amp_foreach_non_finite_check_and_unscale_([gradient], found_inf, inverse)
    assert (found_inf.item(), gradient.full_tensor().tolist()) == (1, [1, 2, 3, torch.inf])


@exact_ops.reproducible()
def check_two_dimensions(device):
    """FSDP2 over tensor parallelism. The replicas have one batch, so their mean is its gradient."""
    from torch.distributed.fsdp import fully_shard

    mesh = dist.init_device_mesh(device.type, (2, 2), mesh_dim_names=("data", "tensor"))
    model = fully_shard(parallel(llama(torch.float32), mesh["tensor"]), mesh=mesh["data"])
    # torch cannot clip gradients that are on two meshes.
    assert train(model, clips=False) == train(llama(torch.float32), clips=False)


@exact_ops.reproducible()
def check_sequence_and_loss_parallel(device):
    from torch.distributed.tensor import Shard
    from torch.distributed.tensor import parallel as styles

    def layers():
        torch.manual_seed(0)
        inner = nn.Linear(8, 12), nn.GELU(), nn.Linear(12, 8), nn.Dropout(0.2)
        return nn.Sequential(nn.LayerNorm(8), *inner, nn.RMSNorm(8), nn.Linear(8, 10))

    def gradients(model, x):
        torch.manual_seed(1)
        labels = torch.arange(8, device=x.device)
        functional.cross_entropy(model(x).flatten(0, 1), labels).backward()
        return {name: digest(y.grad) for name, y in model.named_parameters()}

    plan = {name: styles.SequenceParallel() for name in "045"}
    plan["1"] = styles.ColwiseParallel(input_layouts=Shard(1))
    plan["3"] = styles.RowwiseParallel(output_layouts=Shard(1))
    plan["6"] = styles.ColwiseParallel(input_layouts=Shard(1), use_local_output=False)
    mesh, x = mesh_on(device), torch.linspace(-3, 5, 64).sin().view(2, 4, 8)
    wanted = gradients(layers(), x)
    model = styles.parallelize_module(layers().to(device), mesh, plan)
    with styles.loss_parallel():
        assert gradients(model, spread(x, mesh, Shard(1))) == wanted


def check_every_operator_has_a_rule(device):
    import torch.distributed.fsdp

    from exact_ops._reproducible.rules.table import TABLE

    names = {name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names()}
    libraries = "c10d::", "_c10d_functional::", "_dtensor::", "fsdp::"
    assert {name for name in names if name.startswith(libraries)} <= TABLE.keys()


OF_SINGLE_OPS = [check_ops, check_random, check_backward_after_the_block, check_unscaling]
OF_SINGLE_OPS += [check_sequence_and_loss_parallel, check_every_operator_has_a_rule]
OF_SPLIT_REDUCTIONS = [check_reductions_gather_nothing, check_hard_split_sums]
OF_SPLIT_REDUCTIONS += [check_loss_parallel_gathers_no_logits]
