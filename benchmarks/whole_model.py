"""Times an unedited Hugging Face Llama under exact-ops and its peers, and finds their invariances.

The model has the shape of Llama 3.2 1B on a GPU, and of SmolLM2-135M on the CPU. Times and peak
memory are multiples of plain eager torch's. The peak is that of torch's allocator, so on the CPU it
leaves out the few MiB of scratch space that each thread's kernels keep. Needs transformers.
batch_invariant_ops and RepDL take part if they can be imported.
"""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Callable

import torch

import exact_ops
import invariances
import llama
from contestants import LOADERS, Contestant, why
from llama import Shape, Step
from timing import (
    default_device,
    peak_memory,
    print_header,
    print_profile,
    print_row,
    race_long_steps,
)

STEPS = {
    "prefill": llama.prefill,
    "train": llama.train,
    "decode": llama.decode,
    "graphs": llama.graph_decode,
}
CASES = (*STEPS, "matmul", "invariances", "growth")
OURS = ("torch", "exact-ops", "fast")  # those that are profiled, and whose growth is measured

Row = dict[str, Any]
Prepare = Callable[[Contestant], Step]


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def measure(prepare: Prepare, contestants: Sequence[Contestant], device: torch.device) -> Row:
    """Each contestant's seconds a step, and the most bytes that it added, or why it failed."""
    results, steps = {}, {}
    torch.compiler.reset()  # or the cases together would pass the limit on recompiling
    for contestant in contestants:
        try:
            with peak_memory(device) as peak, contestant.block():
                step = prepare(contestant)
                step()
        except Exception as error:
            results[contestant.name] = {"failure": why(error)}
            continue
        steps[contestant.name] = (contestant.block, step)
        results[contestant.name] = {"bytes": peak.bytes}
    for name, seconds in race_long_steps(steps, device).items():
        results[name]["seconds"] = seconds
    return results


def _ratio(own: Row, base: Row, key: str, plus: int = 0) -> float | str:
    return (own[key] + plus) / (base[key] + plus) if key in own and key in base else ""


def _prepare(case: str, model: Any, tokens: torch.Tensor) -> Prepare:
    return lambda contestant: STEPS[case](contestant.wrap(model), tokens)


def _prepare_matmul(dtype: torch.dtype, device: torch.device) -> Prepare:
    side = 1536 if device.type == "cpu" else 4096
    a, b = torch.randn(2, side, side, dtype=dtype, device=device)
    return lambda contestant: partial(contestant.wrap(lambda x, y: torch.mm(x, y)), a, b)


def timed_cases(shape: Shape, options: Any) -> Iterator[tuple[str, str, Prepare, int]]:
    """Each case's name, dtype, preparation, and bytes of weights."""
    device = options.device
    for dtype in options.dtypes:
        if cases := [case for case in STEPS if case in options.cases]:
            model, tokens = shape.model(dtype, device), shape.tokens(device)
            weights = sum(x.nbytes for x in model.parameters())
            for case in cases:
                yield case, _name(dtype), _prepare(case, model, tokens), weights
        if "matmul" in options.cases:
            yield "matmul", _name(dtype), _prepare_matmul(dtype, device), 0


def speed(shape: Shape, contestants: Sequence[Contestant], options: Any) -> Iterator[Row]:
    print(f"\nSpeed: {shape}\n")
    memory = ("peak GiB", "times torch's", "beside the weights")
    print_header("case", "dtype", "contestant", "ms", "times torch", *memory)
    for case, dtype, prepare, weights in timed_cases(shape, options):
        results = measure(prepare, contestants, options.device)
        for name, own in results.items():
            if "failure" in own:
                print_row(case, dtype, name, own["failure"])
                continue
            ratio = partial(_ratio, own, results["torch"])
            peak = (own["bytes"] + weights) / 2**30
            cells = ratio("seconds"), peak, ratio("bytes", weights), ratio("bytes")
            print_row(case, dtype, name, own["seconds"] * 1000, *cells)
        yield {"case": case, "dtype": dtype, "weights": weights, "contestants": results}


def invariance(shape: Shape, contestants: Sequence[Contestant], options: Any) -> Iterator[Row]:
    shape, device = replace(shape, layers=1, vocabulary=4096, batch=4), options.device
    print(f"\nThe share of results whose bits differ: {shape}\n")
    print_header("dtype", "contestant", *invariances.names(device), "error beside float64")
    for dtype in options.dtypes:
        model, tokens = shape.model(dtype, device), shape.tokens(device)
        for contestant in contestants:
            row: Row = {"dtype": _name(dtype), "contestant": contestant.name}
            try:
                shares = invariances.shares_different(contestant, model, tokens)
                error = invariances.relative_error(contestant, model, tokens[:1])
            except Exception as failure:
                print_row(*row.values(), why(failure))
                continue
            cells = (f"{100 * share:.3g}%" if share else "none" for share in shares.values())
            print_row(*row.values(), *cells, f"{error:.0e}")
            yield row | {"different": shares, "error": error}


