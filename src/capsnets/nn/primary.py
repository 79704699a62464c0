"""From a CNN's features to the first capsules."""

import torch
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.activation import Squash
from capsnets.nn.pose_norm import PoseNorm
from capsnets.nn.routed import Activated
from capsnets.nn.scalar import ScalarConv2d
from capsnets.ops.checks import Size, check_choice, check_positive, check_shape
from capsnets.ops.layout import apply_to_planes, from_scalars


class PrimaryCapsules(nn.Module):
    """A convolution whose channels at each position are read as capsules.

    Maps `[batch, in_channels, H, W]` to `[batch, capsules, dim, H', W']`.

    Args:
        norm: `None`; "layer" or "halves", a `PoseNorm` of one or two groups; or "squash".

    Attributes:
        conv: its output channel `h * capsules + c` is component `h` of capsule `c`.
        bias: `[capsules, dim]`, or `None`.
    """

    def __init__(
        self,
        in_channels: int,
        capsules: int,
        dim: int,
        kernel_size: Size = 1,
        stride: Size = 1,
        padding: Size = 0,
        bias: bool = False,
        *,
        norm: str | None = None,
    ) -> None:
        super().__init__()
        check_positive("PrimaryCapsules", in_channels=in_channels, capsules=capsules, dim=dim)
        check_choice("PrimaryCapsules", "norm", norm, (None, "layer", "halves", "squash"))
        self.in_channels, self.capsules, self.dim = in_channels, capsules, dim
        self.conv = ScalarConv2d(in_channels, dim * capsules, kernel_size, stride, padding)
        self.bias = nn.Parameter(torch.zeros(capsules, dim)) if bias else None
        self.norm = (
            nn.Identity() if norm is None else Squash() if norm == "squash" else PoseNorm(dim, 1 + (norm == "halves"))
        )

    def forward(self, features: Tensor) -> Tensor:
        check_shape("PrimaryCapsules", features, batch=None, channels=self.in_channels, H=None, W=None)
        poses = from_scalars(self.conv(ops.to_capsule_map(features)), self.dim)
        return self.norm(poses if self.bias is None else poses + self.bias[..., None, None].to(poses.dtype))


class ActivatedPrimaryCapsules(nn.Module):
    """`PrimaryCapsules` with one more component, whose sigmoid is the activation.

    Maps `[batch, in_channels, H, W]` to poses `[batch, capsules, dim, H', W']` and activations
    `[batch, capsules, H', W']`.

    Args:
        batch_norm: normalize each channel, in place of a bias.
    """

    def __init__(
        self,
        in_channels: int,
        capsules: int,
        dim: int,
        kernel_size: Size = 1,
        stride: Size = 1,
        padding: Size = 0,
        *,
        batch_norm: bool = False,
    ) -> None:
        super().__init__()
        check_positive("ActivatedPrimaryCapsules", dim=dim)
        self.primary = PrimaryCapsules(in_channels, capsules, dim + 1, kernel_size, stride, padding, not batch_norm)
        self.norm = nn.BatchNorm2d(capsules * (dim + 1)) if batch_norm else None

    def forward(self, features: Tensor) -> Activated:
        capsules = self.primary(features)
        if self.norm is not None:
            capsules = apply_to_planes(self.norm, capsules)
        poses, logits = capsules.split([self.primary.dim - 1, 1], dim=2)
        return Activated(poses, logits.squeeze(2).sigmoid())
