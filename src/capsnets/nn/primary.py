"""From a CNN's features to the first capsules."""

import torch
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.activation import Squash
from capsnets.nn.layer import Layer, Macs, count_child_macs
from capsnets.nn.pose_norm import PoseNorm
from capsnets.nn.routed import Activated
from capsnets.nn.scalar import ScalarConv2d
from capsnets.ops.checks import Size, check_choice, check_positive, check_shape
from capsnets.ops.layout import apply_to_planes, from_scalars


class PrimaryCapsules(Layer):
    """Makes the first capsules from a CNN's features, by a convolution whose channels are read as poses.

    Paper: Dynamic Routing Between Capsules (Sabour et al., 2017), https://arxiv.org/abs/1710.09829

    Args:
        in_channels: The number of input channels.
        capsules: The number of capsule types.
        dim: The size of a pose.
        kernel_size: The size of the window, as one number or as `(height, width)`.
        stride: The step from one window to the next.
        padding: The number of zeros added on each side of the input.
        bias: Whether to add a bias before the norm.
        norm: What follows the convolution: `None`, "squash", or a `PoseNorm` of one group ("layer") or of two
            ("halves").
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, in_channels, H, W]`.
        - Output: `[batch, capsules, dim, H', W']`.

    Attributes:
        conv: The convolution. Its output channel `h * capsules + c` is component `h` of capsule `c`.
        bias: The bias `[capsules, dim]`, or `None`.

    Example:
        >>> layer = nn.PrimaryCapsules(6, 2, 8, kernel_size=3, bias=True, norm="halves")
        >>> layer(torch.randn(3, 6, 5, 7)).shape
        torch.Size([3, 2, 8, 3, 5])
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
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_positive("PrimaryCapsules", in_channels=in_channels, capsules=capsules, dim=dim)
        check_choice("PrimaryCapsules", "norm", norm, (None, "layer", "halves", "squash"))
        self.in_channels = in_channels
        self.capsules = capsules
        self.dim = dim
        self.conv = ScalarConv2d(in_channels, dim * capsules, kernel_size, stride, padding, device=device, dtype=dtype)
        self.bias = nn.Parameter(torch.zeros(capsules, dim, device=device, dtype=dtype)) if bias else None
        self.norm: nn.Module
        if norm is None:
            self.norm = nn.Identity()
        elif norm == "squash":
            self.norm = Squash()
        else:
            self.norm = PoseNorm(dim, groups=2 if norm == "halves" else 1, device=device, dtype=dtype)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, features: Tensor) -> Tensor:
        check_shape("PrimaryCapsules", features, batch=None, channels=self.in_channels, H=None, W=None)
        poses = from_scalars(self.conv(ops.to_capsule_map(features)), self.dim)
        return self.norm(poses if self.bias is None else poses + self.bias[..., None, None].to(poses.dtype))

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        conv = count_child_macs(self.conv, input_shape, output_shape)
        norm = count_child_macs(self.norm, output_shape, output_shape)
        return Macs(conv.weights, norm.elementwise)

    def extra_repr(self) -> str:
        return f"{self.in_channels} -> {self.capsules}x{self.dim}, bias={self.bias is not None}"


class ActivatedPrimaryCapsules(Layer):
    """Makes the first poses and activations from a CNN's features, for EM routing and self-routing.

    It is a `PrimaryCapsules` with one more component, whose sigmoid is the activation.

    Paper: Matrix Capsules with EM Routing (Hinton et al., 2018), https://openreview.net/forum?id=HJWLfGWRb

    Args:
        in_channels: The number of input channels.
        capsules: The number of capsule types.
        dim: The size of a pose.
        kernel_size: The size of the window, as one number or as `(height, width)`.
        stride: The step from one window to the next.
        padding: The number of zeros added on each side of the input.
        batch_norm: Whether to normalize each channel, in place of adding a bias.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, in_channels, H, W]`.
        - Output: poses `[batch, capsules, dim, H', W']` and activations `[batch, capsules, H', W']`.

    Example:
        >>> layer = nn.ActivatedPrimaryCapsules(6, 2, 4, batch_norm=True)
        >>> poses, activations = layer(torch.randn(3, 6, 5, 7))
        >>> poses.shape, activations.shape
        (torch.Size([3, 2, 4, 5, 7]), torch.Size([3, 2, 5, 7]))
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
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_positive("ActivatedPrimaryCapsules", dim=dim)
        self.primary = PrimaryCapsules(
            in_channels,
            capsules,
            dim + 1,
            kernel_size,
            stride,
            padding,
            bias=not batch_norm,
            device=device,
            dtype=dtype,
        )
        self.norm = nn.BatchNorm2d(capsules * (dim + 1), device=device, dtype=dtype) if batch_norm else None

    def forward(self, features: Tensor) -> Activated:
        capsules = self.primary(features)
        if self.norm is not None:
            capsules = apply_to_planes(self.norm, capsules)
        poses, logits = capsules.split([self.primary.dim - 1, 1], dim=2)
        return Activated(poses, logits.squeeze(2).sigmoid())
