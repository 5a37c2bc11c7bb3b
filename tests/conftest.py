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

GPUS = ["cuda"]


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


@pytest.fixture(params=["baseline", "avx2", "avx512", *GPUS])
def target(request):
    """A device, once for each set of kernels: the CPU comes with each instruction set in turn."""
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
def default_dtype():
    """Sets the default dtype for one test."""
    before = torch.get_default_dtype()
    yield torch.set_default_dtype
    torch.set_default_dtype(before)
