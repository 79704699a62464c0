"""One label per image."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets import nn
from capsnets.data.splits import Split
from capsnets.models import Classifier
from capsnets.models.base.classifier import TrainOutput
from capsnets.tasks.base import LossSettings, Reading, Seen, Task, mean_of, ratio


class Prediction(NamedTuple):
    path: str | None
    """`None` for an image that was not given as a file."""
    label: str
    score: float
    """The softmax probability of `label`."""


class Classification(Task):
    name = "classification"
    scores = {"accuracy": "accuracy", "balanced_accuracy": "balanced"}
    class_scores = {"precision": "precision", "recall": "recall", "count": "images"}
    losses = ("cross_entropy", "binary_cross_entropy", "margin", "two_phase_margin", "spread", "spread_cross_entropy")
    settings = ("class_weights", "label_column", "label_smoothing", "reconstruction")

    def run(self, model: Classifier, inputs: Tensor, targets: Tensor) -> TrainOutput:
        return model.forward_train(inputs, targets)

    def loss(self, model: Any, images: Tensor, outputs: TrainOutput, targets: Tensor, settings: LossSettings) -> Tensor:
        scores, drawn, activations = outputs
        own = losses(settings.name, model, scores, targets, settings.label_smoothing, settings.progress, activations)
        loss = (own * settings.class_weights[targets]).sum()
        if drawn is None:
            return loss
        return loss + settings.reconstruction * len(images) * model.decoder.error(drawn.float(), images / 255)

    def examine(
        self, model: Any, logits: Tensor, targets: Tensor, split: Split, places: Tensor
    ) -> tuple[Tensor, Tensor]:
        return logits, targets

    def summarize(self, findings: list[tuple[Tensor, Tensor]], classes: tuple[str, ...]) -> dict[str, Any]:
        logits, labels = map(torch.cat, zip(*findings, strict=True))
        return measure(logits, labels, classes)

    def read(self, logits: Tensor, images: Sequence[Seen], reading: Reading) -> list[Prediction]:
        return decode(logits, reading.classes, [image.path for image in images])


def losses(
    name: str,
    model: Classifier,
    scores: Tensor,
    labels: Tensor,
    label_smoothing: float,
    progress: Tensor,
    activations: Tensor | None = None,
) -> Tensor:
    """Each image's loss, from `model`'s scores `[batch, classes]` and labels `[batch]`, in float32.

    Args:
        label_smoothing: for the two cross-entropies; the other losses have margins.
        progress: `[]`, the fraction of the run that is done, with which the margins change.
        activations: for the margin and spread losses, where the model has them apart from its scores.
    """
    activations = model.to_activations(scores) if activations is None else activations
    if name.endswith("margin"):
        soft = nn.margin_loss(activations, labels, reduction="none")
        if name == "margin":
            return soft
        return soft.where(progress <= 0.5, nn.margin_loss(activations, labels, 0.95, 0.05, 0.8, reduction="none"))
    if name == "spread":
        return nn.spread_loss(activations, labels, 0.2 + 0.79 * torch.sigmoid(12 * progress - 4), reduction="none")
    logits = model.to_logits(scores).float()
    if name == "spread_cross_entropy":  # GCaps' margin grows by 0.1 in each of its 45 epochs
        spread = nn.spread_loss(activations, labels, (0.2 + 4.5 * progress).clamp(max=0.9), reduction="none")
        return spread + F.cross_entropy(logits, labels, label_smoothing=label_smoothing, reduction="none")
    if name == "cross_entropy":
        return F.cross_entropy(logits, labels, label_smoothing=label_smoothing, reduction="none")
    share = label_smoothing / logits.shape[1]
    targets = torch.full_like(logits, share).scatter_(1, labels[:, None], 1 - label_smoothing + share)
    return nn.binary_cross_entropy_loss(logits, targets, reduction="none")


def decode(scores: Tensor, classes: Sequence[str], paths: Sequence[str | None]) -> list[Prediction]:
    """The likeliest class for each row of logits `[batch, classes]`."""
    probabilities, indices = scores.float().softmax(1).max(1)
    return list(map(Prediction, paths, (classes[index] for index in indices.tolist()), probabilities.tolist()))


def measure(scores: Tensor, labels: Tensor, classes: Sequence[str]) -> dict[str, Any]:
    """Metrics, as fractions, of logits `[count, classes]` against labels `[count]`.

    A class with no images has no recall, and one that is never predicted has no precision.
    """
    predicted = scores.argmax(1)
    actual, guessed, correct = (
        torch.bincount(indices, minlength=len(classes)).tolist()
        for indices in (labels, predicted, labels[predicted == labels])
    )
    per_class = {
        name: {
            "precision": ratio(hits, guesses),
            "recall": ratio(hits, count),
            "count": count,
        }
        for name, count, guesses, hits in zip(classes, actual, guessed, correct, strict=True)
    }
    return {
        "accuracy": sum(correct) / len(labels),
        "balanced_accuracy": mean_of([entry["recall"] for entry in per_class.values()]),
        "loss": F.cross_entropy(scores.float(), labels).item(),
        "count": len(labels),
        "per_class": per_class,
    }
