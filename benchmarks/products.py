"""Times matmul, linear and attention beside torch's. Times are multiples of torch's.

On the CPU, torch runs in float32 whatever the dtype. The suite `data` gives multiples of our own
time on normal random data instead.
"""

from __future__ import annotations

import argparse
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Callable

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import exact_ops
from timing import default_device, print_header, print_row, race, race_long_steps

DTYPES = (torch.float32, torch.bfloat16, torch.float16)
WEIGHT = (14_336, 4096)
PATHS = ("few_rows", "tiles", "portable_int8", "int8")


def beside_torch(
    name: str, operands: list[Tensor], backward: bool = False, **options: Any
) -> list[float]:
    def contestant(module: Any, own: list[Tensor]) -> Callable[[], object]:
        function = partial(getattr(module, name), **options)
        if not backward:
            return lambda: function(*own)
        leaves = [x.detach().requires_grad_() for x in own]
        g = torch.randn_like(result := function(*leaves))
        return lambda: torch.autograd.grad(result, leaves, g, retain_graph=True)

    device = operands[0].device
    theirs = [x.float() if x.is_cpu else x for x in operands]
    both = {
        "ours": contestant(exact_ops, operands),
        "torch": contestant(torch if name == "matmul" else functional, theirs),
    }
    seconds = race(both, device)
    return [seconds["ours"] / seconds["torch"], seconds["ours"] * 1000]


def _side(device: torch.device) -> int:
    return 2048 if device.type == "cpu" else 4096


def core(device: torch.device) -> None:
    def row(label: str, name: str, *shapes: tuple[int, ...], **options: Any) -> None:
        cells = []
        for dtype in DTYPES:
            operands = [torch.randn(shape, dtype=dtype, device=device) for shape in shapes]
            cells += beside_torch(name, operands, **options)
        print_row(label, *cells)

    print_header("case", "float32", "ms", "bfloat16", "ms", "float16", "ms")
    square = (_side(device),) * 2
    row(f"matmul, {square[0]}³", "matmul", square, square)
    row(f"linear, {square[0]}³", "linear", square, square, square[:1])
    row("its backward", "linear", square, square, square[:1], backward=True)
    if device.type != "cpu":
        row("matmul, 32 of 1024³", "matmul", *[(32, 1024, 1024)] * 2)
        row("matmul, 128,256 terms", "matmul", (4096, 128_256), (128_256, 4096))
    for rows in (1, 8):
        row(f"linear, {rows} by {WEIGHT}", "linear", (rows, WEIGHT[1]), WEIGHT)
        row(f"linear, {rows} by {WEIGHT[::-1]}", "linear", (rows, WEIGHT[0]), WEIGHT[::-1])
        row(f"matmul, {rows} by {WEIGHT}", "matmul", (rows, WEIGHT[0]), WEIGHT)
    attention = "scaled_dot_product_attention"
    for heads in (
        ((1, 8, 2048, 64), (1, 8, 2048, 128))
        if device.type == "cpu"
        else ((1, 32, 2048, 128), (4, 16, 2048, 64))
    ):
        row(f"causal attention, {heads}", attention, heads, heads, heads, is_causal=True)
        if device.type == "cuda":
            # torch's default is cuDNN's kernel. Flash attention has no float32.
            with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
                row("beside flash attention", attention, heads, heads, heads, is_causal=True)
    row("its backward", attention, heads, heads, heads, backward=True, is_causal=True)
    cache = (1, 8, 32_768, 128)
    row(f"one query, {cache}", attention, (1, 32, 1, 128), cache, cache, enable_gqa=True)


def _int4(x: Tensor) -> Tensor:
    groups = x.view(len(x), -1, 128)
    scales = groups.abs().amax(2, keepdim=True) / 7
    return ((groups / scales).round() * scales).view_as(x)


def _outliers(x: Tensor) -> Tensor:
    return x * torch.where(torch.rand_like(x) < 1 / 200, 300, 1)


