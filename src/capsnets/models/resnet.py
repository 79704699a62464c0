"""PT-CapsResNet and the CIFAR ResNets."""

from collections.abc import Sequence

from torch import Tensor, nn

from capsnets.models.classifier import Classifier
from capsnets.models.kits import Block, CNNKit, Kit, Parts, PTKit, ScalarKit, Width, stages, unit
from capsnets.models.network import Problem
from capsnets.models.options import CapsuleWidths, blocks_per_stage, capsule_widths, channel_widths
from capsnets.models.registry import register
from capsnets.nn import AdaptiveMeanPool2d, FlattenPositions, GatedPool, GeneratedLogits, MeanPool
from capsnets.ops.checks import check_choice, check_positive


class ResidualBlock(nn.Module):
    """The types change in the first layer, and the pose size in the second."""

    def __init__(self, kit: Parts, source: Width, target: Width, stride: int) -> None:
        super().__init__()
        middle = Width(target.capsules, source.dim)
        self.first = kit.conv(source, middle, 3, stride)
        self.second = kit.preactivated(middle, target, 3)
        self.norm = kit.norm(target)
        reshapes = source != target or stride != 1
        self.shortcut: nn.Module = unit(kit, source, target, 1, stride, activation=None) if reshapes else nn.Identity()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.norm(self.second(self.first(inputs)), self.shortcut(inputs))


def residual_trunk(
    kit: Parts, in_channels: int, widths: list[Width], blocks: int | Sequence[int], block: Block = ResidualBlock
) -> nn.Sequential:
    """A 3x3 stem, then a stage of residual blocks for each width."""
    stem = unit(kit, Width(in_channels), widths[0], 3)
    return nn.Sequential(kit.entry(), stem, *stages(block, kit, widths[0], widths, blocks))


def _features(kit: Kit, problem: Problem, depth: int, widths: list[Width]) -> nn.Module:
    blocks = blocks_per_stage(problem.model_name, depth, len(widths), other_layers=2)
    return residual_trunk(kit, problem.in_channels, widths, blocks)


@register("classification")
def pt_resnet110(
    problem: Problem,
    depth: int = 110,
    widths: CapsuleWidths = ((8, 4), (16, 4), (16, 8)),
    head: str = "gated",
    tune_first: bool = False,
) -> Classifier:
    """PT-CapsResNet-110.

    `head` is "gated" or "mean" pooling, or "strided": the learned pooling of the CIFAR-100 form.
    """
    check_choice(problem.model_name, "head", head, ("gated", "mean", "strided"))
    kit, stage_widths = PTKit(tune_first), capsule_widths(problem.model_name, widths)
    features, last = _features(kit, problem, depth, stage_widths), stage_widths[-1]
    if head != "strided":
        return kit.classifier(problem, features, last, pool=GatedPool(*last) if head == "gated" else None)

    classes = Width(problem.num_classes, 8)
    strided = nn.Sequential(
        AdaptiveMeanPool2d(8),  # the map is 8x8 already at the paper's 32 pixels
        kit.conv(last, Width(8, 4), 4, stride=4),
        kit.conv(Width(8, 4), last, 2, stride=2),
        FlattenPositions(),
        kit.linear(last, classes),
    )
    readout = GeneratedLogits(*classes, problem.num_classes, tune_first=tune_first, init=kit.init)
    return Classifier(problem, features, strided, readout)


@register("classification")
def resnet110(problem: Problem, depth: int = 110, widths: Sequence[int] = (16, 32, 64)) -> Classifier:
    """ResNet-110, the CNN twin of pt_resnet110."""
    kit, stage_widths = CNNKit(), channel_widths(problem.model_name, "widths", widths)
    return kit.classifier(problem, _features(kit, problem, depth, stage_widths), stage_widths[-1])


@register("classification")
def resnet34(problem: Problem, width: int = 64) -> Classifier:
    """ResNet-34 in its CIFAR form, the CNN that MixCaps is compared with.

    `width` is the first stage's, and each of the other three doubles it.
    """
    check_positive(problem.model_name, width=width)
    widths = [Width(width * 2**stage) for stage in range(4)]
    features = residual_trunk(ScalarKit(), problem.in_channels, widths, (3, 4, 6, 3))
    head = nn.Sequential(MeanPool(), nn.Flatten(), nn.Linear(widths[-1].capsules, problem.num_classes))
    return Classifier(problem, features, head)
