"""How each op is checked: its reference, its hard cases, its sweeps and its example calls."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor
from torch.nn import functional

from . import (
    attention,
    fast_attention,
    fast_cases,
    fast_products,
    function_cases,
    functions,
    hard_cases,
    line_cases,
    product_cases,
    products,
    quantizing,
    rows,
    sums,
    sweeps,
)
from .referee import Reference, by_referee
from .sweeps import HardCases, OperandSet


@dataclass(frozen=True)
class Example:
    """A call for the self-check, the tests and the benchmarks."""

    label: str = ""  # if not the op's name
    operands: tuple[Any, ...] = ()  # None stands for a tensor; by default all are
    options: dict[str, Any] = field(default_factory=dict)
    in_torch: Callable[..., Any] | None = None  # if not torch's function of the same name
    # In place of `operands`: makes the positional arguments from three vectors.
    arranged: Callable[..., Sequence[Any]] | None = None


@dataclass(frozen=True)
class Checks:
    reference: Reference
    hard_cases: HardCases
    # `verify` prints a digest for each. A released digest never changes.
    sweeps: tuple[OperandSet, ...]
    examples: tuple[Example, ...]
    # Makes ordinary values into sensible operands for the examples.
    domain: Callable[[Tensor], Tensor]


CHECKS: dict[str, Checks] = {}  # by the op's name


def _add(
    name: str,
    reference: Reference,
    hard: HardCases,
    operand_sets: Iterable[OperandSet],
    *examples: Example,
    domain: Callable[[Tensor], Tensor] = lambda x: x,
) -> None:
    CHECKS[name] = Checks(reference, hard, tuple(operand_sets), examples or (Example(),), domain)


def _add_rule(name: str, typed_like: Callable[..., Tensor], *rest: Any, **options: Any) -> None:
    """For a rule of csrc/referee/contract.h."""
    _add(name, by_referee(name, typed_like), *rest, **options)


def _add_arithmetic() -> None:
    every_float32 = sweeps.bit_patterns(torch.float32)
    short_pairs = [*map(sweeps.bit_patterns, (torch.float16, torch.bfloat16))]
    byte_pairs = [
        sweeps.byte_pairs(x, least) for x in (torch.uint8, torch.int8) for least in (0, 1)
    ]
    quotients = [*sweeps.drawn(hard_cases.quotients, torch.float32, torch.float64)]
    roots = [every_float32, *sweeps.drawn(hard_cases.roots, torch.float64)]
    fused = [*sweeps.drawn(hard_cases.sums, *sweeps.FLOATS)]
    of_integers = [*sweeps.drawn(hard_cases.quotients, torch.int32, torch.int64)]

    _add_rule(
        "div",
        torch.div,
        hard_cases.quotients,
        [*short_pairs, *byte_pairs[::2], *quotients, *of_integers],
        Example(),
        Example("div(a, 0.1)", (None, 0.1)),
        Example("div(3, b)", (3, None), in_torch=lambda a, b: a / b),
    )
    rounded = [*short_pairs, *byte_pairs[1::2], *quotients]
    for name in ("floor_divide", "trunc_divide", "remainder", "fmod"):
        example = Example("div, trunc" if name == "trunc_divide" else "")
        _add_rule(name, torch.floor_divide, hard_cases.quotients, rounded, example)
    _add_rule("reciprocal", torch.reciprocal, hard_cases.reciprocals, roots)
    for name in ("sqrt", "rsqrt"):
        _add_rule(name, getattr(torch, name), hard_cases.roots, roots, domain=torch.abs)
    _add_rule(
        "fma",
        lambda a, b, c: torch.as_tensor(a * b + c, device="cpu"),
        hard_cases.sums,
        fused,
        Example(in_torch=lambda a, b, c: a * b + c),
    )


def _add_formulas() -> None:
    hard = hard_cases.interpolations
    _add_rule("lerp", torch.lerp, hard, sweeps.drawn(hard, *sweeps.FLOATS))
    for name, typed_like, hard in (
        ("addcdiv", lambda a, b, c, value: torch.addcdiv(a, b, c), hard_cases.added_quotients),
        ("addcmul", lambda a, b, c, value: torch.addcmul(a, b, c), hard_cases.added_products),
    ):
        drawn = sweeps.drawn(hard, *sweeps.FLOATS, scaled=True)
        _add_rule(name, typed_like, hard, drawn, Example(options={"value": 0.1}))


def _add_functions() -> None:
    of_one_operand = [*function_cases.of_one_operand()]
    examples = {
        "silu": Example(in_torch=functional.silu),
        "gelu": Example(in_torch=functional.gelu),
        "gelu_tanh": Example("gelu, tanh", in_torch=functional.gelu),
    }
    for name in FAMILIES["functions"][:-1]:
        _add(
            name,
            partial(functions.reference, name),
            partial(function_cases.closest, name),
            of_one_operand,
            examples.get(name, Example()),
            domain=torch.abs if name.startswith("log") else lambda x: x,
        )
    _add(
        "pow",
        functions.power,
        function_cases.powers,
        function_cases.of_powers(),
        Example(),
        Example("pow(a, 3)", (None, 3)),
        domain=torch.abs,
    )


def _quantize_in_torch(x: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
    limits: Any = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    quotient = x / scale if dtype.is_floating_point else (x / scale).round()
    return quotient.clamp(limits.min, limits.max).to(dtype)


def _add_quantize() -> None:
    _add(
        "quantize",
        quantizing.reference,
        quantizing.beside_boundaries,
        quantizing.operand_sets(),
        Example("quantize, int8", (None, None, torch.int8), in_torch=_quantize_in_torch),
        Example("quantize, e4m3", (None, None, torch.float8_e4m3fn), in_torch=_quantize_in_torch),
    )


def _add_lines() -> None:
    add = partial(_add, domain=line_cases.tamed)
    by_rows = Example(arranged=lambda a, b, c: (line_cases.as_rows(a), -1))
    reductions, hard = [*line_cases.reductions()], line_cases.hard_sums
    add("sum", sums.total, hard, reductions, by_rows)
    add("mean", sums.mean, hard, reductions, by_rows)
    add("cumsum", sums.prefix_sums, hard, line_cases.scans(), by_rows)
    example = Example(arranged=line_cases.as_embedding_gradient)
    add("index_add", sums.index_add, line_cases.hard_index_sums, line_cases.index_sums(), example)

    softmaxes, hard = [*line_cases.softmaxes()], line_cases.hard_rows
    add("softmax", rows.softmax, hard, softmaxes, by_rows)
    add("log_softmax", rows.log_softmax, hard, softmaxes, by_rows)
    example = Example(options={"eps": 1e-6}, arranged=lambda *x: line_cases.as_norm(*x)[:3])
    add("rms_norm", rows.rms_norm, hard, line_cases.norms(weights=1), example)
    example = Example(arranged=line_cases.as_norm)
    add("layer_norm", rows.layer_norm, hard, line_cases.norms(weights=2), example)


def _add_products() -> None:
    add, cases = partial(_add, domain=line_cases.tamed), product_cases
    example = Example(arranged=cases.as_matmul)
    add("matmul", products.matmul, cases.hard_matmul, cases.products(is_linear=False), example)
    example = Example(arranged=cases.as_linear, in_torch=functional.linear)
    add("linear", products.linear, cases.hard_linear, cases.products(is_linear=True), example)
    add(
        "scaled_dot_product_attention",
        attention.scaled_dot_product_attention,
        cases.hard_attention,
        cases.attentions(),
        Example(
            "attention",
            options={"is_causal": True},
            arranged=cases.as_attention,
            in_torch=functional.scaled_dot_product_attention,
        ),
    )


def _add_fast_ops() -> None:
    for name, arranged, in_torch in (
        ("matmul", product_cases.as_matmul, torch.matmul),
        ("linear", product_cases.as_linear, functional.linear),
        ("grouped_mm", fast_cases.as_grouped_mm, fast_cases.grouped_mm_in_torch),
    ):
        _add(
            f"fast_{name}",
            getattr(fast_products, name),
            getattr(fast_cases, f"hard_{name}"),
            fast_cases.operand_sets(name),
            Example(f"fast.{name}", arranged=arranged, in_torch=in_torch),
            domain=line_cases.tamed,
        )
    _add(
        "fast_scaled_dot_product_attention",
        fast_attention.scaled_dot_product_attention,
        fast_cases.hard_attention,
        fast_cases.attentions(),
        replace(CHECKS["scaled_dot_product_attention"].examples[0], label="fast.attention"),
        domain=line_cases.tamed,
    )


# `verify` also prints one digest for each of these, so they take no more ops.
FAMILIES = {
    family: names.split()
    for family, names in {
        "arithmetic": "div floor_divide trunc_divide remainder fmod reciprocal sqrt rsqrt fma",
        "formulas": "lerp addcdiv addcmul",
        "functions": "exp exp2 expm1 log log2 log10 log1p sin cos tanh erf sigmoid silu gelu "
        "gelu_tanh pow",
        "quantize": "quantize",
        "sums": "sum mean cumsum index_add",
        "rows": "softmax log_softmax rms_norm layer_norm",
        "products": "matmul linear",
        "attention": "scaled_dot_product_attention",
    }.items()
}

_add_arithmetic()
_add_formulas()
_add_functions()
_add_quantize()
_add_lines()
_add_products()
_add_fast_ops()
