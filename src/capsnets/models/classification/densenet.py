"""PT-CapsDenseNet and its twin, DenseNet-BC."""

from torch import Tensor, nn

from capsnets.models.base.classifier import Classifier
from capsnets.models.base.network import Problem
from capsnets.models.parts.capsule_layers import PTLayers
from capsnets.models.parts.cnn_layers import CNNLayers
from capsnets.models.parts.factory import LayerFactory, Width
from capsnets.models.parts.options import blocks_per_stage
from capsnets.models.registry import register
from capsnets.nn.pt import Init
from capsnets.ops.checks import check_choice, check_positive

_STAGES = 3


class DenseLayer(nn.Module):
    """Appends `growth` new types to its input."""

    def __init__(self, factory: LayerFactory, source: Width, growth: int) -> None:
        super().__init__()
        bottleneck = Width(4 * growth, source.dim)
        self.factory = factory
        self.first = factory.preactivated(source, bottleneck, 1)
        self.second = factory.preactivated(bottleneck, Width(growth, source.dim), 3)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.factory.concatenate([inputs, self.second(self.first(inputs))])


def _network(
    factory: LayerFactory, problem: Problem, depth: int, growth: int, dim: int, learned_pooling: bool
) -> Classifier:
    check_positive(problem.model_name, growth=growth, dim=dim)
    layers = blocks_per_stage(problem.model_name, depth, _STAGES, other_layers=4)
    width = Width(2 * growth, dim)
    features = nn.Sequential(factory.entry(), factory.conv(Width(problem.in_channels), width, 3))
    for stage in range(_STAGES):
        if stage:
            half = Width(width.capsules // 2, dim)
            narrow = factory.preactivated(width, half, 1)
            features.append(
                nn.Sequential(narrow, factory.conv(half, half, 2, stride=2) if learned_pooling else factory.halve())
            )
            width = half
        sources = [Width(width.capsules + layer * growth, dim) for layer in range(layers)]
        features.append(nn.Sequential(*(DenseLayer(factory, source, growth) for source in sources)))
        width = Width(width.capsules + layers * growth, dim)
    return factory.classifier(problem, features.append(factory.norm(width)), width, min_size=2 ** (_STAGES - 1))


@register("classification", test_options=[{"depth": 16, "growth": 3}, {"pooling": "mean", "dim": 2}])
def pt_densenet100(
    problem: Problem,
    depth: int = 100,
    growth: int = 6,
    dim: int = 3,
    pooling: str = "learned",
    tune_first: bool = False,
    init: Init = "fan_out",
) -> Classifier:
    """PT-CapsDenseNet-100.

    The CIFAR-100 form has `growth=4, dim=6, pooling="mean"`.
    """
    check_choice(problem.model_name, "pooling", pooling, ("learned", "mean"))
    return _network(PTLayers(tune_first, init), problem, depth, growth, dim, pooling == "learned")


@register("classification", test_options=[{"depth": 16, "growth": 4}])
def densenet100(problem: Problem, depth: int = 100, growth: int = 12) -> Classifier:
    """DenseNet-BC-100, the CNN twin of pt_densenet100."""
    return _network(CNNLayers(), problem, depth, growth, dim=1, learned_pooling=False)
