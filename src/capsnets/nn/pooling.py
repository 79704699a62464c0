"""Pooling over the positions of a capsule map."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets import ops
from capsnets.ops.checks import Size, as_pair, check_capsule_map, check_positive
from capsnets.ops.layout import apply_to_planes, from_storage_order, to_storage_order
from capsnets.ops.pooling import adaptive_mean


class MeanPool(nn.Module):
    """The mean pose of each type: `[batch, capsules, dim, H, W]` -> `[batch, capsules, dim]`."""

    def forward(self, capsules: Tensor) -> Tensor:
        check_capsule_map("MeanPool", capsules)
        return _mean_pose(capsules)


class GatedPool(nn.Module):
    """Scales each pose by a learned linear function of itself, takes each type's mean, and squashes it.

    Maps `[batch, capsules, dim, H, W]` to `[batch, capsules, dim]`.

    Attributes:
        weight: `[capsules, dim]`.
        bias: `[capsules]`.
    """

    def __init__(self, capsules: int, dim: int) -> None:
        super().__init__()
        check_positive("GatedPool", capsules=capsules, dim=dim)
        self.weight = nn.Parameter(torch.empty(capsules, dim))
        self.bias = nn.Parameter(torch.empty(capsules))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = self.weight.shape[1] ** -0.5
        for parameter in (self.weight, self.bias):
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, capsules: Tensor) -> Tensor:
        check_capsule_map("GatedPool", capsules, *self.weight.shape)
        # The gated poses are quadratic in the input, which soon overflows float16.
        poses = to_storage_order(capsules).to(torch.promote_types(capsules.dtype, torch.float32))
        gates = (poses * self.weight.T.contiguous()).sum(3, keepdim=True) + self.bias
        return ops.squash(_mean_pose(from_storage_order(poses * gates))).to(capsules.dtype)


class MeanPool2d(nn.Module):
    """Means of adjacent windows: `[batch, capsules, dim, H, W]` -> `[batch, capsules, dim, H // k, W // k]`."""

    def __init__(self, kernel_size: Size) -> None:
        super().__init__()
        self.kernel_size = as_pair("MeanPool2d", "kernel_size", kernel_size)

    def forward(self, capsules: Tensor) -> Tensor:
        check_capsule_map("MeanPool2d", capsules)
        (height, width), (rows, columns) = capsules.shape[3:], self.kernel_size
        if height < rows or width < columns:
            raise ValueError(
                f"A {height}x{width} map is too small for MeanPool2d, which needs at least {rows}x{columns}."
            )
        return apply_to_planes(partial(F.avg_pool2d, kernel_size=self.kernel_size), capsules)


class AdaptiveMeanPool2d(nn.Module):
    """Means over a fixed grid: `[batch, capsules, dim, H, W]` -> `[batch, capsules, dim, *output_size]`."""

    def __init__(self, output_size: Size) -> None:
        super().__init__()
        self.output_size = as_pair("AdaptiveMeanPool2d", "output_size", output_size)

    def forward(self, capsules: Tensor) -> Tensor:
        check_capsule_map("AdaptiveMeanPool2d", capsules)
        if capsules.shape[3:] == self.output_size:
            return capsules
        return apply_to_planes(partial(adaptive_mean, size=self.output_size), capsules)


def _mean_pose(capsules: Tensor) -> Tensor:
    """Averaged in storage order, so that the gradient comes back in it."""
    return to_storage_order(capsules).flatten(3).mean((1, 2)).unflatten(1, (capsules.shape[2], capsules.shape[1])).mT
