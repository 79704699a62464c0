"""PT-YOLO and its CNN twin: a cross-stage partial backbone, and a neck that runs down the scales and up again."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets.models.base.detector import ANCHORS_PER_CELL, STRIDES, Detector
from capsnets.models.base.network import Problem
from capsnets.models.parts.backbone_levels import BackboneLevels
from capsnets.models.parts.capsule_layers import PTLayers
from capsnets.models.parts.cnn_layers import CNNLayers
from capsnets.models.parts.factory import LayerFactory, Width, conv_norm_act
from capsnets.models.parts.options import scaled
from capsnets.models.registry import register
from capsnets.ops.checks import check_above_zero
from capsnets.ops.layout import from_storage_order

_conv_norm_act = partial(conv_norm_act, activation="hardswish")
_POOL_SIZE, _POOLS = 5, 3
_EXPECTED_OBJECTS = 8
_FIRST_SHIFT = 0.1


class Focus(nn.Module):
    """The four phases of a 2x2 grid become types, with the channels as their pose: `[batch, 4, channels, H/2, W/2]`."""

    def forward(self, images: Tensor) -> Tensor:
        images = F.pad(images, (0, images.shape[3] % 2, 0, images.shape[2] % 2))
        phases = images.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).permute(0, 2, 4, 1, 5, 3)
        return from_storage_order(phases.flatten(4))


class Bottleneck(nn.Module):
    def __init__(self, factory: LayerFactory, width: Width, residual: bool) -> None:
        super().__init__()
        self.residual = residual
        self.units = nn.Sequential(_conv_norm_act(factory, width, width, 1), _conv_norm_act(factory, width, width, 3))

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs + self.units(inputs) if self.residual else self.units(inputs)


class CrossStage(nn.Module):
    """Two paths of half the size, of which one runs through `depth` bottlenecks."""

    def __init__(self, factory: LayerFactory, source: Width, target: Width, depth: int, residual: bool = False) -> None:
        super().__init__()
        half = _halved(target)
        joined = _joined(half, half)
        blocks = (Bottleneck(factory, half, residual) for _ in range(depth))
        self.factory = factory
        self.side = factory.conv(source, half, 1)
        self.main = nn.Sequential(_conv_norm_act(factory, source, half, 1), *blocks, factory.conv(half, half, 1))
        self.merge = nn.Sequential(factory.norm(joined, "leaky_relu"), _conv_norm_act(factory, joined, target, 1))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.merge(self.factory.concatenate([self.main(inputs), self.side(inputs)]))


class PyramidPool(nn.Module):
    """Max pools of 5, 9 and 13 pixels, each as a pool of 5 on the one before."""

    def __init__(self, factory: LayerFactory, width: Width) -> None:
        super().__init__()
        self.factory = factory
        self.narrow = _conv_norm_act(factory, width, _halved(width), 1)
        self.merge = _conv_norm_act(factory, factory.stacked_width(_halved(width), _POOLS + 1), width, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        maps = [self.narrow(inputs)]
        pool = partial(F.max_pool2d, kernel_size=_POOL_SIZE, stride=1, padding=2)
        for _ in range(_POOLS):
            maps.append(self.factory.on_planes(pool, maps[-1]))
        return self.merge(self.factory.stack(maps))


class YOLOFeatures(nn.Module):
    """From images to maps of the last three `widths`.

    Args:
        focus: the first layer, whose output has the width `source`.
        backbone: a timm network, which then stands for `focus` and all stages before the pyramid pool.
    """

    def __init__(
        self,
        problem: Problem,
        factory: LayerFactory,
        focus: nn.Module,
        source: Width,
        backbone: str | None,
        widths: list[Width],
        depth: float,
    ) -> None:
        super().__init__()
        stem, early, fine, middle, coarse = widths
        short, long = (max(1, round(blocks * depth)) for blocks in (1, 3))

        def stage(source: Width, target: Width, blocks: int) -> list[nn.Module]:
            return [
                _conv_norm_act(factory, source, target, 3, 2),
                CrossStage(factory, target, target, blocks, residual=True),
            ]

        self.factory = factory
        self.backbone_levels = None
        if backbone is None:
            first = _conv_norm_act(factory, source, stem, 3)
            # Blank images would otherwise have no variance in any norm, and gradients that overflow.
            nn.init.constant_(first[1].get_parameter("bias"), _FIRST_SHIFT)
            self.to_fine = nn.Sequential(focus, first, *stage(stem, early, short), *stage(early, fine, long))
            self.to_middle = nn.Sequential(*stage(fine, middle, long))
        else:
            by_stride = dict(zip(STRIDES, (fine, middle, coarse), strict=True))
            self.backbone_levels = BackboneLevels(problem, factory, backbone, by_stride)
        self.to_coarse = nn.Sequential(
            _conv_norm_act(factory, middle, coarse, 3, 2) if backbone is None else nn.Identity(),
            PyramidPool(factory, coarse),
            CrossStage(factory, coarse, coarse, short),
            _conv_norm_act(factory, coarse, middle, 1),
        )
        # "Down" is top-down in the feature pyramid, towards finer maps.
        self.down_to_middle = nn.Sequential(
            CrossStage(factory, _joined(middle, middle), middle, short), _conv_norm_act(factory, middle, fine, 1)
        )
        self.down_to_fine = CrossStage(factory, _joined(fine, fine), fine, short)
        self.from_fine = _conv_norm_act(factory, fine, fine, 3, 2)
        self.up_to_middle = CrossStage(factory, _joined(fine, fine), middle, short)
        self.from_middle = _conv_norm_act(factory, middle, middle, 3, 2)
        self.up_to_coarse = CrossStage(factory, _joined(middle, middle), coarse, short)

    def forward(self, images: Tensor) -> list[Tensor]:
        if self.backbone_levels is None:
            fine = self.to_fine(images)
            middle = deepest = self.to_middle(fine)
        else:
            fine, middle, deepest = self.backbone_levels(images)
        coarse = self.to_coarse(deepest)
        middle = self.down_to_middle(self._enlarge_and_join(coarse, middle))
        fine = self.down_to_fine(self._enlarge_and_join(middle, fine))
        middle = self.up_to_middle(self.factory.concatenate([self.from_fine(fine), middle]))
        return [fine, middle, self.up_to_coarse(self.factory.concatenate([self.from_middle(middle), coarse]))]

    def _enlarge_and_join(self, small: Tensor, large: Tensor) -> Tensor:
        doubled = self.factory.on_planes(partial(F.interpolate, scale_factor=2.0), small)
        return self.factory.concatenate([doubled[..., : large.shape[-2], : large.shape[-1]], large])


def _halved(width: Width) -> Width:
    return Width(math.ceil(width.capsules / 2), math.ceil(width.dim / 2))


def _joined(first: Width, second: Width) -> Width:
    return Width(first.capsules + second.capsules, first.dim)


def _detector(
    problem: Problem,
    features: Callable[[list[Width], float], nn.Module],
    head: Callable[[Width, Width], tuple[nn.Module, Any]],
    widths: list[Width],
    depth: float,
    prior: bool,
) -> Detector:
    """`head` returns a layer and its last bias. With `prior`, that starts where objects are rare and classes alike."""
    check_above_zero(problem.model_name, depth=depth)
    body = features(widths, depth)
    outputs = Width(ANCHORS_PER_CELL, 5 + problem.num_classes)
    heads, biases = zip(*(head(width, outputs) for width in widths[2:]), strict=True)
    if prior:
        for bias, stride in zip(biases, STRIDES, strict=True):
            _subtract_prior(bias.view(outputs), problem, stride)
    return Detector(problem, body, list(heads))


@torch.no_grad()
def _subtract_prior(bias: Tensor, problem: Problem, stride: int) -> None:
    """Lower the objectness and the class logits in a head's bias `[anchors, 5 + classes]`."""
    candidates = ANCHORS_PER_CELL * math.prod(problem.image_size) / stride**2
    bias[:, 4] -= math.log1p(candidates / _EXPECTED_OBJECTS)
    bias[:, 5:] -= math.log(max(problem.num_classes - 1, 1))


