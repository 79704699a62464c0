"""From class capsules back to the image."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.layer import Layer
from capsnets.ops.checks import Pair, Size, as_pair, check_capsule_set, check_positive, check_shape

MAX_SIDE = 64
"""Larger images are drawn at this size and enlarged, or the weights would grow with their area."""


class Decoder(Layer):
    """Zeroes all class capsules but one, and draws the image from that.

    Maps `[batch, capsules, dim]` and labels `[batch]` to `[batch, channels, *image_size]`, from 0 to 1. Without
    labels it keeps the longest capsule.
    """

    layers: nn.Module
    error: Callable[[Tensor, Tensor], Tensor] = staticmethod(F.mse_loss)
    """Its paper's loss, as a mean over the pixels."""

    def __init__(self, capsules: int, dim: int, channels: int, image_size: Size) -> None:
        super().__init__()
        check_positive(type(self).__name__, capsules=capsules, dim=dim, channels=channels)
        self.capsules = capsules
        self.dim = dim
        self.image_size = as_pair(type(self).__name__, "image_size", image_size)
        self.drawn_size = self.drawn_size_for(self.image_size)

    @staticmethod
    def drawn_size_for(image_size: Pair) -> Pair:
        return min(image_size[0], MAX_SIDE), min(image_size[1], MAX_SIDE)

    def forward(self, poses: Tensor, labels: Tensor | None = None) -> Tensor:
        check_capsule_set(type(self).__name__, poses, self.capsules, self.dim)
        if labels is None:
            labels = ops.lengths(poses).argmax(1)
        check_shape(f"{type(self).__name__}'s labels", labels, batch=poses.shape[0])
        kept = poses.new_zeros(poses.shape[:2]).scatter_(1, labels[:, None], 1.0)
        images = self._draw(poses * kept[..., None])
        if images.shape[2:] == self.image_size:
            return images
        return F.interpolate(images, self.image_size, mode="bilinear")

    def _draw(self, masked: Tensor) -> Tensor:
        height, width = self.drawn_size
        return self.layers(masked.flatten(1))[..., :height, :width].sigmoid()

    def extra_repr(self) -> str:
        return f"{self.capsules}x{self.dim}, image_size={self.image_size}"


