"""What every classifier has: features and a head."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from capsnets.models.base.network import Network, Problem
from capsnets.nn import Activated
from capsnets.ops.precision import widened

ScoreKind = Literal["logits", "activations", "probabilities"]
"""Activations each lie from 0 to 1, and probabilities also sum to 1."""


class ClassCapsules(NamedTuple):
    """What a capsule network makes its scores from."""

    poses: Tensor
    """`[batch, classes, dim]`."""
    couplings: Tensor | None
    """`[batch, children, classes]` where the last layer routes; PT layers do not."""
    activations: Tensor | None = None
    """`[batch, classes]`, where capsules have them apart from their poses."""


class Reconstruction(NamedTuple):
    scores: Tensor
    """`[batch, classes]`."""
    images: Tensor
    """`[batch, in_channels, H, W]`, from 0 to 1."""


class TrainOutput(NamedTuple):
    """All that training may ask a loss of."""

    scores: Tensor
    drawn: Tensor | None = None
    """The decoder's images."""
    activations: Tensor | None = None
    """`[batch, classes]`, where they are an output beside the scores."""


class Classifier(Network):
    """Maps images `[batch, in_channels, H, W]` to scores `[batch, num_classes]`.

    Args:
        features: from images to the last feature map or capsule map.
        head: from that map to the scores or, given a `readout`, to the class capsules.
        readout: from class capsules `[batch, classes, dim]` to scores.
        score_kind: what the scores are, as the model's paper has them.
        decoder: from class poses and labels to images.
    """

    def __init__(
        self,
        problem: Problem,
        features: nn.Module,
        head: nn.Module,
        readout: nn.Module | None = None,
        min_size: int | None = 1,
        score_kind: ScoreKind = "logits",
        decoder: nn.Module | None = None,
    ) -> None:
        super().__init__(problem, min_size)
        self.score_kind = score_kind
        self.features, self.head, self.readout, self.decoder = features, head, readout, decoder

    def forward(self, images: Tensor) -> Tensor:
        encoded = self.head(self._features(images))
        return encoded if self.readout is None else self.readout(encoded)

    def class_capsules(self, images: Tensor) -> ClassCapsules:
        """The class capsules of images `[batch, in_channels, H, W]`."""
        if self.readout is None:
            raise TypeError(f"{self.problem.model_name} is a CNN, and has no class capsules.")
        features = self._features(images)
        capsules, find_couplings = self.head(features), getattr(self.head, "couplings", None)
        couplings = None if find_couplings is None else find_couplings(features)
        if isinstance(capsules, Activated):
            return ClassCapsules(capsules.poses, couplings, self.to_activations(capsules.activations))
        return ClassCapsules(capsules, couplings)

    def reconstruct(self, images: Tensor, labels: Tensor | None = None) -> Reconstruction:
        """The scores, and the images as drawn from the capsules of `labels` `[batch]` or else of the predictions."""
        if self.decoder is None or self.readout is None:
            raise TypeError(f"This {self.problem.model_name} was created without a decoder.")
        capsules = self.head(self._features(images))
        scores, poses = self.readout(capsules), capsules.poses if isinstance(capsules, Activated) else capsules
        return Reconstruction(scores, self.decoder(poses, scores.argmax(1) if labels is None else labels))

    def forward_train(self, images: Tensor, labels: Tensor | None) -> TrainOutput:
        return TrainOutput(self(images)) if self.decoder is None else TrainOutput(*self.reconstruct(images, labels))

    def to_logits(self, scores: Tensor) -> Tensor:
        """This model's scores `[batch, classes]` as what a softmax or a cross-entropy takes."""
        if self.score_kind == "logits":
            return scores
        scores, limits = widened(scores), torch.finfo(torch.float32)
        logs = scores.clamp(min=limits.tiny**0.5).log()
        return logs if self.score_kind == "probabilities" else logs - (1 - scores).clamp(min=limits.eps).log()

    def to_activations(self, scores: Tensor) -> Tensor:
        """This model's scores `[batch, classes]` from 0 to 1, as the margin and spread losses take them."""
        return widened(scores).sigmoid() if self.score_kind == "logits" else scores

    def _features(self, images: Tensor) -> Tensor | Activated:
        self.check_images(images)
        return self.features(images)
