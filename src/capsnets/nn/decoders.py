"""From class capsules back to the image."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from capsnets import ops
from capsnets.ops.checks import Pair, Size, as_pair, check_capsule_set, check_positive, check_shape

MAX_SIDE = 64
"""Larger images are drawn at this size and enlarged, or the weights would grow with their area."""


class Decoder(nn.Module):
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
        self.capsules, self.dim = capsules, dim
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
        return (
            images if images.shape[2:] == self.image_size else F.interpolate(images, self.image_size, mode="bilinear")
        )

    def _draw(self, masked: Tensor) -> Tensor:
        height, width = self.drawn_size
        return self.layers(masked.flatten(1))[..., :height, :width].sigmoid()


class LinearDecoder(Decoder):
    """Fully connected layers of the `hidden` widths with ReLUs, then one to the pixels. The shapes are `Decoder`'s."""

    def __init__(
        self, capsules: int, dim: int, channels: int, image_size: Size, hidden: Sequence[int] = (512, 1024)
    ) -> None:
        super().__init__(capsules, dim, channels, image_size)
        widths, shape = [capsules * dim, *hidden], (channels, *self.drawn_size)
        self.layers = nn.Sequential(
            *(layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())),
            nn.Linear(widths[-1], math.prod(shape)),
            nn.Unflatten(1, shape),
        )


class TransposedConvDecoder(Decoder):
    """A linear layer to a quarter-size map, and transposed convolutions that double it twice.

    The shapes are `Decoder`'s.
    """

    def __init__(self, capsules: int, dim: int, channels: int, image_size: Size, width: int = 32) -> None:
        super().__init__(capsules, dim, channels, image_size)
        check_positive("TransposedConvDecoder", width=width)
        shape = (width, *(math.ceil(side / 4) for side in self.drawn_size))
        self.layers = nn.Sequential(
            nn.Linear(capsules * dim, math.prod(shape)),
            nn.ReLU(),
            nn.Unflatten(1, shape),
            *(layer for _ in range(2) for layer in (nn.ConvTranspose2d(width, width, 4, 2, 1), nn.ReLU())),
            nn.Conv2d(width, channels, 3, padding=1),
        )


class SharedDecoder(Decoder):
    """DeepCaps' decoder, which sees the kept capsule's numbers but not its class, and ends in a ReLU.

    The shapes are `Decoder`'s. Images of more than 32 pixels get a third doubling.
    """

    def __init__(self, capsules: int, dim: int, channels: int, image_size: Size) -> None:
        super().__init__(capsules, dim, channels, image_size)
        widths = (64, 32, 16, 8)[: 3 + (max(self.drawn_size) > 32)]
        shape = (16, *(math.ceil(side / 2 ** (len(widths) - 1)) for side in self.drawn_size))
        self.layers = nn.Sequential(
            *(nn.Linear(dim, math.prod(shape)), nn.ReLU(), nn.Unflatten(1, shape), nn.BatchNorm2d(shape[0])),
            nn.ConvTranspose2d(shape[0], widths[0], 3, padding=1),
            *(nn.ConvTranspose2d(*pair, 3, 2, 1, output_padding=1) for pair in pairwise(widths)),
            nn.ConvTranspose2d(widths[-1], channels, 3, padding=1),
        )
        nn.init.constant_(self.layers[-1].get_parameter("bias"), 0.5)  # or the ReLU could start shut

    def _draw(self, masked: Tensor) -> Tensor:
        height, width = self.drawn_size
        return self.layers(masked.sum(1))[..., :height, :width].relu()


class _FixedSizeDecoder(Decoder):
    """Draws at its paper's size, and resizes."""

    def _draw(self, masked: Tensor) -> Tensor:
        return self.layers(masked.flatten(1)).sigmoid()


class GrowingDecoder(_FixedSizeDecoder):
    """SOVNET's decoder: unpadded transposed convolutions from 3x3 to 64x64. The shapes are `Decoder`'s."""

    def __init__(self, capsules: int, dim: int, channels: int, image_size: Size) -> None:
        super().__init__(capsules, dim, channels, image_size)
        self.layers = nn.Sequential(nn.Linear(capsules * dim, 90), nn.Unflatten(1, (10, 3, 3)))
        for source, stride in ((10, 2), *[(32, 1)] * 5):
            self.layers.extend([nn.ConvTranspose2d(source, 32, 5, stride), nn.SELU()])
        self.layers.append(nn.ConvTranspose2d(32, channels, 8, 2))


class UpsamplingDecoder(_FixedSizeDecoder):
    """Efficient-CapsNet's for smallNORB: doublings and convolutions from 8x8 to 48x48. The shapes are `Decoder`'s."""

    def __init__(self, capsules: int, dim: int, channels: int, image_size: Size) -> None:
        super().__init__(capsules, dim, channels, image_size)
        self.layers = nn.Sequential(nn.Linear(capsules * dim, 64), nn.Unflatten(1, (1, 8, 8)))
        for pair in pairwise((1, 64, 128, 128)):
            self.layers.extend([nn.Upsample(scale_factor=2, mode="bilinear"), nn.Conv2d(*pair, 3), nn.LeakyReLU(0.2)])
        self.layers.append(nn.Conv2d(128, channels, 3))
