"""Makes DTensors. DTensor is imported late, as not every torch has it."""

import math
from contextlib import contextmanager

import torch
import torch.distributed as dist


def mesh_on(device):
    return dist.init_device_mesh(device.type, (dist.get_world_size(),))


def spread(tensor, mesh, *placements):
    """A DTensor of a tensor that every rank has. Partial needs two ranks and a flat mesh."""
    from torch.distributed.tensor import DTensor, distribute_tensor

    tensor = tensor.detach().clone()
    if not placements[0].is_partial():
        return distribute_tensor(tensor, mesh, placements, src_data_rank=None)
    # Two shares that add up exactly. Those of a wider dtype round differently from the whole.
    high = tensor / 2 if tensor.dtype is torch.bfloat16 else tensor.bfloat16().to(tensor.dtype)
    return DTensor.from_local(high if dist.get_rank() == 0 else tensor - high, mesh, placements)


@contextmanager
def elements_sent():
    """When it ends, its list has the size of this rank's input to each of gloo's collectives."""
    sent = []
    with torch.profiler.profile(record_shapes=True) as profile:
        yield sent
    events = [x for x in profile.events() if x.name.startswith("gloo:") and x.input_shapes]
    sent += [math.prod(x.input_shapes[0]) for x in events]
