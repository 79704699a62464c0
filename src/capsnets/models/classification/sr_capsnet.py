"""SR-CapsNet, with self-routing."""

import math

from torch import nn

from capsnets.models.base.classifier import Classifier
from capsnets.models.base.network import Problem
from capsnets.models.classification.heads import Activations
from capsnets.models.classification.stems import resnet20, shared_backbone, wants_paper_backbone
from capsnets.models.registry import register
from capsnets.nn import Activated, ActivatedPrimaryCapsules, SelfRoutingConv2d, SelfRoutingLinear
from capsnets.ops import Windows
from capsnets.ops.checks import check_choice
from capsnets.ops.layout import apply_to_planes

_OWN_GRID = 8
_HIDDEN_WINDOW = 3, 2, 1


class _PoseBatchNorm(nn.Module):
    """A batch norm of each component of each capsule type. The activations pass by."""

    def __init__(self, capsules: int, dim: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(capsules * dim)

    def forward(self, capsules: Activated) -> Activated:
        return capsules._replace(poses=apply_to_planes(self.norm, capsules.poses))


@register("classification", test_options=[{"width": 8, "capsules": 4}, {"backbone": "simple", "depth": 1}])
def sr_capsnet(
    problem: Problem, backbone: str = "own", width: int | None = None, capsules: int = 32, dim: int = 16, depth: int = 2
) -> Classifier:
    """SR-CapsNet, with self-routing. Its scores are class probabilities.

    `depth` is 1 or 2 routed layers, the paper's SR-1 and SR-2. `backbone` is "own" (a ResNet-20), "simple", "resnet"
    or "wide_resnet".
    """
    check_choice(problem.model_name, "depth", depth, (1, 2))
    if wants_paper_backbone(problem, backbone):
        layers, channels, grid = resnet20(problem, 64 if width is None else width).clamp_grid(1, _OWN_GRID)
    else:
        layers, channels, grid = shared_backbone(problem, backbone, width).clamp_grid(1)
    features = nn.Sequential(*layers, ActivatedPrimaryCapsules(channels, capsules, dim, 3, padding=1, batch_norm=True))
    if depth == 2:
        hidden = SelfRoutingConv2d(capsules, dim, capsules, dim, *_HIDDEN_WINDOW)
        bound = math.sqrt(6 / (capsules * dim * dim))  # the authors' small weights, which count on the norm
        nn.init.uniform_(hidden.router.weight, -bound, bound)
        features.extend([hidden, _PoseBatchNorm(capsules, dim)])
        grid = Windows(grid, *_HIDDEN_WINDOW).grid
    head = SelfRoutingLinear(capsules * math.prod(grid), dim, problem.num_classes, 0)
    return Classifier(problem, features, head, Activations(), min_size=None, score_kind="probabilities")
