"""A vLLM plugin for tests. vLLM's wheel on PyPI is for CUDA, and lacks these two CPU operators."""

import torch


def find_slots(starts, positions, table, slots, size):
    counts = starts.diff()
    rows = torch.arange(len(counts)).repeat_interleave(counts)
    own = positions[: len(rows)]
    slots[: len(rows)] = table[rows, own // size] * size + own % size


def register():
    if not hasattr(torch.ops._C, "init_cpu_memory_env"):
        torch.ops._C.init_cpu_memory_env = lambda nodes: None
        torch.ops._C.compute_slot_mapping_kernel_impl = find_slots
