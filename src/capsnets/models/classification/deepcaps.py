"""DeepCaps."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from capsnets.models.base.classifier import Classifier
from capsnets.models.base.network import Problem
from capsnets.models.classification.heads import build_decoder, with_small_weights
from capsnets.models.classification.stems import Resize
from capsnets.models.parts.factory import Width
from capsnets.models.parts.options import CapsuleWidths, capsule_widths
from capsnets.models.registry import register
from capsnets.nn import (
    CapsuleBatchNorm,
    DeepCapsConv2d,
    DynamicLinear,
    Lengths,
    ScalarConv2d,
    SharedDecoder,
    SquashConv2d,
    ToCapsuleMap,
)
from capsnets.ops import flatten_positions
from capsnets.ops.checks import check_positive


class Cell(nn.Module):
    """A layer that halves the map, then two more beside a third."""

    def __init__(self, source: Width, target: Width, routes: bool) -> None:
        super().__init__()
        self.first = SquashConv2d(*source, *target, 3, 2, 1)
        self.main = nn.Sequential(*(SquashConv2d(*target, *target, 3, padding=1) for _ in range(2)))
        self.side = (DeepCapsConv2d if routes else SquashConv2d)(*target, *target, 3, padding=1)
        if routes:  # small weights will do, since the main path carries the signal
            self.side.conv.reset_parameters()

    def forward(self, capsules: Tensor) -> Tensor:
        capsules = self.first(capsules)
        return self.main(capsules) + self.side(capsules)


class _ConcatWithInput(nn.Module):
    """The capsules of a cell's input and of its output, as one set."""

    def __init__(self, cell: Cell) -> None:
        super().__init__()
        self.cell = cell

    def forward(self, capsules: Tensor) -> Tensor:
        return torch.cat([flatten_positions(capsules), flatten_positions(self.cell(capsules))], dim=1)


@register("classification", test_options=[{"side": 16, "width": 8, "widths": [[4, 4], [4, 4], [4, 4]], "class_dim": 8}])
def deepcaps(
    problem: Problem,
    side: int = 64,
    width: int = 128,
    widths: CapsuleWidths = ((32, 4), (32, 8), (32, 8), (32, 8)),
    class_dim: int = 32,
    decoder: str | None = None,
) -> Classifier:
    """DeepCaps, with routing by 3D convolution. Its scores are the class capsules' lengths.

    Images are resized to `side`, which is 28 in the MNIST form. Each of `widths` makes a cell. Unlike the released
    code, it squashes each capsule by itself, and its routed layer keeps positions and channels apart.
    """
    name = problem.model_name
    cells = capsule_widths(problem.model_name, widths)
    check_positive(name, side=side, width=width, class_dim=class_dim)
    if len(cells) < 2 or cells[-1].dim != cells[-2].dim:
        raise ValueError(f"{name} routes from its last two cells, so it takes two or more widths that end in one dim.")
    stem = (ScalarConv2d(problem.in_channels, width, 3, padding=1), _BiasedReLU(width), CapsuleBatchNorm(width))
    *first, last = (
        Cell(*pair, routes=index == len(cells)) for index, pair in enumerate(pairwise([Width(width), *cells]), 1)
    )
    features = nn.Sequential(Resize(side), ToCapsuleMap(), *stem, *first, _ConcatWithInput(last))
    children = sum(cells[-back].capsules * math.ceil(side / 2 ** (len(cells) + 1 - back)) ** 2 for back in (1, 2))
    head = with_small_weights(DynamicLinear(children, cells[-1].dim, problem.num_classes, class_dim, bias=True))
    decoder_module = build_decoder(problem, decoder, class_dim, SharedDecoder)
    return Classifier(problem, features, head, Lengths(), score_kind="activations", decoder=decoder_module)


class _BiasedReLU(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, capsules: Tensor) -> Tensor:
        return (capsules + self.bias[:, None, None, None].to(capsules.dtype)).relu_()
