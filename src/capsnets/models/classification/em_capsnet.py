"""Matrix capsules with EM routing."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from capsnets.models.base.classifier import Classifier
from capsnets.models.base.network import Problem
from capsnets.models.classification.heads import Activations, build_decoder
from capsnets.models.classification.stems import (
    MIN_GRID_FOR_TWO_LAYERS,
    convolution,
    shared_backbone,
    wants_paper_backbone,
)
from capsnets.models.parts.options import channel_widths, check_square
from capsnets.models.registry import register
from capsnets.nn import ActivatedPrimaryCapsules, EMConv2d, EMLinear, EMPool

_STEM = 5, 2
_WEIGHT_STD, _CLASS_WEIGHT_STD = 0.3, 0.1


@register("classification", test_options=[{"width": 8, "capsules": [4, 4, 4]}, {"backbone": "resnet"}])
def em_capsnet(
    problem: Problem,
    backbone: str = "own",
    width: int | None = None,
    capsules: Sequence[int] = (32, 32, 32),
    dim: int = 16,
    iterations: int = 3,
    inverse_temperature: float = 0.01,
    min_variance: float = 5e-4,
    decoder: str | None = None,
) -> Classifier:
    """Matrix capsules with EM routing. Its scores are the logits of the class activations.

    `width` is the paper's A and `capsules` are its B, C and D. Its smallNORB forms have `width=32`, and `width=64`
    with `capsules=(8, 16, 16)`. `backbone` is "own", "simple", "resnet" or "wide_resnet".
    """
    if not isinstance(capsules, list | tuple) or len(capsules) != 3:
        raise ValueError(
            f"{problem.model_name} takes three numbers for capsules, such as [8, 16, 16], but got {capsules!r}."
        )
    types = [count for count, _ in channel_widths(problem.model_name, "capsules", capsules)]
    check_square(problem.model_name, dim)
    if wants_paper_backbone(problem, backbone):
        first = convolution(problem, 256 if width is None else width, *_STEM, min_side=2 * MIN_GRID_FOR_TWO_LAYERS + 3)
    else:
        first = shared_backbone(problem, backbone, width)
    layers, channels, _ = first.clamp_grid(MIN_GRID_FOR_TWO_LAYERS)
    options: dict[str, Any] = {
        "iterations": iterations,
        "inverse_temperature": inverse_temperature,
        "min_variance": min_variance,
    }
    features = nn.Sequential(
        *layers,
        ActivatedPrimaryCapsules(channels, types[0], dim),
        EMConv2d(types[0], dim, types[1], dim, 3, stride=2, **options),
        EMConv2d(types[1], dim, types[2], dim, 3, **options),
    )
    head = EMPool(types[2], dim, problem.num_classes, dim, logits=True, **options)
    for layer in (*features.modules(), head.router):
        if isinstance(layer, EMLinear):
            nn.init.normal_(layer.weight, std=_CLASS_WEIGHT_STD if layer is head.router else _WEIGHT_STD)
    return Classifier(
        problem, features, head, Activations(), min_size=None, decoder=build_decoder(problem, decoder, dim)
    )
