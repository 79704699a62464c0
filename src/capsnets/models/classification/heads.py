"""The ends of the routed networks: read-outs and decoders."""

from collections.abc import Callable

from torch import Tensor, nn

from capsnets.models.base.network import Problem
from capsnets.nn import Activated, LinearDecoder, TransposedConvDecoder
from capsnets.nn.decoders import Decoder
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
