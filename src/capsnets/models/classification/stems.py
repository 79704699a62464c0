"""The small CNNs in front of the routed networks. For those of timm, see `parts/timm_backbone.py`."""

import math
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from capsnets.models.base.network import Problem
from capsnets.models.classification.resnet import ResidualBlock, residual_trunk
from capsnets.models.parts.capsule_layers import ScalarLayers
from capsnets.models.parts.cnn_layers import CNNLayers
from capsnets.models.parts.factory import Block, BlockFactory, Width
from capsnets.nn import ToFeatureMap
from capsnets.ops import Windows
from capsnets.ops.checks import Pair, check_choice, check_positive
from capsnets.ops.layout import from_storage_order, to_storage_order
from capsnets.ops.pooling import adaptive_mean

SHARED_WIDTHS = {"simple": 256, "resnet": 128, "wide_resnet": 256}
"""MixCaps' backbones, on which every router can sit, and their widths on CIFAR-10."""
SHARED_GRID = 16
MIN_GRID_FOR_TWO_LAYERS = 7
"""The smallest side that holds a 3x3 window with a stride of 2, and then another."""


class Backbone(NamedTuple):
    """From images to features `[batch, channels, *grid]`."""

    layers: list[nn.Module]
    channels: int
    grid: Pair

    def clamp_grid(self, smallest: int, largest: int = SHARED_GRID) -> "Backbone":
        """Pool a map larger than the paper's, or routing weights would grow with its area; stretch one too small."""
        height, width = (min(max(side, smallest), largest) for side in self.grid)
        if (height, width) == self.grid:
            return self
        return Backbone([*self.layers, _MeanToGrid((height, width))], self.channels, (height, width))


class _MeanToGrid(nn.Module):
    def __init__(self, grid: Pair) -> None:
        super().__init__()
        self.grid = grid

    def forward(self, features: Tensor) -> Tensor:
        return adaptive_mean(features, self.grid)


class Resize(nn.Module):
    """Images `[batch, channels, H, W]` to a square: bilinearly, or by means if that would skip pixels."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, images: Tensor) -> Tensor:
        if max(images.shape[2:]) > 2 * self.side:
            return adaptive_mean(images, self.side)
        return images if images.shape[2:] == (self.side,) * 2 else F.interpolate(images, self.side, mode="bilinear")


def shared_backbone(problem: Problem, name: str, width: int | None) -> Backbone:
    """One convolution, or the first seven blocks of a ResNet-34. All halve the image.

    The first three blocks have half the `width`, or in "wide_resnet" a quarter.
    """
    check_choice(problem.model_name, "backbone", name, SHARED_WIDTHS)
    width = SHARED_WIDTHS[name] if width is None else width
    if name == "simple":
        return convolution(problem, width, 3, stride=2, padding=1)
    check_positive(problem.model_name, width=width)
    first_width = math.ceil(width / (4 if name == "wide_resnet" else 2))
    return _residual(problem, [first_width, width], [3, 4], ResidualBlock)


def wants_paper_backbone(problem: Problem, backbone: str) -> bool:
    """Whether the option asks for the backbone of the router's own paper, not for one of MixCaps'."""
    check_choice(problem.model_name, "backbone", backbone, ("own", *SHARED_WIDTHS))
    return backbone == "own"


def convolution(
    problem: Problem, width: int, kernel_size: int, stride: int = 1, padding: int = 0, min_side: int = 1
) -> Backbone:
    """A convolution with a bias and a ReLU, on the image stretched to at least `min_side`."""
    check_positive(problem.model_name, width=width)
    image = Backbone([], problem.in_channels, problem.image_size).clamp_grid(
        min_side, max(*problem.image_size, min_side)
    )
    conv = nn.Conv2d(image.channels, width, kernel_size, stride, padding)
    layers = [*image.layers, CNNLayers().entry(), conv, nn.ReLU(inplace=True)]
    return Backbone(layers, width, Windows(image.grid, kernel_size, stride, padding).grid)


def resnet20(problem: Problem, width: int) -> Backbone:
    """The CIFAR ResNet-20, with shortcuts that have no weights. It quarters the image."""
    check_positive(problem.model_name, width=width)
    return _residual(problem, [math.ceil(width / 4), math.ceil(width / 2), width], [3, 3, 3], _padded_block)


def _residual(problem: Problem, widths: list[int], blocks: list[int], block: Block) -> Backbone:
    trunk = residual_trunk(ScalarLayers(), problem.in_channels, list(map(Width, widths)), blocks, block)
    height, width = (math.ceil(side / 2 ** (len(widths) - 1)) for side in problem.image_size)
    return Backbone([*trunk, ToFeatureMap()], widths[-1], (height, width))


def _padded_block(factory: BlockFactory, source: Width, target: Width, stride: int) -> nn.Module:
    block = ResidualBlock(factory, source, target, stride)
    if stride > 1:
        block.shortcut = _PaddedShortcut(target.capsules - source.capsules, stride)
    return block


class _PaddedShortcut(nn.Module):
    def __init__(self, added: int, stride: int) -> None:
        super().__init__()
        self.padding = (added // 2, added - added // 2)
        self.stride = stride

    def forward(self, capsules: Tensor) -> Tensor:
        return from_storage_order(F.pad(to_storage_order(capsules)[:, :: self.stride, :: self.stride], self.padding))
