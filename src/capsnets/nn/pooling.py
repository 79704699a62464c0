"""Pooling over the positions of a capsule map."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.layer import Layer, Macs
from capsnets.ops.checks import Size, as_pair, check_capsule_map, check_positive
from capsnets.ops.layout import apply_to_planes, from_storage_order, to_storage_order
from capsnets.ops.pooling import adaptive_mean


class MeanPool(Layer):
    """Takes the mean pose of each capsule type over all positions.

    It is used in PT-CapsNet (Pan and Velipasalar, 2021):
    https://openaccess.thecvf.com/content/ICCV2021/html/Pan_PT-CapsNet_A_Novel_Prediction-Tuning_Capsule_Network_Suitable_for_Deeper_Architectures_ICCV_2021_paper.html

    Shape:
        - Input: `[batch, capsules, dim, H, W]`.
        - Output: `[batch, capsules, dim]`.

    Example:
        >>> layer = nn.MeanPool()
        >>> layer(torch.randn(3, 6, 4, 5, 7)).shape
        torch.Size([3, 6, 4])
    """

    def forward(self, capsules: Tensor) -> Tensor:
        check_capsule_map("MeanPool", capsules)
        return _mean_pose(capsules)

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        return Macs()


class GatedPool(Layer):
    """Scales each pose by a learned linear function of itself, takes each type's mean, and squashes it.

    It is used in PT-CapsNet (Pan and Velipasalar, 2021):
    https://openaccess.thecvf.com/content/ICCV2021/html/Pan_PT-CapsNet_A_Novel_Prediction-Tuning_Capsule_Network_Suitable_for_Deeper_Architectures_ICCV_2021_paper.html

    Args:
        capsules: The number of capsule types.
        dim: The size of a pose.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, capsules, dim, H, W]`.
        - Output: `[batch, capsules, dim]`.

    Attributes:
        weight: The gates' weights, `[capsules, dim]`.
        bias: The gates' biases, `[capsules]`.

    Example:
        >>> layer = nn.GatedPool(6, 4)
        >>> layer(torch.randn(3, 6, 4, 5, 7)).shape
        torch.Size([3, 6, 4])
    """

    def __init__(
        self, capsules: int, dim: int, *, device: torch.device | str | None = None, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        check_positive("GatedPool", capsules=capsules, dim=dim)
        self.weight = nn.Parameter(torch.empty(capsules, dim, device=device, dtype=dtype))
        self.bias = nn.Parameter(torch.empty(capsules, device=device, dtype=dtype))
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

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        positions = math.prod(input_shape[3:])
        return Macs(positions * self.weight.numel(), positions * self.bias.numel())

    def extra_repr(self) -> str:
        capsules, dim = self.weight.shape
        return f"{capsules}x{dim}"


class MeanPool2d(Layer):
    """Shrinks a capsule map by taking the mean pose in each of its adjacent windows.

    It is used in PT-CapsNet (Pan and Velipasalar, 2021):
    https://openaccess.thecvf.com/content/ICCV2021/html/Pan_PT-CapsNet_A_Novel_Prediction-Tuning_Capsule_Network_Suitable_for_Deeper_Architectures_ICCV_2021_paper.html

    Args:
        kernel_size: The size of the window, as one number or as `(height, width)`.

    Shape:
        - Input: `[batch, capsules, dim, H, W]`.
        - Output: `[batch, capsules, dim, H // kernel_size, W // kernel_size]`.

    Example:
        >>> layer = nn.MeanPool2d(2)
        >>> layer(torch.randn(3, 6, 4, 5, 7)).shape
        torch.Size([3, 6, 4, 2, 3])
    """

    def __init__(self, kernel_size: Size) -> None:
        super().__init__()
        self.kernel_size = as_pair("MeanPool2d", "kernel_size", kernel_size)

    def forward(self, capsules: Tensor) -> Tensor:
        check_capsule_map("MeanPool2d", capsules)
        (height, width) = capsules.shape[3:]
        (rows, columns) = self.kernel_size
        if height < rows or width < columns:
            raise ValueError(
                f"A {height}x{width} map is too small for MeanPool2d, which needs at least {rows}x{columns}."
            )
        return apply_to_planes(partial(F.avg_pool2d, kernel_size=self.kernel_size), capsules)

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        return Macs()

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}"


class AdaptiveMeanPool2d(Layer):
    """Brings a capsule map to a fixed size by taking the mean pose in each cell of a grid.

    It is used in PT-CapsNet (Pan and Velipasalar, 2021):
    https://openaccess.thecvf.com/content/ICCV2021/html/Pan_PT-CapsNet_A_Novel_Prediction-Tuning_Capsule_Network_Suitable_for_Deeper_Architectures_ICCV_2021_paper.html

    Args:
        output_size: The size of the grid, as one number or as `(height, width)`.

    Shape:
        - Input: `[batch, capsules, dim, H, W]`.
        - Output: `[batch, capsules, dim, *output_size]`.

    Example:
        >>> layer = nn.AdaptiveMeanPool2d(2)
        >>> layer(torch.randn(3, 6, 4, 5, 7)).shape
        torch.Size([3, 6, 4, 2, 2])
    """

    def __init__(self, output_size: Size) -> None:
        super().__init__()
        self.output_size = as_pair("AdaptiveMeanPool2d", "output_size", output_size)

    def forward(self, capsules: Tensor) -> Tensor:
        check_capsule_map("AdaptiveMeanPool2d", capsules)
        if capsules.shape[3:] == self.output_size:
            return capsules
        return apply_to_planes(partial(adaptive_mean, size=self.output_size), capsules)

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        return Macs()

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}"


def _mean_pose(capsules: Tensor) -> Tensor:
    """Averaged in storage order, so that the gradient comes back in it."""
    return to_storage_order(capsules).flatten(3).mean((1, 2)).unflatten(1, (capsules.shape[2], capsules.shape[1])).mT
