"""The two networks that the PT-CapsNet paper designs itself. The paper leaves some of their widths open."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from capsnets.models.base.classifier import Classifier
from capsnets.models.base.network import Problem
from capsnets.models.parts.capsule_layers import PTLayers
from capsnets.models.parts.factory import Width, conv_norm_act
from capsnets.models.parts.options import CapsuleWidths, capsule_widths, channel_widths
from capsnets.models.registry import register
from capsnets.nn import AdaptiveMeanPool2d, CapsuleBatchNorm, FlattenPositions, GeneratedLogits, Lengths, ScalarConv2d
from capsnets.ops import concatenate_capsules
from capsnets.ops.checks import check_choice, check_positive

# The paper's last map. Larger ones are pooled to it, or the head would grow with the image's area.
_MAX_GRID = 4


class PTBlock(nn.Module):
    """A transition unit, then a main path and a side path of `width` each, joined along their types."""

    def __init__(self, factory: PTLayers, source: Width, width: Width, first: bool) -> None:
        super().__init__()
        transition_kernel, stride = (3, 1) if first else (1, 2)
        self.transition = conv_norm_act(factory, source, width, transition_kernel)
        self.main = nn.Sequential(
            factory.conv(width, width, 3, stride),
            factory.preactivated(width, width, 3),
            factory.preactivated(width, width, 1),
            factory.norm(width),
        )
        self.side = conv_norm_act(factory, width, width, 1, stride)

    def forward(self, capsules: Tensor) -> Tensor:
        capsules = self.transition(capsules)
        return concatenate_capsules([self.main(capsules), self.side(capsules)])


def _convolution(source: Width, target: Width, stride: int) -> nn.Module:
    return nn.Sequential(
        ScalarConv2d(source.capsules, target.capsules, 3, stride, padding=1),
        CapsuleBatchNorm(target.capsules, activation="relu"),
    )


def _classifier(
    factory: PTLayers,
    problem: Problem,
    features: nn.Module,
    width: Width,
    halvings: int,
    class_dim: int,
    activation: str = "relu",
    logits: str = "generated",
) -> Classifier:
    """Finish `features` with a fully connected layer over the capsules of all positions."""
    check_positive(problem.model_name, class_dim=class_dim)
    check_choice(problem.model_name, "logits", logits, ("generated", "lengths"))
    rows, columns = (min(math.ceil(side / 2**halvings), _MAX_GRID) for side in problem.image_size)
    classes = Width(problem.num_classes, class_dim)
    head = nn.Sequential(
        AdaptiveMeanPool2d((rows, columns)),
        FlattenPositions(),
        factory.linear(Width(rows * columns * width.capsules, width.dim), classes),
        factory.norm(classes, activation),
    )
    readout = (
        Lengths()
        if logits == "lengths"
        else GeneratedLogits(*classes, problem.num_classes, tune_first=factory.tune_first, init=factory.init)
    )
    return Classifier(problem, features, head, readout, min_size=None)


@register("classification", test_options=[{"stem_channels": 8, "widths": [[4, 4], [4, 4], [4, 8]]}])
def pt_capsnet(
    problem: Problem,
    stem_channels: int = 32,
    widths: CapsuleWidths = ((16, 4), (16, 4), (16, 4), (16, 8)),
    class_dim: int = 16,
    tune_first: bool = False,
) -> Classifier:
    """PT-CapsNet, the classifier of the paper's section 3.4.

    Each of `widths` makes a block whose units have that width.
    """
    check_positive(problem.model_name, stem_channels=stem_channels)
    factory = PTLayers(tune_first)
    source = Width(stem_channels)
    features = nn.Sequential(factory.entry(), _convolution(Width(problem.in_channels), source, stride=1))
    for index, width in enumerate(capsule_widths(problem.model_name, widths)):
        features.append(PTBlock(factory, source, width, first=index == 0))
        source = Width(2 * width.capsules, width.dim)
    return _classifier(factory, problem, features, source, len(widths) - 1, class_dim)


@register(
    "classification",
    test_options=[
        {"channels": [8, 8], "widths": [[4, 4]]},
        {"activation": "squash", "logits": "lengths", "tune_first": True},
    ],
)
def pt_small(
    problem: Problem,
    channels: Sequence[int] = (64, 128),
    widths: CapsuleWidths = ((32, 8),),
    class_dim: int = 16,
    activation: str = "relu",
    logits: str = "generated",
    tune_first: bool = False,
) -> Classifier:
    """The small network of the paper's ablation, section 4.1.

    Each of `channels` makes a convolution and each of `widths` a PT layer, all with a stride of 2.
    `activation` is "relu", "squash" or "silu" (the paper's "swish"); `logits` is "generated" or "lengths".
    """
    factory = PTLayers(tune_first)
    source = Width(problem.in_channels)
    features = nn.Sequential(factory.entry())
    for width in channel_widths(problem.model_name, "channels", channels):
        features.append(_convolution(source, width, stride=2))
        source = width
    for width in capsule_widths(problem.model_name, widths):
        features.append(conv_norm_act(factory, source, width, 3, stride=2, activation=activation))
        source = width
    return _classifier(factory, problem, features, source, len(channels) + len(widths), class_dim, activation, logits)
