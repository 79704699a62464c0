"""PT-CapsWRN and its twin, the wide ResNet."""

from collections.abc import Sequence

from torch import Tensor, nn

from capsnets.models.base.classifier import Classifier
from capsnets.models.base.network import Problem
from capsnets.models.parts.capsule_layers import PTLayers
from capsnets.models.parts.cnn_layers import CNNLayers
from capsnets.models.parts.factory import BlockFactory, LayerFactory, Width, stages
from capsnets.models.parts.options import CapsuleWidths, blocks_per_stage, capsule_widths, channel_widths
from capsnets.models.registry import register
from capsnets.nn.pt import Init


class WideBlock(nn.Module):
    """A pre-activation block. The types change in the first layer, and the pose size in the second."""

    def __init__(self, factory: BlockFactory, source: Width, target: Width, stride: int) -> None:
        super().__init__()
        middle = Width(target.capsules, source.dim)
        self.norm: nn.Module
        self.shortcut: nn.Module
        if source == target and stride == 1:
            self.norm = nn.Identity()
            self.first = factory.preactivated(source, middle, 3)
            self.shortcut = nn.Identity()
        else:  # both paths start from the activated input
            self.norm = factory.norm(source)
            self.first = factory.conv(source, middle, 3, stride)
            self.shortcut = factory.conv(source, target, 1, stride)
        self.second = factory.preactivated(middle, target, 3)

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = self.norm(inputs)
        return self.second(self.first(inputs)) + self.shortcut(inputs)


def _network(factory: LayerFactory, problem: Problem, depth: int, stem: Width, widths: list[Width]) -> Classifier:
    blocks = blocks_per_stage(problem.model_name, depth, len(widths), other_layers=4)
    features = nn.Sequential(
        factory.entry(),
        factory.conv(Width(problem.in_channels), stem, 3),
        *stages(WideBlock, factory, stem, widths, blocks),
        factory.norm(widths[-1]),
    )
    return factory.classifier(problem, features, widths[-1])


@register("classification", test_options=[{"depth": 16, "widths": [[6, 3], [6, 4], [10, 4]]}])
def pt_wrn28(
    problem: Problem,
    depth: int = 28,
    widths: CapsuleWidths = ((80, 4), (80, 8), (160, 8)),
    tune_first: bool = False,
    init: Init = "paper",
) -> Classifier:
    """PT-CapsWRN-28."""
    return _network(
        PTLayers(tune_first, init), problem, depth, Width(16, 2), capsule_widths(problem.model_name, widths)
    )


@register("classification", test_options=[{"depth": 16, "widths": [8, 12, 16]}])
def wrn28(problem: Problem, depth: int = 28, widths: Sequence[int] = (160, 320, 640)) -> Classifier:
    """WRN-28-10, the CNN twin of pt_wrn28."""
    return _network(CNNLayers(), problem, depth, Width(16), channel_widths(problem.model_name, "widths", widths))
