"""Class capsules, by any router, on any timm backbone."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from capsnets.models.base.classifier import Classifier, ScoreKind
from capsnets.models.base.network import Problem
from capsnets.models.classification.heads import (
    Activations,
    RelativeLengths,
    WholeMapAttention,
    build_decoder,
    shared_linear,
    with_small_weights,
)
from capsnets.models.classification.pooled_head import PooledClassifier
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


class _Router(NamedTuple):
    """How one router makes a head."""

    class_layer: Callable[[Width, int, Width], nn.Module]
    """From the primary capsules' width, the side of their grid, and the classes' width."""
    readout: Callable[[Width], nn.Module]
    score_kind: ScoreKind
    primary_norm: str | None
    """That of `PrimaryCapsules`, or `None` for primary capsules that have activations."""
    has_matrix_poses: bool = False
    has_class_poses: bool = True


def _on_all_children(kind: Callable[..., nn.Module]) -> Callable[[Width, int, Width], nn.Module]:
    return lambda primary, grid, classes: kind(primary.capsules * grid**2, primary.dim, *classes)


def _pt_layer(primary: Width, grid: int, classes: Width) -> nn.Module:
    linear = _on_all_children(PTLinear)(primary, grid, classes)
    return nn.Sequential(FlattenPositions(), linear, CapsuleBatchNorm(classes.capsules, activation="relu"))


def _attention_layer(primary: Width, grid: int, classes: Width) -> nn.Module:
    return WholeMapAttention(primary, classes, (grid, grid), dropout=0.0)


def _em_layer(primary: Width, grid: int, classes: Width) -> nn.Module:
    layer = EMPool(*primary, *classes, logits=True, inverse_temperature=0.03, min_variance=0.05)
    # A class layer alone learns sooner if each class has matrices of its own from the start.
    router = layer.router
    children = max(1, router.in_capsules / router.out_capsules)
    nn.init.normal_(router.weight, std=math.sqrt(children / router.weight.shape[1]))
    return layer


_ROUTERS = {
    "pt": _Router(_pt_layer, lambda classes: GeneratedLogits(*classes, classes.capsules, bias=True), "logits", "layer"),
    "mix": _Router(_on_all_children(MixLinear), lambda classes: shared_linear(classes.dim), "logits", "layer"),
    "inverted": _Router(
        _on_all_children(InvertedLinear),
        lambda classes: shared_linear(classes.dim),
        "logits",
        "layer",
        has_matrix_poses=True,
    ),
    "dynamic": _Router(
        _on_all_children(lambda *sizes: with_small_weights(DynamicLinear(*sizes))),
        lambda _: Lengths(),
        "activations",
        "squash",
    ),
    "efficient": _Router(_on_all_children(EfficientLinear), lambda _: Lengths(), "activations", "squash"),
    "attention": _Router(_attention_layer, lambda _: RelativeLengths(), "activations", "layer"),
    "em": _Router(_em_layer, lambda _: Activations(), "logits", None, has_matrix_poses=True),
    "self_routing": _Router(
        _on_all_children(SelfRoutingLinear), lambda _: Activations(), "probabilities", None, has_class_poses=False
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


@register(
    "classification", test_options=[{"backbone": "test_vit", "dim": 4}, {"backbone": "test_convnext", "capsules": 4}]
)
def capsule_head(
    problem: Problem,
    backbone: str = "resnet18",
    router: str = "pt",
    capsules: int | None = None,
    dim: int = 16,
    grid: int | None = None,
    decoder: str | None = None,
) -> Classifier:
    """Class capsules on any timm backbone.

    By default a `PTLinear` takes the channel means of the last maps, and can start as their linear probe. With another
    `router`, `capsules`, a `grid` or a `decoder`, the last map is pooled to `grid` (3) cells a side, each with
    `capsules` (16) primary capsules. `router` is "pt", "mix", "inverted", "dynamic", "efficient", "attention", "em" or
    "self_routing"; or "linear", a plain head to compare.
    """
    name = problem.model_name
    check_choice(name, "router", router, (*_ROUTERS, "linear"))
    is_pooled = router == "pt" and capsules is None and grid is None and decoder is None
    capsules = 16 if capsules is None else capsules
    grid = 3 if grid is None else grid
    check_positive(name, capsules=capsules, dim=dim, grid=grid)
    trunk = TimmBackbone(problem, backbone)
    if is_pooled:
        return PooledClassifier(problem, trunk, dim)

    channels = trunk.channels[-1]
    features = nn.Sequential(trunk, _PoolLastMap(1 if router == "linear" else grid))
    if router == "linear" or not _ROUTERS[router].has_class_poses:
        check_choice(f"{name} with this router", "decoder", decoder, (None,))
    if router == "linear":
        return Classifier(problem, features, nn.Sequential(nn.Flatten(), nn.Linear(channels, problem.num_classes)))

    chosen = _ROUTERS[router]
    if chosen.has_matrix_poses:
        check_square(name, dim)
    if chosen.primary_norm is None:
        features.append(ActivatedPrimaryCapsules(channels, capsules, dim, batch_norm=True))
    else:
        features.extend([nn.BatchNorm2d(channels), PrimaryCapsules(channels, capsules, dim, norm=chosen.primary_norm)])
    classes = Width(problem.num_classes, dim if chosen.has_class_poses else 0)
    head = chosen.class_layer(Width(capsules, dim), grid, classes)
    readout = chosen.readout(classes)
    return Classifier(
        problem, features, head, readout, score_kind=chosen.score_kind, decoder=build_decoder(problem, decoder, dim)
    )
