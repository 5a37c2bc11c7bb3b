"""What the tests share: the list of calls, and comparison of bits."""

import contextlib
import functools
import inspect
import json
import math
import platform
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import exact_ops
from exact_ops._core.op import OPS
from exact_ops._oracle.checks import CHECKS, FAMILIES
from exact_ops._oracle.samples import Sampler

ROOT = Path(__file__).resolve().parents[1]
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
DTYPES = (*FLOATS, *INTEGERS, torch.bool)
SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass(frozen=True)
class Call:
    name: str
    arity: int
    options: dict = field(default_factory=dict)

    def __str__(self):
        return "-".join([self.name, *map(str, self.options.values())])

    def __call__(self, *operands, **keywords):
        return getattr(exact_ops, self.name)(*operands, **self.options, **keywords)

    def operator(self, *operands, **keywords):
        return getattr(torch.ops.exact, self.name)(*operands, **self.options, **keywords)

    def in_torch(self, *operands):
        if self.name == "fma":
            return torch.as_tensor(operands[0] * operands[1] + operands[2])
        module = torch if hasattr(torch, self.name) else torch.nn.functional
        return getattr(module, self.name)(*operands, **self.options)

    def takes(self, dtype):
        return OPS[self.name].takes(dtype)

    def expected(self, *operands):
        return exact_ops.testing.expected(self.name, *operands, **self.options)

    def assert_exact(self, result, *operands):
        exact_ops.testing.assert_exact(
            result, self.name, *operands, strict_nan=True, **self.options
        )

    def check(self, *operands):
        result = self(*operands)
        self.assert_exact(result, *operands)
        return result


DIV = Call("div", 2)
FLOOR = Call("floor_divide", 2)
TRUNC = Call("div", 2, {"rounding_mode": "trunc"})
ROUNDED = (FLOOR, TRUNC, Call("remainder", 2), Call("fmod", 2))
BINARY = (DIV, *ROUNDED)
UNARY = (Call("reciprocal", 1), Call("sqrt", 1), Call("rsqrt", 1))
FMA = Call("fma", 3)
FORMULAS = (
    Call("lerp", 3),
    Call("addcdiv", 3, {"value": -0.3}),
    Call("addcmul", 3),
    Call("addcmul", 3, {"value": 0.1}),
)
CALLS = (*BINARY, Call("div", 2, {"rounding_mode": "floor"}), *UNARY, FMA, *FORMULAS)
# Most tests loop over CALLS. The other pointwise ops are added from their definitions.
CALLS += tuple(
    Call(op.public_name, len(op.positional), op.keywords | CHECKS[op.name].examples[0].options)
    for op in OPS.values()
    if op.partials and op.public_name not in {call.name for call in CALLS}
)

FUNCTIONS = tuple(call for call in CALLS if call.name in FAMILIES["functions"])
POW = Call("pow", 2)

HAS_TORCHSCRIPT = hasattr(torch.jit, "trace")
needs_torchscript = pytest.mark.skipif(not HAS_TORCHSCRIPT, reason="this torch has no TorchScript")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no cuda device")


def each(name, values):
    def label(value):  # without an address, on which pytest's processes would disagree
        return value.__name__ if inspect.isroutine(value) else str(value).removeprefix("torch.")

    return pytest.mark.parametrize(name, values, ids=label)


def jit_traces(function, example):
    return [torch.jit.trace(function, example)] if HAS_TORCHSCRIPT else []


def calls_in(dtype):
    return [call for call in CALLS if call.takes(dtype)]


def each_call_in(dtypes, calls=CALLS):
    pairs = [(call, dtype) for call in calls for dtype in dtypes if call.takes(dtype)]
    return each(("call", "dtype"), pairs)


def has_lowerings(device):
    return device.type == "cuda" or (device.type, platform.machine()) == ("cpu", "x86_64")


def bits(tensor):
    return tensor.detach().cpu().view(SIGNED[tensor.element_size()])


def assert_same_bits(actual, wanted, any_nan=False):
    assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
    differs = bits(actual) != bits(wanted)
    if any_nan:
        differs &= ~(actual.isnan().cpu() & wanted.isnan().cpu())
    assert not differs.any(), (
        f"{int(differs.sum())} of {differs.numel()} differ: "
        f"{actual.cpu()[differs][:4].tolist()} are not {wanted.cpu()[differs][:4].tolist()}"
    )


