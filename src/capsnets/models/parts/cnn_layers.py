"""The parts of a CNN twin."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from capsnets.models.base.classifier import Classifier
from capsnets.models.base.network import Problem
from capsnets.models.parts.factory import Width, same_padding
from capsnets.nn.norm import ActivatedBatchNorm
from capsnets.ops.convolution import conv2d, is_unsafe


class CNNLayers:
    """The `LayerFactory` of a CNN twin: plain `torch.nn` layers, channels-last."""

    def entry(self, dim: int = 1) -> nn.Module:
        return _ChannelsLast()

    def conv(self, source: Width, target: Width, kernel_size: int, stride: int = 1, dilation: int = 1) -> nn.Module:
        window = (kernel_size, stride, dilation * same_padding(kernel_size), dilation)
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


class _SafeConv2d(nn.Conv2d):
    """For the shapes on which torch's own channels-last backward pass corrupts memory."""

    def forward(self, features: Tensor) -> Tensor:
        assert not isinstance(self.padding, str)
        return conv2d(features, self.weight, self.stride, self.padding, self.dilation)


class _ChannelsLast(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.to(memory_format=torch.channels_last)
