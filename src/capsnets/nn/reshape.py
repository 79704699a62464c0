"""Layers that move between feature maps, capsule maps and capsule sets."""

import torch
from torch import Tensor

from capsnets import ops
from capsnets.nn.layer import Layer, Macs


class ToCapsuleMap(Layer):
    """Reads a CNN's feature map as capsules, each of which is `dim` adjacent channels.

    It is used in PT-CapsNet (Pan and Velipasalar, 2021):
    https://openaccess.thecvf.com/content/ICCV2021/html/Pan_PT-CapsNet_A_Novel_Prediction-Tuning_Capsule_Network_Suitable_for_Deeper_Architectures_ICCV_2021_paper.html

    Args:
        dim: The size of a pose.

    Shape:
        - Input: `[batch, channels, H, W]`.
        - Output: `[batch, channels / dim, dim, H, W]`.

    Example:
        >>> layer = nn.ToCapsuleMap(dim=2)
        >>> layer(torch.randn(3, 8, 5, 7)).shape
        torch.Size([3, 4, 2, 5, 7])
    """

    def __init__(self, dim: int = 1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, features: Tensor) -> Tensor:
        return ops.to_capsule_map(features, self.dim)

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        return Macs()

    def extra_repr(self) -> str:
        return f"dim={self.dim}"


class ToFeatureMap(Layer):
    """Reads a capsule map as a CNN's feature map. It is the inverse of `ToCapsuleMap`.

    It is used in PT-CapsNet (Pan and Velipasalar, 2021):
    https://openaccess.thecvf.com/content/ICCV2021/html/Pan_PT-CapsNet_A_Novel_Prediction-Tuning_Capsule_Network_Suitable_for_Deeper_Architectures_ICCV_2021_paper.html

    Shape:
        - Input: `[batch, capsules, dim, H, W]`.
        - Output: `[batch, capsules * dim, H, W]`.

    Example:
        >>> layer = nn.ToFeatureMap()
        >>> layer(torch.randn(3, 6, 4, 5, 7)).shape
        torch.Size([3, 24, 5, 7])
    """

    def forward(self, capsules: Tensor) -> Tensor:
        return ops.to_feature_map(capsules)

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        return Macs()


class FlattenPositions(Layer):
    """Makes one set of the capsules at all positions of a map, row by row.

    It is used in PT-CapsNet (Pan and Velipasalar, 2021):
    https://openaccess.thecvf.com/content/ICCV2021/html/Pan_PT-CapsNet_A_Novel_Prediction-Tuning_Capsule_Network_Suitable_for_Deeper_Architectures_ICCV_2021_paper.html

    Shape:
        - Input: `[batch, capsules, dim, H, W]`.
        - Output: `[batch, H * W * capsules, dim]`.

    Example:
        >>> layer = nn.FlattenPositions()
        >>> layer(torch.randn(3, 6, 4, 5, 7)).shape
        torch.Size([3, 210, 4])
    """

    def forward(self, capsules: Tensor) -> Tensor:
        return ops.flatten_positions(capsules)

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        return Macs()


class UnflattenPositions(Layer):
    """Lays a set of capsules out as a map. It is the inverse of `FlattenPositions`.

    It is used in PT-CapsNet (Pan and Velipasalar, 2021):
    https://openaccess.thecvf.com/content/ICCV2021/html/Pan_PT-CapsNet_A_Novel_Prediction-Tuning_Capsule_Network_Suitable_for_Deeper_Architectures_ICCV_2021_paper.html

    Args:
        height: The number of rows of the map.
        width: The number of columns of the map.

    Shape:
        - Input: `[batch, height * width * capsules, dim]`.
        - Output: `[batch, capsules, dim, height, width]`.

    Example:
        >>> layer = nn.UnflattenPositions(height=1, width=3)
        >>> layer(torch.randn(3, 6, 4)).shape
        torch.Size([3, 2, 4, 1, 3])
    """

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.height = height
        self.width = width

    def forward(self, capsules: Tensor) -> Tensor:
        return ops.unflatten_positions(capsules, self.height, self.width)

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        return Macs()

    def extra_repr(self) -> str:
        return f"height={self.height}, width={self.width}"
