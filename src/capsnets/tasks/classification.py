"""One label per image."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets import nn
from capsnets.data.splits import Split
from capsnets.models import Classifier
from capsnets.tasks.task import LossSettings, Reading, Seen, Task, mean_of, ratio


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
    losses = ("cross_entropy", "binary_cross_entropy", "margin", "spread")
    settings = ("class_weights", "label_column", "label_smoothing", "reconstruction")

    def loss(
        self, model: Classifier, images: Tensor, outputs: Tensor, targets: Tensor, settings: LossSettings
    ) -> Tensor:
        own = losses(settings.name, model, outputs, targets, settings.label_smoothing, settings.progress)
        return (own * settings.class_weights[targets]).sum()

    def examine(
        self, model: Any, logits: Tensor, targets: Tensor, split: Split, places: Tensor
    ) -> tuple[Tensor, Tensor]:
        return logits, targets

    def summarise(self, findings: list[tuple[Tensor, Tensor]], classes: tuple[str, ...]) -> dict[str, Any]:
        logits, labels = map(torch.cat, zip(*findings, strict=True))
        return measure(logits, labels, classes)

    def read(self, logits: Tensor, images: Sequence[Seen], reading: Reading) -> list[Prediction]:
        return decode(logits, reading.classes, [image.path for image in images])


def losses(
    name: str, model: Classifier, scores: Tensor, labels: Tensor, label_smoothing: float, progress: Tensor
) -> Tensor:
    """Each image's loss, from `model`'s scores `[batch, classes]` and labels `[batch]`, in float32.

    Args:
        label_smoothing: for the two cross-entropies; the other losses have margins.
        progress: `[]`, the fraction of the run that is done, with which the spread loss's margin grows.
    """
    if name == "margin":
        return nn.margin_loss(model.to_activations(scores), labels, reduction="none")
    if name == "spread":
        margin = 0.2 + 0.79 * torch.sigmoid(12 * progress - 4)
        return nn.spread_loss(model.to_activations(scores), labels, margin, reduction="none")
    logits = model.to_logits(scores).float()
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
