"""The sets of parts from which one topology makes a capsule network or its CNN twin."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from capsnets import ops
from capsnets.models.classifier import Classifier
from capsnets.models.network import Problem
from capsnets.nn import (
    CapsuleBatchNorm,
    GatedPool,
    MeanPool,
    MeanPool2d,
    PreActivated,
    PTConv2d,
    PTLinear,
    ScalarConv2d,
    ToCapsuleMap,
    ToFeatureMap,
    UnflattenPositions,
)
from capsnets.nn.norm import ActivatedBatchNorm
from capsnets.nn.pt import Init
from capsnets.ops.convolution import conv2d, is_unsafe
from capsnets.ops.layout import apply_to_planes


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

    def entry(self, dim: int = 1) -> nn.Module:
        """From images or feature maps to this kit's maps, with `dim` channels to a capsule."""

    def conv(self, source: Width, target: Width, kernel_size: int, stride: int = 1, dilation: int = 1) -> nn.Module: ...

    def halve(self) -> nn.Module:
        """2x2 mean pooling."""

    def global_pool(self, width: Width) -> nn.Module:
        """To a map of one pixel."""

    def on_planes(self, operation: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        """Apply an image operation, such as pooling or resizing."""

    def concatenate(self, maps: Sequence[Tensor]) -> Tensor:
        """Join maps along their capsules."""

    def stack(self, maps: Sequence[Tensor]) -> Tensor:
        """Join maps of one width along their poses."""

    def stacked_width(self, width: Width, count: int) -> Width: ...

    def to_scores(self, width: Width, classes: int) -> nn.Module:
        """A 1x1 layer with a bias, to `[batch, classes, H, W]`."""

    def classifier(self, problem: Problem, features: nn.Module, width: Width, min_size: int = 1) -> Classifier:
        """Finish `features` with a mean pool and one fully connected layer."""


Block = Callable[[Parts, Width, Width, int], nn.Module]
"""Builds a block from one width to another, with a stride."""


@dataclass(frozen=True)
class PTKit:
    tune_first: bool = False
    init: Init = "paper"

    def entry(self, dim: int = 1) -> nn.Module:
        return ToCapsuleMap(dim)

    def conv(
        self, source: Width, target: Width, kernel_size: int, stride: int = 1, dilation: int = 1, bias: bool = False
    ) -> PTConv2d:
        window = (kernel_size, stride, dilation * _padding(kernel_size), dilation)
        return PTConv2d(*source, *target, *window, bias, tune_first=self.tune_first, init=self.init)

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

    def global_pool(self, width: Width) -> nn.Module:
        return nn.Sequential(GatedPool(*width), UnflattenPositions(1, 1))

    def on_planes(self, operation: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        return apply_to_planes(operation, inputs)

    def stack(self, maps: Sequence[Tensor]) -> Tensor:
        return ops.concatenate_poses(maps)

    def stacked_width(self, width: Width, count: int) -> Width:
        return Width(width.capsules, count * width.dim)

    def to_scores(self, width: Width, classes: int) -> nn.Module:
        return nn.Sequential(self.conv(width, Width(classes), 1, bias=True), ToFeatureMap())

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

    def entry(self, dim: int = 1) -> nn.Module:
        return _ChannelsLast()

    def conv(self, source: Width, target: Width, kernel_size: int, stride: int = 1, dilation: int = 1) -> nn.Module:
        window = (kernel_size, stride, dilation * _padding(kernel_size), dilation)
        conv = nn.Conv2d(source.capsules, target.capsules, *window, bias=False)
        if is_unsafe(conv.weight, conv.stride):
            conv = _SafeConv2d(source.capsules, target.capsules, *window, bias=False)
        nn.init.kaiming_normal_(conv.weight, mode="fan_out")
        return conv

    def norm(self, width: Width, activation: str | None = "relu") -> nn.Module:
        return ActivatedBatchNorm(nn.BatchNorm2d(width.capsules), activation)

    def preactivated(self, source: Width, target: Width, kernel_size: int, stride: int = 1) -> nn.Module:
        return nn.Sequential(self.norm(source), self.conv(source, target, kernel_size, stride))

    def halve(self) -> nn.Module:
        return nn.AvgPool2d(2)

    def concatenate(self, maps: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(maps), dim=1)

    stack = concatenate

    def stacked_width(self, width: Width, count: int) -> Width:
        return Width(count * width.capsules)

    def global_pool(self, width: Width) -> nn.Module:
        return nn.AdaptiveAvgPool2d(1)

    def on_planes(self, operation: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        return operation(inputs)

    def to_scores(self, width: Width, classes: int) -> nn.Module:
        return nn.Conv2d(width.capsules, classes, 1)

    def classifier(self, problem: Problem, features: nn.Module, width: Width, min_size: int = 1) -> Classifier:
        head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width.capsules, problem.num_classes))
        return Classifier(problem, features, head, min_size=min_size)


def unit(
    kit: Parts, source: Width, target: Width, kernel_size: int, stride: int = 1, activation: str | None = "relu"
) -> nn.Sequential:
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


class _SafeConv2d(nn.Conv2d):
    def forward(self, features: Tensor) -> Tensor:
        assert not isinstance(self.padding, str)
        return conv2d(features, self.weight, self.stride, self.padding, self.dilation)


class _ChannelsLast(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.to(memory_format=torch.channels_last)


def _padding(kernel_size: int) -> int:
    return kernel_size // 2 if kernel_size % 2 else 0