def growth(shape: Shape, contestants: Sequence[Contestant], options: Any) -> Iterator[Row]:
    # Few layers, so that ten times the tokens fit, but enough to keep a GPU busy.
    # With grouped heads in float32, torch's attention on CUDA would hold all its scores.
    shape = replace(shape, layers=options.layers or 4, vocabulary=4096, key_heads=shape.heads)
    device, contestants = options.device, [x for x in contestants if x.name in OURS]
    larger = {
        "batch": replace(shape, batch=10 * shape.batch),
        "length": replace(shape, length=10 * shape.length),
    }
    print(f"\nGrowth at ten times the tokens, with memory beside the weights, from: {shape}\n")
    print_header("case", "dtype", "by", "contestant", "ms", "time grows", "memory grows")
    for dtype in options.dtypes:
        model = shape.model(dtype, device)
        for case in ("prefill", "train"):
            small = measure(_prepare(case, model, shape.tokens(device)), contestants, device)
            for by, grown in larger.items():
                large = measure(_prepare(case, model, grown.tokens(device)), contestants, device)
                row = {"case": case, "dtype": _name(dtype), "by": by}
                for name, own in large.items():
                    ratios = (_ratio(own, small[name], key) for key in ("seconds", "bytes"))
                    cell = own.get("failure") or own["seconds"] * 1000
                    print_row(*row.values(), name, cell, *ratios)
                yield row | {"small": small, "large": large}


def profiles(shape: Shape, contestants: Sequence[Contestant], options: Any) -> None:
    for case, dtype, prepare, _ in timed_cases(shape, options):
        for contestant in (x for x in contestants if x.name in OURS):
            print(f"\nProfile: {case}, {dtype}, {contestant.name}\n")
            try:
                with contestant.block():
                    print_profile(prepare(contestant), options.device)
            except Exception as error:
                print(why(error))


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default=default_device())
    parser.add_argument("--dtypes", nargs="+", choices=["float32", "bfloat16", "float16"])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument(
        "--contestants",
        nargs="+",
        choices=LOADERS,
        default=[name for name in LOADERS if "compiled" not in name],
        help="torch always runs; by default all that do not compile",
    )
    parser.add_argument("--layers", type=int, help="fewer than the model's, for a quick run")
    parser.add_argument("--profile", action="store_true", help="also list each case's top kernels")
    parser.add_argument("--json", type=Path, help="also write the results here")
    options = parser.parse_args()
    usual = ["float32"] if options.device.type == "cpu" else ["float32", "bfloat16"]
    options.dtypes = [getattr(torch, name) for name in options.dtypes or usual]
    if options.device.type != "cuda":
        options.cases = [case for case in options.cases if case != "graphs"]
    return options


def main() -> None:
    options, start = _options(), time.monotonic()
    device = options.device
    if device.type != "cpu" and device.index is not None:
        torch.accelerator.set_device_index(device)
    shape = llama.SMOLLM2_135M if device.type == "cpu" else llama.LLAMA_3_2_1B
    shape = replace(shape, layers=options.layers or shape.layers)
    title = f"{exact_ops.backends().get(device.type)}, torch {torch.__version__}"
    print(title, end="\n\n")

    contestants = []
    for name in dict.fromkeys(["torch", *options.contestants]):
        try:
            contestants.append(LOADERS[name](name, device))
            print(f"- {name}: {contestants[-1].note or 'plain and eager'}")
        except Exception as error:
            print(f"- {name} is left out: {why(error)}")

    report: Row = {"title": title, "model": str(shape)}
    tables = {speed: (*STEPS, "matmul"), invariance: ["invariances"], growth: ["growth"]}
    for table, cases in tables.items():
        if any(case in options.cases for case in cases):
            for row in table(shape, contestants, options):
                report.setdefault(table.__name__, []).append(row)
                if options.json:  # each time, so that a run that is cut short leaves its rows
                    options.json.write_text(json.dumps(report, indent=1) + "\n")
            print(f"\nafter {time.monotonic() - start:.0f} s")
    if options.profile:  # last, as the profiler slows every later launch
        profiles(shape, contestants, options)


if __name__ == "__main__":
    main()
