"""Queues and devices, on an Intel GPU."""

import pytest
import torch

from support import DIV, operands_for

pytestmark = pytest.mark.skipif(not torch.xpu.is_available(), reason="no xpu device")


def test_runs_on_the_current_queue():
    x, busy = torch.zeros(1000, device="xpu"), torch.ones(4096, 4096, device="xpu")
    DIV(x, 4)  # the first call compiles, which would outlast the work ahead of it
    torch.xpu.synchronize()
    stream = torch.xpu.Stream()
    with torch.xpu.stream(stream):
        for _ in range(50):
            busy @ busy
        x.fill_(1)
        result = DIV(x, 4)
    assert not stream.query(), "the call waited for the device"
    stream.synchronize()
    assert (result == 0.25).all()


def test_runs_on_the_operands_device():
    if torch.xpu.device_count() < 2:
        pytest.skip("needs two GPUs")
    assert DIV.check(*operands_for(DIV, [100], device="xpu:1")).device.index == 1
    assert torch.xpu.current_device() == 0
