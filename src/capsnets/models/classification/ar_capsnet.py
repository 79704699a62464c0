"""AR-CapsNet, with attention routing."""

import math
from functools import partial

from torch import nn

from capsnets.models.base.classifier import Classifier
from capsnets.models.base.network import Problem
from capsnets.models.classification.heads import RelativeLengths, WholeMapAttention, build_decoder
from capsnets.models.classification.stems import Backbone
from capsnets.models.parts.cnn_layers import CNNLayers
from capsnets.models.parts.factory import Width
from capsnets.models.registry import register
from capsnets.nn import AttentionConv2d, CapsuleTanh, LinearDecoder, ToCapsuleMap
from capsnets.ops.checks import check_positive


@register(
    "classification", test_options=[{"width": 8, "capsules": 4, "primary_dim": 4, "dim": 4, "depth": 2, "dropout": 0.0}]
)
def ar_capsnet(
    problem: Problem,
    width: int = 64,
    capsules: int = 8,
    primary_dim: int = 16,
    dim: int = 32,
    depth: int = 4,
    dropout: float = 0.5,
    max_grid: int = 8,
    decoder: str | None = None,
) -> Classifier:
    """AR-CapsNet, with attention routing. Its scores are the class capsules' lengths, from 0 to 1.

    `depth` counts the convolutional capsule layers; it is 1 in the MNIST form. The released script stops at 3, though
    the paper's CIFAR-10 count needs 4. Images are pooled if the last map would be larger than `max_grid`.
    """
    name = problem.model_name
    factory = CNNLayers()
    check_positive(
        name, width=width, capsules=capsules, primary_dim=primary_dim, dim=dim, depth=depth, max_grid=max_grid
    )
    layers = [factory.entry()]
    for source in (problem.in_channels, width):
        layers += [nn.Conv2d(source, width, 3, padding=1), factory.norm(Width(width))]
    layers, _, size = Backbone(layers, width, problem.image_size).clamp_grid(1, 4 * max_grid)
    primary = (nn.Conv2d(width, capsules * primary_dim, 3, 2, 1), nn.ReLU(), ToCapsuleMap(primary_dim))
    features = nn.Sequential(*layers, *primary, CapsuleTanh(capsules, primary_dim))
    features.append(AttentionConv2d(capsules, primary_dim, capsules, dim, 3, 2, 1, dropout=dropout))
    features.extend(
        AttentionConv2d(capsules, dim, capsules, dim, 3, 1, 1, dropout=dropout, residual=True) for _ in range(depth - 1)
    )
    grid = (math.ceil(size[0] / 4), math.ceil(size[1] / 4))
    head = WholeMapAttention(Width(capsules, dim), Width(problem.num_classes, dim), grid, dropout)
    decoder_module = build_decoder(problem, decoder, dim, partial(LinearDecoder, hidden=(512, 512)))
    return Classifier(
        problem, features, head, RelativeLengths(), min_size=None, score_kind="activations", decoder=decoder_module
    )
