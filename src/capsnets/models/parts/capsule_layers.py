"""The parts of a PT network, and those of a CNN that runs on the kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from capsnets import ops
from capsnets.models.base.classifier import Classifier
from capsnets.models.base.network import Problem
from capsnets.models.parts.factory import Width, same_padding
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
from capsnets.nn.pt import Init
from capsnets.ops.layout import apply_to_planes


@dataclass(frozen=True)
class PTLayers:
    """The `LayerFactory` of a PT network. Its fields are passed on to each PT layer."""

    tune_first: bool = False
    init: Init = "paper"

    def entry(self, dim: int = 1) -> nn.Module:
        return ToCapsuleMap(dim)

    def conv(
        self, source: Width, target: Width, kernel_size: int, stride: int = 1, dilation: int = 1, bias: bool = False
    ) -> PTConv2d:
        window = (kernel_size, stride, dilation * same_padding(kernel_size), dilation)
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


class ScalarLayers:
    """A `BlockFactory` of a CNN's layers as capsules of size 1, which run on the kernels."""

    def entry(self) -> nn.Module:
        return ToCapsuleMap()

    def conv(self, source: Width, target: Width, kernel_size: int, stride: int = 1) -> nn.Module:
        return ScalarConv2d(source.capsules, target.capsules, kernel_size, stride, same_padding(kernel_size))

    def norm(self, width: Width, activation: str | None = "relu") -> nn.Module:
        return CapsuleBatchNorm(width.capsules, activation=activation)

    def preactivated(self, source: Width, target: Width, kernel_size: int, stride: int = 1) -> nn.Module:
        return nn.Sequential(self.norm(source), self.conv(source, target, kernel_size, stride))
