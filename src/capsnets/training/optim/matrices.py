"""Which of a model's weights Muon and SOAP take. Each layer says which of its weights are matrices."""

from typing import NamedTuple

from torch import Tensor, nn

from capsnets.models import Network
from capsnets.models.parts.timm_backbone import timm_backbones
from capsnets.nn.layer import Layer, MatrixKind
from capsnets.settings import OptimizerSettings


class HiddenWeights(NamedTuple):
    stacks: list[Tensor]
    """Their first axis counts matrices."""
    matrices: list[Tensor]


def hidden_weights(model: Network, settings: OptimizerSettings) -> HiddenWeights:
    """The weights for Muon or SOAP. Those of the first and last layers, a decoder or a timm backbone are left out."""
    if settings.optimizer not in ("muon", "muon_adam", "soap"):
        return HiddenWeights([], [])
    backbones = list(timm_backbones(model))
    outputs = model.output_layers()
    left_out = {layer for part in (*backbones, *outputs, *model.auxiliary_layers()) for layer in part.modules()}
    in_order = [layer for layer in model.layers_in_order() if layer not in left_out and _weight_matrices(layer)]
    if not backbones and not settings.precondition_first:
        left_out.update(in_order[:1])
    if not outputs:
        left_out.update(in_order[-1:])
    layers = [layer for layer in model.modules() if layer not in left_out]
    stacks = _weights_of_kind(layers, "stack")
    if settings.optimizer == "soap":
        stacks += _weights_of_kind(layers, "pose_stack")
    return HiddenWeights(stacks, _weights_of_kind(layers, "matrix"))


def _weight_matrices(layer: nn.Module) -> dict[str, MatrixKind]:
    if isinstance(layer, Layer):
        return layer.weight_matrices()
    return {"weight": "matrix"} if isinstance(layer, nn.Conv2d | nn.Linear) else {}


def _weights_of_kind(layers: list[nn.Module], kind: MatrixKind) -> list[Tensor]:
    """A tied weight once, and none that is computed, as by a spectral norm."""
    named = [
        (name, getattr(layer, name))
        for layer in layers
        for name, weight_kind in _weight_matrices(layer).items()
        if weight_kind == kind
    ]
    named.sort(key=lambda pair: pair[0])  # the order in which resume states hold their momenta
    return list(dict.fromkeys(weight for _, weight in named if isinstance(weight, nn.Parameter)))