class LinearDecoder(Decoder):
    """Draws the image from one class capsule with fully connected layers, as pixels from 0 to 1.

    Paper: Dynamic Routing Between Capsules (Sabour et al., 2017), https://arxiv.org/abs/1710.09829

    Args:
        capsules: The number of class capsules.
        dim: The size of a pose.
        channels: The number of channels of the image.
        image_size: The size of the image, as one number or as `(height, width)`.
        hidden: The widths of the hidden layers, each of which is followed by a ReLU.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: poses `[batch, capsules, dim]`, and optionally labels `[batch]`. Only the labelled capsule is drawn or,
          without labels, the longest one.
        - Output: `[batch, channels, *image_size]`.

    Example:
        >>> layer = nn.LinearDecoder(6, 4, channels=1, image_size=(5, 7))
        >>> layer(torch.randn(3, 6, 4)).shape
        torch.Size([3, 1, 5, 7])
    """

    def __init__(
        self,
        capsules: int,
        dim: int,
        channels: int,
        image_size: Size,
        hidden: Sequence[int] = (512, 1024),
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(capsules, dim, channels, image_size)
        widths = [capsules * dim, *hidden]
        shape = (channels, *self.drawn_size)
        self.layers = nn.Sequential()
        for in_features, out_features in pairwise(widths):
            self.layers.extend([nn.Linear(in_features, out_features, device=device, dtype=dtype), nn.ReLU()])
        self.layers.append(nn.Linear(widths[-1], math.prod(shape), device=device, dtype=dtype))
        self.layers.append(nn.Unflatten(1, shape))


class TransposedConvDecoder(Decoder):
    """Draws the image from one class capsule with transposed convolutions, as pixels from 0 to 1.

    A linear layer makes a map of a quarter of the image's size, which is then doubled twice.

    The MixCaps paper (Rezwan et al.) suggests it in place of the linear decoder of Sabour et al. (2017),
    https://arxiv.org/abs/1710.09829

    Args:
        capsules: The number of class capsules.
        dim: The size of a pose.
        channels: The number of channels of the image.
        image_size: The size of the image, as one number or as `(height, width)`.
        width: The number of channels of the hidden maps.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: poses `[batch, capsules, dim]`, and optionally labels `[batch]`. Only the labelled capsule is drawn or,
          without labels, the longest one.
        - Output: `[batch, channels, *image_size]`.

    Example:
        >>> layer = nn.TransposedConvDecoder(6, 4, channels=1, image_size=(5, 7))
        >>> layer(torch.randn(3, 6, 4)).shape
        torch.Size([3, 1, 5, 7])
    """

    def __init__(
        self,
        capsules: int,
        dim: int,
        channels: int,
        image_size: Size,
        width: int = 32,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(capsules, dim, channels, image_size)
        check_positive("TransposedConvDecoder", width=width)
        shape = (width, *(math.ceil(side / 4) for side in self.drawn_size))
        self.layers = nn.Sequential(
            nn.Linear(capsules * dim, math.prod(shape), device=device, dtype=dtype),
            nn.ReLU(),
            nn.Unflatten(1, shape),
            nn.ConvTranspose2d(width, width, 4, 2, 1, device=device, dtype=dtype),
            nn.ReLU(),
            nn.ConvTranspose2d(width, width, 4, 2, 1, device=device, dtype=dtype),
            nn.ReLU(),
            nn.Conv2d(width, channels, 3, padding=1, device=device, dtype=dtype),
        )


class SharedDecoder(Decoder):
    """Draws the image from one class capsule, whose pose it sees but not its class.

    It ends in a ReLU. It doubles its map twice, or three times for images of more than 32 pixels.

    Paper: DeepCaps (Rajasegaran et al., 2019), https://arxiv.org/abs/1904.09546

    Args:
        capsules: The number of class capsules.
        dim: The size of a pose.
        channels: The number of channels of the image.
        image_size: The size of the image, as one number or as `(height, width)`.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: poses `[batch, capsules, dim]`, and optionally labels `[batch]`. Only the labelled capsule is drawn or,
          without labels, the longest one.
        - Output: `[batch, channels, *image_size]`.

    Example:
        >>> layer = nn.SharedDecoder(6, 4, channels=1, image_size=(5, 7))
        >>> layer(torch.randn(3, 6, 4)).shape
        torch.Size([3, 1, 5, 7])
    """

    layers: nn.Sequential

    def __init__(
        self,
        capsules: int,
        dim: int,
        channels: int,
        image_size: Size,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(capsules, dim, channels, image_size)
        widths = (64, 32, 16, 8) if max(self.drawn_size) > 32 else (64, 32, 16)
        shape = (16, *(math.ceil(side / 2 ** (len(widths) - 1)) for side in self.drawn_size))
        self.layers = nn.Sequential(
            nn.Linear(dim, math.prod(shape), device=device, dtype=dtype),
            nn.ReLU(),
            nn.Unflatten(1, shape),
            nn.BatchNorm2d(shape[0], device=device, dtype=dtype),
            nn.ConvTranspose2d(shape[0], widths[0], 3, padding=1, device=device, dtype=dtype),
        )
        for in_channels, out_channels in pairwise(widths):
            self.layers.append(
                nn.ConvTranspose2d(in_channels, out_channels, 3, 2, 1, output_padding=1, device=device, dtype=dtype)
            )
        self.layers.append(nn.ConvTranspose2d(widths[-1], channels, 3, padding=1, device=device, dtype=dtype))
        self._reset_last_bias()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._reset_last_bias()

    def _draw(self, masked: Tensor) -> Tensor:
        height, width = self.drawn_size
        return self.layers(masked.sum(1))[..., :height, :width].relu()

    def _reset_last_bias(self) -> None:
        """Start at mid-gray. With a bias near zero, the last ReLU could pass no gradient from the first step on."""
        nn.init.constant_(self.layers[-1].get_parameter("bias"), 0.5)


class _FixedSizeDecoder(Decoder):
    """Draws at its paper's size, and resizes."""

    def _draw(self, masked: Tensor) -> Tensor:
        return self.layers(masked.flatten(1)).sigmoid()


class GrowingDecoder(_FixedSizeDecoder):
    """SOVNET's decoder, which draws the image from one class capsule as pixels from 0 to 1.

    Unpadded transposed convolutions grow a 3x3 map to 64x64, which is then resized to `image_size`.

    Paper: Building Deep, Equivariant Capsule Networks (Venkatraman et al., 2020), https://arxiv.org/abs/1908.01300

    Args:
        capsules: The number of class capsules.
        dim: The size of a pose.
        channels: The number of channels of the image.
        image_size: The size of the image, as one number or as `(height, width)`.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: poses `[batch, capsules, dim]`, and optionally labels `[batch]`. Only the labelled capsule is drawn or,
          without labels, the longest one.
        - Output: `[batch, channels, *image_size]`.

    Example:
        >>> layer = nn.GrowingDecoder(6, 4, channels=1, image_size=(5, 7))
        >>> layer(torch.randn(3, 6, 4)).shape
        torch.Size([3, 1, 5, 7])
    """

    def __init__(
        self,
        capsules: int,
        dim: int,
        channels: int,
        image_size: Size,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(capsules, dim, channels, image_size)
        self.layers = nn.Sequential(
            nn.Linear(capsules * dim, 90, device=device, dtype=dtype),
            nn.Unflatten(1, (10, 3, 3)),
            nn.ConvTranspose2d(10, 32, 5, 2, device=device, dtype=dtype),
            nn.SELU(),
        )
        for _ in range(5):
            self.layers.extend([nn.ConvTranspose2d(32, 32, 5, device=device, dtype=dtype), nn.SELU()])
        self.layers.append(nn.ConvTranspose2d(32, channels, 8, 2, device=device, dtype=dtype))


class UpsamplingDecoder(_FixedSizeDecoder):
    """Efficient-CapsNet's decoder for smallNORB, which draws the image from one class capsule.

    Doublings and convolutions grow an 8x8 map to 48x48 pixels from 0 to 1, which are then resized to `image_size`.

    Paper: Efficient-CapsNet (Mazzia et al., 2021), https://arxiv.org/abs/2101.12491

    Args:
        capsules: The number of class capsules.
        dim: The size of a pose.
        channels: The number of channels of the image.
        image_size: The size of the image, as one number or as `(height, width)`.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: poses `[batch, capsules, dim]`, and optionally labels `[batch]`. Only the labelled capsule is drawn or,
          without labels, the longest one.
        - Output: `[batch, channels, *image_size]`.

    Example:
        >>> layer = nn.UpsamplingDecoder(6, 4, channels=1, image_size=(5, 7))
        >>> layer(torch.randn(3, 6, 4)).shape
        torch.Size([3, 1, 5, 7])
    """

    def __init__(
        self,
        capsules: int,
        dim: int,
        channels: int,
        image_size: Size,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(capsules, dim, channels, image_size)
        self.layers = nn.Sequential(
            nn.Linear(capsules * dim, 64, device=device, dtype=dtype), nn.Unflatten(1, (1, 8, 8))
        )
        for in_channels, out_channels in pairwise((1, 64, 128, 128)):
            self.layers.append(nn.Upsample(scale_factor=2, mode="bilinear"))
            self.layers.append(nn.Conv2d(in_channels, out_channels, 3, device=device, dtype=dtype))
            self.layers.append(nn.LeakyReLU(0.2))
        self.layers.append(nn.Conv2d(128, channels, 3, device=device, dtype=dtype))
