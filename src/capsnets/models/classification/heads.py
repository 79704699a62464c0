"""The ends of the routed networks: read-outs and decoders."""

import math
from collections.abc import Callable

from torch import Tensor, nn

from capsnets.models.base.network import Problem
from capsnets.models.parts.factory import Width
from capsnets.nn import (
    Activated,
    AttentionConv2d,
    DynamicLinear,
    LinearDecoder,
    TransposedConvDecoder,
)
from capsnets.nn.decoders import Decoder
from capsnets.nn.layer import Layer
from capsnets.ops import lengths
from capsnets.ops.checks import check_choice

_DECODERS = {"linear": LinearDecoder, "transposed": TransposedConvDecoder}


class Activations(nn.Module):
    """The class capsules' activations are the scores, or their logits if the class layer gives those."""

    def forward(self, capsules: Activated) -> Tensor:
        return capsules.activations


def shared_linear(dim: int) -> nn.Module:
    """One linear map from a pose to a logit, the same for all classes."""
    return nn.Sequential(nn.Linear(dim, 1), nn.Flatten())


def build_decoder(
    problem: Problem, kind: str | None, dim: int, paper_decoder: Callable[..., Decoder] | None = None
) -> Decoder | None:
    """`paper_decoder` builds the decoder of the model's paper, for the kind "own"."""
    builders: dict[str, Callable[..., Decoder]] = dict(_DECODERS)
    if paper_decoder is not None:
        builders["own"] = paper_decoder
    check_choice(problem.model_name, "decoder", kind, (None, *builders))
    return None if kind is None else builders[kind](problem.num_classes, dim, problem.in_channels, problem.image_size)


class WholeMapAttention(Layer):
    """The class layer, on the whole map: `[batch, capsules, dim, *grid]` -> `[batch, classes, out_dim]`."""

    def __init__(self, source: Width, target: Width, grid: tuple[int, int], dropout: float) -> None:
        super().__init__()
        self.layer = AttentionConv2d(*source, *target, grid, dropout=dropout)

    def forward(self, capsules: Tensor) -> Tensor:
        return self.layer(capsules).flatten(2)

    def couplings(self, capsules: Tensor) -> Tensor:
        return self.layer.couplings(capsules).flatten(2)


class RelativeLengths(nn.Module):
    """Lengths over the longest that a tanh allows: `[batch, classes, dim]` -> `[batch, classes]`."""

    def forward(self, capsules: Tensor) -> Tensor:
        return lengths(capsules) / math.sqrt(capsules.shape[2])


def with_small_weights(layer: DynamicLinear) -> DynamicLinear:
    """Class capsules that start short, where the squash still has a slope."""
    nn.init.normal_(layer.weight, std=math.sqrt(layer.out_capsules / (layer.in_capsules * layer.out_dim)))
    return layer
