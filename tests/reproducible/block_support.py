"""Ways to tell whether code is in a block. Other processes import this too."""

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack


def is_exact(*_):
    """Asks each of the block's mechanisms: one op beneath autograd, one above it, and `3 / x`."""
    terms = torch.tensor([2.0**100, 1, -(2.0**100)])
    answers = {
        terms.cumsum(0)[2].item() == 1,
        "ExactOp" in type(torch.matmul(terms.requires_grad_(), torch.ones(3)).grad_fn).__name__,
        (3 / torch.tensor(7.0)).item() == torch.tensor(3 / 7).item(),
    }
    assert len(answers) == 1, "the block is half on"
    return answers.pop()


def thread_state():
    """All that a block changes in its thread."""
    return (
        _get_current_dispatch_mode_stack(),
        str(torch._C._dispatch_tls_local_include_set()),
        str(torch._C._dispatch_tls_local_exclude_set()),
        torch._C._is_multithreading_enabled(),
        torch.get_autocast_dtype("cpu"),
    )


def report(queue):
    queue.put(is_exact())


class Noise(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, i):
        return torch.randn(8), is_exact()
