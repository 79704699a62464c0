"""The base class of the classifiers, which have features and a head."""

from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

from capsnets.models.base.network import Network, Problem, call_module
from capsnets.nn import Activated
from capsnets.nn.layer import Layer
from capsnets.ops.checks import check_choice
from capsnets.ops.precision import widened
from capsnets.utils.modules import call_order, first_tensor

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
    """What a classifier gives the library's losses."""

    scores: Tensor
    reconstruction: Tensor | None = None
    """The decoder's images `[batch, in_channels, H, W]`, or several decoders' along an axis before those."""
    activations: Tensor | None = None
    """`[batch, classes]`, where they are an output beside the scores."""


class Classifier(Network):
    """Maps images `[batch, in_channels, H, W]` to scores `[batch, num_classes]`.

    Args:
        problem: what it is built for.
        features: from images to the last feature map or capsule map.
        head: from that map to the scores or, given a `readout`, to the class capsules.
        readout: from class capsules `[batch, classes, dim]` to scores.
        min_size: the shortest side that it takes, or `None` if its head ties it to one size.
        score_kind: what the scores are, as the model's paper has them.
        decoder: from class poses and labels to images.
    """

    task = "classification"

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
        self.features = features
        self.head = head
        self.readout = readout
        self.decoder = decoder

    @classmethod
    def wrap(cls, problem: Problem, module: nn.Module) -> "Classifier":
        return WrappedClassifier(problem, module)

    def forward(self, images: Tensor) -> Tensor:
        encoded = self.head(self._features(images))
        return encoded if self.readout is None else self.readout(encoded)

    def class_capsules(self, images: Tensor) -> ClassCapsules:
        """The class capsules of images `[batch, in_channels, H, W]`."""
        if self.readout is None:
            raise TypeError(f"{self.problem.model_name} has no class capsules, as it has no read-out.")
        features = self._features(images)
        capsules = self.head(features)
        couplings = self.head.couplings(features) if isinstance(self.head, Layer) else None
        if isinstance(capsules, Activated):
            return ClassCapsules(capsules.poses, couplings, self.to_activations(capsules.activations))
        return ClassCapsules(capsules, couplings)

    def reconstruct(self, images: Tensor, labels: Tensor | None = None) -> Reconstruction:
        """The scores, and the images as drawn from the capsules of `labels` `[batch]` or else of the predictions."""
        if self.decoder is None or self.readout is None:
            raise TypeError(f"This {self.problem.model_name} was created without a decoder.")
        capsules = self.head(self._features(images))
        scores = self.readout(capsules)
        poses = capsules.poses if isinstance(capsules, Activated) else capsules
        return Reconstruction(scores, self.decoder(poses, scores.argmax(1) if labels is None else labels))

    def forward_train(self, images: Tensor, labels: Tensor | None) -> TrainOutput:
        """The scores and, if there is a decoder, the images as drawn from the capsules of `labels` `[batch]`."""
        return TrainOutput(self(images)) if self.decoder is None else TrainOutput(*self.reconstruct(images, labels))

    def forward_for_loss(self, images: Tensor, targets: Tensor) -> Any:
        labels = targets if targets.ndim == 1 else None  # tags name no one capsule
        return self(images) if self.decoder is None else self.reconstruct(images, labels)

    def forward_all(self, images: Tensor) -> tuple[Tensor, ...]:
        return (self(images),) if self.decoder is None else self.reconstruct(images)

    def auxiliary_layers(self) -> list[nn.Module]:
        return [] if self.decoder is None else [self.decoder]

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


class WrappedClassifier(Classifier):
    """Any `module` of images, as a `Classifier`. If it returns several tensors, the first holds the scores.

    They are taken for logits, unless the module has an attribute `score_kind`.
    """

    def __init__(self, problem: Problem, module: nn.Module) -> None:
        score_kind: Any = getattr(module, "score_kind", "logits")
        check_choice(problem.model_name, "score_kind", score_kind, get_args(ScoreKind))
        super().__init__(problem, module, nn.Identity(), score_kind=score_kind)
        self.training = module.training

    def forward(self, images: Tensor) -> Tensor:
        self.check_images(images)
        return first_tensor(call_module(self.features, images))

    def forward_for_loss(self, images: Tensor, targets: Tensor) -> Any:
        return call_module(self.features, images, targets)

    def layers_in_order(self) -> list[nn.Module]:
        return call_order(self, self.blank_images(2))
