"""The networks of inverted dot-product attention routing."""

import math

from torch import nn

from capsnets.models.base.classifier import Classifier
from capsnets.models.base.network import Problem
from capsnets.models.classification.heads import build_decoder, shared_linear
from capsnets.models.classification.stems import MIN_GRID_FOR_TWO_LAYERS, shared_backbone
from capsnets.models.parts.options import check_square
from capsnets.models.registry import register
from capsnets.nn import ConcurrentRouting, InvertedConv2d, InvertedLinear, PoseNorm, PrimaryCapsules
from capsnets.ops import Windows
from capsnets.ops.checks import check_choice, check_positive


def _inverted(
    problem: Problem,
    backbone: str,
    width: int,
    capsules: int,
    dim: int,
    hidden_capsules: int | None,
    iterations: int,
    routing: str,
    decoder: str | None,
) -> Classifier:
    check_choice(problem.model_name, "routing", routing, ("concurrent", "sequential"))
    check_positive(
        problem.model_name, iterations=iterations, hidden_capsules=1 if hidden_capsules is None else hidden_capsules
    )
    check_square(problem.model_name, dim)
    layers, channels, grid = shared_backbone(problem, backbone, width).clamp_grid(MIN_GRID_FOR_TWO_LAYERS)
    norm = PoseNorm(dim)
    # With a zero bias, a blank image stays zero through every norm, each of which multiplies its gradient by 300.
    nn.init.normal_(norm.bias, std=0.1)
    features = nn.Sequential(*layers, PrimaryCapsules(channels, capsules, dim), norm)

    passes = iterations if routing == "sequential" else 1
    routed: list[InvertedLinear | InvertedConv2d] = []
    for stride in (2, 1):
        routed.append(InvertedConv2d(capsules, dim, capsules, dim, 3, stride, iterations=passes))
        grid = Windows(grid, 3, stride).grid
    children = capsules * math.prod(grid)
    for parents in [problem.num_classes] if hidden_capsules is None else [hidden_capsules, problem.num_classes]:
        routed.append(InvertedLinear(children, dim, parents, dim, iterations=passes))
        children = parents

    head: nn.Module = routed[-1]
    if routing == "sequential":
        features.extend(routed[:-1])
    else:
        head = ConcurrentRouting(*routed, iterations=iterations)
    return Classifier(
        problem, features, head, shared_linear(dim), min_size=None, decoder=build_decoder(problem, decoder, dim)
    )


@register("classification", test_options=[{"width": 8, "capsules": 4}, {"routing": "sequential", "hidden_capsules": 4}])
def inverted_simple(
    problem: Problem,
    width: int = 256,
    capsules: int = 32,
    dim: int = 16,
    hidden_capsules: int | None = None,
    iterations: int = 2,
    routing: str = "concurrent",
    decoder: str | None = None,
) -> Classifier:
    """Inverted dot-product routing on one convolution.

    `routing` is "concurrent" or "sequential". `hidden_capsules` adds a fully connected layer. The CIFAR-100 form has
    `dim=36`, `hidden_capsules=20` and `width=128`.
    """
    return _inverted(problem, "simple", width, capsules, dim, hidden_capsules, iterations, routing, decoder)


@register("classification", test_options=[{"width": 8, "capsules": 4}])
def inverted_resnet(
    problem: Problem,
    width: int = 128,
    capsules: int = 32,
    dim: int = 16,
    hidden_capsules: int | None = None,
    iterations: int = 2,
    routing: str = "concurrent",
    decoder: str | None = None,
) -> Classifier:
    """Inverted dot-product routing on the first seven blocks of a ResNet-34.

    The options are those of `inverted_simple`. The CIFAR-100 form has `dim=36` and `hidden_capsules=20`.
    """
    return _inverted(problem, "resnet", width, capsules, dim, hidden_capsules, iterations, routing, decoder)
