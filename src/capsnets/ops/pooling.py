"""Adaptive mean pooling on any device."""

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets.ops.checks import Size, as_pair


def adaptive_mean(planes: Tensor, size: Size) -> Tensor:
    """`F.adaptive_avg_pool2d` of `[batch, channels, H, W]`, which Apple's `mps` refuses unless the sides divide."""
    rows, columns = as_pair("adaptive_mean", "size", size)
    if planes.device.type in ("cpu", "cuda"):
        return F.adaptive_avg_pool2d(planes, (rows, columns))
    return mean_by_products(planes, rows, columns)


def mean_by_products(planes: Tensor, rows: int, columns: int) -> Tensor:
    down, across = (
        _pooling_matrix(rows, planes.shape[2], planes.device),
        _pooling_matrix(columns, planes.shape[3], planes.device),
    )
    return down.to(planes.dtype) @ planes @ across.to(planes.dtype).T


def _pooling_matrix(cells: int, side: int, device: torch.device) -> Tensor:
    """`[cells, side]`: each cell takes the mean of the positions that it overlaps."""
    cell = torch.arange(cells, device=device)[:, None]
    position = torch.arange(side, device=device)
    overlaps = ((position + 1) * cells > cell * side) & (position * cells < (cell + 1) * side)
    return overlaps / overlaps.sum(1, keepdim=True)
