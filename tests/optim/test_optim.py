"""The optimizers' kernels against the definition: options, values, layouts and environment."""

import pytest
import torch

from adam_support import (
    assert_same_snapshot,
    check_step,
    check_steps,
    defined_snapshot,
    make_params,
    set_grads,
    snapshot,
)
from exact_ops import optim
from exact_ops.optim._step import MOMENTS
from support import (
    FLOATS,
    SIGNED,
    assert_same_bits,
    each,
    flushing_subnormals,
    ordinary,
    specials,
    structured,
    thread_count,
)

# Between them they take both sides of every choice in the step.
GROUPS = [
    {"decoupled_weight_decay": True, "weight_decay": 0.1, "lr": 0.03},
    {"decoupled_weight_decay": True, "weight_decay": 0.3, "amsgrad": True, "maximize": True},
    {"weight_decay": 0.013, "maximize": True, "eps": 1e-3},
    {"weight_decay": 0.7, "amsgrad": True, "betas": (0.3, 0.6)},
    {"betas": (0.0, 0.0), "eps": 0, "lr": 1},
    {"betas": (0.5, 0.95), "lr": 0, "weight_decay": 1e-60},
]


def with_state(tensors, count=7.0, **options):
    """An optimizer for one parameter, from it, its gradient and its three moments."""
    param, grad, *moments = tensors
    param.grad = grad
    optimizer = optim.Adam([param], **options)
    names = MOMENTS if options.get("amsgrad") else MOMENTS[:2]
    optimizer.state[param] = {"step": torch.tensor(count), **dict(zip(names, moments))}
    return optimizer


@each("dtype", FLOATS)
def test_groups_with_every_option(target, dtype):
    params = make_params([[2500]] * len(GROUPS), dtype, target)
    check_steps(optim.Adam([{"params": [p], **group} for p, group in zip(params, GROUPS)]))


@each("dtype", FLOATS)
def test_values_near_every_edge(target, dtype):
    for seed, group in enumerate(GROUPS):
        tensors = structured(20_000, dtype, target, 5, seed)
        tensors[3][100:].abs_()
        check_step(with_state(tensors, **group))


@each("dtype", FLOATS)
def test_all_mixes_of_special_values(target, dtype):
    values = specials(dtype)[[0, 1, 3, 6, 9, 10, 11, 12, 19, 22]]
    for group in GROUPS:
        p, g, m, v = torch.cartesian_prod(*[values] * 4).T.to(target)
        tensors = [x.contiguous() for x in (p, g, m, v, v.roll(3) * m.sign())]
        check_step(with_state(tensors, **group))


@each("dtype", FLOATS[:2])
def test_every_16_bit_value_in_each_place(target, dtype):
    every = torch.arange(-(2**15), 2**15, device=target).short().view(dtype)
    for shift, group in enumerate(GROUPS[:4]):
        tensors = [every.roll(k * (shift * 1021 + 3)) for k in range(5)]
        check_step(with_state(tensors, **group))


@each("dtype", FLOATS[:2])
def test_weight_decay_rounds_to_float32_on_the_way_to_16_bits(target, dtype):
    # wd * p + g lies just above a midpoint, and its float32 value on it. Then m = g.
    wd = torch.finfo(dtype).eps / 2 * (1 + 2**-20)
    param = torch.ones(1, dtype=dtype, device=target)
    param.grad = torch.ones_like(param)
    optimizer = optim.Adam([param], weight_decay=wd, betas=(0.0, 0.9))
    check_step(optimizer)
    assert optimizer.state[param]["exp_avg"].item() == 1


def test_many_parameters_of_mixed_types_sizes_and_step_counts(target):
    shapes = [[], [0], [3, 0], [1], [31], [32], [33], [5, 13], [1023], [1024], [2049], [4100]]
    shapes += [[n] for n in range(2, 112)]  # more than a launch holds
    params = [p for dtype in FLOATS for p in make_params(shapes, dtype, target)[:12]]
    params += make_params(shapes[12:], torch.float32, target)
    optimizer = optim.AdamW(params)
    for step in range(2):
        set_grads(params, step)
        for param in params[step :: 5 - step]:
            param.grad = None
        check_step(optimizer)


def test_parameters_on_two_devices(gpu):
    params = make_params([[70], [9]]) + make_params([[50], [3000]], device=gpu)
    check_steps(optim.AdamW([{"params": params[::2]}, {"params": params[1::2], "amsgrad": True}]))


