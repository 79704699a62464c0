"""PT-Caps-UNet and U-Net."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from capsnets.models.base.network import Problem
from capsnets.models.base.segmenter import Segmenter
from capsnets.models.parts.capsule_layers import PTLayers
from capsnets.models.parts.cnn_layers import CNNLayers
from capsnets.models.parts.factory import LayerFactory, Width
from capsnets.models.parts.options import CapsuleWidths, capsule_widths, channel_widths, scaled
from capsnets.models.registry import register


class UNet(Segmenter):
    """Maps images `[batch, in_channels, H, W]` to logits `[batch, num_classes, H, W]`."""

    def __init__(self, problem: Problem, factory: LayerFactory, widths: list[Width]) -> None:
        super().__init__(problem)
        self.factory = factory
        self.entry = factory.entry()
        self.encoder = nn.ModuleList([_level(factory, Width(problem.in_channels), widths[0], widths[0])])
        for source, target in pairwise(widths):  # the types change first, and then the pose size
            self.encoder.append(_level(factory, source, Width(target.capsules, source.dim), target))
        self.decoder_levels = nn.ModuleList(
            UpBlock(factory, source, target) for source, target in pairwise(widths[::-1])
        )
        self.head = factory.to_scores(widths[0], problem.num_classes)

    def forward(self, images: Tensor) -> Tensor:
        self.check_images(images)
        maps: list[Tensor] = []
        for level in self.encoder:
            maps.append(level(self.factory.on_planes(_halve, maps[-1]) if maps else self.entry(images)))
        result = maps.pop()
        for level in self.decoder_levels:
            result = level(result, maps.pop())
        return self.head(result)


class UpBlock(nn.Module):
    """A level of the decoder. Its 1x1 layer commutes with the resizing, so it runs first, on a quarter of the area."""

    def __init__(self, factory: LayerFactory, source: Width, target: Width) -> None:
        super().__init__()
        self.factory = factory
        self.narrow = factory.conv(source, target, 1)
        self.level = _level(factory, Width(2 * target.capsules, target.dim), target, target)

    def forward(self, below: Tensor, skip: Tensor) -> Tensor:
        return self.level(self.factory.concatenate([skip, self.enlarge(self.narrow(below), skip)]))

    def enlarge(self, below: Tensor, skip: Tensor) -> Tensor:
        return self.factory.on_planes(partial(F.interpolate, size=skip.shape[-2:], mode="bilinear"), below)


def _level(factory: LayerFactory, source: Width, middle: Width, target: Width) -> nn.Module:
    return nn.Sequential(factory.conv(source, middle, 3), factory.preactivated(middle, target, 3), factory.norm(target))


def _halve(planes: Tensor) -> Tensor:
    return F.max_pool2d(planes, 2, ceil_mode=True)


@register("segmentation", test_options=[{"widths": [[4, 4], [6, 8], [8, 8]]}])
def pt_unet(
    problem: Problem, width: float = 1.0, widths: CapsuleWidths = ((32, 8), (32, 16), (64, 16), (128, 16), (128, 16))
) -> Segmenter:
    """PT-Caps-UNet.

    Each of `widths` makes a level, and `width` multiplies their capsules.
    """
    return UNet(problem, PTLayers(), scaled(problem.model_name, width, capsule_widths(problem.model_name, widths)))


@register("segmentation", test_options=[{"widths": [8, 12, 16]}])
def unet(problem: Problem, width: float = 1.0, widths: Sequence[int] = (64, 128, 256, 512, 1024)) -> Segmenter:
    """U-Net, the CNN twin of pt_unet."""
    name = problem.model_name
    return UNet(problem, CNNLayers(), scaled(name, width, channel_widths(name, "widths", widths)))
