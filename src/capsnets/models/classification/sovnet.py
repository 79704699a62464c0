"""SOVNET, whose capsules live on the group of shifts and quarter turns."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets.models.base.classifier import Classifier
from capsnets.models.base.network import Problem
from capsnets.models.classification.heads import build_decoder
from capsnets.models.classification.stems import Resize
from capsnets.models.registry import register
from capsnets.nn import CapsuleBatchNorm, DegreeConv2d, GrowingDecoder, Lengths, P4Block, P4Conv2d, ToCapsuleMap
from capsnets.nn.layer import Layer
from capsnets.nn.p4 import squash_p4
from capsnets.ops import Windows
from capsnets.ops.checks import as_sizes, check_positive
from capsnets.ops.precision import widened

_WINDOWS = ((3, 2, 0), (3, 1, 0), (5, 1, 0), (3, 1, 1), (5, 1, 0), (3, 1, 0))
_CLASS_SCALE = 0.2


class _DownsampleBlock(nn.Module):
    def __init__(self, source: int, target: int) -> None:
        super().__init__()
        first = (P4Conv2d(source, target, 3, 2, 1), CapsuleBatchNorm(target), nn.SELU())
        self.main = nn.Sequential(*first, P4Conv2d(target, target, 3, 1, 1), CapsuleBatchNorm(target))
        self.side = nn.Sequential(P4Conv2d(source, target, 1, 2), CapsuleBatchNorm(target))

    def forward(self, planes: Tensor) -> Tensor:
        return F.selu(self.main(planes) + self.side(planes))


class _Primary(nn.ModuleList):
    """Each type has blocks of its own."""

    def forward(self, planes: Tensor) -> Tensor:
        return squash_p4(torch.stack([blocks(planes) for blocks in self], dim=1))


class _LongestTurn(Layer):
    """The class layer, in which each class keeps the longest of its four turns."""

    def __init__(self, layer: DegreeConv2d) -> None:
        super().__init__()
        self.layer = layer
        blocks: list[Any] = list(layer.blocks)
        for norm in (path[-1] for block in blocks for path in (block.main, block.side)):
            nn.init.constant_(norm.weight, _CLASS_SCALE)  # short capsules, where the squash still has a slope

    def forward(self, capsules: Tensor) -> Tensor:
        poses = self.layer(capsules).flatten(3)
        return (poses * _is_longest(poses)).sum(3)

    def couplings(self, capsules: Tensor) -> Tensor:
        longest = _is_longest(self.layer(capsules).flatten(3))
        return (self.layer.couplings(capsules).flatten(3) * longest.transpose(1, 2)).sum(3)


def _is_longest(poses: Tensor) -> Tensor:
    """`[batch, classes, dim, turns]` -> `[batch, classes, 1, turns]`, true once in each class."""
    longest = widened(poses).square().sum(2, keepdim=True).argmax(3, keepdim=True)
    return longest == torch.arange(poses.shape[3], device=poses.device)


@register(
    "classification",
    test_options=[{"side": 15, "width": 2, "capsules": 2, "dim": 4, "primary_depth": 1, "windows": [[3, 2, 0]]}],
)
def sovnet(
    problem: Problem,
    side: int = 64,
    width: int = 16,
    capsules: int = 5,
    dim: int = 32,
    primary_depth: int = 3,
    windows: Sequence[tuple[int, int, int]] = _WINDOWS,
    decoder: str | None = None,
) -> Classifier:
    """SOVNET, with routing by degree centrality. Its scores are the class capsules' lengths.

    Images are resized to `side`. Each of `windows` is a routed layer's kernel, stride and padding, and the class layer
    takes what is left of the map. The scores are exactly invariant to quarter turns if every stride of 2 meets an odd
    map, as with `side=63` but not the paper's 64. Its affinity is the paper's cosine, not the released code's.
    """
    name = problem.model_name
    check_positive(name, side=side, width=width, capsules=capsules, dim=dim, primary_depth=primary_depth)
    if not isinstance(windows, list | tuple) or not all(isinstance(window, list | tuple) for window in windows):
        raise ValueError(f"{name} takes (kernel, stride, padding) triples for windows, but got {windows!r}.")
    primary = _Primary(
        nn.Sequential(*(P4Block(dim if block else width, dim, 3, 1, 1) for block in range(primary_depth)))
        for _ in range(capsules)
    )
    stem = (P4Conv2d(problem.in_channels, 2 * width, 3, lifts=True), nn.SELU(), _DownsampleBlock(2 * width, width))
    features = nn.Sequential(Resize(side), ToCapsuleMap(), *stem, primary)
    grid = Windows((side, side), 3, 2).grid
    for window in windows:
        kernel_size, stride, padding = as_sizes(name, "each of windows", window, 3, minimum=0)
        features.append(DegreeConv2d(capsules, dim, capsules, dim, kernel_size, stride, padding))
        grid = Windows(grid, kernel_size, stride, padding).grid
    head = _LongestTurn(DegreeConv2d(capsules, dim, problem.num_classes, dim, grid[0]))
    return Classifier(
        problem,
        features,
        head,
        Lengths(),
        score_kind="activations",
        decoder=build_decoder(problem, decoder, dim, GrowingDecoder),
    )
