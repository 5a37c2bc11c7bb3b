"""What the tests of the fast products share."""

import torch

import exact_ops
from exact_ops._oracle import fast_cases
from exact_ops.testing import expected
from support import assert_same_bits

BFLOAT16 = torch.bfloat16
KINDS = {kind.__name__.strip("_"): k for k, kind in enumerate(fast_cases.KINDS)}
KERNELS = {
    "cpu": ("int16", "vnni", "bfloat16"),
    "cuda": ("portable", "mma", "few_rows", "wgmma", "rounding_wgmma"),
}


def lines(count, terms, kind="uneven_segments", seed=0, device="cpu"):
    return fast_cases.lines_of_kind(count, terms, KINDS[kind], seed).to(device)


def each_kernel(device):
    """Forces each that the device has in turn, and yields its name. Last comes the usual choice."""
    for kernel in KERNELS.get(device.type, ()):
        force = getattr(torch.ops.exact, f"_{device.type}_fast_kernel")
        try:
            force(kernel)
        except RuntimeError as error:
            if "lacks the fast kernel" in str(error):
                continue
            raise
        try:
            if kernel != "int16" or "avx512" in exact_ops.backends()["cpu"]:  # else it is the usual
                yield kernel
        finally:
            force("automatic")
    yield "automatic"


def assert_with_each_kernel(wanted, function, device):
    wrong = []
    for kernel in each_kernel(device):
        try:
            assert_same_bits(function(), wanted)
        except AssertionError as error:
            wrong.append(f"{kernel}: {error}")
    assert not wrong, "\n".join(wrong)


def checked(name, *args, **options):
    function = getattr(exact_ops.fast, name)
    wanted = expected(function, *args, **options)
    assert_with_each_kernel(wanted, lambda: function(*args, **options), args[0].device)
    return wanted
