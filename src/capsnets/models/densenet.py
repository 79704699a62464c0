"""PT-CapsDenseNet and its twin, DenseNet-BC."""

from torch import Tensor, nn

from capsnets.models.classifier import Classifier
from capsnets.models.kits import CNNKit, Kit, PTKit, Width
from capsnets.models.network import Problem
from capsnets.models.options import blocks_per_stage
from capsnets.models.registry import register
from capsnets.ops.checks import check_choice, check_positive

_STAGES = 3


class DenseLayer(nn.Module):
    """Appends `growth` new types to its input."""

    def __init__(self, kit: Kit, source: Width, growth: int) -> None:
        super().__init__()
        bottleneck = Width(4 * growth, source.dim)
        self.kit = kit
        self.first = kit.preactivated(source, bottleneck, 1)
        self.second = kit.preactivated(bottleneck, Width(growth, source.dim), 3)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.kit.concatenate([inputs, self.second(self.first(inputs))])


def _network(kit: Kit, problem: Problem, depth: int, growth: int, dim: int, learned_pooling: bool) -> Classifier:
    check_positive(problem.model_name, growth=growth, dim=dim)
    layers = blocks_per_stage(problem.model_name, depth, _STAGES, other_layers=4)
    width = Width(2 * growth, dim)
    features = nn.Sequential(kit.entry(), kit.conv(Width(problem.in_channels), width, 3))
    for stage in range(_STAGES):
        if stage:
            half = Width(width.capsules // 2, dim)
            narrow = kit.preactivated(width, half, 1)
            features.append(
                nn.Sequential(narrow, kit.conv(half, half, 2, stride=2) if learned_pooling else kit.halve())
            )
            width = half
        sources = [Width(width.capsules + layer * growth, dim) for layer in range(layers)]
        features.append(nn.Sequential(*(DenseLayer(kit, source, growth) for source in sources)))
        width = Width(width.capsules + layers * growth, dim)
    return kit.classifier(problem, features.append(kit.norm(width)), width, min_size=2 ** (_STAGES - 1))


@register("classification")
def pt_densenet100(
    problem: Problem,
    depth: int = 100,
    growth: int = 6,
    dim: int = 3,
    pooling: str = "learned",
    tune_first: bool = False,
) -> Classifier:
    """PT-CapsDenseNet-100.

    The CIFAR-100 form has `growth=4, dim=6, pooling="mean"`.
    """
    check_choice(problem.model_name, "pooling", pooling, ("learned", "mean"))
    return _network(PTKit(tune_first, init="fan_out"), problem, depth, growth, dim, pooling == "learned")


@register("classification")
def densenet100(problem: Problem, depth: int = 100, growth: int = 12) -> Classifier:
    """DenseNet-BC-100, the CNN twin of pt_densenet100."""
    return _network(CNNKit(), problem, depth, growth, dim=1, learned_pooling=False)
