"""From class capsules back to the image."""

import math
from collections.abc import Sequence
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

    def __init__(self, capsules: int, dim: int, channels: int, image_size: Size) -> None:
        super().__init__()
        check_positive(type(self).__name__, capsules=capsules, dim=dim, channels=channels)
        self.capsules, self.dim = capsules, dim
        self.image_size = height, width = as_pair(type(self).__name__, "image_size", image_size)
        self.drawn_size: Pair = min(height, MAX_SIDE), min(width, MAX_SIDE)

    def forward(self, poses: Tensor, labels: Tensor | None = None) -> Tensor:
        check_capsule_set(type(self).__name__, poses, self.capsules, self.dim)
        if labels is None:
            labels = ops.lengths(poses).argmax(1)
        check_shape(f"{type(self).__name__}'s labels", labels, batch=poses.shape[0])
        kept = poses.new_zeros(poses.shape[:2]).scatter_(1, labels[:, None], 1.0)
        height, width = self.drawn_size
        images = self.layers((poses * kept[..., None]).flatten(1))[..., :height, :width].sigmoid()
        return images if self.drawn_size == self.image_size else F.interpolate(images, self.image_size, mode="bilinear")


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
