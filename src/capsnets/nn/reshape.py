"""Layers that move between feature maps, capsule maps and capsule sets."""

from torch import Tensor, nn

from capsnets import ops


class ToCapsuleMap(nn.Module):
    """`[batch, channels, H, W]` -> `[batch, channels / dim, dim, H, W]`: each run of `dim` channels is a capsule."""

    def __init__(self, dim: int = 1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, features: Tensor) -> Tensor:
        return ops.to_capsule_map(features, self.dim)


class ToFeatureMap(nn.Module):
    """`[batch, capsules, dim, H, W]` -> `[batch, capsules * dim, H, W]`."""

    def forward(self, capsules: Tensor) -> Tensor:
        return ops.to_feature_map(capsules)


class FlattenPositions(nn.Module):
    """`[batch, capsules, dim, H, W]` -> `[batch, H * W * capsules, dim]`."""

    def forward(self, capsules: Tensor) -> Tensor:
        return ops.flatten_positions(capsules)


class UnflattenPositions(nn.Module):
    """`[batch, height * width * capsules, dim]` -> `[batch, capsules, dim, height, width]`."""

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.height, self.width = height, width

    def forward(self, capsules: Tensor) -> Tensor:
        return ops.unflatten_positions(capsules, self.height, self.width)