def _orthogonal(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    q = torch.linalg.qr(b.T).Q.T.contiguous() if len(b) <= b.shape[1] else b / b.shape[1] ** 0.5
    return q[: len(a)], q


def _hadamard(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Scaled by a number with all its bits."""
    h = b.new_full([1, 1], 1 / 2048**0.5)
    while len(h) < max(b.shape):
        h = torch.kron(b.new_tensor([[1, 1], [1, -1]]), h)
    return h[: len(a), : b.shape[1]].contiguous(), h[: len(b), : b.shape[1]].contiguous()


def _cancelling(x: Tensor, sign: int) -> Tensor:
    """Terms of all sizes, in pairs that cancel, so that every result needs its exact sum."""
    half = x[:, ::2] * torch.exp2(torch.randint_like(x[:, ::2], -60, 40))
    return torch.cat([half, sign * half], 1)


# From normal random input and weight.
DATA: dict[str, Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]] = {
    "identity": lambda a, b: (a, torch.eye(*b.shape, device=b.device)),
    "zeros": lambda a, b: (a * 0, b),
    "one-hot": lambda a, b: (a == a.amax(1, keepdim=True), b),
    "98% sparse": lambda a, b: (a * (a.abs() > 2.33), b * (torch.rand_like(b) < 0.02)),
    "integers": lambda a, b: ((a * 3).round(), (b * 3).round()),
    "int4 weights": lambda a, b: (a, _int4(b)),
    "outliers": lambda a, b: (_outliers(a), _outliers(b)),
    "orthogonal": _orthogonal,
    "Hadamard": _hadamard,
    "gradients": lambda a, b: (a * torch.exp(2 * torch.randn_like(a) - 8), b),
    "worst": lambda a, b: (_cancelling(a, 1), _cancelling(b, -1)),
}


def data(device: torch.device) -> None:
    print_header("rows, terms, columns", "dtype", *DATA)
    side = _side(device)
    for rows, terms, columns in ((side,) * 3, (64, side, side), (1, *WEIGHT[::-1])):
        a, b = (torch.randn(lines, terms, device=device) for lines in (rows, columns))
        for dtype in DTYPES:
            usual, cells = partial(exact_ops.linear, a.to(dtype), b.to(dtype)), []
            for name, make in DATA.items():
                # All rows of the worst input cost the same, and all of them would take long.
                share = 8 if name == "worst" and rows == side else 1
                x, y = make(a[: rows // share], b)
                other = partial(exact_ops.linear, x.to(dtype), y.to(dtype))
                if name == "worst" and dtype is torch.float16:
                    cells.append("")  # that input overflows
                    continue
                seconds = race({"usual": usual, "other": other}, device)
                cells.append(share * seconds["other"] / seconds["usual"])
            print_row(f"{rows}, {terms}, {columns}", dtype, *cells)


def model(device: torch.device) -> None:
    """The products of a training step's linear layers, over the same shapes of normal data."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    import llama

    if device.type == "cpu":
        name = "HuggingFaceTB/SmolLM2-135M-Instruct"
        network = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
        text = (Path(__file__).parents[1] / "docs/contract.md").read_text()
        tokens = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids[:, :512]
    else:  # with random weights, as a trained model of this size takes long to fetch
        shape = replace(llama.LLAMA_3_8B, layers=4)
        network, tokens = shape.model(torch.bfloat16, device), shape.tokens(device)
    factors: list[tuple[Tensor, Tensor]] = []

    def note(layer: Any, inputs: Any, result: Tensor) -> None:
        x, weight = inputs[0].detach().flatten(0, 1), layer.weight.detach()
        factors.append((x, weight.T))
        result.register_hook(
            lambda g: factors.extend([(g.flatten(0, 1), weight), (g.flatten(0, 1).T, x)])
        )

    for layer in network.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_hook(note)
    with exact_ops.reproducible(fast=True):
        llama.train(network, tokens)()
    normal = [(torch.randn_like(a), torch.randn_like(b)) for a, b in factors]

    def multiply_all(pairs: list[tuple[Tensor, Tensor]]) -> None:
        for pair in pairs:
            exact_ops.matmul(*pair)

    steps = {
        name: (nullcontext, partial(multiply_all, own))
        for name, own in (("real", factors), ("normal", normal))
    }
    seconds = race_long_steps(steps, device)
    print(f"{len(factors)} products, over normal data: {seconds['real'] / seconds['normal']:.2f}")


def _by_each_path(a: Tensor, b: Tensor) -> list[Any]:
    cells: list[Any] = []
    for path in PATHS:
        if path == "few_rows" and len(a) > 256:
            cells.append("")
            continue
        torch.ops.exact._cuda_product_path(path)
        cells.append(race({"": partial(exact_ops.linear, a, b)}, a.device)[""] * 1000)
    torch.ops.exact._cuda_product_path("automatic")
    return cells


def rows(device: torch.device) -> None:
    """On CUDA, it also gives the milliseconds of each path."""
    is_cuda = device.type == "cuda"
    print_header("rows", "dtype", "times torch", "ms", *PATHS * is_cuda)
    counts = [1, 2, 4, 8, 9, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024, 2048, 8192]
    for dtype in DTYPES[:2]:
        b = torch.randn(WEIGHT if is_cuda else (4096, 1536), dtype=dtype, device=device)
        for count in counts:
            a = torch.randn(count, b.shape[1], dtype=dtype, device=device)
            cells = beside_torch("linear", [a, b]) + (_by_each_path(a, b) if is_cuda else [])
            print_row(count, dtype, *cells)


def long(device: torch.device) -> None:
    """Causal attention in bfloat16, with the memory that both passes take on a GPU."""
    print_header("tokens, 8 heads of 128", "forward ms", "backward ms", "MiB beside the operands")
    name, module = "scaled_dot_product_attention", torch.get_device_module(device)
    for tokens in (8192, 32_768):
        operands = list(torch.randn(3, 1, 8, tokens, 128, dtype=torch.bfloat16, device=device))
        leaves = [x.requires_grad_() for x in operands]
        peak: Any = ""
        if device.type != "cpu":
            module.reset_peak_memory_stats()
            before = module.memory_allocated()
            getattr(exact_ops, name)(*leaves, is_causal=True).sum().backward()
            peak = (module.max_memory_allocated() - before) >> 20
        times = (beside_torch(name, operands, own, is_causal=True)[1] for own in (False, True))
        print_row(tokens, *times, peak)


def main() -> None:
    suites = {suite.__name__: suite for suite in (core, data, model, rows, long)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default=default_device())
    parser.add_argument("--suites", nargs="+", choices=suites, default=["core"])
    arguments = parser.parse_args()
    print(f"{exact_ops.backends()[arguments.device.type]}, torch {torch.__version__}")
    for name in arguments.suites:
        print()
        suites[name](arguments.device)


if __name__ == "__main__":
    main()
