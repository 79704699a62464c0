"""PT-CapsResNet and the CIFAR ResNets."""

from collections.abc import Sequence

from torch import Tensor, nn

from capsnets.models.base.classifier import Classifier
from capsnets.models.base.network import Problem
from capsnets.models.parts.capsule_layers import PTLayers, ScalarLayers
from capsnets.models.parts.cnn_layers import CNNLayers
from capsnets.models.parts.factory import Block, BlockFactory, LayerFactory, Width, conv_norm_act, stages
from capsnets.models.parts.options import CapsuleWidths, blocks_per_stage, capsule_widths, channel_widths
from capsnets.models.registry import register
from capsnets.nn import AdaptiveMeanPool2d, FlattenPositions, GatedPool, GeneratedLogits, MeanPool
from capsnets.nn.layer import Layer
from capsnets.nn.pt import Init
from capsnets.ops.checks import check_above_zero, check_choice, check_positive


class ResidualBlock(Layer):
    """The types change in the first layer, and the pose size in the second."""

    has_capsules = False  # its children say whether it has
    chain = ("first", "second", "norm")
    chain_takes_shortcut = True

    def __init__(self, factory: BlockFactory, source: Width, target: Width, stride: int) -> None:
        super().__init__()
        middle = Width(target.capsules, source.dim)
        self.first = factory.conv(source, middle, 3, stride)
        self.second = factory.preactivated(middle, target, 3)
        self.norm = factory.norm(target)
        reshapes = source != target or stride != 1
        self.shortcut: nn.Module = (
            conv_norm_act(factory, source, target, 1, stride, activation=None) if reshapes else nn.Identity()
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return self.norm(self.second(self.first(inputs)), self.shortcut(inputs))


def residual_trunk(
    factory: BlockFactory,
    in_channels: int,
    widths: list[Width],
    blocks: int | Sequence[int],
    block: Block = ResidualBlock,
) -> nn.Sequential:
    """A 3x3 stem, then a stage of residual blocks for each width."""
    stem = conv_norm_act(factory, Width(in_channels), widths[0], 3)
    return nn.Sequential(factory.entry(), stem, *stages(block, factory, widths[0], widths, blocks))


def _features(
    factory: LayerFactory, problem: Problem, depth: int, widths: list[Width], branch_scale: float
) -> nn.Module:
    check_above_zero(problem.model_name, branch_scale=branch_scale)
    blocks = blocks_per_stage(problem.model_name, depth, len(widths), other_layers=2)
    trunk = residual_trunk(factory, problem.in_channels, widths, blocks)
    for block in trunk.modules():
        if isinstance(block, ResidualBlock):
            nn.init.constant_(block.get_parameter("norm.bn.weight"), branch_scale)
    return trunk


@register("classification", test_options=[{"depth": 14}, {"head": "strided"}])
def pt_resnet110(
    problem: Problem,
    depth: int = 110,
    widths: CapsuleWidths = ((8, 4), (16, 4), (16, 8)),
    head: str = "gated",
    tune_first: bool = False,
    init: Init = "paper",
    branch_scale: float = 1.0,
) -> Classifier:
    """PT-CapsResNet-110.

    `head` is "gated" or "mean" pooling, or "strided": the learned pooling of the CIFAR-100 form. `init` is that of
    the PT layers, and each block's last norm starts with the weight `branch_scale`.
    """
    check_choice(problem.model_name, "head", head, ("gated", "mean", "strided"))
    factory = PTLayers(tune_first, init)
    stage_widths = capsule_widths(problem.model_name, widths)
    features = _features(factory, problem, depth, stage_widths, branch_scale)
    last = stage_widths[-1]
    if head != "strided":
        return factory.classifier(problem, features, last, pool=GatedPool(*last) if head == "gated" else None)

    classes = Width(problem.num_classes, 8)
    strided = nn.Sequential(
        AdaptiveMeanPool2d(8),  # the map is 8x8 already at the paper's 32 pixels
        factory.conv(last, Width(8, 4), 4, stride=4),
        factory.conv(Width(8, 4), last, 2, stride=2),
        FlattenPositions(),
        factory.linear(last, classes),
    )
    readout = GeneratedLogits(*classes, problem.num_classes, tune_first=tune_first, init=factory.init)
    return Classifier(problem, features, strided, readout)


@register("classification", test_options=[{"depth": 14}])
def resnet110(
    problem: Problem, depth: int = 110, widths: Sequence[int] = (16, 32, 64), branch_scale: float = 1.0
) -> Classifier:
    """ResNet-110, the CNN twin of pt_resnet110."""
    factory = CNNLayers()
    stage_widths = channel_widths(problem.model_name, "widths", widths)
    return factory.classifier(problem, _features(factory, problem, depth, stage_widths, branch_scale), stage_widths[-1])


@register("classification", test_options=[{"width": 4}])
def resnet34(problem: Problem, width: int = 64) -> Classifier:
    """ResNet-34 in its CIFAR form, the CNN that MixCaps is compared with.

    `width` is the first stage's, and each of the other three doubles it.
    """
    check_positive(problem.model_name, width=width)
    widths = [Width(width * 2**stage) for stage in range(4)]
    features = residual_trunk(ScalarLayers(), problem.in_channels, widths, (3, 4, 6, 3))
    head = nn.Sequential(MeanPool(), nn.Flatten(), nn.Linear(widths[-1].capsules, problem.num_classes))
    return Classifier(problem, features, head)
