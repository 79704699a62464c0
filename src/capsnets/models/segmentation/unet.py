"""PT-Caps-UNet and U-Net."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from capsnets.models.base.network import Problem
from capsnets.models.base.segmenter import Segmenter
from capsnets.models.parts.backbone_levels import BackboneLevels
from capsnets.models.parts.capsule_layers import PTLayers
from capsnets.models.parts.cnn_layers import CNNLayers
from capsnets.models.parts.factory import LayerFactory, Width
from capsnets.models.parts.options import CapsuleWidths, capsule_widths, channel_widths, scaled
from capsnets.models.registry import register

_PAPER_WIDTHS = ((32, 8), (32, 16), (64, 16), (128, 16), (128, 16))
_TWIN_WIDTHS = (64, 128, 256, 512, 1024)
# A backbone does most of the work, and has one level more.
_BACKBONE_WIDTHS = ((64, 2), (64, 2), (64, 4), (64, 4), (128, 4), (128, 4))


class UNet(Segmenter):
    """Maps images `[batch, in_channels, H, W]` to logits `[batch, num_classes, H, W]`.

    Args:
        widths: of the levels, each of which has half the resolution of the one before.
        backbone: a timm network, which then encodes all levels but the first.
    """

    def __init__(
        self, problem: Problem, factory: LayerFactory, widths: list[Width], backbone: str | None = None
    ) -> None:
        super().__init__(problem)
        self.factory = factory
        self.entry = factory.entry()
        self.encoder = nn.ModuleList([_level(factory, Width(problem.in_channels), widths[0], widths[0])])
        self.backbone_levels = None
        if backbone is None:
            for source, target in pairwise(widths):  # the types change first, and then the pose size
                self.encoder.append(_level(factory, source, Width(target.capsules, source.dim), target))
        elif len(widths) < 2:
            raise ValueError(f"With a backbone, {problem.model_name} takes two or more widths.")
        else:
            by_stride = {2**level: width for level, width in enumerate(widths[1:], 1)}
            self.backbone_levels = BackboneLevels(problem, factory, backbone, by_stride)
        self.decoder_levels = nn.ModuleList(
            UpBlock(factory, source, target) for source, target in pairwise(widths[::-1])
        )
        self.head = factory.to_scores(widths[0], problem.num_classes)

    def forward(self, images: Tensor) -> Tensor:
        self.check_images(images)
        maps: list[Tensor] = []
        for level in self.encoder:
            maps.append(level(self.factory.on_planes(_halve, maps[-1]) if maps else self.entry(images)))
        if self.backbone_levels is not None:
            maps += self.backbone_levels(images)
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
    problem: Problem, width: float = 1.0, widths: CapsuleWidths | None = None, backbone: str | None = None
) -> Segmenter:
    """PT-Caps-UNet.

    Each of `widths` makes a level, and `width` multiplies their capsules. A timm `backbone` replaces the encoder below
    the first level. By default the widths are the paper's, or narrower ones with a backbone.
    """
    name = problem.model_name
    if widths is None:
        widths = _PAPER_WIDTHS if backbone is None else _BACKBONE_WIDTHS
    return UNet(problem, PTLayers(), scaled(name, width, capsule_widths(name, widths)), backbone)


@register("segmentation", test_options=[{"widths": [8, 12, 16]}])
def unet(
    problem: Problem, width: float = 1.0, widths: Sequence[int] | None = None, backbone: str | None = None
) -> Segmenter:
    """U-Net, the CNN twin of pt_unet."""
    name = problem.model_name
    if widths is None:
        widths = _TWIN_WIDTHS if backbone is None else [capsules * dim for capsules, dim in _BACKBONE_WIDTHS]
    return UNet(problem, CNNLayers(), scaled(name, width, channel_widths(name, "widths", widths)), backbone)
