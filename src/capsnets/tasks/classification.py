"""One label per image."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets import nn
from capsnets.models import Classifier


class Prediction(NamedTuple):
    path: str | None
    """`None` for an image that was not given as a file."""
    label: str
    score: float
    """The softmax probability of `label`."""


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
            "precision": hits / guesses if guesses else None,
            "recall": hits / count if count else None,
            "count": count,
        }
        for name, count, guesses, hits in zip(classes, actual, guessed, correct, strict=True)
    }
    recalls = [entry["recall"] for entry in per_class.values() if entry["recall"] is not None]
    return {
        "accuracy": sum(correct) / len(labels),
        "balanced_accuracy": sum(recalls) / len(recalls),
        "loss": F.cross_entropy(scores.float(), labels).item(),
        "count": len(labels),
        "per_class": per_class,
    }
