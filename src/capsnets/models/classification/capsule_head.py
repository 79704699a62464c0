"""Class capsules, by any router, on any timm backbone."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from capsnets.models.base.classifier import Classifier, ScoreKind
from capsnets.models.base.network import Problem
from capsnets.models.classification.ar_capsnet import RelativeLengths, WholeMapAttention
from capsnets.models.classification.heads import Activations, build_decoder, shared_linear
from capsnets.models.parts.factory import Width
from capsnets.models.parts.options import check_square
from capsnets.models.parts.timm_backbone import TimmBackbone
from capsnets.models.registry import register
from capsnets.nn import (
    ActivatedPrimaryCapsules,
    CapsuleBatchNorm,
    DynamicLinear,
    EfficientLinear,
    EMPool,
    FlattenPositions,
    GeneratedLogits,
    InvertedLinear,
    Lengths,
    MixLinear,
    PrimaryCapsules,
    PTLinear,
    SelfRoutingLinear,
)
from capsnets.ops.checks import check_choice, check_positive
from capsnets.ops.pooling import adaptive_mean

Head = tuple[nn.Module, nn.Module, ScoreKind]
"""The class layer, the read-out, and what that gives."""

# From the primary capsules' width, the number of them, and the classes' width.
_ROUTERS: dict[str, Callable[[Width, int, Width], Head]] = {
    "pt": lambda primary, count, classes: (
        nn.Sequential(
            FlattenPositions(),
            PTLinear(count, primary.dim, *classes),
            CapsuleBatchNorm(classes.capsules, activation="relu"),
        ),
        GeneratedLogits(*classes, classes.capsules, bias=True),
        "logits",
    ),
    "mix": lambda primary, count, classes: (
        MixLinear(count, primary.dim, *classes),
        shared_linear(classes.dim),
        "logits",
    ),
    "inverted": lambda primary, count, classes: (
        InvertedLinear(count, primary.dim, *classes),
        shared_linear(classes.dim),
        "logits",
    ),
    "dynamic": lambda primary, count, classes: (
        _with_small_weights(DynamicLinear(count, primary.dim, *classes)),
        Lengths(),
        "activations",
    ),
    "efficient": lambda primary, count, classes: (
        EfficientLinear(count, primary.dim, *classes),
        Lengths(),
        "activations",
    ),
    "attention": lambda primary, count, classes: (
        WholeMapAttention(primary, classes, (math.isqrt(count // primary.capsules),) * 2, dropout=0.0),
        RelativeLengths(),
        "activations",
    ),
    "em": lambda primary, count, classes: (
        _with_weights_per_class(EMPool(*primary, *classes, logits=True, inverse_temperature=0.03, min_variance=0.05)),
        Activations(),
        "logits",
    ),
    "self_routing": lambda primary, count, classes: (
        SelfRoutingLinear(count, primary.dim, *classes),
        Activations(),
        "probabilities",
    ),
}


class _PoolLastMap(nn.Module):
    """From a backbone's maps to its last one, pooled to `grid` cells a side."""

    def __init__(self, grid: int) -> None:
        super().__init__()
        self.grid = grid

    def forward(self, maps: list[Tensor]) -> Tensor:
        # A map of one cell has no definite layout, and torch.compile would assume another than pooling gives.
        return adaptive_mean(maps[-1], self.grid).clone(memory_format=torch.channels_last)


def _with_weights_per_class(layer: EMPool) -> EMPool:
    """A class layer alone learns sooner if each class has matrices of its own from the start."""
    router = layer.router
    children = max(1, router.in_capsules / router.out_capsules)
    nn.init.normal_(router.weight, std=math.sqrt(children / router.weight.shape[1]))
    return layer


def _with_small_weights(layer: DynamicLinear) -> DynamicLinear:
    """Class capsules that start short, where the squash still has a slope."""
    nn.init.normal_(layer.weight, std=math.sqrt(layer.out_capsules / (layer.in_capsules * layer.out_dim)))
    return layer


@register("classification", test_options=[{"backbone": "test_convnext", "capsules": 4, "dim": 4}])
def capsule_head(
    problem: Problem,
    backbone: str = "resnet18",
    router: str = "pt",
    capsules: int = 16,
    dim: int = 16,
    grid: int = 3,
    decoder: str | None = None,
) -> Classifier:
    """Class capsules on any timm backbone.

    Its last map is pooled to `grid` cells a side, each with `capsules` primary capsules. `router` is "pt", "mix",
    "inverted", "dynamic", "efficient", "attention", "em" or "self_routing"; or "linear", a plain head to compare.
    """
    name, classes = problem.model_name, Width(problem.num_classes, dim)
    check_choice(name, "router", router, (*_ROUTERS, "linear"))
    check_positive(name, capsules=capsules, dim=dim, grid=grid)
    trunk = TimmBackbone(problem, backbone)
    channels = trunk.channels[-1]
    features = nn.Sequential(trunk, _PoolLastMap(1 if router == "linear" else grid))
    if router in ("linear", "self_routing"):  # whose scores train no class poses
        check_choice(f"{name} with this router", "decoder", decoder, (None,))
    if router == "linear":
        return Classifier(problem, features, nn.Sequential(nn.Flatten(), nn.Linear(channels, problem.num_classes)))
    if router in ("em", "inverted"):
        check_square(name, dim)
    if router in ("em", "self_routing"):
        features.append(ActivatedPrimaryCapsules(channels, capsules, dim, batch_norm=True))
    else:
        norm = "squash" if router in ("dynamic", "efficient") else "layer"
        features.extend([nn.BatchNorm2d(channels), PrimaryCapsules(channels, capsules, dim, norm=norm)])
    classes = classes._replace(dim=0) if router == "self_routing" else classes
    head, readout, score_kind = _ROUTERS[router](Width(capsules, dim), capsules * grid**2, classes)
    return Classifier(problem, features, head, readout, 1, score_kind, build_decoder(problem, decoder, dim))
