"""The first capsule network, with dynamic routing."""

import math

from torch import nn

from capsnets.models.base.classifier import Classifier
from capsnets.models.base.network import Problem
from capsnets.models.classification.heads import build_decoder
from capsnets.models.classification.stems import convolution, shared_backbone, wants_paper_backbone
from capsnets.models.registry import register
from capsnets.nn import DynamicLinear, Lengths, PrimaryCapsules
from capsnets.ops import Windows
from capsnets.ops.checks import check_positive

_KERNEL_SIZE = 9
_PAPER_SIDE = 24  # of the CIFAR-10 crops, and of the largest map
_WEIGHT_STD = 0.1


@register(
    "classification",
    test_options=[{"width": 8, "capsules": 4}, {"backbone": "simple", "padded": True, "leaky": True, "bias": True}],
)
def capsnet(
    problem: Problem,
    backbone: str = "own",
    width: int | None = None,
    capsules: int = 32,
    dim: int = 8,
    class_dim: int = 16,
    iterations: int = 3,
    padded: bool = False,
    leaky: bool = False,
    bias: bool = False,
    detach: bool = False,
    decoder: str | None = None,
) -> Classifier:
    """CapsNet, with dynamic routing. Its scores are the class capsules' lengths.

    By default it is the MNIST network, which is also what MixCaps compares with on CIFAR. Its own paper's CIFAR-10
    form has `padded=True`, `capsules=64` and `leaky=True`. `backbone` is "own", or MixCaps' "simple", "resnet" or
    "wide_resnet". On those, which halve the image themselves, the primary capsules have a stride of 1.
    """
    check_positive(problem.model_name, class_dim=class_dim)
    padding = _KERNEL_SIZE // 2 if padded else 0
    has_paper_backbone = wants_paper_backbone(problem, backbone)
    if has_paper_backbone:
        first = convolution(problem, 256 if width is None else width, _KERNEL_SIZE, 1, padding, _PAPER_SIDE)
        layers, channels, grid = first.clamp_grid(_KERNEL_SIZE, _PAPER_SIDE)
    else:
        layers, channels, grid = shared_backbone(problem, backbone, width).clamp_grid(_KERNEL_SIZE)
    window = (_KERNEL_SIZE, 2 if has_paper_backbone else 1, padding)
    features = nn.Sequential(*layers, PrimaryCapsules(channels, capsules, dim, *window, bias=True, norm="squash"))
    children = capsules * math.prod(Windows(grid, *window).grid)
    head = DynamicLinear(
        children, dim, problem.num_classes, class_dim, bias, iterations=iterations, leaky=leaky, detach=detach
    )
    nn.init.normal_(head.weight, std=_WEIGHT_STD)
    return Classifier(
        problem,
        features,
        head,
        Lengths(),
        min_size=None,
        score_kind="activations",
        decoder=build_decoder(problem, decoder, class_dim),
    )
