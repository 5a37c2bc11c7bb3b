import os
import re
import sys
import warnings
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

import exact_ops

pytest.register_assert_rewrite("support")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

GPUS = ["cuda", "xpu"]


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that are marked slow")
    parser.addoption("--thorough", action="store_true", help="also run those that CI leaves out")


def pytest_runtest_setup(item):
    for tier in ("slow", "thorough"):
        if item.get_closest_marker(tier) and not item.config.getoption(tier):
            pytest.skip(f"it is {tier}; pass --{tier}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skips a test at the point where exact-ops or torch finds that an Arc card has no float64."""
    try:
        return (yield)
    except RuntimeError as error:
        if re.search("float64, which .* does not have|^Required aspect fp64", str(error)):
            pytest.skip("this device has no float64")
        raise


@pytest.fixture(autouse=True)
def _fresh_compiler():
    yield
    if "torch._dynamo" in sys.modules:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of its imports, which a test may have made errors
            torch.compiler.reset()


def _device(name):
    if name not in exact_ops.backends():
        assert not torch.get_device_module(name).is_available(), f"the {name} back end is not built"
        pytest.skip(f"no {name} device")
    return torch.device(name, 0) if name in GPUS else torch.device(name)


@pytest.fixture(params=["cpu", *GPUS])
def device(request):
    return _device(request.param)


@pytest.fixture(params=GPUS)
def gpu(request):
    return _device(request.param)


@pytest.fixture(scope="session")
def sycl_build():
    """The CMake build folder that holds the SYCL back end and its test libraries."""
    if "EXACT_OPS_SYCL_BUILD" not in os.environ:
        pytest.skip("needs the SYCL test libraries; .ci/sycl builds them and runs this")
    return Path(os.environ["EXACT_OPS_SYCL_BUILD"])


@pytest.fixture
def sycl(sycl_build):
    """The CPU, with its tensors served by the SYCL kernels on the OpenCL CPU device."""
    torch.ops.load_library(sycl_build / "libexact_sycl_cpu_device.so")
    torch.ops.exact_sycl_test.serve_cpu_tensors(True)
    yield torch.device("cpu")
    torch.ops.exact_sycl_test.serve_cpu_tensors(False)


@pytest.fixture(params=["baseline", "avx2", "avx512", "sycl", *GPUS])
def target(request):
    """A device, once for each set of kernels: the CPU comes with each instruction set in turn."""
    if request.param == "sycl":
        yield request.getfixturevalue("sycl")
        return
    if request.param in GPUS:
        yield _device(request.param)
        return
    before = exact_ops.backends()["cpu"]
    try:
        torch.ops.exact._cpu_isa(request.param)
    except RuntimeError:
        pytest.skip(f"this CPU lacks {request.param}")
    yield torch.device("cpu")
    torch.ops.exact._cpu_isa(before)


@pytest.fixture
def has_gpu_kernels(request, target):
    return request.node.callspec.params["target"] in ("sycl", *GPUS)


@pytest.fixture
def default_dtype():
    """Sets the default dtype for one test."""
    before = torch.get_default_dtype()
    yield torch.set_default_dtype
    torch.set_default_dtype(before)
