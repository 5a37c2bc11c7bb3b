"""Sampling on grids"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ..._core.errors import Refusal
from ..._defs import routines
from .table import aten, for_each, replaced, require, rerouted, step_type, wide

_BICUBIC = 2


@replaced("grid_sampler")
def _grid_sampler(x: Tensor, *args: Any) -> Tensor:
    """`grid_sampler_2d` or `grid_sampler_3d`."""
    return (aten.grid_sampler_3d if x.dim() == 5 else aten.grid_sampler_2d)(x, *args)


def _operands(name: str, x: Tensor, grid: Tensor, mode: int) -> list[Tensor]:
    """Volumes, and lists of points."""
    dims = 3 if "3d" in name else 2
    fits = x.dim() == grid.dim() == dims + 2 and grid.shape[-1] == dims and len(x) == len(grid)
    shapes = f"the input {list(x.shape)} and the grid {list(grid.shape)}"
    require(fits and min(x.shape[2:]) > 0, "grid_sample", f"{shapes} do not fit")
    fits = x.dtype is grid.dtype and x.is_floating_point()
    require(fits, "grid_sample", f"needs one float dtype, not {x.dtype} and {grid.dtype}")
    if dims == 3 and mode == _BICUBIC:
        raise Refusal("bicubic sampling is covered in two dimensions only")
    return [wide(x[:, :, None] if dims == 2 else x), wide(grid).flatten(1, -2).contiguous()]


@for_each(rerouted, "grid_sampler_2d grid_sampler_3d")
def _sample(name: str, x: Tensor, grid: Tensor, *options: Any) -> Tensor:
    """A chain of `fma` over the taps in row-major order, whose weights are the products of their
    axes' from x on. A NaN coordinate gives NaN."""
    volumes, points = _operands(name, x, grid, options[0])
    out = volumes.new_empty(*x.shape[:2], points.shape[1])
    (out,) = routines.run("grid_sample", [volumes, points], [out], *options)
    return out.to(x.dtype).view(*x.shape[:2], *grid.shape[1:-1])


@for_each(rerouted, "grid_sampler_2d_backward grid_sampler_3d_backward")
def _sample_backward(name: str, g: Tensor, x: Tensor, grid: Tensor, *options: Any) -> Any:
    """For the input, the real sum of g · weight, rounded once. For the grid, a chain of `fma` over
    the channels for each tap, and then one over the taps."""
    *options, (wants_input, _) = options  # type: ignore[assignment]
    volumes, points = _operands(name, x, grid, options[0])
    g, taps = wide(g).flatten(2), (4 if options[0] == _BICUBIC else 2) ** points.shape[2]
    weights = points.new_empty(len(x), points.shape[1] * taps * wants_input)
    results = [torch.empty_like(points), torch.empty_like(weights, dtype=torch.int64), weights]
    of_grid, places, weights = routines.run(
        "grid_sample_backward", [volumes, points, g], results, *options
    )
    of_grid = of_grid.to(grid.dtype).view(grid.shape)
    if not wants_input:
        return None, of_grid
    operands = [places, places[:, :0], weights, g.mT.contiguous()]
    out = x.new_empty(len(x), math.prod(x.shape[2:]), x.shape[1])
    (out,) = routines.run("scattered_product", operands, [out], taps)
    return out.mT.unflatten(2, x.shape[2:]), of_grid


@replaced("affine_grid_generator")
def _affine_grid(theta: Tensor, size: list[int], is_aligned: bool) -> Tensor:
    """`matmul` of theta with each place's coordinates and 1. Those are (2i + 1 - n) / n, or over
    n - 1 with aligned corners."""
    dims, dtype = len(size) - 2, step_type(theta.dtype)
    fits = dims in (2, 3) and theta.shape == (size[0], dims, dims + 1)
    require(fits, "affine_grid", f"theta {list(theta.shape)} does not fit the size {size}")
    axes = [
        (2 * torch.arange(n, device=theta.device) + (1 - n)).to(dtype) / max(n - is_aligned, 1)
        for n in size[2:]
    ]
    coordinates = torch.meshgrid(axes, indexing="ij")[::-1]
    places = torch.stack([*coordinates, torch.ones_like(coordinates[0])], -1).flatten(0, -2)
    grid = (places @ theta.to(dtype).mT).to(theta.dtype)
    return grid.reshape(size[0], *size[2:], dims)