@register("detection", test_options=[{"width": 0.125, "depth": 0.3}])
def pt_yolo(
    problem: Problem, width: float = 1.0, depth: float = 1.0, prior: bool = False, backbone: str | None = None
) -> Detector:
    """PT-YOLO, the paper's capsule form of YOLOv5s.

    `width` multiplies the capsules and `depth` the bottlenecks. `prior` starts the scores low; the paper does not.
    A timm `backbone` replaces the stages before the neck.
    """
    factory = PTLayers()
    widths = [Width(16, 8), Width(32, 8), Width(64, 8), Width(64, 16), Width(128, 16)]

    def head(source: Width, target: Width) -> tuple[nn.Module, Any]:
        layer = factory.conv(source, target, 1, bias=True)
        return layer, layer.tuning_bias

    features = partial(YOLOFeatures, problem, factory, Focus(), Width(4, problem.in_channels), backbone)
    return _detector(problem, features, head, scaled(problem.model_name, width, widths), depth, prior)


@register("detection", test_options=[{"width": 0.125, "depth": 0.3}])
def yolo(
    problem: Problem, width: float = 1.0, depth: float = 1.0, prior: bool = False, backbone: str | None = None
) -> Detector:
    """The CNN twin of pt_yolo, of the size of YOLOv5s."""
    factory = CNNLayers()
    widths = [Width(channels) for channels in (32, 64, 128, 256, 512)]

    def head(source: Width, target: Width) -> tuple[nn.Module, Any]:
        layer = nn.Conv2d(source.capsules, math.prod(target), 1)
        return nn.Sequential(layer, nn.Unflatten(1, tuple(target))), layer.bias

    focus = nn.Sequential(Focus(), nn.Flatten(1, 2), factory.entry())
    features = partial(YOLOFeatures, problem, factory, focus, Width(4 * problem.in_channels), backbone)
    return _detector(problem, features, head, scaled(problem.model_name, width, widths), depth, prior)