def assert_all_same(results, wanted):
    for result, same in zip(results, wanted, strict=True):
        assert_same_bits(result, same)


class NoDirectNarrowing(TorchDispatchMode):
    """Fails if torch makes a short float of a float64 tensor, which its versions round apart."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        given, made = (
            {x.dtype for x in tree_leaves(own) if torch.is_tensor(x) and x.is_floating_point()}
            for own in (args, result)
        )
        if func.namespace == "aten" and torch.float64 in given:
            is_blank = "_like" in str(func) or "new_" in str(func)
            assert is_blank or all(dtype.itemsize > 2 for dtype in made), func
        return result


def ordinary(shape, dtype=torch.float32, device="cpu", seed=0):
    """Random values without a zero, so that any of them can divide."""
    draw = Sampler(math.prod(shape), seed)
    values = draw.normal(dtype) if dtype.is_floating_point else draw.structured(dtype)
    return values.masked_fill(values == 0, 1).view(shape).to(device)


def operands_for(call, shape, dtype=torch.float32, device="cpu"):
    return [ordinary(shape, dtype, device, seed) for seed in range(call.arity)]


def structured(count, dtype, device, how_many, seed=0):
    draw = Sampler(count, seed)
    return [draw.structured(dtype).to(device) for _ in range(how_many)]


def specials(dtype):
    info = torch.finfo(dtype)
    least = info.tiny * info.eps
    sizes = [
        0,
        least,
        info.tiny - least,
        info.tiny,
        0.5,
        1 - info.eps / 2,
        1,
        3,
        2 / info.eps,
        info.max,
    ]
    values = torch.tensor([*sizes, math.inf, math.nan], dtype=torch.float64)
    return torch.cat([values, -values]).to(dtype)


@functools.cache
def every_float32_significand():
    # [1, 4), and the subnormals. rsqrt's slow path takes about one operand in 2^17.
    patterns = torch.cat([torch.arange(0x3F800000, 0x40800000), torch.arange(0, 1 << 23, 3)])
    operands = patterns.int().view(torch.float32)
    return operands, exact_ops.testing.expected("rsqrt", operands)


@contextlib.contextmanager
def thread_count(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def flushing_subnormals():
    assert torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def large_allocations(function):
    """The sizes of the blocks that it allocates, except the 8 bytes of each Python number."""
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        function()
    events = profile.profiler.kineto_results.events()
    return [x.nbytes() for x in events if x.name() == "[memory]" and x.nbytes() > 8]


def read_reported_case(name):
    """The operands and the right result of a case that another library got wrong."""
    path = ROOT.parent / "shared" / "reported_functions.json"
    if not path.exists():
        pytest.skip("../shared/reported_functions.json is not beside this checkout")
    (case,) = (case for case in json.loads(path.read_text()) if case["op"] == name)
    return [eval(text, {"torch": torch}) for text in (*case["operands"], case["result"])]


def read_vectors(name):
    """The operands and the results in a file of the public test vectors."""
    path = ROOT.parent / "shared" / "vectors" / f"{name}.txt"
    if not path.exists():
        pytest.skip("the public test vectors, ../shared/vectors, are not beside this checkout")
    width = int(name[-2:])
    dtype = getattr(torch, f"float{width}")

    def signed(word):
        value = 2 ** (width - 1) - 1 if word == "nan" else int(word, 16)
        return value - (value >> width - 1 << width)

    rows = [[signed(word) for word in line.split()] for line in path.read_text().splitlines()]
    *operands, results = torch.tensor(rows, dtype=SIGNED[width // 8]).view(dtype).T.contiguous()
    return operands, results


VECTOR_FILES = ["rsqrt_f64"] + [
    f"{op}_f{width}" for op in ("div", "sqrt", "fma") for width in (16, 32, 64)
]


def included_by(sources):
    """These native sources, and every file of ours that they include."""
    waiting, found = set(sources), set()
    while waiting:
        found.add(path := waiting.pop())
        names = re.findall('#(?:include|define EXACT_LOOPS) "(.*)"', path.read_text())
        waiting |= {(path.parent / name).resolve() for name in names} - found
    return found


def run_python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, check=False, **options
    )


CODES = (torch.int8, torch.uint8, torch.int16, torch.int32, torch.float8_e4m3fn, torch.float8_e5m2)
FLOAT8 = CODES[-2:]
