"""The sets of parts from which one topology makes a capsule network or its CNN twin."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from capsnets import ops
from capsnets.models.classifier import Classifier, Problem
from capsnets.nn import (
    CapsuleBatchNorm,
    MeanPool,
    MeanPool2d,
    PreActivated,
    PTConv2d,
    PTLinear,
    ScalarConv2d,
    ToCapsuleMap,
)
from capsnets.nn.pt import Init


class Width(NamedTuple):
    """The size of a map at one position. A CNN's channels are capsules of size 1."""

    capsules: int
    dim: int = 1


class Parts(Protocol):
    """What residual blocks are made of."""

    def entry(self) -> nn.Module:
        """From images to this kit's maps."""

    def conv(self, source: Width, target: Width, kernel_size: int, stride: int = 1) -> nn.Module:
        """Bias-free; odd kernels are padded to keep the size."""

    def norm(self, width: Width, activation: str | None = "relu") -> nn.Module:
        """A batch norm whose call takes an optional shortcut, to add before the activation."""

    def preactivated(self, source: Width, target: Width, kernel_size: int, stride: int = 1) -> nn.Module:
        """A batch norm, a ReLU and a convolution."""


class Kit(Parts, Protocol):
    """What whole networks are made of."""

    def halve(self) -> nn.Module:
        """2x2 mean pooling."""

    def concatenate(self, maps: Sequence[Tensor]) -> Tensor: ...

    def classifier(self, problem: Problem, features: nn.Module, width: Width, min_size: int = 1) -> Classifier:
        """Finish `features` with a mean pool and one fully connected layer."""


Block = Callable[[Parts, Width, Width, int], nn.Module]
"""Builds a block from one width to another, with a stride."""


@dataclass(frozen=True)
class PTKit:
    tune_first: bool = False
    init: Init = "paper"

    def entry(self) -> nn.Module:
        return ToCapsuleMap()

    def conv(self, source: Width, target: Width, kernel_size: int, stride: int = 1) -> PTConv2d:
        padding = _padding(kernel_size)
        return PTConv2d(*source, *target, kernel_size, stride, padding, tune_first=self.tune_first, init=self.init)

    def linear(self, source: Width, target: Width) -> nn.Module:
        return PTLinear(*source, *target, tune_first=self.tune_first, init=self.init)

    def norm(self, width: Width, activation: str | None = "relu") -> CapsuleBatchNorm:
        return CapsuleBatchNorm(width.capsules, activation=activation)

    def preactivated(self, source: Width, target: Width, kernel_size: int, stride: int = 1) -> nn.Module:
        return PreActivated(self.norm(source), self.conv(source, target, kernel_size, stride))

    def halve(self) -> nn.Module:
        return MeanPool2d(2)

    def concatenate(self, maps: Sequence[Tensor]) -> Tensor:
        return ops.concatenate_capsules(maps)

    def classifier(
        self, problem: Problem, features: nn.Module, width: Width, min_size: int = 1, pool: nn.Module | None = None
    ) -> Classifier:
        head = nn.Sequential(pool or MeanPool(), self.linear(width, Width(problem.num_classes)))
        return Classifier(problem, features, head, nn.Flatten(), min_size)


class ScalarKit:
    """A CNN's layers as capsules of size 1, which run on the tuned path."""

    def entry(self) -> nn.Module:
        return ToCapsuleMap()

    def conv(self, source: Width, target: Width, kernel_size: int, stride: int = 1) -> nn.Module:
        return ScalarConv2d(source.capsules, target.capsules, kernel_size, stride, _padding(kernel_size))

    def norm(self, width: Width, activation: str | None = "relu") -> nn.Module:
        return CapsuleBatchNorm(width.capsules, activation=activation)

    def preactivated(self, source: Width, target: Width, kernel_size: int, stride: int = 1) -> nn.Module:
        return nn.Sequential(self.norm(source), self.conv(source, target, kernel_size, stride))


class CNNKit:
    """Plain `torch.nn` layers, channels-last."""

    def entry(self) -> nn.Module:
        return _ChannelsLast()

    def conv(self, source: Width, target: Width, kernel_size: int, stride: int = 1) -> nn.Module:
        conv = nn.Conv2d(source.capsules, target.capsules, kernel_size, stride, _padding(kernel_size), bias=False)
        nn.init.kaiming_normal_(conv.weight, mode="fan_out")
        return conv

    def norm(self, width: Width, activation: str | None = "relu") -> nn.Module:
        return FeatureBatchNorm(width.capsules, relu=activation == "relu")

    def preactivated(self, source: Width, target: Width, kernel_size: int, stride: int = 1) -> nn.Module:
        return nn.Sequential(self.norm(source), self.conv(source, target, kernel_size, stride))

    def halve(self) -> nn.Module:
        return nn.AvgPool2d(2)

    def concatenate(self, maps: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(maps), dim=1)

    def classifier(self, problem: Problem, features: nn.Module, width: Width, min_size: int = 1) -> Classifier:
        head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width.capsules, problem.num_classes))
        return Classifier(problem, features, head, min_size=min_size)


def unit(
    kit: Parts, source: Width, target: Width, kernel_size: int, stride: int = 1, activation: str | None = "relu"
) -> nn.Module:
    """A convolution, a batch norm and an activation."""
    return nn.Sequential(kit.conv(source, target, kernel_size, stride), kit.norm(target, activation))


def stages(
    block: Block, kit: Parts, source: Width, widths: list[Width], blocks: int | Sequence[int]
) -> Iterator[nn.Module]:
    """A run of `blocks` (one count, or one each) for each width. Every later run starts with a stride of 2."""
    depths = blocks if isinstance(blocks, Sequence) else [blocks] * len(widths)
    for index, (width, depth) in enumerate(zip(widths, depths, strict=True)):
        first = block(kit, source, width, 2 if index else 1)
        yield nn.Sequential(first, *(block(kit, width, width, 1) for _ in range(depth - 1)))
        source = width


class _ChannelsLast(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.to(memory_format=torch.channels_last)


class FeatureBatchNorm(nn.BatchNorm2d):
    """A CNN's batch norm, with the shortcut and the ReLU that `CapsuleBatchNorm` has."""

    def __init__(self, channels: int, relu: bool) -> None:
        super().__init__(channels)
        self.relu = relu

    def forward(self, features: Tensor, shortcut: Tensor | None = None) -> Tensor:
        result = super().forward(features)
        if shortcut is not None:
            result += shortcut
        return result.relu_() if self.relu else result


def _padding(kernel_size: int) -> int:
    return kernel_size // 2 if kernel_size % 2 else 0
