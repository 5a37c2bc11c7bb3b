"""Linear algebra, FFTs, float64, layers and indexing in reproducible(), over torch's time."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor, linalg
from torch.nn import functional

import exact_ops
from timing import default_device, print_header, print_profile, print_row, race_long_steps

Case = tuple[str, Callable[[], object]]


def with_backward(function: Callable[..., Tensor], *inputs: Tensor) -> Callable[[], object]:
    inputs = tuple(x.detach().requires_grad_() for x in inputs)
    g = torch.randn_like(function(*inputs))
    return lambda: torch.autograd.grad(function(*inputs), inputs, g)


def inner_loops(randn: Any, size: int) -> Iterator[Case]:
    """`size` is 1 on a CPU and 8 on a GPU."""
    solve = partial(linalg.solve_triangular, upper=False, unitriangular=True)
    for batch, n, columns in ((128 * size, 64, 128), (1, 1024, 1024), (1, 1024, 1)):
        operands = randn(batch, n, n) / n, randn(batch, n, columns)
        name = f"solve_triangular, {batch} of {n} by {columns}"
        yield name, partial(solve, *operands)
        yield f"{name}, and backward", with_backward(solve, *operands)
    for n in (64, 400, 448, 1024, 1009, 4096, 2**20):
        x = randn(max(size * 2**20 // n, 1), n)
        yield f"fft of {n}", partial(torch.fft.fft, x.cfloat())
        yield f"rfft of {n}", partial(torch.fft.rfft, x)
    yield "fft2 of 512 by 768", partial(torch.fft.fft2, randn(2 * size, 512, 768))
    audio = randn(size, 480000)
    window = torch.hann_window(400, device=audio.device)
    yield (
        "Whisper's spectrogram",
        lambda: audio.stft(400, 160, window=window, return_complex=True).abs() ** 2,
    )
    for steps, classes, labels in ((500, 32, 100), (200, 1024, 40)):
        logs, batch = randn(steps, 4 * size, classes).log_softmax(-1), 4 * size
        targets = torch.randint(1, classes, [batch, labels], device=logs.device)
        loss = partial(
            functional.ctc_loss,
            targets=targets,
            input_lengths=[steps] * batch,
            target_lengths=[labels] * batch,
        )
        yield f"ctc_loss of {classes} classes, and backward", with_backward(loss, logs)
    sample = partial(functional.grid_sample, align_corners=False)
    for batch, channels, side, points in (
        (2 * size, 32, 100, (5000, 4)),
        (size, 3, 512, (512, 512)),
    ):
        operands = randn(batch, channels, side, side), randn(batch, *points, 2) / 2
        yield f"grid_sample of {channels} channels", partial(sample, *operands)
        yield f"grid_sample of {channels} channels, and backward", with_backward(sample, *operands)


def factorisations(randn: Any, size: int) -> Iterator[Case]:
    for batch, n in ((1, 1024), (1, 128), (64 * size, 16)):
        a, b = randn(batch, n, n), randn(batch, n, 16)
        square = a @ a.mT + n * torch.eye(n, device=a.device)
        for function in (linalg.cholesky, linalg.eigh):
            yield f"{function.__name__[7:]}, {batch} of {n}", partial(function, square)
        for function in (linalg.lu_factor, linalg.inv, linalg.slogdet, linalg.svd):
            yield f"{function.__name__[7:]}, {batch} of {n}", partial(function, a)
        yield f"solve, {batch} of {n}", partial(linalg.solve, a, b)
        yield f"lstsq, {batch} of {n}", partial(linalg.lstsq, a[..., : n // 2], b)


def others(randn: Any, size: int) -> Iterator[Case]:
    a, x = randn(1024, 1024, dtype=torch.float64), randn(size * 2**20)
    yield "float64 matmul of 1024", partial(torch.mm, a, a)
    yield "float64 matrix by vector", partial(torch.mv, a, a[0])
    yield "float64 dot", partial(torch.dot, *[x.double()] * 2)
    for function in (torch.exp, torch.log, torch.sin, torch.tanh, torch.erf):
        yield f"float64 {function.__name__}", partial(function, x.double().abs())
    yield "float64 pow", partial(torch.pow, x.double().abs(), 1.7)
    positive = x.abs() * 9 + 0.1
    for function in (torch.lgamma, torch.digamma, torch._standard_gamma, torch.poisson):
        yield function.__name__, partial(function, positive)
    yield "fake_quantize", partial(torch.fake_quantize_per_tensor_affine, x, 0.05, 3, -128, 127)
    nodes = 20000 * size
    edges = torch.randint(nodes, [2, 16 * nodes], device=x.device)
    graph = torch.sparse_coo_tensor(edges, randn(16 * nodes), check_invariants=True).coalesce()
    yield "sparse times dense", partial(torch.sparse.mm, graph, randn(graph.shape[1], 64))


def image_layers(randn: Any, size: int) -> Iterator[Case]:
    """Each with its backward pass."""
    for name, layout in (("NCHW", torch.contiguous_format), ("NHWC", torch.channels_last)):
        x = randn(2 * size**2, 96, 56, 56).contiguous(memory_format=layout)
        for side, stride in ((7, 1), (3, 1), (3, 2)):
            convolve = partial(functional.conv2d, stride=stride, padding=side // 2, groups=96)
            step = with_backward(convolve, x, randn(96, 1, side, side))
            yield f"{name} depthwise {side} by {side}, stride {stride}", step
        for case, layer in {
            "avg_pool2d of 2": partial(functional.avg_pool2d, kernel_size=2),
            "avg_pool2d of 3, stride 1": lambda x: functional.avg_pool2d(x, 3, 1, 1),
            "max_pool2d of 3, stride 2": lambda x: functional.max_pool2d(x, 3, 2, 1),
            "nearest upsampling": partial(functional.interpolate, scale_factor=2),
            "bilinear upsampling": partial(functional.interpolate, scale_factor=2, mode="bilinear"),
        }.items():
            yield f"{name} {case}", with_backward(layer, x)
        for case, norm in {
            "batch_norm": lambda x, *affine: functional.batch_norm(x, None, None, *affine, True),
            "group_norm": lambda x, *affine: functional.group_norm(x, 32, *affine),
        }.items():
            yield f"{name} {case}", with_backward(norm, x, randn(96), randn(96))
        wide = randn(2 * size**2, 128, 28, 28).contiguous(memory_format=layout)
        for case, convolve, side in (
            ("1 by 1", functional.conv2d, 1),
            ("3 by 3", partial(functional.conv2d, padding=1), 3),
            ("3 by 3, stride 2", partial(functional.conv2d, stride=2, padding=1), 3),
            ("4 by 4, transposed", partial(functional.conv_transpose2d, stride=2, padding=1), 4),
        ):
            yield (
                f"{name} convolution of {case}",
                with_backward(convolve, wide, randn(128, 128, side, side)),
            )
    filtered = with_backward(functional.conv1d, randn(size, 1, 160000), randn(1, 1, 1024))
    yield "a filter of 1,024 taps", filtered


def sequences_and_indices(randn: Any, size: int) -> Iterator[Case]:
    x = randn(16 * size, 64, 512)
    for kind in (torch.nn.LSTM, torch.nn.GRU):
        layer = kind(512, 512, 2).to(x.device)
        yield f"{kind.__name__}, and backward", lambda layer=layer: layer(x)[0].sum().backward()  # type: ignore[misc]
    for rows, length, k in ((8 * size, 128256, 50), (1024 * size, 128, 8), (1, 2**20 * size, 100)):
        yield f"topk, {k} of {rows} by {length}", partial(torch.topk, randn(rows, length), k)
    yield "median of rows", partial(torch.median, randn(128 * size, 4096), 1)
    weight, index = randn(100000, 128), torch.randint(100000, [512 * size, 64], device=x.device)
    yield (
        "embedding_bag, and backward",
        with_backward(partial(functional.embedding_bag, index), weight),
    )
    table = randn(512 * size, 4096)
    places = torch.randint(4096, [512 * size, 512], device=x.device)
    yield "gather, and backward", with_backward(lambda y: y.gather(1, places), table)
    yield "scatter", partial(torch.scatter, table, 1, places, randn(*places.shape))
    yield (
        "index_put",
        partial(torch.index_put, weight, [index.flatten()], randn(index.numel(), 128), True),
    )
    yield "cdist, and backward", with_backward(torch.cdist, *randn(2, 256 * size, 64))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default=default_device())
    parser.add_argument("--only", default="", help="a regular expression for the cases")
    parser.add_argument("--profile", action="store_true", help="also list each case's top kernels")
    parser.add_argument(
        "--tf32", action="store_true", help="let cuDNN round float32 to TF32, as by default"
    )
    given = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = given.tf32
    timed = []
    randn, size = partial(torch.randn, device=given.device), 1 if given.device.type == "cpu" else 8
    print_header("case", "torch, ms", "ours over torch's")
    for suite in (inner_loops, factorisations, others, image_layers, sequences_and_indices):
        for name, step in suite(randn, size):
            if re.search(given.only, name):
                steps = {"torch": (nullcontext, step), "ours": (exact_ops.reproducible, step)}
                for block, _ in steps.values():
                    with block():
                        step()
                times = race_long_steps(steps, given.device)
                print_row(name, times["torch"] * 1000, times["ours"] / times["torch"])
                timed += [(name, step)] * given.profile
    for name, step in timed:  # last, as the profiler slows every later launch
        print(f"\nProfile: {name}\n")
        with exact_ops.reproducible():
            print_profile(step, given.device)


if __name__ == "__main__":
    main()
