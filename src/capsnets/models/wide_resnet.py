"""PT-CapsWRN and its twin, the wide ResNet."""

from collections.abc import Sequence

from torch import Tensor, nn

from capsnets.models.classifier import Classifier
from capsnets.models.kits import CNNKit, Kit, Parts, PTKit, Width, stages
from capsnets.models.network import Problem
from capsnets.models.options import CapsuleWidths, blocks_per_stage, capsule_widths, channel_widths
from capsnets.models.registry import register


class WideBlock(nn.Module):
    """A pre-activation block. The types change in the first layer, and the pose size in the second."""

    def __init__(self, kit: Parts, source: Width, target: Width, stride: int) -> None:
        super().__init__()
        middle = Width(target.capsules, source.dim)
        self.norm: nn.Module
        self.shortcut: nn.Module
        if source == target and stride == 1:
            self.norm, self.first = nn.Identity(), kit.preactivated(source, middle, 3)
            self.shortcut = nn.Identity()
        else:  # both paths start from the activated input
            self.norm, self.first = kit.norm(source), kit.conv(source, middle, 3, stride)
            self.shortcut = kit.conv(source, target, 1, stride)
        self.second = kit.preactivated(middle, target, 3)

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = self.norm(inputs)
        return self.second(self.first(inputs)) + self.shortcut(inputs)


def _network(kit: Kit, problem: Problem, depth: int, stem: Width, widths: list[Width]) -> Classifier:
    blocks = blocks_per_stage(problem.model_name, depth, len(widths), other_layers=4)
    features = nn.Sequential(
        kit.entry(),
        kit.conv(Width(problem.in_channels), stem, 3),
        *stages(WideBlock, kit, stem, widths, blocks),
        kit.norm(widths[-1]),
    )
    return kit.classifier(problem, features, widths[-1])


@register("classification")
def pt_wrn28(
    problem: Problem, depth: int = 28, widths: CapsuleWidths = ((80, 4), (80, 8), (160, 8)), tune_first: bool = False
) -> Classifier:
    """PT-CapsWRN-28."""
    return _network(PTKit(tune_first), problem, depth, Width(16, 2), capsule_widths(problem.model_name, widths))


@register("classification")
def wrn28(problem: Problem, depth: int = 28, widths: Sequence[int] = (160, 320, 640)) -> Classifier:
    """WRN-28-10, the CNN twin of pt_wrn28."""
    return _network(CNNKit(), problem, depth, Width(16), channel_widths(problem.model_name, "widths", widths))