LAYOUTS = {
    "contiguous": lambda new: new(6, 35, 19),
    "offset": lambda new: new(6 * 35 * 19 + 1)[1:].view(6, 35, 19),
    "permuted": lambda new: new(19, 6, 35).permute(1, 2, 0),
    "columns": lambda new: new(6, 35, 24)[..., 3:22],
    "every-other": lambda new: new(6, 35, 38)[..., ::2],
}


@each("dtype", FLOATS)
@each("layout", LAYOUTS)
def test_layouts(target, dtype, layout):
    for laid_out in ([0], [1], [2], [3], [4], range(5)):
        tensors, bases = [], []
        for k in range(5):

            def new(*shape, k=k, bases=bases):
                values = ordinary(shape, dtype, target, k)
                bases.append(values.abs() if k >= 3 else values)
                return bases[-1]

            tensors.append(LAYOUTS[layout if k in laid_out else "contiguous"](new))
        before = [base.clone() for base in bases]
        check_step(with_state(tensors, amsgrad=4 in laid_out, weight_decay=0.1))
        for tensor, base, old in zip(tensors, bases, before):
            old.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).copy_(tensor)
            assert_same_bits(base, old)  # nothing between the elements was written


def test_expanded_gradient_shared_by_two_parameters(device):
    params = make_params([[40, 50]] * 2, device=device)
    params[0].grad = params[1].grad = ordinary([50], device=device).expand(40, 50)
    check_step(optim.AdamW(params))


def test_gradient_with_a_lazy_negation(device):
    (param,) = make_params([[40]], device=device)
    param.grad = torch.view_as_complex(ordinary([40, 2], device=device)).conj().imag
    assert param.grad.is_neg()
    optimizer = optim.AdamW([param])
    wanted = defined_snapshot(optimizer)
    optimizer.step()
    assert_same_snapshot(snapshot(optimizer), wanted)


def test_parameters_that_interleave_in_one_buffer(device):
    check_steps(optim.AdamW(ordinary([30, 12], device=device).split(4, dim=1)))


def test_more_dimensions_than_a_gpu_kernel_loops_over(target):
    param = ordinary([2] * 12, device=target).permute(*reversed(range(12)))
    check_steps(optim.AdamW([param]), 1)


def test_state_has_the_parameters_memory_format(device):
    param = ordinary([4, 5, 3, 3], device=device).contiguous(memory_format=torch.channels_last)
    optimizer = optim.AdamW([param])
    check_steps(optimizer)
    assert optimizer.state[param]["exp_avg"].stride() == param.stride()


@each("threads", [1, 3, 7])
def test_thread_count(threads):
    params = make_params([[70_001], [5], [300, 301], [40_000], [2]])
    params.append(ordinary([290, 310]).T)
    with thread_count(threads):
        check_steps(optim.AdamW(params), 1)


@each("dtype", FLOATS)
def test_flush_denormal_is_ignored(target, dtype):
    eps = 1e-310 if dtype == torch.float64 else 1e-40
    optimizer = with_state(structured(70_000, dtype, target, 5), eps=eps)
    wanted = defined_snapshot(optimizer)
    with flushing_subnormals():
        optimizer.step()
    assert_same_snapshot(snapshot(optimizer), wanted)


def test_autocast_is_ignored(device):
    optimizer = optim.AdamW(make_params([[50]], device=device))
    set_grads(optimizer.param_groups[0]["params"])
    check_step(optimizer, torch.autocast(device.type, torch.bfloat16)(optimizer.step))


@each("count", [0.0, 999.0, 123_456.0, 2.0**24])
def test_late_steps(device, count):
    tensors = [ordinary([200], torch.float64, device, seed).abs() for seed in range(5)]
    check_step(with_state(tensors, count, betas=(0.999, 0.9999999)))


def test_step_count_follows_a_float64_default(default_dtype):
    default_dtype(torch.float64)
    check_steps(optim.Adam(make_params([[9]])))


@each("strided", [False, True])
def test_more_than_2_to_the_31_elements(gpu, strided):
    if torch.get_device_module(gpu).mem_get_info()[0] < 40 << 30:
        pytest.skip("needs 40 GiB of GPU memory")
    period, repeats = 4099, 2**31 // 4099 + 2
    small = make_params([[period]], torch.bfloat16, gpu)
    set_grads(small)
    large = small[0].detach().repeat(repeats, 1)
    grad = small[0].grad.expand(repeats, period)
    large.grad = grad if strided else grad.contiguous()
    check_step(optim.AdamW(small, lr=0.1))
    optim.AdamW([large], lr=0.1).step()
    assert (large.view(SIGNED[2]) == small[0].detach().view(SIGNED[2])).all()
