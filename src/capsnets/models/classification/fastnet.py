"""A shallow and wide PT network that is made to train fast, and its CNN twin."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets.models.base.classifier import Classifier
from capsnets.models.base.network import Problem
from capsnets.models.parts.capsule_layers import PTLayers
from capsnets.models.parts.cnn_layers import CNNLayers
from capsnets.models.parts.factory import LayerFactory, Width, conv_norm_act
from capsnets.models.parts.options import CapsuleWidths, capsule_widths, channel_widths
from capsnets.models.registry import register
from capsnets.nn import PTLinear
from capsnets.nn.pt import start_as_copy
from capsnets.ops.layout import to_storage_order
from capsnets.ops.max_pool.functional import halve_by_max

_WHITENING_EPS = 5e-4  # keeps a direction in which the images do not vary from becoming noise
_ACTIVATION = "hardswish"
_LOGIT_SCALE = 0.25
_SMALL_SIDE = 64  # in larger images the first patches do not overlap, which loses nothing and saves three quarters


class Whiten(nn.Module):
    """From images `[batch, channels, H, W]` to `[batch, 8 * channels, H', W']`, with nothing to learn.

    The cosine transform of each 2x2 patch nearly decorrelates an image, so a batch norm after it whitens. Each
    coefficient gives two adjacent channels, its positive and its negative part.
    """

    filters: Tensor

    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        filters = torch.einsum("ac,bi,dj->abdcij", _cosines(channels), _cosines(2), _cosines(2)).flatten(0, 2)
        self.register_buffer("filters", torch.stack([filters, -filters], dim=1).flatten(0, 1))
        self.norm = nn.BatchNorm2d(8 * channels, _WHITENING_EPS, affine=False)

    def forward(self, images: Tensor) -> Tensor:
        patches = F.conv2d(images.to(memory_format=torch.channels_last), self.filters, stride=self.stride)
        return F.relu(self.norm(patches))


def _cosines(size: int) -> Tensor:
    """The orthonormal basis of the discrete cosine transform, `[frequencies, size]`."""
    steps = torch.arange(size)
    return F.normalize(torch.cos(math.pi * steps[:, None] * (steps + 0.5) / size), dim=1)


class Halve(nn.Module):
    """The largest value in each 2x2 window of a feature map or a capsule map. One with a shorter side is passed on."""

    def forward(self, inputs: Tensor) -> Tensor:
        if min(inputs.shape[-2:]) < 2:
            return inputs
        return F.max_pool2d(inputs, 2) if inputs.ndim == 4 else halve_by_max(inputs)


class GlobalMax(nn.Module):
    """The largest value over the positions of a feature map or a capsule map."""

    def forward(self, inputs: Tensor) -> Tensor:
        # In storage order, so that the gradient comes back in it.
        return inputs.amax((2, 3)) if inputs.ndim == 4 else to_storage_order(inputs).amax((1, 2)).mT


class ScaledSum(nn.Module):
    """From class poses `[batch, classes, dim]` to logits `[batch, classes]`."""

    def forward(self, poses: Tensor) -> Tensor:
        return _LOGIT_SCALE * poses.sum(2)


def _features(factory: LayerFactory, problem: Problem, stem: Width, widths: list[Width]) -> nn.Sequential:
    stages = [
        nn.Sequential(
            factory.conv(source, target, 3),
            Halve(),
            factory.norm(target, _ACTIVATION),
            conv_norm_act(factory, target, target, 3, activation=_ACTIVATION),
        )
        for source, target in pairwise([stem, *widths])
    ]
    stride = 2 if min(problem.image_size) > _SMALL_SIDE else 1
    return nn.Sequential(Whiten(problem.in_channels, stride), factory.entry(stem.dim), *stages)


@register("classification", test_options=[{"widths": [[4, 4], [6, 2]]}])
def pt_fastnet(problem: Problem, widths: CapsuleWidths = ((32, 2), (128, 2), (128, 2))) -> Classifier:
    """A shallow and wide PT network that trains fast."""
    factory = PTLayers(init="identity")
    stage_widths = capsule_widths(problem.model_name, widths)
    features = _features(factory, problem, Width(4 * problem.in_channels, 2), stage_widths)
    last = stage_widths[-1]
    head = nn.Sequential(GlobalMax(), PTLinear(*last, problem.num_classes, last.dim))
    return Classifier(problem, features, head, ScaledSum(), min_size=2)


@register("classification", test_options=[{"widths": [8, 12]}])
def fastnet(problem: Problem, widths: Sequence[int] = (64, 256, 256)) -> Classifier:
    """The CNN twin of pt_fastnet."""
    factory = CNNLayers()
    stage_widths = channel_widths(problem.model_name, "widths", widths)
    features = _features(factory, problem, Width(8 * problem.in_channels), stage_widths)
    for layer in features.modules():
        if isinstance(layer, nn.Conv2d):
            layer.reset_parameters()
            start_as_copy(layer.weight.detach().flatten(2))
    scores = nn.Linear(stage_widths[-1].capsules, problem.num_classes, bias=False)
    head = nn.Sequential(GlobalMax(), scores, nn.Unflatten(1, (problem.num_classes, 1)), ScaledSum())
    return Classifier(problem, features, head, min_size=2)
