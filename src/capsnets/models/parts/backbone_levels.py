"""A timm backbone as the encoder of a segmenter or a detector."""

import math

import torch.nn.functional as F
from torch import Tensor, nn

from capsnets.models.base.network import Problem
from capsnets.models.parts.factory import LayerFactory, Width, conv_norm_act
from capsnets.models.parts.timm_backbone import TimmBackbone


class BackboneLevels(nn.Module):
    """Maps images `[batch, in_channels, H, W]` to one of the factory's maps for each stride, the finest first.

    A level has `ceil(H / stride)` rows and `ceil(W / stride)` columns. It is a 1x1 layer on the backbone's map of the
    nearest stride, which is resized if it has another size. The last level takes the last map, so no stage is idle.

    Args:
        name: of the timm network.
        widths: each level's width, by its stride.
    """

    def __init__(self, problem: Problem, factory: LayerFactory, name: str, widths: dict[int, Width]) -> None:
        super().__init__()
        self.backbone = TimmBackbone(problem, name)
        self.strides = list(widths)
        self.stages = [_nearest(self.backbone.strides, stride) for stride in self.strides[:-1]] + [-1]
        self.entry = factory.entry()
        self.laterals = nn.ModuleList(
            conv_norm_act(factory, Width(self.backbone.channels[stage]), width, 1)
            for stage, width in zip(self.stages, widths.values(), strict=True)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.backbone(images)
        levels = []
        for lateral, stage, stride in zip(self.laterals, self.stages, self.strides, strict=True):
            features = maps[stage]
            size = [math.ceil(side / stride) for side in images.shape[2:]]
            if list(features.shape[2:]) != size:
                features = F.interpolate(features, size, mode="bilinear")
            levels.append(lateral(self.entry(features)))
        return levels


def _nearest(strides: list[int], stride: int) -> int:
    return min(range(len(strides)), key=lambda stage: abs(math.log(strides[stage] / stride)))
