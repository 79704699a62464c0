"""The MixCaps networks: matrix and vector capsules, routed apart and joined for the logits."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from capsnets.models.base.classifier import Classifier, TrainOutput
from capsnets.models.base.network import Problem
from capsnets.models.classification.heads import build_decoder, shared_linear
from capsnets.models.classification.stems import shared_backbone
from capsnets.models.parts.options import check_square
from capsnets.models.registry import register
from capsnets.nn import InvertedConv2d, LinearDecoder, MixConv2d, MixLinear, PoseNorm, PrimaryCapsules
from capsnets.nn.layer import Layer
from capsnets.ops import Windows
from capsnets.ops.checks import Size, check_choice

_KERNEL_SIZE, _STRIDE = 3, 2


class Paths(nn.ModuleDict, Layer):
    """Runs each path on the primary capsules, and joins their class poses."""

    def forward(self, capsules: Tensor) -> Tensor:
        return torch.cat([path(capsules) for path in self.values()], dim=2)

    def couplings(self, capsules: Tensor) -> Tensor:
        """`[batch, children, classes]`, with the matrix path's children first."""
        paths: list[Any] = list(self.values())
        return torch.cat([path[-1].couplings(path[:-1](capsules)) for path in paths], dim=1)


class PathDecoders(LinearDecoder):
    """The paper's three linear decoders. This is that of the joined poses, and `paths` has one for each path's half."""

    def __init__(self, capsules: int, dim: int, channels: int, image_size: Size) -> None:
        super().__init__(capsules, dim, channels, image_size)
        self.paths = nn.ModuleList(LinearDecoder(capsules, dim // 2, channels, image_size) for _ in range(2))

    def draw_all(self, poses: Tensor, labels: Tensor) -> Tensor:
        """`[3, batch, channels, H, W]`: from the matrix, the vector and the joined poses."""
        halves = zip(self.paths, poses.chunk(2, dim=2), strict=True)
        return torch.stack([*(decoder(half, labels) for decoder, half in halves), self(poses, labels)])


class MixCaps(Classifier):
    """A `Classifier` that trains all three of its `PathDecoders`, if it has those."""

    def forward_train(self, images: Tensor, labels: Tensor | None) -> TrainOutput:
        if not isinstance(self.decoder, PathDecoders) or self.readout is None:
            return super().forward_train(images, labels)
        poses = self.head(self._features(images))
        scores = self.readout(poses)
        return TrainOutput(scores, self.decoder.draw_all(poses, scores.argmax(1) if labels is None else labels))


def _mixcaps(
    problem: Problem,
    backbone: str,
    width: int,
    capsules: int,
    dim: int,
    paths: str,
    decoder: str | None,
    hybrid: bool = False,
) -> Classifier:
    check_choice(problem.model_name, "paths", paths, ("both", "matrix", "vector"))
    layers, channels, grid = shared_backbone(problem, backbone, width).clamp_grid(_KERNEL_SIZE)
    features = nn.Sequential(*layers, PrimaryCapsules(channels, capsules, dim))
    head = Paths()
    if paths != "vector":
        sizes = (capsules, dim, capsules, dim, _KERNEL_SIZE, _STRIDE)
        if hybrid:
            check_square(problem.model_name, dim)
        conv = InvertedConv2d(*sizes, iterations=1) if hybrid else MixConv2d(*sizes, input_size=grid)
        children = capsules * math.prod(Windows(grid, _KERNEL_SIZE, _STRIDE).grid)
        head["matrix"] = nn.Sequential(PoseNorm(dim), conv, MixLinear(children, dim, problem.num_classes, dim))
    if paths != "matrix":
        children = capsules * math.prod(grid)
        head["vector"] = nn.Sequential(PoseNorm(dim, groups=2), MixLinear(children, dim, problem.num_classes, dim))
    joined = dim * len(head)
    readout = shared_linear(joined)
    decoder_module = build_decoder(problem, decoder, joined, PathDecoders if paths == "both" else None)
    return MixCaps(problem, features, head, readout, min_size=None, decoder=decoder_module)


@register("classification", test_options=[{"width": 8, "capsules": 4}, {"paths": "vector"}])
def mixcaps_simple(
    problem: Problem,
    width: int = 256,
    capsules: int = 32,
    dim: int = 16,
    paths: str = "both",
    decoder: str | None = None,
) -> Classifier:
    """MixCaps on one convolution.

    `paths` is "both", "matrix" or "vector"; `decoder` is "linear", "transposed", or "own" for the paper's three. The
    CIFAR-100 form has `dim=36` and `width=128`.
    """
    return _mixcaps(problem, "simple", width, capsules, dim, paths, decoder)


@register("classification", test_options=[{"width": 8, "capsules": 4}])
def mixcaps_resnet(
    problem: Problem,
    width: int = 128,
    capsules: int = 32,
    dim: int = 16,
    paths: str = "both",
    decoder: str | None = None,
) -> Classifier:
    """MixCaps on the first seven blocks of a ResNet-34.

    The options are those of `mixcaps_simple`. The CIFAR-100 form has `dim=36`.
    """
    return _mixcaps(problem, "resnet", width, capsules, dim, paths, decoder)


@register("classification", test_options=[{"width": 8, "capsules": 4}])
def mixcaps_hybrid(
    problem: Problem,
    width: int = 256,
    capsules: int = 32,
    dim: int = 16,
    paths: str = "both",
    decoder: str | None = None,
    backbone: str = "simple",
) -> Classifier:
    """mixcaps_simple with one pass of inverted routing as its convolutional layer.

    The CIFAR-100 form has `dim=36`. The paper's parameter counts are those of `paths="matrix"`. Its Table VI is
    most likely with `backbone="resnet"` and `width=128`.
    """
    return _mixcaps(problem, backbone, width, capsules, dim, paths, decoder, hybrid=True)
